"""`takeback message`: write to an agent."""

from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import change_options, command, if_question_option, intervention, text_of

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("message", 'takeback message "Use the second option"', 'takeback message --no-auto-run "Then add tests"')
@click.argument("text", required=False)
@click.option(
    "--auto-run/--no-auto-run", default=None, help="Send queued messages automatically, or only at `takeback resume`."
)
@if_question_option
@change_options
async def message(
    session: "Session", text: str | None, auto_run: bool | None, if_question: str | None, **options: Any
) -> int:
    """Answer an agent's question, or give it more to do.

    If the agent is working, the message waits until its turn ends. If it has finished, its conversation continues.
    Give - as TEXT to read the message from standard input. If someone else has already answered the question that
    you saw, your answer is refused.
    """
    if text is None and auto_run is None:
        raise click.UsageError("Give the message's TEXT.")
    operation = intervention(
        session, options
    )  # Before the input is read: what happens while it is typed has not been seen.
    return await operation.message(text if text is None else text_of(text, "message"), auto_run, if_question)
