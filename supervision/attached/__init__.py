"""The hook script of interactive agents. Its path stands in users' settings, so it cannot move."""
