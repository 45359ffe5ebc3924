"""Programs, users, limits and faults of the machine."""
