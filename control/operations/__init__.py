"""The operations that the command line and MCP share: find the run, send a request, wait, and show the result."""
