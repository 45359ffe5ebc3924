"""Write and read a log's entries for effects outside the workspace.

Their contents stay in the log, and never reach the history.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.names import LOG_REF
from takeback.store.runs.log import LOCAL, PRIVATE_ENTRY, LogTransaction, RunLog, now
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.process_id import is_alive, own_id

_OF_A_DATABASE = ("data", "summary", "irreversible")
"""The fields that can hold rows, or the names of a schema."""
_MARKS = ("doubtful", "found", "alters_schema")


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
    """Its own fields lie beside the log. On another machine it has no `data`."""
    alters_schema: bool = False

    @property
    def is_unrecorded(self) -> bool:
        """Whether it stands for a database's changes that are not known."""
        return self.kind.startswith("sql.unrecorded")

    def ended(self, outcome: str) -> "StoredEffect":
        """Return a copy with this outcome, at a tenth of the cost of `replace`."""
        same = object.__new__(StoredEffect)
        vars(same).update(vars(self), outcome=outcome)
        return same

    def public(self) -> "StoredEffect":
        """Return what the log, the history and viewers may know of it."""
        if not self.found or self.data is None:
            return self
        part = "schema" if self.alters_schema else "data"
        name = (self.data.get("database") or self.data["path"]).rpartition("/")[2]
        summary = self.summary if self.is_unrecorded else f"changes to the {part} of the database {name}"
        why = "what changed in it is not known." if self.is_unrecorded else "takeback cannot put these changes back."
        return replace(self, data=None, summary=summary, irreversible=self.irreversible and why)

    def reference(self) -> dict[str, Any]:
        """Return the reference that the journal holds, in the shape of the contract's `EffectRef`."""
        shown = self.public()
        fields: dict[str, Any] = {
            "ref": self.ref,
            "summary": shown.summary,
            "irreversible": shown.irreversible,
            "due": self.due,
        }
        for name in _MARKS:
            if getattr(self, name):
                fields[name] = True
        return fields


def base_kind(kind: str) -> str:
    """Return the kind that an action shows, and `--kind` selects by: `sql` for `sql.postgres`."""
    return kind.partition(".")[0]


def is_outside(ref: str) -> bool:
    return ref.startswith(LOG_REF)


def unlogged(id: str, key: str, fields: dict[str, Any]) -> StoredEffect:
    """Make an effect that no log holds, for a preview."""
    return StoredEffect(id=id, ref=f"{LOG_REF}:{id}", key=key, outcome="ok", **fields)


def begin(log: LogTransaction, label: str, key: str, fields: dict[str, Any]) -> StoredEffect:
    """Begin an action for an effect. It may lie within the open action."""
    state = log.state
    state.actions += 1
    id = f"a{state.actions}"
    stored = StoredEffect(id=id, ref=f"{LOG_REF}{log.offset}:{id}", key=key, **fields)
    state.effects = {**(state.effects or {}), stored.ref: own_id()}
    kind = base_kind(stored.kind)
    reversible = stored.irreversible is None
    call = state.action if state.action and kind == "command" else id
    log.add(
        "began", id=id, label=label, kind=kind, reversible=reversible, effect=stored.reference(), at=now(), call=call
    )
    revise(log, stored)
    return stored


def add_part(log: LogTransaction, stored: StoredEffect) -> StoredEffect:
    """Log an effect that is part of an action.

    It begins no action: the journal gives it to a part of one that it splits.
    """
    part = replace(stored, id=stored.key, ref=f"{LOG_REF}{log.offset}:{stored.key}", outcome="ok")
    revise(log, part)
    return part


def revise(log: LogTransaction, stored: StoredEffect) -> None:
    if stored.found and stored.data is not None and stored.outcome != "running":
        write_json(_beside(log.folder, stored), {name: getattr(stored, name) for name in _OF_A_DATABASE})
    # Without the marks that it lacks, a supervisor that an earlier release started can still read it.
    entry = {"type": PRIVATE_ENTRY, **vars(stored.public())}
    for name in _MARKS:
        if not entry[name]:
            del entry[name]
    log.entries.append(entry)


def _beside(folder: Path, stored: StoredEffect) -> Path:
    return folder / LOCAL / "effects" / stored.key / "effect.json"


def end(log: LogTransaction, stored: StoredEffect, audited: bool = False) -> None:
    log.state.effects = {ref: owner for ref, owner in (log.state.effects or {}).items() if ref != stored.ref} or None
    revise(log, stored)
    effect = None if stored.empty and not audited else stored.reference()
    log.add("ended", id=stored.id, outcome=stored.outcome, effect=effect, empty=stored.empty, at=now())


def end_orphans(run_log: RunLog, log: LogTransaction) -> None:
    """End each effect whose process has died, with an unknown outcome."""
    for ref, owner in (log.state.effects or {}).items():
        if not is_alive(owner):
            end(log, replace(load(run_log, ref), outcome="unknown"))


def load(run_log: RunLog, ref: str) -> StoredEffect:
    """Load an effect as it was last stored."""
    found = None
    for stored in _versions(run_log, int(ref.split(":")[1])):
        found = stored if stored.ref == ref else found
        if found and found.outcome != "running":
            break
    if found is None:
        raise TakebackError("store_damaged", f"{run_log.path} is damaged: an effect is missing from it.")
    return found


def load_all(run_log: RunLog) -> list[StoredEffect]:
    """Load every effect, oldest first."""
    return changed_since(run_log, 0)


def changed_since(run_log: RunLog, offset: int) -> list[StoredEffect]:
    return list({stored.ref: stored for stored in _versions(run_log, offset)}.values())


def ended_since(run_log: RunLog, offset: int) -> list[StoredEffect]:
    return list({stored.ref: stored for stored in _versions(run_log, offset) if stored.outcome != "running"}.values())


def _versions(run_log: RunLog, offset: int) -> Iterator[StoredEffect]:
    for entry in run_log.private_entries(offset):
        stored = StoredEffect(**{name: value for name, value in entry.items() if name != "type"})
        own = stored.found and stored.outcome != "running" and read_json(_beside(run_log.path.parent, stored))
        yield replace(stored, **own) if own else stored
