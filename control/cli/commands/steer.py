"""The commands that take a run on, or end it."""

import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import change_options, command, not_empty, text_of, together

if TYPE_CHECKING:
    from takeback.control.cli.flows.steer import SteerFlow
    from takeback.control.cli.session import Session

many_options = together(
    click.option("--query", metavar="Q", callback=not_empty, help="All open runs that match a visibility query."),
    click.option("--dry-run", is_flag=True, help="Only list the runs that this would apply to."),
)
if_question_option = click.option(
    "--if-question", metavar="ID", callback=not_empty, help="Only while this question is open. `status` shows its id."
)


def _flow(session: "Session", options: dict[str, Any]) -> "SteerFlow":
    started = datetime.now(UTC)  # Before the imports, which take long enough for someone else to act.
    from takeback.control.cli.flows.steer import SteerFlow

    if options.get("query") and options["run_id"]:
        raise click.UsageError("Give --run or --query, not both.")
    return SteerFlow(session, started, **options)


@command("retry", "takeback retry", 'takeback retry --force --reason "the charge did not go through"')
@click.option("--force", is_flag=True, help="Even if it is unsafe or no retries are left. Needs --reason.")
@click.option("--fresh", is_flag=True, help="An agent gets a new conversation, with the task and a summary.")
@click.option(
    "--if-failure", metavar="ID", callback=not_empty, help="Only while this failure is open. `status` shows its id."
)
@many_options
@change_options
async def retry(session: "Session", force: bool, fresh: bool, if_failure: str | None, **options: Any) -> int:
    """Run a failed command again.

    It runs in the first one's folder and environment, with no input, on the files as they are now. An
    agent resumes its conversation. If someone else has retried the failure that you saw, this is refused.
    """
    if if_failure and options["query"]:
        raise click.UsageError("--if-failure names a failure of one run, so it does not go with --query.")
    return await _flow(session, options).retry(force, fresh, if_failure)


@command("takeover", "takeback takeover", "takeback handle failure", "takeback hand-back")
@change_options
async def takeover(session: "Session", **options: Any) -> int:
    """Freeze the command, and work on the files yourself.

    Whatever changes until you hand the run back is yours, and is never reverted. An agent is stopped
    between two calls, and you get the command that opens its conversation.
    """
    return await _flow(session, options).takeover()


@command("handle", "takeback handle failure a2")
@click.argument("items", nargs=-1, required=True, metavar="ITEM...", callback=not_empty)
@click.option("--untick", is_flag=True, help="Mark them as open again.")
@change_options
async def handle(session: "Session", items: tuple[str, ...], untick: bool, **options: Any) -> int:
    """Tick open items of a takeover as dealt with."""
    return await _flow(session, options).handle(list(items), not untick)


def _json(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    try:
        return None if value is None else json.loads(value)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


@command("hand-back", "takeback hand-back --all")
@click.option("--all", "tick_all", is_flag=True, help="Tick every open item first.")
@click.option("--result", metavar="JSON", callback=_json, help="The result of the step that you did.")
@click.option("--raise", "raise_", is_flag=True, help="The step stays failed, and the run ends as not ok.")
@change_options
async def hand_back(session: "Session", tick_all: bool, result: Any, raise_: bool, **options: Any) -> int:
    """End a takeover.

    A frozen command goes on. One that had failed counts as done by you. An agent is told what you did,
    and resumes its conversation.
    """
    if raise_ and result is not None:
        raise click.UsageError("Give --result or --raise, not both.")
    return await _flow(session, options).hand_back(tick_all, {"result": result, "raise": raise_ or None})


@command("resume", "takeback resume")
@if_question_option
@change_options
async def resume(session: "Session", if_question: str | None, **options: Any) -> int:
    """Let a held, stopped or waiting run go on.

    An agent resumes its conversation, without waiting any longer. A command that a revert stopped is
    started again, and only if it was run with --retry-safe.
    """
    return await _flow(session, options).resume(if_question)


@command("message", 'takeback message "Use the second option"', 'takeback message --no-auto-run "Then add tests"')
@click.argument("text", required=False)
@click.option("--auto-run/--no-auto-run", default=None, help="Whether queued messages are sent by themselves.")
@if_question_option
@change_options
async def message(
    session: "Session", text: str | None, auto_run: bool | None, if_question: str | None, **options: Any
) -> int:
    """Answer an agent's question, or give it more to do.

    While it works, the message waits for the end of its turn. A finished conversation goes on. With - as
    TEXT, standard input is read. If someone else has answered the question that you saw, this is refused.
    """
    if text is None and auto_run is None:
        raise click.UsageError("Give the message's TEXT.")
    flow = _flow(session, options)  # Before the input is read: what happens while it is typed has not been seen.
    return await flow.message(text if text is None else text_of(text, "message"), auto_run, if_question)


@command(
    "cancel", "takeback cancel --rollback", "takeback cancel --query \"WorkflowId STARTS_WITH 'nightly'\" --dry-run"
)
@click.option("--rollback", is_flag=True, help="Then roll back to the newest checkpoint.")
@many_options
@change_options
async def cancel(session: "Session", rollback: bool, **options: Any) -> int:
    """Stop the command and all its children, and keep its changes."""
    return await _flow(session, options).cancel(rollback)


@command("close", "takeback close", "takeback close --query \"TakebackState = 'restored'\"")
@many_options
@change_options
async def close(session: "Session", **options: Any) -> int:
    """Keep a run's work, and end the right to undo it."""
    return await _flow(session, options).close()
