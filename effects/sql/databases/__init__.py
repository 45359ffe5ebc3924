"""Tracked and found databases, whose changes by any client show by comparing snapshots."""
