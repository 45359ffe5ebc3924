"""Plans a revert of files: what to write, and what conflicts."""
