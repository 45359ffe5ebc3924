"""Passes a run's events to traces, logs and metrics."""
