"""`takeback undo`, `rollback` and `redo`: revert actions, and apply them again."""

from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import change_options, command, once, selector_options, together

if TYPE_CHECKING:
    from takeback.control.operations.session import Session

revert_options = together(
    click.option("--dry-run", is_flag=True, help="Show what would happen, and change nothing."),
    click.option(
        "--force",
        is_flag=True,
        help="Overwrite later changes that are in the way. They are stored first, so you can get them back.",
    ),
    click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation."),
    change_options,
)


@command("undo", "takeback undo", "takeback undo src/app.py .env", "takeback undo --action a2 --dry-run")
@selector_options
@revert_options
async def undo(session: "Session", run_id: str | None, **options: Any) -> int:
    """Take back the newest action, or the ones that you select.

    Give a PATH to take back only the changes to that file or folder. Edits that you have made since are kept. Where
    that is not possible, the file is left as it is and named, and the exit status is 3.
    """
    from takeback.control.operations.revert import RevertOperation

    return await RevertOperation(session, "undo", **options).undo(run_id)


@command("rollback", "takeback rollback", "takeback rollback --to start --yes")
@click.option(
    "--to",
    metavar="CHECKPOINT",
    multiple=True,
    callback=once,
    help="The checkpoint's id or label. By default, the newest.",
)
@revert_options
async def rollback(session: "Session", run_id: str | None, **options: Any) -> int:
    """Take back everything since a checkpoint.

    Takeback shows what will happen, and asks you first. Without a terminal, pass --yes. A command that is still
    running is stopped first.
    """
    from takeback.control.operations.revert import RevertOperation

    return await RevertOperation(session, "rollback", **options).rollback(run_id)


@command("redo", "takeback redo", "takeback redo src/app.py")
@selector_options
@revert_options
async def redo(session: "Session", run_id: str | None, **options: Any) -> int:
    """Apply again what the latest undo or rollback took back.

    Give a PATH to redo only the changes to that file or folder.
    """
    from takeback.control.operations.revert import RevertOperation

    return await RevertOperation(session, "redo", **options).redo(run_id)
