"""The SQLite index of where each blob lies in the packs.

The packs describe themselves, so a lost index is rebuilt from them.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.store.blobs import usage_lock
from takeback.store.blobs.packs import RECORD_HEADER, Location, records
from takeback.store.system.atomic_files import open_private
from takeback.store.system.file_locks import locked

DAMAGED, CONDEMNED = 1, 2
"""The bits of `damaged`. With either, a blob can still be read, and a writer stores it anew."""
SWEEP_BITS = 24
"""A sweep adds one to the epoch, and damage makes it random. So its high bits tell the two apart."""

Row = tuple[bytes, str, int, int, int]
"""A digest, its location and its bits."""

_SCHEMA = (
    "CREATE TABLE blobs (digest BLOB PRIMARY KEY, pack TEXT, offset INT, length INT, damaged INT) WITHOUT ROWID",
    "CREATE TABLE packs (name TEXT PRIMARY KEY, size INT) WITHOUT ROWID",
    "CREATE TABLE health (epoch INT)",
    "INSERT INTO health VALUES (random())",
    "PRAGMA user_version = 1",
)
_MOST_PARAMETERS = 900


class BlobIndex:
    """Maps each blob's digest to its place in a pack. Not safe for threads: `Blobs` calls it under a lock."""

    def __init__(self, packs: Path, blocks_gc: bool = True) -> None:
        """Open the index, rebuilding it if need be. Only `gc`, `verify` and `backup` turn `blocks_gc` off."""
        self._packs = packs
        self._path = packs / "index.db"
        with self._as_takeback_errors(), locked(packs / "index.lock"), ExitStack() as resources:
            if blocks_gc:
                resources.callback(os.close, usage_lock.enter(packs))
            if not self._path.exists():
                os.close(open_private(self._path, os.O_RDWR))
            self._db = sqlite3.connect(self._path, timeout=120, isolation_level=None, check_same_thread=False)
            resources.callback(self._db.close)
            # A rollback journal, unlike a write-ahead log, needs no free disk for reading.
            self._db.execute("PRAGMA journal_mode = TRUNCATE")
            if self._db.execute("PRAGMA user_version").fetchone() == (0,):
                self._rebuild()
            self.close = resources.pop_all().close

    def locate(self, digest: bytes) -> Location | None:
        with self._as_takeback_errors():
            query = "SELECT pack, offset, length FROM blobs WHERE digest = ?"
            found: Location | None = self._db.execute(query, (digest,)).fetchone()
            return found

    def known(self, digests: Sequence[bytes], trusted: bool = True) -> dict[bytes, Location]:
        """Locate those of these blobs that are stored. Those that are `trusted` need not be stored again."""
        found = {}
        condition = "NOT damaged AND" if trusted else ""
        for start in range(0, len(digests), _MOST_PARAMETERS):
            with self._as_takeback_errors():
                some = digests[start : start + _MOST_PARAMETERS]
                marks = ",".join("?" * len(some))
                query = f"SELECT digest, pack, offset, length FROM blobs WHERE {condition} digest IN ({marks})"
                found.update({row[0]: row[1:] for row in self._db.execute(query, some)})
        return found

    def add(self, blobs: Mapping[bytes, Location]) -> None:
        with self._transaction():
            self._insert(blobs)

    def mark_damaged(self, digest: bytes, location: Location) -> None:
        with self._transaction():
            self._mark_damaged_where("digest = ? AND pack = ? AND offset = ?", (digest, *location[:2]))

    def count_damaged(self) -> int:
        with self._as_takeback_errors():
            return int(self._db.execute(f"SELECT count(*) FROM blobs WHERE damaged & {DAMAGED}").fetchone()[0])

    def pack_sizes(self) -> dict[str, int]:
        with self._as_takeback_errors():
            return dict(self._db.execute("SELECT name, size FROM packs"))

    def used_sizes(self) -> dict[str, int]:
        """Return how much of each pack the index points at."""
        return dict(self.ask(f"SELECT pack, sum(length + {RECORD_HEADER.size}) FROM blobs GROUP BY pack"))

    def epoch(self) -> int:
        """Return a number that changes when damage is found or blobs are dropped.

        It tells caches not to rely on what was stored.
        """
        for name, size in self.pack_sizes().items():
            if self._actual_size(name) < size:
                with self._transaction():  # It may only have been emptied, and be in use again.
                    self._mark_damaged_where("pack = ? AND offset + length > ?", (name, self._actual_size(name)))
        with self._as_takeback_errors():
            return int(self._db.execute("SELECT epoch FROM health").fetchone()[0])

    def rows(self, at_once: int, where: str = "1", values: tuple[object, ...] = ()) -> Iterator[list[Row]]:
        """Yield the index's rows in batches. No lock is held between batches."""
        last = b""
        while True:
            with self._as_takeback_errors():
                query = f"SELECT * FROM blobs WHERE digest > ? AND {where} ORDER BY digest LIMIT ?"
                batch = self._db.execute(query, (last, *values, at_once)).fetchall()
            if not batch:
                return
            last = batch[-1][0]
            yield batch

    def ask(self, query: str) -> list[Any]:
        with self._as_takeback_errors():
            return self._db.execute(query).fetchall()

    def change(self, *statements: tuple[str, Iterable[tuple[object, ...]]]) -> None:
        """Run statements in one transaction, each once for each of its rows."""
        with self._transaction():
            for statement, rows in statements:
                self._db.executemany(statement, rows)

    def copy_to(self, path: Path) -> None:
        with self._as_takeback_errors(), closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    def _actual_size(self, name: str) -> int:
        pack = self._packs / name
        return pack.stat().st_size if pack.exists() else 0

    def _mark_damaged_where(self, where: str, values: tuple[object, ...]) -> None:
        # The row stays: the pack may come back from a backup.
        statement = f"UPDATE blobs SET damaged = damaged | {DAMAGED} WHERE NOT damaged & {DAMAGED} AND {where}"
        if self._db.execute(statement, values).rowcount:
            self._db.execute("UPDATE health SET epoch = random()")

    def _insert(self, blobs: Mapping[bytes, Location]) -> None:
        rows = sorted((digest, *location) for digest, location in blobs.items())
        self._db.executemany("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?, 0)", rows)
        ends = {pack: offset + length for pack, offset, length in blobs.values()}
        upsert = "INSERT INTO packs VALUES (?, ?) ON CONFLICT DO UPDATE SET size = max(size, excluded.size)"
        self._db.executemany(upsert, ends.items())

    def _rebuild(self) -> None:
        with self._transaction():
            for statement in _SCHEMA:
                self._db.execute(statement)
            for pack in sorted(self._packs.glob("*.pack"), key=os.path.getmtime):
                self._insert(dict(records(pack, pack.stat().st_size)))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._as_takeback_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _as_takeback_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = error.sqlite_errorcode & 0xFF
            if code == sqlite3.SQLITE_FULL:
                raise OSError(28, "No space left on device", str(self._path)) from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                reason = (
                    f"{self._path} is damaged ({error}). Move it aside, or run `takeback verify`, to have it rebuilt."
                )
                raise TakebackError("store_damaged", reason) from error
            raise TakebackError("io_error", f"The store's index failed: {error} ({self._path})") from error
