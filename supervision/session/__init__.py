"""Read what a supervised agent prints, and act on it."""
