"""The commands, each in a file of its name with its options and help. Each imports what it needs only when it runs."""
