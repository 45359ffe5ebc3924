"""Rebuilds a run's workspace from the store."""
