"""The commands, with their options. Each imports what it needs only when it runs."""
