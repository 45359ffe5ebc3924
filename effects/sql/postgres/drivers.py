"""The ways in: a driver's connection, and SQLAlchemy."""

from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.sql.postgres import with_psycopg


def track(connection: Any, irreversible: bool = False) -> Any:
    if isinstance(connection, psycopg.BaseConnection):
        with_psycopg.track(connection, irreversible)
        return connection
    if not hasattr(connection, "set_isolation_level"):
        raise _unsupported(type(connection).__name__)
    from takeback.effects.sql.postgres.with_psycopg2 import TrackedConnection

    if isinstance(connection, TrackedConnection):
        connection._session.irreversible = irreversible
        return connection
    return TrackedConnection(connection, irreversible)


def track_sqlalchemy(target: Any, irreversible: bool = False) -> Any:
    from sqlalchemy import Engine, event

    if target.dialect.is_async or target.dialect.driver not in ("psycopg", "psycopg2"):
        raise _unsupported(f"{target.dialect.driver}{' with asyncio' * target.dialect.is_async}")

    def replace(connection: Any, record: Any, lent: Any) -> None:
        record.dbapi_connection = lent.dbapi_connection = track(connection, irreversible)

    if isinstance(target, Engine):
        event.listen(target, "checkout", replace)
    else:
        replace(target.connection.dbapi_connection, target.connection._connection_record, target.connection)
    return target


def _unsupported(what: str) -> TakebackError:
    reason = f"sql.track takes psycopg or psycopg2, and a synchronous engine on one of them, not {what}."
    return TakebackError("unsupported", clean(reason))
