"""All that a workflow's run remembers, packed to cross to another history."""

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
_SHED = "earlier"
_OUT_OF_REACH = "for as long as the workflow runs. Once it has ended, a rollback takes them too"


def compress(model: Model) -> str:
    return base64.b64encode(zlib.compress(model.model_dump_json(by_alias=True).encode(), 1)).decode()


def decompress(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


class Carryover(Model):
    state: RunState
    book: StepLog

    def pack(self) -> str:
        state = self.state.model_copy(update={"events": self.state.events[-EVENTS_CARRIED:]})
        return compress(Carryover(state=state, book=self.book))

    @classmethod
    def unpack(cls, packed: str) -> "Carryover":
        return cls.model_validate_json(decompress(packed))


class ChunkRef(Model):
    """Where one part of a packed parcel can be fetched: from a shelf, or by a query of a workflow that was cut off."""

    workflow_id: str
    run_id: str | None = None
    ended: str | None = None
    index: int = 0


class CarryoverPayload(Model):
    packed: str = ""
    pieces: list[ChunkRef] = Field(default_factory=list)
    signals: list[tuple[str, list[Stored]]] = Field(default_factory=list)
    """Those that came after the parcel was packed."""
    reenters: bool = False


def chunks_of(packed: str) -> list[str]:
    return [packed[start : start + CHUNK_SIZE] for start in range(0, len(packed), CHUNK_SIZE)]


class ArchivedSteps(Model):
    """Old steps, with all that their compensations need."""

    actions: list[Action]
    records: dict[str, StepRecord]
    messages: dict[int, HandlerMessage]

    @classmethod
    def of(cls, book: StepLog, actions: list[Action]) -> "ArchivedSteps":
        records = {action.id: book.records[action.id] for action in actions if action.id in book.records}
        owners = {record.owner for record in records.values()} & book.messages.keys()
        messages = {owner: replace(book.messages[owner], args=[]) for owner in sorted(owners)}
        return cls(actions=actions, records=records, messages=messages)


class StepArchiver(Protocol):
    def are_allowed(self) -> bool: ...

    def add(self, shelved: ArchivedSteps) -> str: ...


def archive_oldest_steps(state: RunState, book: StepLog, shelves: StepArchiver) -> None:
    """Shelve the oldest whole legs until the rest can be carried. One action stands for what they did."""
    if keep_from := _first_kept(book, 1):
        if shelves.are_allowed():  # More than it must, so that short legs do not take a shelf each.
            _shed(state, book, _first_kept(book, 0.75), shelves)
        else:
            _shed(state, book, keep_from, None)


def _first_kept(book: StepLog, share: float) -> int:
    size = actions = 0
    keep_from = len(book.trace)
    for index in reversed(range(len(book.trace))):
        mark = book.trace[index]
        if mark.kind == "call":
            actions, size = actions + 1, size + _size(book.records[mark.ref])
        elif mark.kind == "message":
            size += 100 + sum(map(len, book.messages[mark.owner].args))
        elif mark.leg:
            size += 200 + sum(map(len, mark.leg.args))
            if size > BYTES_CARRIED * share or actions > ACTIONS_CARRIED * share:
                break
            keep_from = index
    return keep_from


def _size(record: StepRecord) -> int:
    values = (*record.args.values(), record.result, record.value, record.error, record.saved)
    return 500 + sum(len(value) for value in values if value)


def _shed(state: RunState, book: StepLog, keep_from: int, shelves: StepArchiver | None) -> None:
    journal = state.journal
    book.trace = book.trace[keep_from:]
    marks = book.trace + book.script
    kept = {mark.ref for mark in marks if mark.kind == "call"} | {a.id for a in journal.actions if a.open}
    kept |= state.outbox.keys()
    gone = [action for action in journal.actions if action.id not in kept and action.id != _SHED]
    if shelves:
        _shelve(journal, book, gone, shelves)
        book.let_go([id for id in book.records if id not in kept])
    else:  # Release 0.2's way, whose close asked for no more than the book had.
        book.records = {id: record for id, record in book.records.items() if id in kept}
    owners = {mark.owner for mark in marks}
    book.messages = {number: message for number, message in book.messages.items() if number in owners}
    book.landed = [id for id in book.landed if id in kept]

    journal.actions = [action for action in journal.actions if action.id in kept or action.id == _SHED]
    journal.shed += len(gone)
    if standing := [action for action in gone if action.in_effect]:
        earlier = journal.find(_SHED)
        journal.shed -= earlier is None
        how_many = count(journal.shed + 1, "action")
        stand_in = Action(
            id=_SHED,
            label="Steps of earlier histories" + ("" if shelves else ", too old to undo"),
            kind="activity",
            position=max(standing[-1].position, earlier.position if earlier else 0),
            reversible=False,
            outcome="ok",
            started_at=standing[0].started_at,
            effect=EffectRef(
                ref=_SHED,
                summary=f"the journal has {'shelved' if shelves else 'dropped'} {how_many}",
                irreversible=_OUT_OF_REACH if shelves else None,
            ),
        )
        journal.actions = sorted([stand_in, *(a for a in journal.actions if a.id != _SHED)], key=lambda a: a.position)
    floor = max((action.position for action in gone), default=-1)
    pinned = (names.START_CHECKPOINT, journal.base)
    journal.checkpoints = [c for c in journal.checkpoints if c.position > floor or c.id in pinned]


def _shelve(journal: Journal, book: StepLog, actions: list[Action], shelves: StepArchiver) -> None:
    if not book.shelved and (dropped := journal.find(_SHED)):
        book.lost = dropped.model_copy()
    groups: list[list[Action]] = []
    size = 0
    for action in (action for action in actions if action.in_effect):
        if not groups or len(groups[-1]) == archiving.SEGMENT_SIZE or size > ARCHIVE_BYTES:
            groups, size = [*groups, []], 0
        groups[-1].append(action)
        size += _size(book.records[action.id]) if action.id in book.records else 0
    for group in groups:
        book.shelved.append(archiving.segment_of(Archive(actions=group), shelves.add(ArchivedSteps.of(book, group))))


def attach_archived_steps(parcel: Carryover) -> None:
    """Once the code has ended, the shelved steps are segments like those of any long run."""
    state, book, journal = parcel.state, parcel.book, parcel.state.journal
    if book.shelved and (stand_in := journal.find(_SHED)):
        journal.actions.remove(stand_in)
        journal.absorb({_SHED: Archive(actions=[book.lost] if book.lost else [])})
        journal.shed += (book.lost is None) - sum(segment.actions for segment in book.shelved)
        journal.segments += book.shelved
        state.handled = [item for item in state.handled if item != _SHED]
        book.shelved, book.lost = [], None
        if stand_in.status == "stuck" and not book.unfinished:  # The run must not seem to be back at its checkpoint.
            for segment in journal.segments:
                is_meant = segment.last_position >= journal.base_checkpoint.position
                segment.open = segment.in_effect if is_meant and stand_in.open else 0
    if book.unfinished:
        book.unfinished = False
        request = Request(reason="The workflow has left its older steps to its keeper.")
        state.follow_up = ParsedRequest(command="rollback", request=request, actor="system", scope=RevertScope())


def is_unfinished(parcel: Carryover) -> bool:
    """Asked when a workflow has compensated at its end."""
    refused = parcel.state.refusals[-1:]
    return bool(parcel.book.shelved) or (parcel.state.state != "restored" and any(r.code == "too_far" for r in refused))
