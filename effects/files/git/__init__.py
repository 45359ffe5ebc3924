"""Changes to a git repository's own folder."""
