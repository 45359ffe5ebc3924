"""Connecting to Temporal, with a codec and encryption."""
