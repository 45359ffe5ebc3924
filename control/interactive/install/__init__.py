"""`takeback init --agent`: writing hooks and the MCP server into an agent's settings."""
