"""`takeback mcp`: run the MCP server."""

from typing import TYPE_CHECKING

import click

from takeback.contract.extras import needing
from takeback.control.cli.options import command, not_empty

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("mcp", "claude mcp add takeback -- takeback mcp")
@click.option(
    "--workspace", metavar="DIR", callback=not_empty, help="The folder to protect. By default, the current one."
)
@click.option("--policy", metavar="FILE", callback=not_empty, help="A policy file for the runs that the server starts.")
async def mcp(session: "Session", workspace: str | None, policy: str | None) -> None:
    """Run an MCP server that gives an agent tools it can undo.

    The server speaks on standard input and output. With its tools, the agent can set checkpoints, change files,
    APIs, databases, mail and cloud resources, and take its changes back. It cannot force a revert, hand back or
    close a run, or act during a takeover.
    """
    session.screen.uses_stderr = True
    with needing("mcp"):
        from takeback.control.mcp.server import serve
    from takeback.control.mcp.context import ServerContext

    await serve(ServerContext.find(workspace or session.here, policy, session.temporal_flags))
