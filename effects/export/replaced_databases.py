"""Stores a tracked or found database before a revert or a redo writes to it, for an export of what was replaced."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError, explain
from takeback.contract.json_type import Json
from takeback.effects.base.effect import Partly, Stuck
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.databases.entries import FOUND
from takeback.effects.sql.engines import engine_of
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.log import LOCAL
from takeback.store.system.atomic_files import read_hint, write_json

_HINT = "last-left.json"


@dataclass(frozen=True)
class ReplacedDatabase:
    at: int
    action: str
    name: str
    snapshot: Any = None
    """None if it was as the revert or redo before had left it."""
    problem: str | None = None


@contextmanager
def keeping(recorder: EffectRecorder, action: str, number: int, stored: StoredEffect) -> Iterator[None]:
    """Take a snapshot before a revert or redo. Of several with no other write in between, only the first takes one."""
    name = database_of(vars(stored))
    database = next((each for each in recorder.log.state().databases or () if each["name"] == name), None)
    if database is None or stored.is_unrecorded:  # The latter's revert writes nothing.
        yield
        return
    record = _folder(recorder.folder) / f"{action}-{number}.json"
    hint = _folder(recorder.folder) / _HINT
    is_repeated = record.exists()
    with suppress(OSError):  # A revert must be able to free a full disk.
        if not is_repeated:
            last_stamp = (read_hint(hint) or {}).get(name)
            write_json(record, vars(_as_it_is(recorder, action, database, last_stamp)))
    try:
        yield
    except (Stuck, TakebackError) as error:
        if not (is_repeated or isinstance(error, Partly)):
            record.unlink(missing_ok=True)
        raise
    with suppress(Exception):
        url = recorder.vault.reveal(database["url"])
        write_json(hint, (read_hint(hint) or {}) | {name: _stamp(url)}, durable=False)


def database_of(effect: Json) -> str | None:
    if effect["empty"] or not effect["data"] or not effect["kind"].startswith("sql."):
        return None
    return effect["data"].get("path") or effect["data"].get("database") or None


def replaced_in(run_folder: Path, read: Callable[[Path], Any]) -> list[ReplacedDatabase]:
    """Return the databases that were replaced, oldest first."""
    records = filter(None, map(read, _folder(run_folder).glob("a*.json")))
    return sorted((ReplacedDatabase(**each) for each in records), key=lambda each: each.at)


def _as_it_is(recorder: EffectRecorder, action: str, database: dict[str, Any], last_stamp: Any) -> ReplacedDatabase:
    at = time.time_ns()
    name = database["name"]
    try:
        url = recorder.vault.reveal(database["url"])
        if FOUND in database and not os.path.isabs(name):
            from takeback.effects.sql.discovery import why_not_to_contact

            if why := why_not_to_contact(url):
                return ReplacedDatabase(at, action, name, problem=why)
        with suppress(Exception):  # A dropped database has no stamp, and still has a snapshot.
            if last_stamp and last_stamp == _stamp(url):
                return ReplacedDatabase(at, action, name)
        snapshot = engine_of(url).snapshot(recorder.local if FOUND in database else recorder, url, database["snapshot"])
        return ReplacedDatabase(at, action, name, snapshot)
    except Exception as error:
        return ReplacedDatabase(at, action, name, problem=recorder.clean(explain(error).reason))


def _stamp(url: str) -> Any:
    """Return a value that changes with each write. On PostgreSQL, a write to another database changes it too."""
    name = engine_of(url).name_of(url)
    if os.path.isabs(name):
        from takeback.effects.sql.sqlite.database_file import stamp_of

        return stamp_of(name)
    from takeback.effects.sql.postgres.address import connect

    with connect(url) as wire:
        return wire.run("select pg_postmaster_start_time() || ' ' || pg_current_snapshot()")


def _folder(run_folder: Path) -> Path:
    return run_folder / LOCAL / "replaced"
