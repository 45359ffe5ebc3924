"""Running statements as one journaled transaction, for the MCP server."""

from contextlib import closing
from itertools import pairwise
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.interruption import interruptible_by
from takeback.effects.sql.postgres import psycopg_internals
from takeback.effects.sql.postgres.address import absolute, message_of, open_connection
from takeback.effects.sql.postgres.connection.statements import PostgresStatement, split
from takeback.effects.sql.postgres.drivers import psycopg3
from takeback.effects.sql.postgres.query_runner import is_pooled
from takeback.effects.sql.statement_result import MOST_BYTES_KEPT, StatementResult

MOST_ROWS_READ = 1_000_000
_COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH)
_SESSION_LOCKS = [f"pg_{tries}advisory_lock{mode}" for tries in ("", "try_") for mode in ("", "_shared")]
_CUT_SHORT = f"The query was stopped after {MOST_ROWS_READ:,} rows, and its transaction was rolled back."


def execute(
    url: str, statements: str, parameters: list[Any] | None, irreversible: bool, most_rows: int
) -> StatementResult:
    """Run statements, and return the last one's result. Parameters are written `%s`, or `$1`."""
    psycopg_internals.check()
    parts = split(statements)
    if any(each.kind in ("begin", "commit", "rollback") for each in parts):
        raise TakebackError("bad_statement", "The statements run as one transaction. Leave out BEGIN and COMMIT.")
    base = psycopg.RawCursor if "$1" in statements and "%s" not in statements else psycopg.Cursor
    is_query = len(parts) == 1 and parts[0].kind == "rows" and not parts[0].has("insert", "update", "delete", "merge")
    rows = _FirstRows(most_rows, may_stop=is_query)
    cursor_class = psycopg_internals.cursor_receiving_by(base, rows.receive)
    connection = open_connection(absolute(url), autocommit=True, cursor_factory=cursor_class)
    with closing(connection), interruptible_by(lambda: connection.cancel_safe(timeout=1)):
        try:
            if is_pooled(connection):
                _check_for_a_pooler(parts)
            else:
                connection.pgconn.exec_(b"set application_name = takeback")
                # If this process is killed, the server must not go on with its locks. Not every server can tell.
                connection.pgconn.exec_(b"set client_connection_check_interval = '500ms'")
            psycopg3.track(connection, irreversible)
            cursor = connection.execute(statements.encode(), parameters or None)
            while cursor.nextset():
                pass
        except psycopg.Error as error:
            if rows.was_stopped and isinstance(error, psycopg.errors.QueryCanceled):
                return StatementResult(rows.columns, rows.kept, more=True, note=_CUT_SHORT)
            raise TakebackError("sql_error", clean(message_of(error))) from None
        status = cursor.statusmessage or ""
        changed = int(status.split()[-1]) if status.startswith(("INSERT", "UPDATE", "DELETE", "MERGE")) else None
        return StatementResult(rows.columns, rows.kept, rows.count > len(rows.kept), changed)


def _check_for_a_pooler(statements: tuple[PostgresStatement, ...]) -> None:
    """Refuse statements that outlast the transaction.

    Their effect would stay in one of the application's connections.
    """
    if any(map(_outlasts_its_transaction, statements)):
        reason = "This database is behind a pooler, where a statement may leave nothing in the session."
        raise TakebackError("bad_statement", f"{reason} Use SET LOCAL, ON COMMIT DROP or a transaction's locks.")


def _outlasts_its_transaction(statement: PostgresStatement) -> bool:
    first, second = (*statement.words, "", "")[:2]
    pairs = list(pairwise(statement.words))
    is_for_the_session = first in ("reset", "prepare", "deallocate", "discard", "listen", "unlisten", "load")
    keeps_a_setting = first == "set" and second not in ("local", "constraints", "transaction")
    keeps_a_setting |= statement.has("set_config") and not statement.has("true")
    keeps_a_table = first == "create" and second in ("temp", "temporary") and ("commit", "drop") not in pairs
    keeps_a_cursor = first == "declare" and ("with", "hold") in pairs
    return any((is_for_the_session, keeps_a_setting, keeps_a_table, keeps_a_cursor, statement.has(*_SESSION_LOCKS)))


class _FirstRows:
    """Keeps the first rows of the latest statement, and counts the rest. The driver itself would hold them all."""

    def __init__(self, most_rows: int, may_stop: bool) -> None:
        self._most_rows = most_rows
        self._may_stop = may_stop
        self.was_stopped = False
        self._begin([])

    def _begin(self, columns: list[str]) -> None:
        self.columns = columns
        self.kept: list[list[Any]] = []
        self.count = 0
        self._size = 0

    def receive(self, connection: "psycopg.Connection[Any]") -> Any:
        """Return the result of each statement that was sent, without its rows."""
        connection.pgconn.set_single_row_mode()
        yield from psycopg_internals.flush(connection.pgconn)
        results = []
        is_first = True
        while (result := (yield from psycopg_internals.next_result(connection.pgconn))) is not None:
            if is_first:
                self._begin([(result.fname(at) or b"").decode() for at in range(result.nfields)])
            is_first = result.status != ExecStatus.SINGLE_TUPLE
            if result.status == ExecStatus.SINGLE_TUPLE:
                self._take(connection, result)
                continue
            results.append(result)
            if result.status in _COPYING:  # No end would come. The driver refuses it.
                raise TakebackError("bad_statement", "COPY from STDIN or to STDOUT cannot be used here.")
        return results

    def _take(self, connection: "psycopg.Connection[Any]", result: Any) -> None:
        self.count += 1
        if len(self.kept) < self._most_rows and self._size < MOST_BYTES_KEPT:
            transformer = Transformer(connection)
            transformer.set_pgresult(result)
            self.kept.append(_plain(transformer.load_row(0, list)))
            self._size += sum(len(result.get_value(0, at) or b"") for at in range(result.nfields))
        if self._may_stop and self.count == MOST_ROWS_READ:
            self.was_stopped = True
            connection.cancel_safe()


def _plain(value: Any) -> Any:
    """Convert a value to one that JSON can hold."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    finite = not isinstance(value, float) or abs(value) < float("inf")
    return value if value is None or (isinstance(value, bool | int | float | str | dict) and finite) else str(value)
