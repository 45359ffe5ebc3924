"""Takeback's Temporal workflows, and `Recovery`, which drives a run inside one.

This code is deterministic, so it calls activities by name and imports none.
"""
