"""Takeback's Temporal activities: thin entry points to supervision and effects."""
