"""Interactive agents, which report through their hooks."""
