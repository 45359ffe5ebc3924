"""`sql.track` and `sql.migration`: journaling transactions on PostgreSQL and SQLite.

The inverse of each transaction is captured within it.
"""

from typing import Any, TypeVar

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.effects_loaded import mark_in_use
from takeback.effects.sql.engines import engine_of

__all__ = ["migration", "track"]

mark_in_use()

T = TypeVar("T")

_DRIVERS = {"sqlite3": "sqlite", "psycopg": "postgres", "psycopg2": "postgres", "psycopg_pool": "postgres"}


def track(connection: T, *, irreversible: bool = False) -> T:
    """Journal what is committed through a sqlite3 or psycopg connection, a psycopg pool, or SQLAlchemy.

    Use what it returns. A statement that cannot be inverted is refused before it runs. With `irreversible=True` it
    runs, and is journaled as irreversible.
    """
    packages = [each.__module__.partition(".")[0] for each in connection.__class__.__mro__]
    if "sqlalchemy" in packages and (dialect := getattr(connection, "dialect", None)):
        engine_of(dialect.name).track_sqlalchemy(_synchronous(connection), irreversible)
        return connection
    if engine := next((_DRIVERS[package] for package in packages if package in _DRIVERS), None):
        return engine_of(engine).track(connection, irreversible)  # type: ignore[no-any-return]
    reason = (
        "sql.track takes a sqlite3 or psycopg connection, a psycopg pool, or a SQLAlchemy engine,"
        f" not {packages[0]}'s {type(connection).__name__}."
    )
    raise TakebackError("unsupported", clean(reason))


def _synchronous(target: Any) -> Any:
    """The ordinary engine or connection behind an asynchronous one of SQLAlchemy's."""
    inner = getattr(target, "sync_connection", getattr(target, "sync_engine", target))
    if inner is None:
        raise TakebackError("unsupported", "This connection is not open yet. Track its engine, or open it first.")
    return inner


def migration(*tables: str, remove: bool = False) -> str:
    """SQL that installs in a PostgreSQL database what tracked connections need, so that they run no DDL themselves.

    The tables are named as in SQL. With none, it covers every table that the role which runs it owns by then.
    With `remove=True` it takes the triggers off those tables, or with none named, removes all that was installed.
    """
    if not all(isinstance(each, str) for each in tables):
        raise TakebackError("bad_table", 'sql.migration takes the names of tables: sql.migration("orders", "items").')
    engine_of("postgres")
    from takeback.effects.sql.postgres.connection import install_migration

    return install_migration.script(tables, remove)
