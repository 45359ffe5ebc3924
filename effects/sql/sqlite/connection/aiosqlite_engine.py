"""SQLAlchemy on aiosqlite, which keeps a sqlite3 connection in a thread of its own."""

from contextvars import copy_context
from typing import Any

from sqlalchemy import Engine, event
from sqlalchemy.util import await_only

from takeback.contract.errors import TakebackError
from takeback.effects.sql.sqlite.connection.tracked import TrackedSqliteConnection, track


def track_engine(engine: Any, irreversible: bool) -> Any:
    if not isinstance(engine, Engine):
        raise TakebackError("unsupported", "With aiosqlite, sql.track takes the engine, not one of its connections.")

    def at_checkout(_: Any, record: Any, lent: Any) -> None:
        driver = lent.driver_connection

        def in_the_callers_context(function: Any, *arguments: Any, **options: Any) -> Any:
            """Which says what run or activity this is part of."""
            return type(driver)._execute(driver, copy_context().run, function, *arguments, **options)

        driver._execute = in_the_callers_context
        driver._connection = await_only(driver._execute(track, driver._connection, irreversible))

    event.listen(engine, "checkout", at_checkout)
    event.listen(engine, "before_cursor_execute", _refuse_untracked)
    return engine


def _refuse_untracked(connection: Any, *_: Any) -> None:
    if type(connection.connection.driver_connection._connection) is not TrackedSqliteConnection:
        raise TakebackError(
            "untracked", "This connection is not tracked: it was opened before sql.track. Open another."
        )
