"""The adapter for Codex."""
