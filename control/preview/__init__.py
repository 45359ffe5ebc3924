"""Dry runs and diffs. They are made on a `PreviewRun`, which is a local copy of a run's state."""
