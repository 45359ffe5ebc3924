"""Each kind of effect, with its inverse."""
