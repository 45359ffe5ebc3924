"""Build outputs: which files they are, which of them a revert leaves, and the times that keep build tools right."""
