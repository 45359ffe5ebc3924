"""Copying a database's files into the store, and out of it to a private place."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from takeback.effects.base.sqlite_files import members_of
from takeback.effects.sql.sqlite.compare import between
from takeback.effects.sql.sqlite.query_runner import opened
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import NoInverse
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.chunks import file_entry, read_chunks, stored_chunks
from takeback.store.snapshots.trees import FILE, Entry

Members = Sequence[Entry | None]
"""A database and its side files, in the order of `members_of`."""


def stored(blobs: Blobs, path: Path) -> Entry:
    with path.open("rb") as file:
        mode = path.stat().st_mode & 0o7777
        return file_entry(read_chunks(file.fileno()), mode, lambda data: blobs.put(data, verify=True))


def write_database(blobs: Blobs, members: Members, path: Path) -> None:
    """Write a stored database out as one file, or as none if it was not there.

    SQLite first applies the log, or rolls the journal back.
    """
    for each in members_of(str(path)):
        Path(each).unlink(missing_ok=True)
    if members[0] is None:
        return
    for entry, name in zip(members, members_of(str(path))[:-1], strict=False):
        if entry and entry.kind != FILE:
            raise NoInverse("one of its files is not protected")
        if entry:
            with open(name, "wb") as file:
                file.writelines(stored_chunks(blobs, entry))
    path.chmod(members[0].mode | 0o600)
    with opened(str(path)) as db:
        db.run("PRAGMA synchronous = OFF")
        db.run("SELECT count(*) FROM sqlite_master")


def hold_the_same(blobs: Blobs, one: Members, other: Members) -> bool:
    """Whether two stored databases have the same contents, whatever their bytes."""
    with SqliteRowStore(blobs.home) as store:
        try:
            write_database(blobs, one, store.scratch / "one")
            write_database(blobs, other, store.scratch / "other")
            return not between(store, store.scratch / "one", store.scratch / "other")
        except (sqlite3.Error, NoInverse, Damaged):
            return False
