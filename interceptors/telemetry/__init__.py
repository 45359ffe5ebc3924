"""Turning a run's events into spans."""
