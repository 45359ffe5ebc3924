"""Gives a run the paths and databases that its project tracks, and lists what is protected."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean, printable
from takeback.effects.sql.databases.entries import FOUND, UNREAD, DatabaseEntry, set_unprotected
from takeback.effects.sql.databases.tracker import warn_unprotected
from takeback.effects.sql.discovery import NamedDatabase, discover
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.projects import ProjectTargets
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun, open_attached_runs, runs_around
from takeback.store.system.paths import is_within

TURNED_OFF = "`takeback untrack` has turned it off. `takeback track URL` turns it on."
_EARLIER_RUNS = 5
_PASSING = ("unreachable", "unreadable", "busy")
"""The codes of what may be over by the next try."""


@dataclass(frozen=True)
class ProtectionTarget:
    name: str
    how: Literal["tracked", "found", "unprotected"]
    source: str | None = None
    """Where a found one is named."""
    why: str | None = None


def project_at(home: Home, folder: str) -> ProjectTargets:
    project = ProjectTargets(home, folder)
    for run in open_attached_runs(home):
        if project.reaches(run.spec.workspace) and migrate_to_project(run):
            project = ProjectTargets(home, folder)
    return project


def migrate_to_project(run: StoredRun) -> bool:
    """Make what only an attached run tracks its project's, as is needed for one of an earlier release.

    Returns whether there was anything.
    """
    state = run.log.state()
    if not (run.attached and (state.tracked or state.databases)):
        return False
    project = ProjectTargets(run.home, run.spec.workspace)
    known = {*project.tracked, *project.untracked, *(state.followed or ())}
    own: dict[str, str | None] = {path: None for path in state.tracked if path not in known}
    for each in state.databases or ():
        if each["name"] not in known and not each.get(FOUND):
            own[each["name"]] = Workspace(run).databases.url_of(each)
    if own:
        project.track(own)
    return bool(own)


def protect(workspace: Workspace, log: LogTransaction, environment: Mapping[str, str]) -> None:
    """Protect what the project tracks and names, at a run's start.

    What cannot be protected is named, and stops nothing.
    """
    state = log.state
    try:
        project = project_at(workspace.run.home, workspace.path)
    except TakebackError as error:
        return log.add("noticed", text=clean(f"Only the workspace is protected: {error.reason}"))
    _add_tracked(workspace, log, project)
    for named in discover(Path(workspace.path), environment):
        if named.name not in project.tracked:
            _add_found(workspace, log, named, project)
    for each in targets_of(state):
        if each.why:
            warn_unprotected(log, each.name, each.why)


def follow_project(workspace: Workspace, log: LogTransaction) -> None:
    """Apply the `track` and `untrack` commands that a run has missed between two launches."""
    with suppress(TakebackError):  # The project's record is damaged, so the run keeps what it has.
        project = project_at(workspace.run.home, workspace.path)
        drop_untracked(workspace, log, project)
        _add_tracked(workspace, log, project)


def planned_targets(project: ProjectTargets, environment: Mapping[str, str]) -> list[ProtectionTarget]:
    """List what a run that started now would set out to protect. No database is contacted."""
    targets = [ProtectionTarget(name, "tracked") for name in project.tracked]
    for named in discover(Path(project.folder), environment):
        if named.name not in project.tracked:
            why = TURNED_OFF if named.name in project.untracked else named.why_unprotected
            targets.append(ProtectionTarget(named.name, "unprotected" if why else "found", named.source, why))
    return targets


def _add_found(workspace: Workspace, log: LogTransaction, named: NamedDatabase, project: ProjectTargets) -> None:
    if named.name in project.untracked:
        set_unprotected(log.state, named.name, TURNED_OFF)
    elif not named.url:
        set_unprotected(log.state, named.name, named.why_unprotected)
    elif not any(is_within(named.name, root) for root in workspace.roots(log.state)):  # Else it is kept as a file.
        earlier = earlier_entry(workspace.run, named.name, found=True)
        head_start: DatabaseEntry = {key: earlier[key] for key in ("snapshot", "activity") if key in earlier}
        database: DatabaseEntry = {"name": named.name, "source": named.source, "snapshot": None, **head_start}
        workspace.databases.add_found(log, database, named.url)


def _add_tracked(workspace: Workspace, log: LogTransaction, project: ProjectTargets) -> None:
    for name, url in sorted(project.tracked.items()):
        try:
            if url:
                workspace.track_database(log, url)
            else:
                workspace.track(log, [name])
        except (OSError, TakebackError) as failure:
            error = explain(failure)
            if url and error.code in _PASSING:
                earlier = earlier_entry(workspace.run, name, found=False)
                workspace.databases.track_unread(log, name, url, error.reason, earlier.get("snapshot"))
            elif url:
                set_unprotected(log.state, name, clean(error.reason))
            else:
                log.add("noticed", text=clean(f"{name} is not protected: {error.reason}"))


def drop_untracked(workspace: Workspace, log: LogTransaction, project: ProjectTargets) -> None:
    """Drop the database servers that were untracked, which must not be contacted again.

    Paths stay: a run needs them for as long as it can be reverted.
    """
    off = [each["name"] for each in log.state.databases or () if each["name"] in project.untracked]
    if servers := [name for name in off if not name.startswith("/")]:
        if log.state.snapshot:
            workspace.record_database_changes(log, log.state.label, log.state.action)
        for name in servers:
            workspace.databases.remove(log, name)
            set_unprotected(log.state, name, TURNED_OFF)


def earlier_entry(run: StoredRun, name: str, found: bool) -> DatabaseEntry:
    """Return the newest entry of another run that has a snapshot of this database.

    Only open runs count, whose blobs `gc` cannot be dropping.
    """
    for other in islice(runs_around(run.home, run.spec.workspace), _EARLIER_RUNS):
        try:
            databases = other.log.state().databases or () if closed_at(other.folder) is None else ()
        except TakebackError:
            continue
        for each in databases:
            if each["name"] == name and each["snapshot"] and bool(each.get(FOUND)) == found:
                return each
    return {}


def targets_of(state: LogState) -> list[ProtectionTarget]:
    reasons = {each["name"]: each["why"] for each in state.unprotected_databases or ()}
    targets = [ProtectionTarget(path, "tracked") for path in state.tracked]
    for each in state.databases or ():
        if why := each.get(UNREAD):
            reasons[each["name"]] = why
        else:
            targets.append(
                ProtectionTarget(each["name"], "found" if each.get(FOUND) else "tracked", each.get("source"))
            )
    return [*targets, *(ProtectionTarget(name, "unprotected", why=why) for name, why in reasons.items())]


def summary(workspace: str, targets: list[ProtectionTarget]) -> str:
    """Say in one line what is protected."""
    names = (each.name + f" ({each.source})" * (each.how == "found") for each in targets if not each.why)
    return printable(", ".join([workspace, *names]))
