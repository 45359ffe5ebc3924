"""All that a workflow's run remembers, packed to cross to another history."""

import base64
import zlib

from pydantic import Field

from takeback.contract import names
from takeback.contract.book import Book, Record, Stored
from takeback.contract.journal import Action, Effect
from takeback.contract.models import Model
from takeback.contract.state import RunState
from takeback.contract.text import count

EVENTS_CARRIED = 2000
ACTIONS_CARRIED = 4000
BYTES_CARRIED = 12_000_000
INLINE_SIZE = 900_000
PIECE_SIZE = 500_000
"""Just under the size at which Temporal warns of a payload."""
_SHED = "earlier"


def squeeze(model: Model) -> str:
    return base64.b64encode(zlib.compress(model.model_dump_json(by_alias=True).encode(), 1)).decode()


def expand(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


class Parcel(Model):
    state: RunState
    book: Book

    def pack(self) -> str:
        state = self.state.model_copy(update={"events": self.state.events[-EVENTS_CARRIED:]})
        return squeeze(Parcel(state=state, book=self.book))

    @classmethod
    def unpack(cls, packed: str) -> "Parcel":
        return cls.model_validate_json(expand(packed))


class Piece(Model):
    """Where one part of a packed parcel can be fetched: from a shelf, or by a query of a workflow that was cut off."""

    workflow_id: str
    run_id: str | None = None
    ended: str | None = None
    index: int = 0


class Luggage(Model):
    packed: str = ""
    pieces: list[Piece] = Field(default_factory=list)
    signals: list[tuple[str, list[Stored]]] = Field(default_factory=list)
    """Those that came after the parcel was packed."""
    reenters: bool = False


def pieces_of(packed: str) -> list[str]:
    return [packed[start : start + PIECE_SIZE] for start in range(0, len(packed), PIECE_SIZE)]


def lighten(state: RunState, book: Book) -> None:
    """Drop the oldest whole legs until the rest can be carried. One irreversible action stands for what they did."""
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
            if size > BYTES_CARRIED or actions > ACTIONS_CARRIED:
                break
            keep_from = index
    if keep_from:
        _shed(state, book, keep_from)


def _size(record: Record) -> int:
    values = (*record.args.values(), record.result, record.value, record.error, record.saved)
    return 500 + sum(len(value) for value in values if value)


def _shed(state: RunState, book: Book, keep_from: int) -> None:
    journal = state.journal
    book.trace = book.trace[keep_from:]
    marks = book.trace + book.script
    kept = {mark.ref for mark in marks if mark.kind == "call"} | {a.id for a in journal.actions if a.open}
    kept |= state.outbox.keys()
    book.records = {id: record for id, record in book.records.items() if id in kept}
    owners = {mark.owner for mark in marks}
    book.messages = {number: message for number, message in book.messages.items() if number in owners}
    book.landed = [id for id in book.landed if id in kept]

    gone = [action for action in journal.actions if action.id not in kept and action.id != _SHED]
    journal.actions = [action for action in journal.actions if action.id in kept or action.id == _SHED]
    journal.shed += len(gone)
    if standing := [action for action in gone if action.in_effect]:
        journal.shed -= journal.find(_SHED) is None
        stand_in = Action(
            id=_SHED,
            label="Steps of earlier histories, too old to undo",
            kind="activity",
            position=standing[-1].position,
            reversible=False,
            outcome="ok",
            started_at=standing[0].started_at,
            effect=Effect(ref=_SHED, summary=f"the journal has dropped {count(journal.shed + 1, 'action')}"),
        )
        journal.actions = sorted([stand_in, *(a for a in journal.actions if a.id != _SHED)], key=lambda a: a.position)
    floor = max((action.position for action in gone), default=-1)
    pinned = (names.START_CHECKPOINT, journal.base)
    journal.checkpoints = [c for c in journal.checkpoints if c.position > floor or c.id in pinned]
