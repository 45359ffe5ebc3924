"""A stuck action that a revert has passed by, or one that was redone without an older one.

What it found still holds the changes of older actions. If those have been reverted meanwhile, to restore what it
found would bring them back, while the run calls them reverted.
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


def noted(run: StoredRun, order: Revert, moved: RevertReport) -> RevertReport:
    """For each move, once it is made. Twice does no harm."""
    retry_while_disk_full(lambda: _note(run, order, moved), must_finish=lambda: True)
    return _with_warning(run, order, moved)


def _note(run: StoredRun, order: Revert, moved: RevertReport) -> None:
    action = order.action
    if moved.taken and (action.status == "stuck" or moved.out_of_turn):
        write_file(_mark(run, action), b"", durable=False)  # After a redo, its status no longer says so.
    if effect := moved.taken and (moved.taken.effect or action.effect):
        record = {"id": action.id, "position": action.position, "kind": action.kind, "ref": effect.ref, "at": now()}
        append_to(run.folder / _FILE, b"\n" + json.dumps({**record, "redo": order.redo, "force": order.force}).encode())


def as_due_now(workspace: Workspace, action: Action, effect: Changeset) -> Changeset:
    """The effect, going back to what its paths would be without the actions that have overtaken it."""
    folders = {folder for path in effect.changes for folder in ancestors_of(path)}
    undone: dict[tuple[int, str], tuple[Changeset, bool]] = {}
    for move in _moves_past(workspace.run, action):
        with suppress(Damaged):
            older = Changeset.load(effect.blobs, move["ref"])
            older = older.only(path for path in older.changes if path in effect.changes or path in folders)
            for path in older.changes:
                undone.pop((move["position"], path), None)
                if not move["redo"]:
                    undone[move["position"], path] = older, move["force"]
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


def _with_warning(run: StoredRun, order: Revert, moved: RevertReport) -> RevertReport:
    """Rows cannot be planned in that way, so the person is told."""
    if order.redo or order.action.kind != "sql" or not moved.taken:
        return moved
    is_redone = {move["id"]: move["redo"] for move in _moves_past(run, order.action) if _has_rows(run, move["ref"])}
    if not (older := [id for id, redone in is_redone.items() if not redone]):
        return moved
    warning = f"It was stuck while {some(older)} went back. Any row that both changed is now as this action found it."
    return moved.model_copy(update={"note": " ".join(filter(None, [moved.note, warning]))})


def _has_rows(run: StoredRun, ref: str) -> bool:
    """What only stands for an outage has none."""
    with suppress(TakebackError):
        return not (effect_log.is_outside(ref) and effect_log.load(run.log, ref).is_unrecorded)
    return True


def _mark(run: StoredRun, action: Action) -> Path:
    return run.folder / "stuck" / action.id.partition(".")[0]


def _moves_past(run: StoredRun, action: Action) -> Iterator[dict[str, Any]]:
    """Of older actions of its kind, since it began."""
    if action.status != "stuck" and not _mark(run, action).exists():
        return
    began = datetime.fromisoformat(action.started_at).timestamp()
    with suppress(FileNotFoundError), (run.folder / _FILE).open("rb") as file:
        index = _index_of(run.folder, os.fstat(file.fileno()).st_ino)
        for offset in index.offsets(file, action.position, began):
            file.seek(offset)
            if (move := json.loads(file.readline()))["kind"] == action.kind:
                yield move


class _Index:
    """So that a rollback of many stuck actions reads each line once. A run's orders come one at a time."""

    def __init__(self) -> None:
        self._read = 0
        self._newest_first: list[tuple[int, float, int]] = []

    def offsets(self, file: BinaryIO, before: int, since: float) -> list[int]:
        file.seek(self._read)
        for line in file:
            with suppress(ValueError):  # A crash may have left half of one.
                move = json.loads(line)
                at = datetime.fromisoformat(move["at"]).timestamp()
                insort(self._newest_first, (-move["position"], at, self._read))
            self._read += len(line)
        older = self._newest_first[bisect_left(self._newest_first, (1 - before,)) :]
        return sorted(offset for _, at, offset in older if at > since)


@lru_cache(2)
def _index_of(folder: Path, inode: int) -> _Index:
    return _Index()
