"""Interactive agents: putting the hooks in their settings, and the listener that those hooks call."""
