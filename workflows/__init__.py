"""`Recovery` and the run workflow. Deterministic: activities are called by name."""
