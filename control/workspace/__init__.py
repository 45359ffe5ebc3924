"""`takeback workspace`, browsing a run's files, and restoring a home from a backup."""
