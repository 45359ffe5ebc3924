"""Changes to files: describing them, and reverting them."""
