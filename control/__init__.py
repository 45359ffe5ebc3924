"""The operator client, and the command line on top of it."""
