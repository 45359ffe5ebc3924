"""The entries that a run keeps for each step: the step's effects themselves, or where its attempts have stored them.

An entry is a named text. Only workers read what it holds. Steps that share a key, as a retry with other arguments does
with the call before it, share their entries.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from takeback.contract.plugin.step_log import StepEffects, StepLog, StepRecord

EFFECT = "effect/"
"""Begins the name of each effect's own entry."""
IN_STORE = "in-store/"
"""Begins the name of one entry for each attempt that has written to the workers' store. Its text is the address."""
IN_HOME = "in-home"
"""The entry of a step that has journaled in the home of the embedded server."""
SHARED = "shared/"
"""Begins the names of the entries that are the whole run's, such as which version a restored object stands for."""
_PREVIEWED_BYTES = 2_000_000


def take(step_log: StepLog, key: str, changes: object) -> None:
    """Apply the changes that a worker has reported. One with no text removes its entry."""
    if not isinstance(changes, dict):
        return
    records = _with_key(step_log, key)
    for name, text in changes.items():
        for entries in [step_log.shared_entries] if name.startswith(SHARED) else [each.entries for each in records]:
            if isinstance(text, str):
                entries[name] = text
            else:
                entries.pop(name, None)


def of(step_log: StepLog, key: str) -> dict[str, str]:
    return {name: text for record in _with_key(step_log, key) for name, text in record.entries.items()}


def is_in_home(entries: Mapping[str, str]) -> bool:
    """Whether the step has effects in its worker's home, as each step of a run that release 0.3 began has."""
    return not entries or IN_HOME in entries


def store_of(entries: Mapping[str, str]) -> str | None:
    """The address of the store that holds the step's effects, if one does."""
    return next((text for name, text in entries.items() if name.startswith(IN_STORE)), None)


def travels(entries: Mapping[str, str]) -> bool:
    """Whether the step has effects in the history or in a store."""
    return any(name != IN_HOME for name in entries)


def are_in_history(entries: Mapping[str, object]) -> bool:
    """Whether the entries hold effects or their notes, and do not only say where those are."""
    return any(name != IN_HOME and not name.startswith(IN_STORE) for name in entries)


def together(older: StepEffects, newer: StepEffects) -> StepEffects:
    """What is in effect by two reports, neither of which knows all that the other does."""
    if not (older.kinds and newer.kinds):
        return newer if newer.kinds else older
    return replace(
        newer,
        kinds=sorted({*older.kinds, *newer.kinds}),
        irreversible=older.irreversible and newer.irreversible,
        due=min(filter(None, (older.due, newer.due)), key=datetime.fromisoformat, default=None),
    )


def for_preview(step_log: StepLog) -> str | None:
    """Pack the entries of as many steps as fit in a query's answer, newest first. `unpacked` reads that."""
    steps: dict[str, dict[str, str] | None] = {}
    size = 0
    for record in reversed(step_log.records.values()):
        if record.entries:
            size += sum(map(len, record.entries.values()))
            steps[record.key] = {**record.entries, **(steps.get(record.key) or {})} if size < _PREVIEWED_BYTES else None
    if not steps:
        return None
    return base64.b64encode(zlib.compress(json.dumps([steps, step_log.shared_entries]).encode(), 1)).decode()


def unpacked(packed: str | None) -> tuple[dict[str, dict[str, str] | None], dict[str, str]]:
    """Return each step's entries by its key, or None for those that did not fit, and the run's own."""
    steps, shared = json.loads(zlib.decompress(base64.b64decode(packed))) if packed else ({}, {})
    return steps, shared


def _with_key(step_log: StepLog, key: str) -> list[StepRecord]:
    return [record for record in step_log.records.values() if record.key == key]
