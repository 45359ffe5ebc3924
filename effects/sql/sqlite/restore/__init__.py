"""Putting a SQLite database's schema and rows back."""
