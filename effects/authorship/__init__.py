"""Tells a run's changes to files from those of other processes, by the tracer's record.

Two snapshots say what has changed. `spans` reads when the run had its hands on each path, `one_path` decides whose a
path's change is, and `division` does so for a whole changeset.
"""
