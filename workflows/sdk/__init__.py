"""Helpers over Temporal's workflow API."""
