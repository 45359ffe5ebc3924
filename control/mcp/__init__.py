"""The MCP server, whose tools let an agent make changes that can be taken back, and take them back."""
