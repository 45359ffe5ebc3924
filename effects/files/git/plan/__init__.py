"""Plans the revert of changes to a git repository."""
