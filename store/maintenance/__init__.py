"""`takeback gc`, `verify` and `backup`."""
