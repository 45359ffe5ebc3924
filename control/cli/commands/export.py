"""`takeback export`: copy a run's stored files and databases into a folder."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from takeback.control.cli.options import command, not_empty, run_option
from takeback.control.operations.exit_status import STUCK

if TYPE_CHECKING:
    from takeback.control.operations.session import Session
    from takeback.effects.export.destination import ExportFolder
    from takeback.effects.export.exporter import Exported
    from takeback.store.runs.stored_run import StoredRun

_MOST_LISTED = 20


@command(
    "export",
    "takeback export --at start ../as-it-began",
    'takeback export --at "10 minutes ago" ../earlier',
    "takeback export --replaced ../replaced",
)
@click.argument("dest", callback=not_empty, type=click.Path(readable=False))
@click.option(
    "--at",
    "point",
    metavar="POINT",
    callback=not_empty,
    help="Export the state at a checkpoint, just after an action, at a commit that the run made, or at a time.",
)
@click.option("--replaced", is_flag=True, help="Export every version that a revert or a redo overwrote.")
@run_option
def export(session: "Session", dest: str, point: str | None, replaced: bool, run_id: str | None) -> int:
    """Copy a run's stored files and databases into a folder.

    DEST must be new or empty. Without --at or --replaced, you get them as the run last left them. Databases come as
    dumps.

    This reads only the store. It needs neither Temporal nor the workspace, and works on a closed run until `gc`
    drops it. The exit status is 3 if something is missing.
    """
    from takeback.control.client.home_owner import check_owner
    from takeback.effects.export.destination import ExportFolder
    from takeback.effects.export.exporter import export_at
    from takeback.effects.export.points import end_of, find_point

    if point and replaced:
        raise click.UsageError("Give --at or --replaced, not both.")
    check_owner(session.home)
    runs = _runs_meant(session, run_id)
    folder = ExportFolder(session.absolute((dest,))[0], session.home)
    with session.screen.waiting("Exporting"):
        if replaced:
            run, exported = _export_replaced(list(runs), folder)
            at = None
            what = "that reverts replaced"
        else:
            found = find_point(point, runs) if point else end_of(next(runs))
            run = found.timeline.run
            at = {"kind": found.kind, "name": found.name}
            exported = export_at(found, folder)
            what = {"end": "as it last left them", "action": f"as they were after {found.name}"}.get(
                found.kind, f"as they were at {found.name}"
            )
    session.screen.result(
        {
            "runId": run.spec.run_id,
            "path": folder.path,
            "point": at,
            "files": exported.files,
            "missing": [{"path": path, "reason": why} for path, why in sorted(exported.missing.items())],
            "outside": exported.outside,
            "versions": exported.versions,
            "databases": exported.databases,
            "notes": exported.notes,
        }
    )
    _show(session, f"Run {run.spec.run_id}: ", f"{what}, in {folder.path}", exported)
    return STUCK if exported.missing else 0


def _runs_meant(session: "Session", run_id: str | None) -> Iterator["StoredRun"]:
    """Return the run that was named, or else this workspace's runs, newest first. There is at least one."""
    from itertools import chain

    from takeback.contract.errors import TakebackError
    from takeback.contract.text import printable
    from takeback.store.runs import cleanup_lock
    from takeback.store.runs.stored_run import newest_called

    if run_id is None:
        session.choose_run(None)
        newest = session.newest_run()
        assert newest
        return chain([newest], (run for run in session.runs_here() if run.key != newest.key))
    here = (run for run in session.runs_here() if run.spec.run_id == run_id)
    run = next(here, None) or newest_called(session.home, run_id)
    if run is None:
        reason = f"The store in {session.home.path} has no run {run_id}. `takeback ls` lists the runs."
        raise TakebackError("unknown_run", printable(reason))
    if not run.folder.exists():
        raise cleanup_lock.deleted(run_id)
    return iter([run])


def _export_replaced(runs: list["StoredRun"], folder: "ExportFolder") -> tuple["StoredRun", "Exported"]:
    """Export what reverts replaced, from the run that was the last to replace something."""
    from takeback.contract.errors import TakebackError
    from takeback.contract.text import some
    from takeback.effects.export.exporter import export_replaced

    reverted = [run for run in runs if run.has_reverted]
    reverted.sort(key=lambda run: (run.folder / "reverts").stat().st_mtime_ns)
    while True:
        run = reverted.pop() if reverted else runs[0]
        try:
            exported = export_replaced(run, folder)
            break
        except TakebackError as error:
            if error.code != "nothing_replaced" or not reverted:
                raise
    if others := some(each.spec.run_id for each in reversed(reverted)):
        exported.notes.append(f"Other runs here have had reverts too: {others}. Name one with --run.")
    return run, exported


def _show(session: "Session", title: str, what: str, exported: "Exported") -> None:
    from takeback.contract.text import count, some

    screen = session.screen
    dumps = f" and {count(len(exported.databases), 'dump')}" if exported.databases else ""
    screen.line((title, "bold"), f"{count(exported.files, 'file')}{dumps} {what}")
    for version in exported.versions[-_MOST_LISTED:]:
        own_first = sorted(version["paths"], key=lambda path: ".git" in path.split("/"))
        screen.line(f"  {version['folder']}/  {some(own_first)}")
    for original, copy in exported.outside.items():
        screen.line(f"  {original} is in {copy}")
    for dump in exported.databases[-_MOST_LISTED:]:
        screen.line(f"  To load {dump['database']}: {dump['load']}")
    missing = sorted(exported.missing.items())
    for path, why in missing[:_MOST_LISTED]:
        screen.line(("  missing ", "red"), f"{path}: {why}")
    if len(missing) > _MOST_LISTED:
        screen.line(f"  and {len(missing) - _MOST_LISTED:,} more, which --json lists")
    for note in exported.notes:
        screen.note(note)
