"""Effects outside the workspace, as a log holds them. Their contents stay here, and never reach the history."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.names import LOG_REF
from takeback.store.process_id import is_alive, own_id
from takeback.store.recorder import PRIVATE_ENTRY, Recorder, Transaction, now


@dataclass(frozen=True)
class StoredEffect:
    id: str
    ref: str
    key: str
    kind: str
    data: Any
    summary: str
    irreversible: str | None = None
    due: str | None = None
    outcome: str = "running"
    empty: bool = False
    doubtful: bool = False
    found: bool = False

    def reference(self) -> dict[str, Any]:
        """In the shape of `contract.journal.Effect`."""
        fields = {"ref": self.ref, "summary": self.summary, "irreversible": self.irreversible, "due": self.due}
        marks = {"doubtful": self.doubtful, "found": self.found}
        return fields | {name: True for name, is_set in marks.items() if is_set}


def family_of(kind: str) -> str:
    """What an action shows, and `--kind` selects by: `sql` for `sql.postgres`."""
    return kind.partition(".")[0]


def is_outside(ref: str) -> bool:
    return ref.startswith(LOG_REF)


def unlogged(id: str, key: str, fields: dict[str, Any]) -> StoredEffect:
    """For a preview."""
    return StoredEffect(id=id, ref=f"{LOG_REF}:{id}", key=key, outcome="ok", **fields)


def begin(log: Transaction, label: str, key: str, fields: dict[str, Any]) -> StoredEffect:
    """It may lie within the open action."""
    head = log.head
    head.actions += 1
    id = f"a{head.actions}"
    stored = StoredEffect(id=id, ref=f"{LOG_REF}{log.offset}:{id}", key=key, **fields)
    head.effects = {**(head.effects or {}), stored.ref: own_id()}
    kind, reversible = family_of(stored.kind), stored.irreversible is None
    log.add("began", id=id, label=label, kind=kind, reversible=reversible, effect=stored.reference(), at=now())
    log.attribute(call=head.action if head.action and kind == "command" else id)
    revise(log, stored)
    return stored


def revise(log: Transaction, stored: StoredEffect) -> None:
    log.add(PRIVATE_ENTRY, **vars(stored))


def end(log: Transaction, stored: StoredEffect, audited: bool = False) -> None:
    log.head.effects = {ref: owner for ref, owner in (log.head.effects or {}).items() if ref != stored.ref} or None
    revise(log, stored)
    effect = None if stored.empty and not audited else stored.reference()
    log.add("ended", id=stored.id, outcome=stored.outcome, effect=effect, empty=stored.empty, at=now())


def end_orphans(recorder: Recorder, log: Transaction) -> None:
    """An effect whose process died in the middle of it has an unknown outcome."""
    for ref, owner in (log.head.effects or {}).items():
        if not is_alive(owner):
            end(log, replace(load(recorder, ref), outcome="unknown"))


def load(recorder: Recorder, ref: str) -> StoredEffect:
    """As it was last stored."""
    found = None
    for stored in _versions(recorder, int(ref.split(":")[1])):
        found = stored if stored.ref == ref else found
        if found and found.outcome != "running":
            break
    if found is None:
        raise TakebackError("store_damaged", f"{recorder.path} is damaged: an effect is missing from it.")
    return found


def load_all(recorder: Recorder) -> list[StoredEffect]:
    """Oldest first."""
    return list({stored.ref: stored for stored in _versions(recorder, 0)}.values())


def _versions(recorder: Recorder, offset: int) -> Iterator[StoredEffect]:
    for entry in recorder.private_entries(offset):
        yield StoredEffect(**{name: value for name, value in entry.items() if name != "type"})
