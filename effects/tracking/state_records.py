"""Records the states of a run's files that its log lacks: its first snapshot, and what each revert and redo wrote.

An export and a rebuild of the workspace read them.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.replaced_files import note_replaced
from takeback.store.blobs.store import Blobs
from takeback.store.runs import saved_state
from takeback.store.runs.log import LogState
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.stat_cache import stamp
from takeback.store.snapshots.trees import Change, Snapshot
from takeback.store.system.atomic_files import read_hint, read_json, write_json

if TYPE_CHECKING:
    from takeback.effects.files.reversal import Reversal
    from takeback.effects.tracking.workspace import Workspace

LARGEST_STORED_AGAIN = 8 << 20
"""A rollback of a thousand transactions must not read a large database a thousand times."""


@dataclass(frozen=True)
class StateRecord:
    """A snapshot, or what one revert or redo wrote."""

    batch: int | None
    """The log's last batch at the time. Release 0.2.0 did not say."""
    at: int
    found: str | None = None
    """A changeset that ends with what a revert came upon, where that was not what the action had left."""
    receipt: str | None = None
    snapshot: str | None = None
    """Of the workspace, or of single files in it."""
    behind: list[str] = field(default_factory=list)
    """Paths that were written, and not stored afterwards."""


def new_record(batch: int, **fields: object) -> dict[str, Any]:
    """Return a `StateRecord` as it is stored, under the key `left`."""
    return {"left": {"batch": batch, "at": time.time_ns(), **fields}}


def note_first(run: StoredRun, snapshot: str, fresh_until_ns: int = 0, began_ns: int = 0) -> None:
    record = {**new_record(0, snapshot=snapshot), "freshUntil": fresh_until_ns, "began": began_ns}
    write_json(run.folder / "first.json", record, durable=False)


def first_if_fresh(run: StoredRun, blobs: Blobs, roots: Sequence[str]) -> tuple[Snapshot, int] | None:
    """Return the run's first snapshot, if it is of these roots, and so recent that another would be no better.

    It comes with the time at which it was begun.
    """
    record = read_hint(run.folder / "first.json")
    if not (record and record["left"]["at"] <= time.time_ns() < record.get("freshUntil", 0)):
        return None
    snapshot = Snapshot.load(blobs, record["left"]["snapshot"])
    return (snapshot, record.get("began", 0)) if snapshot.roots.keys() == set(roots) else None


def note_checkpoint(workspace: "Workspace", state: LogState) -> None:
    """Take a snapshot for a checkpoint that is set while no changes are counted.

    An export then has what a person wrote before it.
    """
    with suppress(OSError, TakebackError):
        note = new_record(state.batch, snapshot=workspace.snapshot_now(state))
        write_json(checkpoint_note(workspace.run, f"c{state.checkpoints}"), note, durable=False)


def checkpoint_note(run: StoredRun, id: str) -> Path:
    return run.folder / "checkpoints" / f"{id}.json"


def note_start_label(run: StoredRun, label: str) -> None:
    write_json(run.folder / "start-label.json", label, durable=False)


def start_label_of(run: StoredRun) -> str | None:
    """Return the label of the run's first checkpoint. Release 0.3.0 kept it only in the run's saved state."""
    saved = saved_state.read(run.folder) or {}
    label: str | None = read_hint(run.folder / "start-label.json")
    return label or saved.get("state", saved).get("setup", {}).get("startLabel")


def found_by(reversals: Sequence["Reversal"]) -> str | None:
    """Store what reverts came upon, where that was not what the actions had left.

    A file that a person has already put back is not written, and still is no longer as the snapshot has it.
    """
    surprises = {
        path: Change(change.after, plan.disk.actual(path))
        for plan in (reversal.plan for reversal in reversals)
        for path, change in plan.changeset.changes.items()
        if (path in plan.disk.statuses or not (path in plan.writes or os.path.lexists(path)))
        and plan.disk.actual(path) != change.after
    }
    return replace(reversals[0].receipt, changes=surprises, context={}).save() if surprises else None


