"""An MCP server on standard input and output. Its argument is a folder for what it reserves."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")


@server.tool()
def reserve(item: str) -> str:
    Path(sys.argv[1], item).touch(exist_ok=False)
    return f"reserve-{item}"


@server.tool()
def poke(item: str) -> str:
    return f"poke-{item}"


if __name__ == "__main__":
    server.run()
