"""Driving takeback as a user does, with a Temporal server."""
