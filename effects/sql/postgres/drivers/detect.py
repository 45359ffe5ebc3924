"""Choosing the wrapper for what `sql.track` is given: a driver's connection, a pool, or SQLAlchemy."""

import inspect
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.sql.postgres import psycopg_internals
from takeback.effects.sql.postgres.drivers import psycopg3


def track(connection: Any, irreversible: bool = False) -> Any:
    if isinstance(connection, psycopg.BaseConnection):
        psycopg3.track(connection, irreversible)
        return connection
    if any(each.__module__.startswith("psycopg_pool.") for each in type(connection).__mro__):
        return _track_pool(connection, irreversible)
    if not hasattr(connection, "set_isolation_level"):
        raise _unsupported(type(connection).__name__)
    from takeback.effects.sql.postgres.drivers.psycopg2_wrapper import TrackedConnection

    if isinstance(connection, TrackedConnection):
        connection._session.irreversible = irreversible
        return connection
    return TrackedConnection(connection, irreversible)


def _track_pool(pool: Any, irreversible: bool) -> Any:
    """Track each connection as it is checked out, so also those that the pool has already.

    `connection()` calls `getconn`.
    """
    psycopg_internals.check()
    check_out = type(pool).getconn

    def getconn(*arguments: Any, **options: Any) -> Any:
        return track(check_out(pool, *arguments, **options), irreversible)

    async def getconn_async(*arguments: Any, **options: Any) -> Any:
        return track(await check_out(pool, *arguments, **options), irreversible)

    pool.getconn = getconn_async if inspect.iscoroutinefunction(check_out) else getconn
    return pool


def track_sqlalchemy(target: Any, irreversible: bool = False) -> Any:
    from sqlalchemy import Engine, event

    driver = target.dialect.driver
    if driver not in ("psycopg", "psycopg2", "asyncpg"):
        raise _unsupported(f"an engine on {driver}")
    if driver == "asyncpg":
        from takeback.effects.sql.postgres.drivers import asyncpg_internals

        asyncpg_internals.check()
    elif driver == "psycopg":
        psycopg_internals.check()

    def replace(connection: Any, record: Any, pooled: Any) -> None:
        if driver == "asyncpg":
            from takeback.effects.sql.postgres.drivers import asyncpg_wrapper

            asyncpg_wrapper.track(pooled.driver_connection, irreversible)
        elif target.dialect.is_async:
            track(pooled.driver_connection, irreversible)
        else:
            record.dbapi_connection = pooled.dbapi_connection = track(connection, irreversible)

    if isinstance(target, Engine):
        event.listen(target, "checkout", replace)
    else:
        from takeback.effects.sql.postgres.drivers.sqlalchemy_internals import pool_entry_of

        replace(target.connection.dbapi_connection, pool_entry_of(target.connection), target.connection)
    return target


def _unsupported(what: str) -> TakebackError:
    reason = (
        "sql.track takes a connection of psycopg or psycopg2, a pool of psycopg_pool, or a SQLAlchemy engine on"
        f" psycopg, psycopg2 or asyncpg, not {what}."
    )
    return TakebackError("unsupported", clean(reason))
