"""Journaling the transactions of a tracked PostgreSQL connection."""
