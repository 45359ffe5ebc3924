"""`takeback cancel` and `close`: stop a run's command, and end a run."""

from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import change_options, command, intervention, many_runs_options

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command(
    "cancel", "takeback cancel --rollback", "takeback cancel --query \"WorkflowId STARTS_WITH 'nightly'\" --dry-run"
)
@click.option("--rollback", is_flag=True, help="Then roll back to the newest checkpoint.")
@many_runs_options
@change_options
async def cancel(session: "Session", rollback: bool, **options: Any) -> int:
    """Stop a run's command or agent, and keep its changes.

    Its child processes are stopped too. You can still undo the changes afterwards.
    """
    return await intervention(session, options).cancel(rollback)


@command("close", "takeback close", "takeback close --query \"TakebackState = 'restored'\"")
@many_runs_options
@change_options
async def close(session: "Session", **options: Any) -> int:
    """End a run, and keep its changes for good.

    Afterwards they can no longer be undone. Mail that the run still holds is sent at once.
    """
    return await intervention(session, options).close()
