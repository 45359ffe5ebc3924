"""Tracking a psycopg2 connection. It cannot be changed in place, so it is wrapped."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

from psycopg2 import extensions, sql

from takeback.contract.errors import TakebackError
from takeback.effects.sql.postgres.address import url_of
from takeback.effects.sql.postgres.connection.session import PostgresSession
from takeback.effects.sql.postgres.connection.statements import PostgresStatement, as_one, can_run_together, split
from takeback.effects.sql.postgres.query_runner import IDLE, QueryRunner
from takeback.effects.sql.postgres.triggers import NOTICE

_NOTICES_KEPT = 50
_AS_TEXT = extensions.new_type((16, 20, 23, 25, 114), "TAKEBACK_TEXT", lambda value, _: value)
_CONTROL = re.compile(r"\s*(?:(?P<end>rollback|commit)|begin(?P<modes>[^;]*))\s*(?:;|$)", re.IGNORECASE)


class _Runner(QueryRunner):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def run(self, statements: str) -> str | None:
        connection = self._connection
        if connection.autocommit:
            return self._send(statements)
        # The driver begins and ends transactions by itself, and must not lose count.
        begun = False
        while control := _CONTROL.match(statements):
            statements = statements[control.end() :]
            begun = not control["end"]
            connection.commit() if (control["end"] or "").lower() == "commit" else connection.rollback()
            if control["modes"]:
                statements = f"set transaction {control['modes']}; {statements}"
        if begun or self.status != IDLE:
            return self._send(statements.strip() or "show lock_timeout")
        try:
            return self._send(statements)
        finally:
            connection.rollback()

    def _send(self, statements: str) -> str | None:
        if not statements:
            return None
        with extensions.cursor(self._connection) as cursor:
            extensions.register_type(_AS_TEXT, cursor)
            cursor.execute(statements)
            row = cursor.fetchone() if cursor.description else None
        return row[0] if row else None

    @property
    def status(self) -> int:
        return int(self._connection.info.transaction_status)


class _Notices(list[str]):
    def __init__(self, session: PostgresSession) -> None:
        self._session = session

    def append(self, notice: str) -> None:
        _, mark, message = notice[:-1].partition(f":  {NOTICE}")
        if mark:
            self._session.receive(NOTICE + message)
        else:
            self[:] = [*self[1 - _NOTICES_KEPT :], notice]


class TrackedConnection:
    def __init__(self, connection: Any, irreversible: bool) -> None:
        if connection.async_:
            raise TakebackError("unsupported", "An asynchronous psycopg2 connection cannot be tracked.")
        info = connection.info
        url = url_of({**info.dsn_parameters, "host": info.host, "port": info.port, "password": info.password})
        session = PostgresSession(_Runner(connection), url, irreversible)
        vars(self).update(_connection=connection, _session=session, _lock=threading.RLock())
        connection.notices = _Notices(session)

    def __getattr__(self, name: str) -> Any:
        if name in ("tpc_begin", "lobject"):
            raise TakebackError("unsupported", f"{name} cannot be tracked.")
        return getattr(self._connection, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._connection, name, value)

    def __enter__(self) -> Self:
        if self.autocommit:
            self.cursor().execute("BEGIN")
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self.autocommit:
            self.cursor().execute("ROLLBACK" if kind else "COMMIT")
        else:
            self.rollback() if kind else self.commit()

    def cursor(self, name: str | None = None, cursor_factory: Any = None, **options: Any) -> Any:
        factory = _tracked(cursor_factory or self._connection.cursor_factory or extensions.cursor)
        cursor = self._connection.cursor(name, factory, **options)
        cursor._tracked = self
        return cursor

    def commit(self) -> None:
        if not self.autocommit:
            with self._lock, self._session.committing():
                self._connection.commit()

    @contextmanager
    def _running(self, statement: PostgresStatement) -> Iterator[None]:
        with self._lock, self._session.running(statement, None if self.autocommit else "BEGIN"):
            yield

    def _statements(self, cursor: Any, query: Any) -> tuple[PostgresStatement, ...]:
        query = query.as_string(cursor) if isinstance(query, sql.Composable) else query
        return split(query.decode(extensions.encodings[self.encoding]) if isinstance(query, bytes) else query)


@cache
def _tracked(base: type) -> type:
    class Tracked(base):  # type: ignore[misc]
        _tracked: TrackedConnection

        @property
        def connection(self) -> TrackedConnection:
            return self._tracked

        def execute(self, query: Any, vars: Any = None) -> None:
            connection = self._tracked
            statements = connection._statements(self, query)
            if can_run_together(statements):
                with connection._running(as_one(statements)):
                    super().execute(query, vars)
                return
            statements = connection._statements(self, self.mogrify(query, vars))
            with connection._lock, connection._session.script(statements, connection.autocommit):
                for statement in statements:
                    with connection._running(statement):
                        super().execute(statement.text)

        def executemany(self, query: Any, vars_list: Any) -> None:
            with self._tracked._running(as_one(self._tracked._statements(self, query))):
                super().executemany(query, vars_list)

        def copy_expert(self, sql: Any, *arguments: Any, **options: Any) -> None:
            with self._tracked._running(self._tracked._statements(self, sql)[0]):
                super().copy_expert(sql, *arguments, **options)

        def copy_from(self, file: Any, table: str, *arguments: Any, **options: Any) -> None:
            with self._tracked._running(split(f"COPY {extensions.quote_ident(table, self)} FROM STDIN")[0]):
                super().copy_from(file, table, *arguments, **options)

        def callproc(self, name: str, *arguments: Any) -> Any:
            with self._tracked._running(split(f"SELECT {name}()")[0]):
                return super().callproc(name, *arguments)

    Tracked.__name__ = Tracked.__qualname__ = base.__name__
    return Tracked
