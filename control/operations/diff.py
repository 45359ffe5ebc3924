"""Printing the changes of a run that are still in effect."""

from takeback.control.operations import earlier_runs
from takeback.control.operations.session import Session
from takeback.control.output.diff import show_diff, show_steps
from takeback.control.preview.diffs import actions_of
from takeback.control.preview.store_run import StorePreviewRun


async def print_diff(
    session: Session,
    run_id: str | None,
    paths: tuple[str, ...],
    action: str | list[str] | None,
    kind: str | None,
    stat: bool,
) -> None:
    async with session.open_run(run_id) as (operator, meant), session.preview_run(operator, meant) as preview_run:
        await earlier_runs.mention(session, operator, run_id)
        chosen = actions_of(preview_run, action, kind)
        if not isinstance(preview_run, StorePreviewRun):
            return show_steps(session.screen, preview_run, [] if paths else chosen, stat, kind)
        show_diff(session.screen, preview_run, chosen, session.absolute(paths), stat)
