"""`takeback takeover`, `handle` and `hand-back`: stop the agent, work by hand, and return the run to it."""

import json
from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import (
    change_options,
    command,
    intervention,
    next_pass_option,
    not_empty,
    replay_option,
)

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("takeover", "takeback takeover", "takeback handle failure", "takeback hand-back")
@change_options
async def takeover(session: "Session", **options: Any) -> int:
    """Pause the command or agent, so that you can work by hand.

    Whatever changes until `takeback hand-back` counts as yours, and is never reverted. A command is frozen. An
    agent is stopped between two tool calls, and takeback prints the command that opens its conversation.
    """
    return await intervention(session, options).takeover()


@command("handle", "takeback handle failure a2")
@click.argument("items", nargs=-1, required=True, metavar="ITEM...", callback=not_empty)
@click.option("--untick", is_flag=True, help="Mark them as open again.")
@change_options
async def handle(session: "Session", items: tuple[str, ...], untick: bool, **options: Any) -> int:
    """Mark a takeover's open items as dealt with.

    An ITEM is `failure`, or the id of a stuck action. `takeback status` lists them.
    """
    return await intervention(session, options).handle(list(items), not untick)


def _json(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    try:
        return None if value is None else json.loads(value)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


@command("hand-back", "takeback hand-back --all")
@click.option("--all", "tick_all", is_flag=True, help="First mark every open item as dealt with.")
@click.option("--result", metavar="JSON", callback=_json, help="The result of a failed step that you did by hand.")
@click.option("--raise", "raise_", is_flag=True, help="Leave the step failed, so that the run ends without success.")
@replay_option
@next_pass_option
@change_options
async def hand_back(session: "Session", tick_all: bool, result: Any, raise_: bool, **options: Any) -> int:
    """End a takeover, and return the run to its command or agent.

    A frozen command continues. A command that had failed counts as completed by you. An agent is told what you did,
    and resumes its conversation.
    """
    if raise_ and result is not None:
        raise click.UsageError("Give --result or --raise, not both.")
    return await intervention(session, options).hand_back(tick_all, {"result": result, "raise": raise_ or None})
