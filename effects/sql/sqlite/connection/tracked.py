"""The wrappers for a sqlite3 connection and its cursors, which `track` returns.

sqlite3 has no hook before a commit, so everything that can write or commit passes here.
"""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any, Self
from weakref import WeakValueDictionary

from takeback.contract.errors import TakebackError
from takeback.effects.sql.sqlite.connection.session import WRITING, SqliteSession
from takeback.effects.sql.sqlite.statements import parse, split

_NOTHING = object()
_tracked: "WeakValueDictionary[int, TrackedSqliteConnection]" = WeakValueDictionary()


class _StandIn:
    """A proxy that passes for what it wraps, also to `isinstance`."""

    _raw: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._raw)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._raw, name, value)


class Cursor(_StandIn):
    connection: "TrackedSqliteConnection"
    _returned: deque[Any]
    """The rows of RETURNING, read ahead: a statement must end before its transaction does."""

    def __init__(self, connection: "TrackedSqliteConnection", raw: sqlite3.Cursor) -> None:
        vars(self).update(connection=connection, _raw=raw, _returned=deque())

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        statement = parse(sql) if isinstance(sql, str) else self._raw.execute(sql)

        def act() -> None:
            self._raw.execute(sql, parameters)
            if statement.verb in WRITING and self._raw.description and statement.may_write_rows:
                self._returned.extend(self._raw.fetchall())

        self._returned.clear()
        with self.connection._lock:
            self.connection._session.run(statement, parameters, act)
        return self

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> Self:
        rest = iter(parameters)
        first = next(rest, _NOTHING)
        self._returned.clear()
        with self.connection._lock:
            if first is _NOTHING:
                self._raw.executemany(sql, ())
            else:
                self.connection._session.run(
                    parse(sql), first, lambda: self._raw.executemany(sql, chain([first], rest))
                )
        return self

    def executescript(self, script: str, /) -> Self:
        connection = self.connection
        with connection._lock:
            level = connection.isolation_level
            is_legacy = connection._session.is_legacy
            if is_legacy:
                connection.isolation_level = None
            try:
                for sql in split(script):
                    deque(connection.execute(sql), maxlen=0)
            finally:
                if is_legacy and level is not None:
                    connection.isolation_level = level
        return self

    def fetchone(self) -> Any:
        return self._returned.popleft() if self._returned else self._raw.fetchone()

    def fetchmany(self, size: int | None = None) -> Any:
        size = self._raw.arraysize if size is None else size
        if not self._returned:
            return self._raw.fetchmany(size)
        return [self._returned.popleft() for _ in range(min(size, len(self._returned)))]

    def fetchall(self) -> Any:
        return self.fetchmany(len(self._returned)) if self._returned else self._raw.fetchall()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._returned.popleft() if self._returned else next(self._raw)


class TrackedSqliteConnection(_StandIn):
    _session: SqliteSession
    _lock: threading.RLock

    def __init__(self, raw: sqlite3.Connection, irreversible: bool) -> None:
        vars(self).update(_raw=raw, _session=SqliteSession(raw, irreversible), _lock=threading.RLock())

    def __setattr__(self, name: str, value: Any) -> None:
        with self._lock:
            if name == "autocommit" and value is True and hasattr(self._raw, name):
                self._session.commit(lambda: setattr(self._raw, name, value))
                return
            if name == "isolation_level" and value is None:
                self.commit()
            setattr(self._raw, name, value)

    def cursor(self, *arguments: Any, **options: Any) -> Cursor:
        return Cursor(self, self._raw.cursor(*arguments, **options))

    def execute(self, sql: str, parameters: Any = (), /) -> Cursor:
        return self.cursor().execute(sql, parameters)

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> Cursor:
        return self.cursor().executemany(sql, parameters)

    def executescript(self, script: str, /) -> Cursor:
        return self.cursor().executescript(script)

    def commit(self) -> None:
        with self._lock:
            if getattr(self._raw, "autocommit", None) is not True:
                self._session.commit(self._raw.commit)

    def rollback(self) -> None:
        with self._lock:
            if getattr(self._raw, "autocommit", None) is not True:
                self._raw.rollback()
                self._session.forget_transaction()

    def __enter__(self) -> Self:
        self._raw.__enter__()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind:
            return self.rollback()
        try:
            self.commit()
        except BaseException:
            self.rollback()
            raise

    def blobopen(self, *arguments: Any, readonly: bool = False, **options: Any) -> Any:
        if not readonly:
            self._session.without_inverse("blobopen()", "no trigger sees writes to an open blob", lambda: None)
        return self._raw.blobopen(*arguments, readonly=readonly, **options)

    def deserialize(self, *arguments: Any, **options: Any) -> None:
        raise TakebackError("unsupported", "A tracked connection cannot be turned to another database.")


def track(connection: Any, irreversible: bool = False) -> Any:
    raw = connection._raw if type(connection) is TrackedSqliteConnection else connection
    if not isinstance(raw, sqlite3.Connection):
        raise TakebackError("unsupported", f"sql.track takes a connection, not a {type(connection).__name__}.")
    if known := _tracked.get(id(raw)):
        known._session.irreversible = irreversible
        return known
    if raw.in_transaction and _has_written(raw):
        reason = "This connection has uncommitted changes, which cannot be captured now. Commit or roll back first."
        raise TakebackError("in_transaction", reason)
    tracked = _tracked[id(raw)] = TrackedSqliteConnection(raw, irreversible)
    return tracked


def release(connection: TrackedSqliteConnection) -> None:
    """Stop tracking, and leave the wrapped connection as it was."""
    with suppress(sqlite3.Error):
        connection._session.disarm()
    _tracked.pop(id(connection._raw), None)


def _has_written(raw: sqlite3.Connection) -> bool:
    """Whether the open transaction has written. Python does not say, but a backup is busy exactly then."""
    statuses = []

    def stop(status: int, *_: int) -> None:
        statuses.append(status)
        raise InterruptedError

    target = sqlite3.connect("")
    with suppress(InterruptedError):
        raw.backup(target, pages=1, progress=stop)
    target.close()
    return statuses[0] in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
