"""`takeback track` and `untrack`: choose what is protected besides the workspace."""

from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.cli.options import command, not_empty, run_option

if TYPE_CHECKING:
    from takeback.control.operations.session import Session
    from takeback.control.runs.track import ProjectTracking
    from takeback.effects.tracking.protection import ProtectionTarget


@command(
    "track",
    "takeback track ~/.config/mytool ../datasets",
    "takeback track postgresql://localhost/shop_dev",
    "takeback track",
)
@click.argument("targets", nargs=-1, metavar="[PATH_OR_DATABASE_URL]...", callback=not_empty)
@run_option
# Every command that changes a run takes these two. Here they have no effect.
@click.option("--reason", hidden=True, expose_value=False)
@click.option("--no-wait", is_flag=True, hidden=True, expose_value=False)
def track(session: "Session", targets: tuple[str, ...], run_id: str | None) -> None:
    """Also protect a path outside the workspace, or a database.

    This applies to the project's open runs and to all later ones, until `takeback untrack`. A path need not exist
    yet. A database is given by its URL (postgresql://… or sqlite:///…), and is protected whichever client changes
    it.

    With no argument, this lists what is protected and what is not.
    """
    from takeback.contract.text import printable
    from takeback.control.runs.track import read_targets

    wanted = read_targets(targets, session.absolute)
    screen = session.screen
    tracking = _tracking(session, run_id)
    if not wanted:
        return _list(session, tracking)
    with screen.progress() as tracking.progress:
        warnings = tracking.track(wanted)
    for warning in warnings:
        screen.warn(warning)
    screen.result({**_result(tracking), "warnings": warnings})
    screen.uses_stderr = session.enclosing_run is not None
    screen.line(printable(f"Tracked for {tracking.folder}, until `takeback untrack`: {', '.join(wanted)}."))
    if not tracking.open_runs():
        screen.note("No run is open. Changes count in `takeback run`, with an agent, or after `takeback checkpoint`.")


@command("untrack", "takeback untrack ../datasets", "takeback untrack postgresql://localhost/shop_dev")
@click.argument("targets", nargs=-1, required=True, metavar="PATH_OR_DATABASE_URL...", callback=not_empty)
@run_option
def untrack(session: "Session", targets: tuple[str, ...], run_id: str | None) -> None:
    """Stop protecting a path or a database.

    Name it as you tracked it, or as `takeback track` lists it. That includes a database that takeback found by
    itself. What runs have already recorded can still be taken back. An agent, or a command inside a run, may not
    untrack.
    """
    import os

    from takeback.contract.text import clean, printable
    from takeback.control.runs.track import read_targets
    from takeback.effects.tracking import protection

    tracking = _tracking(session, run_id)
    names = list[str]()
    known = {*tracking.project.tracked, *tracking.project.untracked}
    known |= {each.name for each in protection.planned_targets(tracking.project, os.environ)}
    known |= {each.name for run in tracking.open_runs() for each in protection.targets_of(run.log.state())}
    for given in targets:
        meant = [given] if given in known and "://" in given else list(read_targets((given,), session.absolute))
        if known.isdisjoint(meant):
            raise TakebackError("not_tracked", clean(f"{meant[0]} is not tracked. `takeback track` lists what is."))
        names += [name for name in meant if name in known]
    warnings = tracking.untrack(names)
    for warning in warnings:
        session.screen.warn(warning)
    session.screen.result({**_result(tracking), "untracked": names, "warnings": warnings})
    session.screen.line(printable(f"No longer protected for {tracking.folder}: {', '.join(names)}."))


def _tracking(session: "Session", run_id: str | None) -> "ProjectTracking":
    from takeback.contract.text import printable
    from takeback.control.runs.track import ProjectTracking
    from takeback.store.runs.stored_run import newest_called

    run = session.enclosing_run if run_id is None else newest_called(session.home, run_id)
    if run_id is not None and run is None:
        raise TakebackError("unknown_run", printable(f"There is no run {run_id} here. `takeback ls` lists them."))
    return ProjectTracking(session.home, session.here, run)


def _result(tracking: "ProjectTracking") -> Json:
    run = tracking.run or next(reversed(tracking.open_runs()), None)
    fields = {"runId": run and run.spec.run_id, "workspace": tracking.folder, "tracked": list(tracking.project.tracked)}
    return {"accepted": True, "code": "ok", **fields}


def _list(session: "Session", tracking: "ProjectTracking") -> None:
    from takeback.contract.text import printable

    targets = tracking.targets()

    def those(how: str) -> "list[ProtectionTarget]":
        return [each for each in targets if each.how == how]

    session.screen.result(
        {
            **_result(tracking),
            "tracked": [each.name for each in those("tracked")],
            "found": [{"name": each.name, "source": each.source} for each in those("found")],
            "unprotected": [{"name": each.name, "why": each.why} for each in those("unprotected")],
        }
    )
    session.screen.line(("workspace    ", "bold"), printable(tracking.folder))
    for each in (*those("tracked"), *those("found"), *those("unprotected")):
        remark = f": {each.why}" if each.why else f" ({each.source})" if each.source else ""
        session.screen.line((f"{each.how:<13}", "yellow" if each.why else "bold"), printable(each.name + remark))
