"""Starting runs, and choosing what they protect."""
