"""The secrets that a run knows, and the files that hold them."""
