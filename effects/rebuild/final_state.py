"""Works out the last state of a run's files: its newest snapshot, with what reverts and redos wrote since."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain, pairwise
from typing import Any

from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking.state_records import StateRecord, state_records_of
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs import effect_log
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import FOLDER, Entry, Snapshot, kind_of
from takeback.store.system.paths import is_within


@dataclass
class TreeState:
    """One root in a snapshot, with what was written to it afterwards."""

    root: Entry | None = None
    """The workspace, or a tracked path, in the snapshot."""
    written: dict[str, Entry | None] = field(default_factory=dict)
    """Paths that differ from it. A folder here keeps what the snapshot has in it."""
    behind: set[str] = field(default_factory=set)
    """Paths that may lack what a revert wrote."""
    vanished: bool = False
    """The run's newest snapshot has no folder, so this is the last that has one."""

    def entry_of(self, root: str) -> Entry | None:
        return self.written.get(root, self.root)


OnDamage = Callable[[Damaged], None]


def _raise(error: Damaged) -> None:
    raise error


def final_state_of(run: StoredRun, blobs: Blobs) -> TreeState | None:
    """Return the last state of a run's workspace, or None if no folder was ever stored."""
    workspace = run.spec.workspace
    for number, tree in enumerate(states_of(workspace, blobs, _newest_first(run, blobs))):
        if kind_of(tree.entry_of(workspace)) == FOLDER:
            return replace(tree, vanished=number > 0)
    return None


def states_of(
    root: str, blobs: Blobs, newest_first: Iterable[StateRecord], on_damage: OnDamage = _raise
) -> Iterator[TreeState]:
    """Yield a root at each snapshot that has it, with what was written before the next one. The newest comes first."""
    since: list[StateRecord] = []
    for record in newest_first:
        since.append(record)
        if root in _roots_in(blobs, record, on_damage):
            yield _replay(blobs, root, since[::-1], on_damage)
            since = []


def _roots_in(blobs: Blobs, record: StateRecord, on_damage: OnDamage) -> dict[str, Entry | None]:
    try:
        return dict(Snapshot.load(blobs, record.snapshot).roots) if record.snapshot else {}
    except Damaged as error:
        on_damage(error)
        return {}


def _replay(blobs: Blobs, root: str, records: list[StateRecord], on_damage: OnDamage) -> TreeState:
    tree = TreeState()
    for record in records:
        wrote = _roots_in(blobs, record, on_damage)
        tree.root = wrote.pop(root, tree.root)
        for ref in filter(None, (record.found, record.receipt)):
            try:
                wrote |= {path: change.after for path, change in Changeset.load(blobs, ref).changes.items()}
            except Damaged as error:
                on_damage(error)
        tree.written |= {path: entry for path, entry in wrote.items() if is_within(path, root)}
        tree.behind = (tree.behind - wrote.keys()) | {path for path in record.behind if is_within(path, root)}
    return tree


def _newest_first(run: StoredRun, blobs: Blobs) -> Iterator[StateRecord]:
    """Yield the state records and snapshots of a run. The log is read from its end, and only as far as needed."""
    records = in_order(run, state_records_of(run))
    for batch, before in pairwise(chain(run.log.backwards(), [{"head": {}}])):
        number = batch["head"]["batch"]
        while records and (records[-1].batch or 0) >= number:
            yield records.pop()
        for snapshot in _taken_in(batch, before["head"], blobs):
            yield StateRecord(number, 0, snapshot=snapshot)
    yield from reversed(records)


def _taken_in(batch: dict[str, Any], state_before: dict[str, Any], blobs: Blobs) -> Iterator[str]:
    for name in ("snapshot", "baseline"):
        if (ref := batch["head"].get(name)) and ref != state_before.get(name):
            yield ref
    for entry in reversed(batch["entries"]):
        if entry["type"] == "ended" and entry["effect"] and not effect_log.is_outside(entry["effect"]["ref"]):
            yield blobs.get_json(entry["effect"]["ref"])["after"]


def in_order(run: StoredRun, records: list[StateRecord]) -> list[StateRecord]:
    """Sort state records, oldest first. Those with no batch come before the first entry that is later by the clock."""
    placed = [record for record in records if record.batch is not None]
    waiting = sorted((record for record in records if record.batch is None), key=lambda record: record.at)
    latest = run.log.state().batch
    for batch in run.log.backwards() if waiting else ():
        times = [datetime.fromisoformat(each["at"]).timestamp() * 1e9 for each in batch["entries"] if each.get("at")]
        while times and waiting and waiting[-1].at >= max(times):
            placed.append(replace(waiting.pop(), batch=latest))
        if not waiting:
            break
        latest = batch["head"]["batch"] - 1 if times else latest
    placed += [replace(record, batch=0) for record in waiting]
    return sorted(placed, key=lambda record: (record.batch, record.at))
