"""Reads each moment at which a run stored its files, from the store alone.

The log has every action and checkpoint, also those that the workflow has archived, so Temporal is not needed.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.effects.rebuild.final_state import OnDamage, in_order
from takeback.effects.tracking.state_records import StateRecord, checkpoint_note, start_label_of, state_records_of
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs import effect_log
from takeback.store.runs.log import PRIVATE_ENTRY, parse_line
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_json

SQLITE = "sql.sqlite"


@dataclass(frozen=True)
class Moment:
    at: float
    state: Json
    """The log's state at the time, which has the tracked paths and databases."""
    record: StateRecord | None = None
    """A snapshot, or what a revert wrote."""
    side: tuple[str, Literal["before", "after"]] | None = None
    """Or else an action's changeset, and which of its two snapshots."""
    transaction: Json | None = None
    """Or else a SQLite transaction, which no snapshot holds until the next one."""

    @property
    def stores_files(self) -> bool:
        return bool(self.record or self.side)


@dataclass
class TimelineCheckpoint:
    id: str
    label: str | None
    moment: int


@dataclass
class RunTimeline:
    """A run's moments, in order. Checkpoints and actions refer to them by their index."""

    run: StoredRun
    moments: list[Moment] = field(default_factory=list)
    checkpoints: list[TimelineCheckpoint] = field(default_factory=list)
    actions: dict[str, int] = field(default_factory=dict)
    """The moment just after each action that has ended."""
    begun: set[str] = field(default_factory=set)
    effects: dict[str, Json] = field(default_factory=dict)
    """Those outside the workspace, by their action."""
    damage: list[str] = field(default_factory=list)
    """The records that could not be read."""

    @classmethod
    def read(cls, run: StoredRun) -> "RunTimeline":
        return _Reader(cls(run)).read()

    def records_until(self, moment: int, blobs: Blobs, on_damage: OnDamage) -> Iterator[StateRecord]:
        """Yield the state records up to a moment, newest first."""
        for each in reversed(self.moments[: moment + 1]):
            if each.record:
                yield each.record
            elif each.side:
                ref, side = each.side
                try:
                    yield StateRecord(None, 0, snapshot=blobs.get_json(ref)[side])
                except Damaged as error:
                    on_damage(error)

    def last_stored(self, moment: int) -> int | None:
        return next((index for index in range(moment, -1, -1) if self.moments[index].stores_files), None)

    def read_record(self, path: Path) -> Any:
        """Read a JSON file, and only note its damage: one record must not forfeit the rest."""
        try:
            return read_json(path)
        except TakebackError as error:
            self.damage.append(error.reason)
            return None


class _Reader:
    def __init__(self, timeline: RunTimeline) -> None:
        self._timeline, self._moments = timeline, timeline.moments
        self._log_state: Json = {}
        self._at = 0.0
        self._prompts: list[TimelineCheckpoint] = []
        """Checkpoints with no snapshot of their own. The next call's has the edits that a person made before them."""

    def read(self) -> RunTimeline:
        timeline, run = self._timeline, self._timeline.run
        records = deque(in_order(run, state_records_of(run, timeline.read_record)))
        batches = list(self._batches())
        for batch, at in zip(batches, self._times_of(batches), strict=True):
            while records and (records[0].batch or 0) < batch["head"]["batch"]:
                self._add_record(records.popleft(), self._log_state or batch["head"])
            self._add_batch(batch, at)
        for record in records:
            self._add_record(record, self._log_state)
        first = next((index for index, moment in enumerate(self._moments) if moment.stores_files), None)
        if first is not None:
            timeline.checkpoints.insert(0, TimelineCheckpoint(names.START_CHECKPOINT, start_label_of(run), first))
        return timeline

    def _batches(self) -> Iterator[Json]:
        path = self._timeline.run.log.path
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line in file:
                try:
                    if line.endswith(b"\n"):
                        yield parse_line(path, line[:-1])
                except TakebackError as error:
                    self._timeline.damage.append(error.reason)

    def _times_of(self, batches: list[Json]) -> list[float]:
        """Return the time of each batch.

        One that tells none counts as made with the next, so that nothing seems older than it is.
        """
        times = []
        at = self._timeline.run.log.path.stat().st_mtime if batches else 0
        for batch in reversed(batches):
            stated = [entry["at"] for entry in batch["entries"] if entry.get("at")]
            at = datetime.fromisoformat(stated[-1]).timestamp() if stated else at
            times.append(at)
        return times[::-1]

    def _add_record(self, record: StateRecord, state: Json) -> None:
        self._prompts = []
        self._moments.append(Moment(record.at / 1e9, state, record=record))

    def _add_batch(self, batch: Json, at: float) -> None:
        timeline = self._timeline
        earlier = self._log_state
        state = batch["head"]
        self._log_state, self._at = state, at
        actions: list[str] = []
        checkpoints: list[TimelineCheckpoint] = []

        def mark_here() -> None:
            while actions:
                timeline.actions[actions.pop()] = len(self._moments) - 1
            while checkpoints:
                checkpoints.pop().moment = len(self._moments) - 1

        number = state.get("checkpoints", 0) - sum(entry["type"] == "checkpointed" for entry in batch["entries"])
        for entry in batch["entries"]:
            if entry["type"] == "began":
                timeline.begun.add(entry["id"])
            elif entry["type"] == PRIVATE_ENTRY:
                timeline.effects[entry["id"]] = entry
            elif entry["type"] == "checkpointed":
                number += 1
                checkpoint = TimelineCheckpoint(f"c{number}", entry.get("label"), 0)
                timeline.checkpoints.append(checkpoint)
                checkpoints.append(checkpoint)
            elif entry["type"] == "ended":
                if entry["effect"] and not effect_log.is_outside(entry["effect"]["ref"]):
                    self._add_snapshot(Moment(at, earlier or state, side=(entry["effect"]["ref"], "before")))
                    mark_here()
                    self._add_snapshot(Moment(at, state, side=(entry["effect"]["ref"], "after")))
                    timeline.actions[entry["id"]] = len(self._moments) - 1
                else:
                    self._add_transaction(timeline.effects.get(entry["id"]), earlier)
                    actions.append(entry["id"])
        for name in ("baseline", "snapshot"):
            if (ref := state.get(name)) and ref != earlier.get(name):
                self._add_snapshot(Moment(at, state, record=StateRecord(state["batch"], 0, snapshot=ref)))
        self._moments.append(Moment(at, state))
        if _is_between_calls(state):
            self._prompts += [each for each in checkpoints if not checkpoint_note(timeline.run, each.id).exists()]
        mark_here()

    def _add_snapshot(self, moment: Moment) -> None:
        self._moments.append(moment)
        while self._prompts:
            self._prompts.pop().moment = len(self._moments) - 1

    def _add_transaction(self, effect: Json | None, earlier: Json) -> None:
        """Add a moment for a SQLite transaction.

        One that was found by comparing snapshots is in the later of them already.
        """
        was_in_flight = effect is not None and effect["ref"] in (earlier.get("effects") or ())
        changed_sqlite = effect is not None and effect["kind"] == SQLITE and not effect["empty"]
        if was_in_flight and changed_sqlite:
            self._moments.append(Moment(self._at, self._log_state, transaction=effect))


def _is_between_calls(state: Json) -> bool:
    has_an_agent = state.get("hooked") is not None or state.get("phase") == "running"
    return has_an_agent and not state.get("snapshot")
