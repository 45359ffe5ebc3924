"""Watches a run's workspace, decides which changes are the run's, and journals them."""
