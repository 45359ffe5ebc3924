"""Journaling the transactions of a tracked SQLite connection."""
