"""A user's workflow as data: its declarations, its steps and what it carries to its next history."""
