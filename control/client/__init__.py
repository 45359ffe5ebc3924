"""`Operator`, the Python client through which the command line, the console and MCP reach a run."""
