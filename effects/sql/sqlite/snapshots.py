"""Taking a tracked database's snapshots: a copy goes to the store, in chunks that later copies share."""

import os
import sqlite3
import time
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, size_text
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.sqlite.compare import between
from takeback.effects.sql.sqlite.database_file import stamp_of
from takeback.effects.sql.sqlite.effect import SqliteEffect
from takeback.effects.sql.sqlite.query_runner import copy_database, reading
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.stored_files import stored, write_database
from takeback.effects.sql.sqlite.urls import name_of
from takeback.store.blobs.store import digest_of
from takeback.store.snapshots.trees import FILE, Entry
from takeback.store.system.atomic_files import read_hint, write_json

_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def snapshot(recorder: EffectRecorder, url: str, previous: Any) -> Any:
    path = name_of(url)
    if not os.path.lexists(path):
        return {"ref": None}
    hint = recorder.folder / "sqlite" / digest_of(os.fsencode(path)).hex()[:16]
    stamp = _stamp(path)
    if previous and stamp and read_hint(hint) == [stamp, previous]:
        return previous
    assert recorder.run
    limit = recorder.run.spec.settings.max_database_size
    with SqliteRowStore(recorder.home) as store:
        copy = store.scratch / "copy"
        try:
            if not os.path.isfile(path):
                raise sqlite3.Error("it is not a file")
            with reading(path) as db:
                if (size := db.one("PRAGMA page_count") * db.one("PRAGMA page_size")) > limit:
                    reason = f"{path} holds {size_text(size)}, and max_database_size is {size_text(limit)}."
                    raise TakebackError("database_too_large", clean(reason))
                copy_database(db, str(copy))
        except sqlite3.Error as error:
            raise TakebackError("unreadable", clean(f"{path} cannot be read as a SQLite database: {error}.")) from None
        entry = stored(store.blobs, copy)
        store.commit()
    taken = {"ref": entry.ref.hex(), "size": entry.size, "mode": os.stat(path).st_mode & 0o7777}
    if previous and previous["ref"] == taken["ref"]:
        taken = previous
    write_json(hint, [stamp, taken], durable=False)
    return taken


def changes(recorder: EffectRecorder, url: str, before: Any, after: Any) -> SqliteEffect | None:
    with SqliteRowStore(recorder.home) as store:
        change = between(store, *write_copies(store, before, after))
        store.commit()
    return SqliteEffect(path=name_of(url), change=change) if change else None


def write_copies(store: SqliteRowStore, before: Any, after: Any) -> tuple[Path, Path]:
    copies = store.scratch / "before", store.scratch / "after"
    for taken, copy in zip((before, after), copies, strict=True):
        if taken["ref"]:
            entry = Entry(FILE, taken["mode"], taken["size"], bytes.fromhex(taken["ref"]))
            write_database(store.blobs, [entry], copy)
    return copies


def is_unwritten_since(url: str, moment: float) -> bool:
    stamp = stamp_of(name_of(url))
    return bool(stamp) and all(changed <= moment * 10**9 for *_, changed in stamp)


def is_empty(url: str) -> bool:
    return not os.path.lexists(name_of(url))


def _stamp(path: str) -> list[list[int]] | None:
    """A stamp that changes with every write, or None while a write could still leave the files' times as they are."""
    now = time.time_ns()
    stamp = stamp_of(path)
    if any(now - changed < (_TICK_NS if changed % 10**9 else _COARSE_TICK_NS) for *_, changed in stamp):
        return None
    # A commit becomes visible a sync after its last write to the log, by a change in this header.
    if os.path.exists(f"{path}-wal") and (header := _wal_index_header(path)):
        stamp.append(list(header))
    return stamp


def _wal_index_header(path: str) -> bytes:
    try:
        with open(f"{path}-shm", "rb") as file:
            return file.read(48)
    except OSError:
        return b""
