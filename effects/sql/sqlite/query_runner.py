"""Running our own queries on a connection, which may be the user's."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

LOCK_TIMEOUT = 15.0
"""Seconds to wait for another client's lock."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def listed(parts: Iterable[str]) -> str:
    return ", ".join(parts)


def _any_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


class Handle:
    """Runs queries, and returns values as they are stored, whatever the connection's factories.

    Converters skip `+column`.
    """

    def __init__(self, raw: sqlite3.Connection) -> None:
        self.raw = raw

    def all(self, sql: str, parameters: Any = ()) -> list[Any]:
        raw = self.raw
        theirs = raw.text_factory
        raw.text_factory = _any_text
        try:
            return sqlite3.Cursor(raw).execute(sql, parameters).fetchall()
        finally:
            raw.text_factory = theirs

    def one(self, sql: str) -> Any:
        rows = self.all(sql)
        return rows[0][0] if rows else None

    def run(self, sql: str, parameters: Any = ()) -> None:
        sqlite3.Cursor(self.raw).execute(sql, parameters).fetchall()

    @contextmanager
    def streaming(self, sql: str) -> Iterator[sqlite3.Cursor]:
        theirs = self.raw.text_factory
        self.raw.text_factory = _any_text
        cursor = sqlite3.Cursor(self.raw)
        try:
            yield cursor.execute(sql)
        finally:
            cursor.close()
            self.raw.text_factory = theirs

    @contextmanager
    def keeping_last_rowid(self) -> Iterator[None]:
        last = self.one("SELECT last_insert_rowid()")
        yield
        if last != self.one("SELECT last_insert_rowid()"):
            self.run("CREATE TEMP TABLE IF NOT EXISTS takeback_last_rowid (unused)")
            self.run(f"REPLACE INTO temp.takeback_last_rowid (rowid) VALUES ({last})")


def address(path: str, mode: str) -> str:
    return f"file:{quote(os.fsencode(path))}?mode={mode}"


@contextmanager
def opened(path: str, mode: str = "rw") -> Iterator[Handle]:
    with closing(sqlite3.connect(address(path, mode), timeout=LOCK_TIMEOUT, isolation_level=None, uri=True)) as raw:
        yield Handle(raw)


@contextmanager
def reading(path: str) -> Iterator[Handle]:
    """Open a live database in one read transaction. Its files stay as they are."""
    # A writer that closes would move a log into the file, and a reader would leave a new log behind.
    with opened(path, "ro" if os.path.exists(f"{path}-wal") else "rw") as db:
        db.run("BEGIN")
        db.run("SELECT count(*) FROM sqlite_master")
        yield db


def copy_database(source: Handle, target: str) -> None:
    with opened(target, "rwc") as copy:
        copy.run("PRAGMA synchronous = OFF")
        source.raw.backup(copy.raw)
