"""`takeback log`: print a run's journal."""

from typing import TYPE_CHECKING

from takeback.control.cli.options import command, run_option

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("log", "takeback log")
@run_option
async def log(session: "Session", run_id: str | None) -> None:
    """Print a run's journal, oldest first.

    It has the checkpoints and actions, with the ids that `undo` and `rollback` take, and who asked for what.
    """
    from takeback.control.operations.log import print_log

    await print_log(session, run_id)
