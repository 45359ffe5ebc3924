"""The ways to operate a run: the command line, the web console, MCP, agents' hooks, and the client beneath them."""
