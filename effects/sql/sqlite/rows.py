"""Saving rows in the store and loading them, exactly and in constant memory.

A few are JSON inside the effect, so that one write to the log makes them durable. More go to blobs: as small SQLite
databases, which SQLite itself fills and reads, or else as JSON.
"""

import json
import sqlite3
import tempfile
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from takeback.effects.sql.sqlite.query_runner import Handle, address, listed, opened
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home

SCRATCH_DB = "takeback_outlet"
_FEW = 256
_INLINE = 16 << 10
_CHUNK_SIZE = 1 << 20
_MOST_ROWS_IN_A_CHUNK = 16384
_encode = json.JSONEncoder(separators=(",", ":"), default=lambda blob: {"blob": b64encode(blob).decode()}).encode
_decode = json.JSONDecoder(object_hook=lambda value: b64decode(value["blob"])).decode


@dataclass(frozen=True)
class SqliteRows:
    count: int = 0
    pieces: tuple[str, ...] = ()
    """The chunks, under their stored name. Each is `inline:DATA`, `json:BLOB` or `sqlite:BLOB`."""


def columns_for(names: list[str], by_rowid: bool) -> str:
    """The column definitions of a table of ours. They have no type, so that each value stays what it is."""
    return listed([f"{names[0]} INTEGER PRIMARY KEY" if by_rowid else names[0], *names[1:]])


class SqliteRowStore(ExitStack):
    """Saves and loads sets of rows. What is saved is durable after `commit`."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.home = home

    @cached_property
    def blobs(self) -> Blobs:
        return self.enter_context(Blobs(self.home))

    @cached_property
    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="takeback-")))

    @property
    def is_used(self) -> bool:
        return "blobs" in vars(self)

    def commit(self) -> None:
        if self.is_used:
            self.blobs.commit()

    def save(self, db: Handle, values: list[str], source: str, by_rowid: bool) -> SqliteRows:
        """Save the rows of a query.

        `source` is what follows FROM, up to the end of a WHERE. With `by_rowid`, the first value is one.
        """
        query = f"SELECT {listed(f'+{value} AS v' for value in values)} FROM {source}"
        with db.streaming(query) as cursor:
            first, is_all = _take(cursor, _FEW)
        if is_all:
            return SqliteRows(len(first), (self._as_json(first, inline=True),) if first else ())
        with db.keeping_last_rowid():
            if by_rowid and _open_scratch_db(db):
                return self._as_databases(db, query, values, len(first))
        count = 0
        chunks = []
        with db.streaming(query) as cursor:
            while rows := _take(cursor, _MOST_ROWS_IN_A_CHUNK)[0]:
                count += len(rows)
                chunks.append(self._as_json(rows))
        return SqliteRows(count, tuple(chunks))

    def load(self, db: Handle, rows: SqliteRows, table: str, width: int) -> None:
        """Insert saved rows into a table, outside a transaction."""
        for chunk in rows.pieces:
            if chunk.startswith("sqlite:"):
                with self._as_file(chunk) as path:
                    db.run("ATTACH ? AS piece", [address(path, "ro") + "&immutable=1"])
                    db.run(f"INSERT INTO {table} SELECT * FROM piece.rows{width}")
                    db.run("DETACH piece")
            else:
                db.run("BEGIN")
                for row in self._from_json(chunk):
                    _insert(db, table, row)
                db.run("COMMIT")

    def read(self, rows: SqliteRows, width: int) -> Iterator[Any]:
        for chunk in rows.pieces:
            if chunk.startswith("sqlite:"):
                with self._as_file(chunk) as path, opened(path) as db:
                    found = db.all(f"SELECT * FROM rows{width}")
                yield from found
            else:
                yield from self._from_json(chunk)

    def _as_json(self, rows: list[Any], inline: bool = False) -> str:
        data = _encode(rows).encode()
        if inline and len(data) <= _INLINE:
            return f"inline:{b64encode(zlib.compress(data, 1, wbits=9)).decode()}"
        return f"json:{self.blobs.put(data, verify=True).hex()}"

    def _from_json(self, chunk: str) -> Any:
        form, _, rest = chunk.partition(":")
        data = zlib.decompress(b64decode(rest)) if form == "inline" else self.blobs.get(bytes.fromhex(rest))
        return _decode(data.decode())

    def _as_databases(self, db: Handle, query: str, values: list[str], limit: int) -> SqliteRows:
        table = f"{SCRATCH_DB}.rows{len(values)}"
        key = values[0]
        db.run(f"CREATE TABLE IF NOT EXISTS {table} ({columns_for([f'c{n}' for n in range(len(values))], True)})")
        count = 0
        chunks = []
        beyond = ""
        while True:
            db.run(f"INSERT INTO {table} {query}{beyond} ORDER BY {key} LIMIT {limit}")
            taken, last = db.all(f"SELECT changes(), max(c0) FROM {table}")[0]
            pages = db.one(f"PRAGMA {SCRATCH_DB}.page_count") - db.one(f"PRAGMA {SCRATCH_DB}.freelist_count")
            if taken:
                chunks.append(f"sqlite:{self.blobs.put(db.raw.serialize(name=SCRATCH_DB), verify=True).hex()}")
                db.run(f"DELETE FROM {table}")
            count += taken
            if taken < limit:
                return SqliteRows(count, tuple(chunks))
            size = pages * db.one(f"PRAGMA {SCRATCH_DB}.page_size")
            beyond = f" AND {key} > {last}"
            limit = max(1, min(_MOST_ROWS_IN_A_CHUNK, limit * _CHUNK_SIZE // size))

    @contextmanager
    def _as_file(self, chunk: str) -> Iterator[str]:
        path = self.scratch / "piece"
        path.write_bytes(self.blobs.get(bytes.fromhex(chunk.partition(":")[2])))
        yield str(path)
        path.unlink()


def close_scratch_db(db: Handle) -> None:
    """Detach the scratch database, after the transaction in which rows were saved."""
    with suppress(sqlite3.Error):
        db.run(f"DETACH {SCRATCH_DB}")


def _open_scratch_db(db: Handle) -> bool:
    if not hasattr(db.raw, "serialize") or db.one("PRAGMA encoding") != "UTF-8":
        return False
    with suppress(sqlite3.Error):
        if all(each[1] != SCRATCH_DB for each in db.all("PRAGMA database_list")):
            db.run(f"ATTACH ':memory:' AS {SCRATCH_DB}")
            db.run(f"PRAGMA {SCRATCH_DB}.secure_delete = OFF")
        return True
    return False


def _take(cursor: sqlite3.Cursor, most: int) -> tuple[list[Any], bool]:
    """The next rows, and whether they are the last."""
    rows = []
    size = 0
    for row in cursor:
        rows.append(row)
        size += sum([len(value) for value in row if type(value) in (str, bytes)])
        if len(rows) == most or size > _CHUNK_SIZE:
            return rows, False
    return rows, True


def _insert(db: Handle, table: str, row: list[Any]) -> None:
    marks = ["?"] * len(row)
    for index, value in enumerate(row):
        if isinstance(value, str) and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                marks[index] = "CAST(? AS TEXT)"
                row[index] = value.encode("utf-8", "surrogateescape")
    db.run(f"INSERT INTO {table} VALUES ({listed(marks)})", row)
