"""Putting a PostgreSQL database's schema and rows back."""
