"""Separates what changes in a tracked SQLite file, which is SQL, from the file changes around it.

A path belongs to one kind of effect. The log lists such files under the stored name `claimed`.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from takeback.effects.base.sqlite_files import database_of, holds_a_database, members_of
from takeback.effects.files.changeset import Changeset
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import FILE, UNPROTECTED, Change, Entry, kind_of

if TYPE_CHECKING:
    from takeback.effects.authorship.division import Authorship
    from takeback.effects.base.effect import Effect
    from takeback.effects.tracking.workspace import Workspace


@dataclass
class Division:
    """A changeset, divided into file changes and SQL."""

    files: Changeset
    untracked: list[tuple[str, "Effect"]] = field(default_factory=list)
    """What other clients have changed in each tracked SQLite file."""
    mixed: list[str] = field(default_factory=list)
    """Files in which that cannot be told apart from the tracked transactions."""
    authorship: "Authorship | None" = None

    def journal(self, run: StoredRun, log: LogTransaction) -> None:
        """Journal the SQL. Call it after the file action, so that a rollback takes these back first."""
        if not (self.untracked or self.mixed):
            return
        from takeback.effects.base.recorder import RunRecorder
        from takeback.effects.sql.databases.entries import label_of

        recorder = RunRecorder(run)
        for path, effect in self.untracked:
            is_mixed = path in self.files.mixed or path in self.files.unknown
            recorder.add_done(log, effect, label_of(path, "a client that was not tracked"), doubtful=is_mixed)
        for path in self.mixed:
            text = f"The changes to {path} are more than its tracked transactions. A rollback may need --force."
            log.add("noticed", text=recorder.clean(text))


def divide(workspace: "Workspace", state: LogState, changeset: Changeset) -> Division:
    """Divide a changeset. Whatever is not known to be SQL stays a file change."""
    division = Division(changeset)
    counted = state.databases if state.databases and workspace.counts_databases(state) else ()
    by_snapshot = {each["name"] for each in counted if each["snapshot"]}
    for path in sorted({*map(database_of, changeset.changes)} & {*(state.claimed or ())}):
        sides = changeset.sides(path)
        readable = [entry is None or holds_a_database(changeset.blobs, entry) for entry in sides]
        if path in by_snapshot:
            if all(is_so or kind_of(entry) == UNPROTECTED for entry, is_so in zip(sides, readable, strict=True)):
                division.files = _without(division.files, path)
        elif all(readable):
            _account_for(division, workspace.run, state, path)
    return division


def start_counting(log: LogTransaction) -> None:
    """Note the position in the log from which transactions belong to the next changeset."""
    if log.state.claimed:
        log.state.claimed_since = [log.offset, log.state.actions]


def is_unaccounted(workspace: "Workspace", state: LogState, changeset: Changeset, path: str) -> bool:
    """Whether a database holds changes that no action has recorded."""
    own = changeset.only(members_of(path))
    if not own.changes:
        return False
    if path not in (state.claimed or ()):
        state = replace(state, claimed=[path], claimed_since=None)
    division = divide(workspace, state, own)
    return bool(division.files.changes or division.untracked)


def _account_for(division: Division, run: StoredRun, state: LogState, path: str) -> None:
    from takeback.effects.sql.sqlite import unjournaled_changes

    files = division.files
    account = unjournaled_changes.of(run, state.claimed_since, files, path)
    if account.mixed:
        division.mixed.append(path)
    elif account.earlier:
        division.files = _ending_as(files, {**dict.fromkeys(members_of(path)), path: account.earlier})
    else:
        division.files = _without(files, path)
    if account.later:
        division.untracked.append((path, account.later))


def _without(changeset: Changeset, path: str) -> Changeset:
    """Drop a database's changes from a changeset, except for a change of its mode or its metadata."""
    before, after = changeset.sides(path)
    if before and after and before.kind == after.kind == FILE:
        unwritten = after._replace(size=before.size, ref=before.ref)
        if unwritten != before:
            sides = {each: changeset.sides(each).before for each in members_of(path)}
            return _ending_as(changeset, {**sides, path: unwritten})
    return changeset.only(each for each in changeset.changes if database_of(each) != path)


def _ending_as(changeset: Changeset, entries: dict[str, Entry | None]) -> Changeset:
    sides = {**changeset.changes, **{path: Change(changeset.sides(path).before, new) for path, new in entries.items()}}
    changes = {path: change for path, change in sides.items() if path not in entries or change.before != change.after}
    unchanged = {path: entry for path, entry in entries.items() if path not in changes}
    return replace(changeset, changes=changes, context={**changeset.context, **unchanged})
