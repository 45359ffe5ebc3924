"""Thin Temporal entry points to supervision and effects."""
