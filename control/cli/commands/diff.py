"""`takeback diff`: show a run's changes."""

from typing import TYPE_CHECKING

import click

from takeback.control.cli.options import command, run_option, selector_options

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("diff", "takeback diff --stat", "takeback diff src/app.py", "takeback diff --kind sql")
@selector_options
@click.option("--stat", is_flag=True, help="List the files and effects, without their contents.")
@run_option
async def diff(
    session: "Session",
    paths: tuple[str, ...],
    action: str | list[str] | None,
    kind: str | None,
    stat: bool,
    run_id: str | None,
) -> None:
    """Show the changes of a run that have not been taken back.

    Give a PATH to see only the changes to that file or folder.
    """
    from takeback.control.operations.diff import print_diff

    await print_diff(session, run_id, paths, action, kind, stat)
