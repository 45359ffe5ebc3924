"""The tool calls that a coding agent has open, and which changes are theirs."""
