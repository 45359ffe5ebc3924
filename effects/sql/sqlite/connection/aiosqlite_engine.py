"""Tracking a SQLAlchemy engine on aiosqlite, which keeps a sqlite3 connection in a thread of its own."""

from functools import partial
from typing import Any

from sqlalchemy import Engine, event

from takeback.contract.errors import TakebackError
from takeback.effects.sql.sqlite.connection import aiosqlite_internals
from takeback.effects.sql.sqlite.connection.tracked import TrackedSqliteConnection, track


def track_engine(engine: Any, irreversible: bool) -> Any:
    if not isinstance(engine, Engine):
        raise TakebackError("unsupported", "With aiosqlite, sql.track takes the engine, not one of its connections.")
    aiosqlite_internals.check()
    wrap = partial(aiosqlite_internals.wrap_connection, wrap=partial(track, irreversible=irreversible))

    def at_checkout(_: Any, record: Any, pooled: Any) -> None:
        pooled.dbapi_connection.run_async(wrap)

    event.listen(engine, "checkout", at_checkout)
    event.listen(engine, "before_cursor_execute", _refuse_untracked)
    return engine


def _refuse_untracked(connection: Any, *_: Any) -> None:
    in_use = aiosqlite_internals.sqlite3_connection_of(connection.connection.driver_connection)
    if type(in_use) is not TrackedSqliteConnection:
        raise TakebackError(
            "untracked", "This connection is not tracked: it was opened before sql.track. Open another."
        )
