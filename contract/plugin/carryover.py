"""Packs all that a workflow's run remembers for its next history, and archives the steps that do not fit."""

import base64
import zlib
from dataclasses import replace
from typing import Protocol

from pydantic import Field

from takeback.contract import names
from takeback.contract.model.base import Model
from takeback.contract.model.journal import Action, Archive, EffectRef, Journal
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RevertScope, RunState
from takeback.contract.plugin.step_log import HandlerMessage, StepLog, StepRecord, Stored
from takeback.contract.rules import archiving
from takeback.contract.text import count

EVENTS_CARRIED = 2000
ACTIONS_CARRIED = 4000
BYTES_CARRIED = 12_000_000
ARCHIVE_BYTES = 2_000_000
INLINE_SIZE = 900_000
CHUNK_SIZE = 500_000
"""Just under the size at which Temporal warns of a payload."""
_STAND_IN = "earlier"
_WHY_IRREVERSIBLE = "for as long as the workflow runs. Once it has ended, a rollback takes them too"


def compress(model: Model) -> str:
    return base64.b64encode(zlib.compress(model.model_dump_json(by_alias=True).encode(), 1)).decode()


def decompress(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


class Carryover(Model):
    """What a run takes with it at continue-as-new, or hands to its keeper."""

    state: RunState
    book: StepLog
    """The step log, under its stored name."""

    def pack(self) -> str:
        state = self.state.model_copy(update={"events": self.state.events[-EVENTS_CARRIED:]})
        return compress(Carryover(state=state, book=self.book))

    @classmethod
    def unpack(cls, packed: str) -> "Carryover":
        return cls.model_validate_json(decompress(packed))


class ChunkRef(Model):
    """Where one chunk of a packed carryover is: in an archive workflow, or in a workflow that was cut off."""

    workflow_id: str
    run_id: str | None = None
    ended: str | None = None
    index: int = 0


class CarryoverPayload(Model):
    """A packed carryover as it is sent: whole, or as references to its chunks."""

    packed: str = ""
    pieces: list[ChunkRef] = Field(default_factory=list)
    """The chunks, under their stored name."""
    signals: list[tuple[str, list[Stored]]] = Field(default_factory=list)
    """The signals that came after the carryover was packed."""
    reenters: bool = False


def chunks_of(packed: str) -> list[str]:
    return [packed[start : start + CHUNK_SIZE] for start in range(0, len(packed), CHUNK_SIZE)]


class ArchivedSteps(Model):
    """Old steps, with all that their compensations need."""

    actions: list[Action]
    records: dict[str, StepRecord]
    messages: dict[int, HandlerMessage]

    @classmethod
    def of(cls, step_log: StepLog, actions: list[Action]) -> "ArchivedSteps":
        records = {action.id: step_log.records[action.id] for action in actions if action.id in step_log.records}
        owners = {record.owner for record in records.values()} & step_log.messages.keys()
        messages = {owner: replace(step_log.messages[owner], args=[]) for owner in sorted(owners)}
        return cls(actions=actions, records=records, messages=messages)


class StepArchiver(Protocol):
    def are_allowed(self) -> bool: ...

    def add(self, archived: ArchivedSteps) -> str: ...


def archive_oldest_steps(state: RunState, step_log: StepLog, archiver: StepArchiver) -> None:
    """Archive the steps of the oldest histories until the rest can be carried. One action stands for what they did."""
    if keep_from := _first_kept(step_log, 1):
        if archiver.are_allowed():  # More than it must, so that short histories do not take an archive each.
            _remove_oldest(state, step_log, _first_kept(step_log, 0.75), archiver)
        else:
            _remove_oldest(state, step_log, keep_from, None)


def _first_kept(step_log: StepLog, share: float) -> int:
    """The index in the trace of the oldest history that fits in this share of the limits."""
    size = actions = 0
    keep_from = len(step_log.trace)
    for index in reversed(range(len(step_log.trace))):
        entry = step_log.trace[index]
        if entry.kind == "call":
            actions += 1
            size += _size(step_log.records[entry.ref])
        elif entry.kind == "message":
            size += 100 + sum(map(len, step_log.messages[entry.owner].args))
        elif entry.timer:
            size += 300
        elif entry.leg:
            size += 200 + sum(map(len, entry.leg.args))
            if size > BYTES_CARRIED * share or actions > ACTIONS_CARRIED * share:
                break
            keep_from = index
    return keep_from


def _size(record: StepRecord) -> int:
    values = (*record.args.values(), record.result, record.value, record.error, record.saved, *record.entries.values())
    return 500 + sum(len(value) for value in values if value)


def _remove_oldest(state: RunState, step_log: StepLog, keep_from: int, archiver: StepArchiver | None) -> None:
    journal = state.journal
    step_log.trace = step_log.trace[keep_from:]
    entries = step_log.trace + step_log.script
    kept = {entry.ref for entry in entries if entry.kind == "call"} | {a.id for a in journal.actions if a.open}
    kept |= state.outbox.keys()
    gone = [action for action in journal.actions if action.id not in kept and action.id != _STAND_IN]
    if archiver:
        _archive(journal, step_log, gone, archiver)
        step_log.let_go([id for id in step_log.records if id not in kept])
    else:  # Release 0.2's way, whose close asked for no more than the step log had.
        step_log.records = {id: record for id, record in step_log.records.items() if id in kept}
    owners = {entry.owner for entry in entries}
    step_log.messages = {number: message for number, message in step_log.messages.items() if number in owners}
    step_log.landed = [id for id in step_log.landed if id in kept]

    journal.actions = [action for action in journal.actions if action.id in kept or action.id == _STAND_IN]
    journal.shed += len(gone)
    if standing := [action for action in gone if action.in_effect]:
        earlier = journal.find(_STAND_IN)
        journal.shed -= earlier is None
        how_many = count(journal.shed + 1, "action")
        stand_in = Action(
            id=_STAND_IN,
            label="Steps of earlier histories" + ("" if archiver else ", too old to undo"),
            kind="activity",
            position=max(standing[-1].position, earlier.position if earlier else 0),
            reversible=False,
            outcome="ok",
            started_at=standing[0].started_at,
            effect=EffectRef(
                ref=_STAND_IN,
                summary=f"the journal has {'archived' if archiver else 'dropped'} {how_many}",
                irreversible=_WHY_IRREVERSIBLE if archiver else None,
            ),
        )
        journal.actions = sorted(
            [stand_in, *(a for a in journal.actions if a.id != _STAND_IN)], key=lambda a: a.position
        )
    floor = max((action.position for action in gone), default=-1)
    pinned = (names.START_CHECKPOINT, journal.base)
    journal.checkpoints = [c for c in journal.checkpoints if c.position > floor or c.id in pinned]


def _archive(journal: Journal, step_log: StepLog, actions: list[Action], archiver: StepArchiver) -> None:
    if not step_log.shelved and (dropped := journal.find(_STAND_IN)):
        step_log.lost = dropped.model_copy()
    groups: list[list[Action]] = []
    size = 0
    for action in (action for action in actions if action.in_effect):
        if not groups or len(groups[-1]) == archiving.SEGMENT_SIZE or size > ARCHIVE_BYTES:
            groups = [*groups, []]
            size = 0
        groups[-1].append(action)
        size += _size(step_log.records[action.id]) if action.id in step_log.records else 0
    for group in groups:
        step_log.shelved.append(
            archiving.segment_of(Archive(actions=group), archiver.add(ArchivedSteps.of(step_log, group)))
        )


def attach_archived_steps(carryover: Carryover) -> None:
    """Make the archived steps segments of the journal, like those of any long run, once the code has ended."""
    state = carryover.state
    step_log = carryover.book
    journal = carryover.state.journal
    if step_log.shelved and (stand_in := journal.find(_STAND_IN)):
        journal.actions.remove(stand_in)
        journal.absorb({_STAND_IN: Archive(actions=[step_log.lost] if step_log.lost else [])})
        journal.shed += (step_log.lost is None) - sum(segment.actions for segment in step_log.shelved)
        journal.segments += step_log.shelved
        state.handled = [item for item in state.handled if item != _STAND_IN]
        step_log.shelved = []
        step_log.lost = None
        # The run must not seem to be back at its checkpoint.
        if stand_in.status == "stuck" and not step_log.unfinished:
            for segment in journal.segments:
                is_meant = segment.last_position >= journal.base_checkpoint.position
                segment.open = segment.in_effect if is_meant and stand_in.open else 0
    if step_log.unfinished:
        step_log.unfinished = False
        request = Request(reason="The workflow has left its older steps to its keeper.")
        state.follow_up = ParsedRequest(command="rollback", request=request, actor="system", scope=RevertScope())


def is_unfinished(carryover: Carryover) -> bool:
    """Whether a workflow that has compensated at its end has left steps for its keeper to revert."""
    refused = carryover.state.refusals[-1:]
    was_too_far = carryover.state.state != "restored" and any(each.code == "too_far" for each in refused)
    return bool(carryover.book.shelved) or was_too_far
