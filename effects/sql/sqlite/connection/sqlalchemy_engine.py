"""Tracking SQLAlchemy, by putting a tracked connection in the place of its sqlite3 one."""

from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.sql.sqlite.connection.tracked import Cursor, release, track

_INFO_KEY = "takeback.connection"


def track_sqlalchemy(target: Any, irreversible: bool = False) -> Any:
    from sqlalchemy import Engine, event

    if target.dialect.driver == "aiosqlite":
        from takeback.effects.sql.sqlite.connection.aiosqlite_engine import track_engine

        return track_engine(target, irreversible)
    if target.dialect.driver != "pysqlite":
        raise TakebackError("unsupported", f"Only sqlite3 and aiosqlite can be tracked, not {target.dialect.driver}.")

    def at_checkout(raw: Any, record: Any, pooled: Any) -> None:
        record.dbapi_connection = pooled.dbapi_connection = track(raw, irreversible)

    if isinstance(target, Engine):
        event.listen(target, "checkout", at_checkout)
    else:
        pooled = target.connection
        pooled.dbapi_connection = pooled.info[_INFO_KEY] = track(pooled.dbapi_connection, irreversible)
        if not event.contains(target.engine.pool, "checkin", _at_checkin):
            event.listen(target.engine.pool, "checkin", _at_checkin)
    event.listen(target, "before_cursor_execute", _refuse_untracked)
    return target


def _at_checkin(raw: Any, record: Any) -> None:
    tracked = record.info.pop(_INFO_KEY, None)
    if tracked is not None and tracked is not raw:
        release(tracked)


def _refuse_untracked(connection: Any, cursor: Any, *_: Any) -> None:
    if type(cursor) is not Cursor:
        reason = "This connection is not tracked: it was opened before sql.track, or has reconnected. Open another."
        raise TakebackError("untracked", reason)
