"""`takeback retry` and `resume`: let a failed, stopped or waiting run go on."""

from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import (
    change_options,
    command,
    if_question_option,
    intervention,
    many_runs_options,
    next_pass_option,
    not_empty,
    replay_option,
)

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("retry", "takeback retry", 'takeback retry --force --reason "the charge did not go through"')
@click.option("--force", is_flag=True, help="Retry even if that is unsafe, or no retries are left. Needs --reason.")
@click.option("--fresh", is_flag=True, help="Give an agent a new conversation, with the task and a summary.")
@click.option(
    "--if-failure",
    metavar="ID",
    callback=not_empty,
    help="Refuse unless this failure is still open. `status` shows its id.",
)
@replay_option
@many_runs_options
@change_options
async def retry(session: "Session", force: bool, fresh: bool, if_failure: str | None, **options: Any) -> int:
    """Run a failed command, agent or step again.

    A command runs in its first folder and environment, with no input, on the files as they are now. An agent
    resumes its conversation. If someone else has already retried the failure that you saw, your retry is refused.
    """
    if if_failure and options["query"]:
        raise click.UsageError("--if-failure names a failure of one run, so it does not go with --query.")
    return await intervention(session, options).retry(force, fresh, if_failure)


@command("resume", "takeback resume", "takeback resume --dry-run")
@click.option("--force", is_flag=True, help="Let a workflow go on although a step was undone only in part.")
@if_question_option
@replay_option
@next_pass_option
@change_options
async def resume(session: "Session", force: bool, if_question: str | None, **options: Any) -> int:
    """Let a paused, stopped or waiting run continue.

    An agent resumes its conversation at once. A command that a revert stopped is started again, but only if it was
    run with --retry-safe.
    """
    return await intervention(session, options).resume(if_question, force)
