"""Changes to a git repository's own folder: reading them, deciding whose they are, and reverting them."""
