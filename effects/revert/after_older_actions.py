"""Handles an action that is reverted out of order: after older ones, as when it was stuck, or was redone alone.

What it found still holds the changes of older actions. If those have been reverted meanwhile, to restore what it found
would bring them back, while the run calls them reverted.
"""

import json
import os
from bisect import bisect_left, insort
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from takeback.contract.errors import TakebackError
from takeback.contract.model.journal import Action
from takeback.contract.model.orders import Revert
from takeback.contract.model.reports import RevertReport
from takeback.contract.text import some
from takeback.effects.base.disk_full import retry_while_disk_full
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.paths import ancestors_of
from takeback.effects.files.plan.planner import FilePlan
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Damaged
from takeback.store.runs import effect_log
from takeback.store.runs.log import now
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import FOLDER, Change, kind_of
from takeback.store.system.atomic_files import append_to, write_file

_FILE = "taken"


def record(run: StoredRun, order: Revert, report: RevertReport) -> RevertReport:
    """Record a revert or redo once it is made, and add a warning if it was out of order. Twice does no harm."""
    retry_while_disk_full(lambda: _append(run, order, report), must_finish=lambda: True)
    return _with_warning(run, order, report)


def _append(run: StoredRun, order: Revert, report: RevertReport) -> None:
    action = order.action
    if report.taken and (action.status == "stuck" or report.out_of_turn):
        write_file(_mark(run, action), b"", durable=False)  # After a redo, its status no longer says so.
    if effect := report.taken and (report.taken.effect or action.effect):
        fields = {"id": action.id, "position": action.position, "kind": action.kind, "ref": effect.ref, "at": now()}
        append_to(run.folder / _FILE, b"\n" + json.dumps({**fields, "redo": order.redo, "force": order.force}).encode())


def without_reverted_older(workspace: Workspace, action: Action, effect: Changeset) -> Changeset:
    """Adjust an effect to go back to what its paths would be without the older actions that were reverted first."""
    folders = {folder for path in effect.changes for folder in ancestors_of(path)}
    undone: dict[tuple[int, str], tuple[Changeset, bool]] = {}
    for entry in _older_reverts(workspace.run, action):
        with suppress(Damaged):
            older = Changeset.load(effect.blobs, entry["ref"])
            older = older.only(path for path in older.changes if path in effect.changes or path in folders)
            for path in older.changes:
                undone.pop((entry["position"], path), None)
                if not entry["redo"]:
                    undone[entry["position"], path] = older, entry["force"]
    changes = dict(effect.changes)
    for (_, path), (older, force) in sorted(undone.items(), reverse=True):
        if path in effect.changes:
            plan = FilePlan(older, Disk(effect.blobs, workspace.scope), force)
            plan.disk.assume({path: changes[path].before})
            plan.restore(path)
            changes[path] = Change(plan.outcome(path), changes[path].after)
        elif older.changes[path].before is None and kind_of(older.changes[path].after) == FOLDER:
            changes[path] = older.changes[path]  # It has stayed only for what this action left in it.
    return replace(effect, changes=changes) if undone else effect


def _with_warning(run: StoredRun, order: Revert, report: RevertReport) -> RevertReport:
    """Warn that rows were reverted out of order, since they cannot be adjusted as files are."""
    if order.redo or order.action.kind != "sql" or not report.taken:
        return report
    is_redone = {
        entry["id"]: entry["redo"] for entry in _older_reverts(run, order.action) if _has_rows(run, entry["ref"])
    }
    if not (older := [id for id, redone in is_redone.items() if not redone]):
        return report
    warning = f"It was stuck while {some(older)} went back. Any row that both changed is now as this action found it."
    return report.model_copy(update={"note": " ".join(filter(None, [report.note, warning]))})


def _has_rows(run: StoredRun, ref: str) -> bool:
    """Whether an effect changed rows. One that only stands for an outage did not."""
    with suppress(TakebackError):
        return not (effect_log.is_outside(ref) and effect_log.load(run.log, ref).is_unrecorded)
    return True


def _mark(run: StoredRun, action: Action) -> Path:
    return run.folder / "stuck" / action.id.partition(".")[0]


def _older_reverts(run: StoredRun, action: Action) -> Iterator[dict[str, Any]]:
    """Yield the reverts and redos of older actions of its kind, since it began."""
    if action.status != "stuck" and not _mark(run, action).exists():
        return
    began = datetime.fromisoformat(action.started_at).timestamp()
    with suppress(FileNotFoundError), (run.folder / _FILE).open("rb") as file:
        index = _index_of(run.folder, os.fstat(file.fileno()).st_ino)
        for offset in index.offsets(file, action.position, began):
            file.seek(offset)
            if (entry := json.loads(file.readline()))["kind"] == action.kind:
                yield entry


class _Index:
    """An index of the file of reverts, so that a rollback of many stuck actions reads each line once.

    A run's orders come one at a time.
    """

    def __init__(self) -> None:
        self._read = 0
        self._newest_first: list[tuple[int, float, int]] = []

    def offsets(self, file: BinaryIO, before: int, since: float) -> list[int]:
        file.seek(self._read)
        for line in file:
            with suppress(ValueError):  # A crash may have left half of one.
                entry = json.loads(line)
                at = datetime.fromisoformat(entry["at"]).timestamp()
                insort(self._newest_first, (-entry["position"], at, self._read))
            self._read += len(line)
        older = self._newest_first[bisect_left(self._newest_first, (1 - before,)) :]
        return sorted(offset for _, at, offset in older if at > since)


@lru_cache(2)
def _index_of(folder: Path, inode: int) -> _Index:
    return _Index()
