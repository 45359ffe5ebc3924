"""The ways in: a driver's connection, SQLAlchemy, and a URL."""

from contextlib import closing
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.sql import Result
from takeback.effects.sql.postgres import with_psycopg
from takeback.effects.sql.postgres.address import absolute, message_of, open_connection
from takeback.effects.sql.postgres.statements import split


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


def execute(url: str, statements: str, parameters: list[Any] | None, irreversible: bool, most_rows: int) -> Result:
    """As one transaction. The result is the last statement's. Parameters are written `%s`, or `$1`."""
    parts = split(statements)
    if any(each.kind in ("begin", "commit", "rollback") for each in parts):
        raise TakebackError("bad_statement", "The statements run as one transaction. Leave out BEGIN and COMMIT.")
    factory = psycopg.RawCursor if "$1" in statements and "%s" not in statements else psycopg.Cursor
    with closing(open_connection(absolute(url), autocommit=True, cursor_factory=factory)) as connection:
        try:
            cursor = track(connection, irreversible).execute(statements, parameters or None)
            while cursor.nextset():
                pass
            wrote = (cursor.statusmessage or "").startswith(("INSERT", "UPDATE", "DELETE", "MERGE"))
            rows = cursor.fetchmany(most_rows + 1) if cursor.description else []
        except psycopg.Error as error:
            raise TakebackError("sql_error", clean(message_of(error))) from None
        columns = [each.name for each in cursor.description or ()]
        shown = [[_plain(value) for value in row] for row in rows[:most_rows]]
        return Result(columns, shown, len(rows) > most_rows, cursor.rowcount if wrote else None)


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    finite = not isinstance(value, float) or abs(value) < float("inf")
    return value if value is None or (isinstance(value, bool | int | float | str | dict) and finite) else str(value)


def _unsupported(what: str) -> TakebackError:
    reason = f"sql.track takes psycopg or psycopg2, and a synchronous engine on one of them, not {what}."
    return TakebackError("unsupported", clean(reason))
