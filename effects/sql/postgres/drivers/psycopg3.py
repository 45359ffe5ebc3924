"""Tracking a psycopg 3 connection, in place: its cursors and its commits pass through a `PostgresSession`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField

from takeback.contract.errors import TakebackError
from takeback.effects.base import recorder
from takeback.effects.sql.postgres import psycopg_internals
from takeback.effects.sql.postgres.address import url_of
from takeback.effects.sql.postgres.connection.session import PostgresSession
from takeback.effects.sql.postgres.connection.statements import PostgresStatement, as_one, can_run_together, split
from takeback.effects.sql.postgres.drivers import psycopg3_async
from takeback.effects.sql.postgres.query_runner import OPEN, PsycopgRunner
from takeback.effects.sql.postgres.triggers import NOTICE

_NOTICE = NOTICE.encode()


def track(connection: Any, irreversible: bool) -> None:
    if known := getattr(connection, "takeback_hooks", None):
        known.session.irreversible = irreversible
    else:
        psycopg_internals.check(connection)
        connection.takeback_hooks = _Hooks(connection, irreversible)


class _Hooks:
    def __init__(self, connection: Any, irreversible: bool) -> None:
        pgconn = connection.pgconn
        given = {each.keyword.decode(): each.val.decode() for each in pgconn.info if each.val}
        given |= {"host": pgconn.host.decode(), "port": pgconn.port.decode(), "password": pgconn.password.decode()}
        self.session = session = PostgresSession(PsycopgRunner(connection), url_of(given), irreversible)
        self._connection, self._inside = connection, False
        self._is_async = isinstance(connection, psycopg.AsyncConnection)
        # A reentrant lock, so that no other thread comes between our statements and the user's.
        connection.lock = psycopg3_async.ReentrantTaskLock() if self._is_async else threading.RLock()
        on_notice = pgconn.notice_handler
        cursor = connection.cursor
        pipeline = connection.pipeline

        def notice(result: Any) -> None:
            if (message := result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"").startswith(_NOTICE):
                session.receive(message.decode())
            elif on_notice:
                on_notice(result)

        def tracked_cursor(*arguments: Any, **options: Any) -> Any:
            made = cursor(*arguments, **options)
            made.__class__ = (psycopg3_async.tracked if self._is_async else _tracked)(made.__class__)
            return made

        def tracked_command(command: Any, text: Any, *arguments: Any, **options: Any) -> Any:
            """Capture the driver's own statements: BEGIN, COMMIT, savepoints, and those of a server-side cursor."""
            if self._inside or psycopg_internals.is_in_pipeline(connection):
                return (yield from command(text, *arguments, **options))
            statement = self.statements(text)[0]
            if statement.kind == "rows":
                return (yield from command(text, *arguments, **options))
            commits_in_the_event_loop = self._is_async and statement.kind == "commit" and session.db.status == OPEN
            if commits_in_the_event_loop:
                # It may wait for another task's locks, and what follows holds up the event loop.
                try:
                    yield from command(b"SET CONSTRAINTS ALL IMMEDIATE")
                except psycopg.Error:
                    yield from command(b"ROLLBACK")
                    raise
            with session.running(statement, None):
                return (yield from command(text, *arguments, **options))

        def refuse_untracked_cursor() -> None:
            if not self._inside and recorder.current():
                reason = "This cursor is not tracked. Make it with connection.cursor(), after sql.track(connection)."
                raise TakebackError("unsupported", reason)

        def refuse_pipeline() -> Any:
            if recorder.current():
                raise TakebackError("unsupported", "Pipeline mode cannot be tracked. executemany() can.")
            return pipeline()

        pgconn.notice_handler = notice
        connection.cursor = tracked_cursor
        connection.pipeline = refuse_pipeline
        psycopg_internals.wrap_commands(connection, tracked_command)
        psycopg_internals.before_each_query(connection, refuse_untracked_cursor)

    def statements(self, query: Any) -> tuple[PostgresStatement, ...]:
        if isinstance(query, bytes):
            query = query.decode("ascii" if query.isascii() else self._connection.info.encoding)
        return split(query if isinstance(query, str) else psycopg.sql.as_string(query, self._connection))

    @contextmanager
    def running(self, statement: PostgresStatement) -> Iterator[None]:
        with self.session.running(statement, psycopg_internals.begin_statement(self._connection)):
            self._inside = True
            try:
                yield
            finally:
                self._inside = False


@cache
def _tracked(base: type) -> type:
    class Tracked(base):  # type: ignore[misc]
        __slots__ = ()

        def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
            hooks = self.connection.takeback_hooks
            statements = hooks.statements(query)
            with self.connection.lock:
                if can_run_together(statements):
                    with hooks.running(as_one(statements)):
                        return super().execute(query, params, **options)
                if params:
                    statements = hooks.statements(psycopg.ClientCursor(self.connection).mogrify(query, params))
                results = []
                with hooks.session.script(statements, self.connection.autocommit):
                    for statement in statements:
                        with hooks.running(statement):
                            results += psycopg_internals.results_of(super().execute(statement.text, **options))
                psycopg_internals.set_results(self, results)
                return self

        def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
            hooks = self.connection.takeback_hooks
            with self.connection.lock, hooks.running(as_one(hooks.statements(query))):
                return super().executemany(query, params_seq, **options)

        def stream(self, query: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
            hooks = self.connection.takeback_hooks
            with self.connection.lock, hooks.running(as_one(hooks.statements(query))):
                yield from super().stream(query, *arguments, **options)

        @contextmanager
        def copy(self, statement: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
            hooks = self.connection.takeback_hooks
            running = hooks.running(hooks.statements(statement)[0])
            with self.connection.lock, running, super().copy(statement, *arguments, **options) as copy:
                yield copy

    Tracked.__name__ = Tracked.__qualname__ = base.__name__
    return Tracked
