"""Getting files back to a person: opening, rebuilding and browsing a run's workspace."""
