"""`takeback mcp`."""

from typing import TYPE_CHECKING

import click

from takeback.contract.extras import needing
from takeback.control.cli.options import command, not_empty

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("mcp", "claude mcp add takeback -- takeback mcp")
@click.option("--workspace", metavar="DIR", callback=not_empty, help="The folder to protect. By default, this one.")
@click.option("--policy", metavar="FILE", callback=not_empty, help="A policy file, for a run that the server starts.")
async def mcp(session: "Session", workspace: str | None, policy: str | None) -> None:
    """Serve an agent undoable tools, by MCP.

    It speaks on standard input and output. The agent can set checkpoints, change files, APIs, databases,
    mail and cloud, and take its changes back. It cannot force a revert, hand back or close, nor act during
    a takeover.
    """
    session.screen.aside = True
    with needing("mcp"):
        from takeback.control.mcp.server import serve
    from takeback.control.mcp.context import Place

    await serve(Place.find(workspace or session.here, policy, session.temporal_flags))