def fields_for_file_revert(workspace: "Workspace", reversal: "Reversal") -> dict[str, object]:
    """Return the fields of the `StateRecord` for a revert of files."""
    from takeback.effects.files.git.repository import repositories

    found = found_by([reversal])
    plan = reversal.plan
    if repositories(plan.changeset) and (found or plan.writes.keys() - plan.changeset.changes.keys()):
        # Git was used since, and its refs and index may name objects that no snapshot has.
        with suppress(OSError, TakebackError):
            return {"snapshot": workspace.snapshot_now(workspace.run.log.state())}
    return {"found": found, "receipt": reversal.receipt.save()}


@contextmanager
def keeping_replaced(workspace: "Workspace", action: str, databases: Sequence[str], force: bool) -> Iterator[None]:
    """Store SQLite files before their rows are reverted, for an export of what was replaced.

    Force may write over a person's rows, so then a large file is stored too, unless only force has changed it since.
    """
    hint = workspace.run.folder / "forced.json"
    with suppress(OSError, TakebackError):
        any_size = force and read_hint(hint) != _stamps_of(databases)
        if databases and (ref := _store_databases(workspace, databases, any_size)):
            with Blobs(workspace.run.home) as blobs:
                stored = Snapshot.load(blobs, ref).roots
                changes = {path: Change(entry, None) for path, entry in stored.items() if entry}
                receipt = Changeset(blobs, changes, ref, ref).save()
                blobs.commit()
            note_replaced(workspace.run.folder, action, receipt)
    yield
    if force and databases:
        with suppress(OSError):
            write_json(hint, _stamps_of(databases), durable=False)


def _stamps_of(databases: Sequence[str]) -> dict[str, int]:
    paths = (path for database in databases for path in (database, f"{database}-wal"))
    return {path: stamp(os.lstat(path)) for path in paths if os.path.lexists(path)}


def note_other_revert(workspace: "Workspace", name: str, paths: Sequence[str]) -> None:
    """Record the state after a revert of another kind that writes these files, or any file if none is named."""
    state = workspace.run.log.state()
    fields: dict[str, object] = {"behind": list(paths) or [workspace.path]}
    with suppress(OSError, TakebackError):
        if not paths:
            fields = {"snapshot": workspace.snapshot_now(state)}
        elif snapshot := _store_databases(workspace, paths):
            fields = {"snapshot": snapshot}
    with suppress(OSError):  # The revert stands regardless.
        write_json(workspace.run.folder / "reverts" / f"{name}.left", new_record(state.batch, **fields))


def state_records_of(run: StoredRun, read: Callable[[Path], Any] = read_json) -> list[StateRecord]:
    snapshots = [run.folder / "first.json", *(run.folder / "checkpoints").glob("c*.json")]
    records = [StateRecord(**record["left"]) for record in map(read_hint, snapshots) if record]
    for file in (run.folder / "reverts").glob("[!.]*"):
        if file.suffix not in (".result", ".fold", ".left"):
            continue
        if stored := (read(file) or {}).get("left"):
            records.append(StateRecord(**stored))
        elif file.suffix == ".result" and (attempt := read(file.with_suffix(""))):
            records.append(StateRecord(None, file.stat().st_mtime_ns, receipt=attempt["receipt"]))
    return records


def _store_databases(workspace: "Workspace", databases: Sequence[str], any_size: bool = False) -> str | None:
    from takeback.effects.base.sqlite_files import members_of
    from takeback.effects.files.disk import Disk

    paths = [path for database in databases for path in members_of(database)]
    if not any_size and sum(os.lstat(path).st_size for path in paths if os.path.lexists(path)) > LARGEST_STORED_AGAIN:
        return None
    with Blobs(workspace.run.home) as blobs:
        disk = Disk(blobs, workspace.scope)
        ref = Snapshot(blobs, {path: disk.actual(path) for path in paths}).save()
        blobs.commit()
    return ref
