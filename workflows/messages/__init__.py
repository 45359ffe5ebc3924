"""A run's signals, updates, queries and search attributes."""
