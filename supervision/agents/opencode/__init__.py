"""The adapter for opencode."""
