"""Dry runs and diffs, made on a copy of a run."""
