"""Running our own statements, on the user's connection or on one of ours."""

import json
import re
import selectors
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from takeback.contract.extras import needing
from takeback.effects.sql.postgres import psycopg_internals

with needing("sql"):
    import psycopg
    from psycopg.pq import ExecStatus, TransactionStatus
    from psycopg.pq.abc import PGresult

IDLE = TransactionStatus.IDLE
OPEN = TransactionStatus.INTRANS
FAILED = TransactionStatus.INERROR

ROW_SETTINGS = {
    "datestyle": "'ISO, MDY'",
    "intervalstyle": "postgres",
    "timezone": "'UTC'",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "'C'",
    "row_security": "off",
    "jit": "off",
}
"""With these a row has one text, whoever reads it, and no policy hides it unnoticed."""
_SETTINGS = {**ROW_SETTINGS, "standard_conforming_strings": "on", "quote_all_identifiers": "off"}
SET_SETTINGS = "".join(f"set local {name} = {value};" for name, value in _SETTINGS.items())
_OWN_SETTINGS = (
    *("statement_timeout = 0", "idle_in_transaction_session_timeout = 0", "client_min_messages = error"),
    *("check_function_bodies = off", "xmloption = content", "array_nulls = on", "application_name = takeback"),
)
_FOR_THE_SESSION = "".join(
    f"set {each};"
    for each in (*_OWN_SETTINGS, "default_transaction_isolation = 'read committed'", "temp_buffers = '64MB'")
)
_FOR_THE_TRANSACTION = "".join(f"set local {each};" for each in _OWN_SETTINGS)
_BEGIN = re.compile(r"\s*(?:begin|start transaction)\b([^;]*);?", re.IGNORECASE)
_ALONE = re.compile(r"\s*(?:(?:create|alter|drop)\s+(?:database|tablespace)|vacuum|commit|rollback)\b", re.IGNORECASE)
_SHUTS_READERS_OUT = re.compile(
    r"\s*(?:(?:set (?!local lock_timeout)|select pg_catalog\.set_config)[^;]*;\s*)*"
    r"(?:alter(?!.*\b(?:en|dis)able (?:always )?trigger\b)|drop|truncate|lock(?!.*\bshare\b)"
    r"|create(?! or replace trigger| table pg_temp))\b",
    re.IGNORECASE,
)
"""Statements that may ask for an ACCESS EXCLUSIVE lock, after any settings that they need."""
_HOLDS_READERS_UP = """select 1 from pg_catalog.pg_locks l join pg_catalog.pg_class c on c.oid = l.relation
  where pid = pg_catalog.pg_backend_pid() and mode = 'AccessExclusiveLock' and relpersistence <> 't' limit 1"""


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def array(values: Iterable[object]) -> str:
    """A literal that can be cast to an array of any type."""
    quoted = ('"' + str(each).replace("\\", "\\\\").replace('"', '\\"') + '"' for each in values)
    return literal("{" + ",".join(quoted) + "}")


class QueryRunner(ABC):
    overlaps = False
    """Whether the server works between `start` and the asking."""

    @abstractmethod
    def run(self, statements: str) -> str | None:
        """Run statements, and return the first value of the last result."""

    @property
    @abstractmethod
    def status(self) -> int:
        """The transaction's status, as libpq numbers it."""

    def start(self, statements: str) -> Callable[[], str | None]:
        """Like `run`, but the caller may do other work before it asks for the value."""
        return lambda: self.run(statements)

    def json(self, query: str) -> Any:
        return json.loads(self.run(query) or "null")

    def rows(self, query: str) -> list[dict[str, Any]]:
        return self.json(f"select pg_catalog.json_agg(q) from ({query}) q") or []

    def recurring(self, name: str, query: str) -> Any:
        return self.json(query)

    @contextmanager
    def savepoint(self, keep: bool = True, first: str = "") -> Iterator[None]:
        try:
            self.run(f"savepoint takeback; {first}")
            yield
        except BaseException:
            with suppress(Exception):
                self.run("rollback to takeback; release takeback")
            raise
        self.run("release takeback" if keep else "rollback to takeback; release takeback")

    def reading(self, qualified: bool = False) -> Any:
        """A savepoint under our settings, which end with it.

        With `qualified`, the server names everything with its schema.
        """
        return self.savepoint(
            keep=False, first=SET_SETTINGS + "set local search_path = pg_catalog, pg_temp" * qualified
        )


class PsycopgRunner(QueryRunner):
    overlaps = True

    def __init__(self, connection: "psycopg.BaseConnection[Any]") -> None:
        self._pgconn, self._info = connection.pgconn, connection.info

    def run(self, statements: str) -> str | None:
        return self._value_of(self._pgconn.exec_(self._encoded(statements)))

    def start(self, statements: str) -> Callable[[], str | None]:
        self._pgconn.send_query(self._encoded(statements))
        return lambda: self._value_of(psycopg_internals.wait_for_results(self._pgconn)[-1])

    def _encoded(self, statements: str) -> bytes:
        return statements.encode("ascii" if statements.isascii() else self._info.encoding)

    def _value_of(self, result: "PGresult") -> str | None:
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result, encoding=self._info.encoding)
            raise error if error.sqlstate else psycopg.OperationalError(str(error))
        value = result.get_value(0, 0) if result.ntuples else None
        return None if value is None else value.decode("ascii" if value.isascii() else self._info.encoding)

    @property
    def status(self) -> int:
        return self._pgconn.transaction_status


class OwnRunner(PsycopgRunner):
    """Runs statements on a connection of our own.

    Behind a pooler, each transaction may be on another of the application's connections, so nothing outlasts one.
    """

    def __init__(self, connection: "psycopg.Connection[Any]", timeout: float | None = None) -> None:
        super().__init__(connection)
        self.connection = connection
        self._prepared: set[str] = set()
        self.pooled = is_pooled(connection, timeout)
        if not self.pooled:
            super().run(_FOR_THE_SESSION)

    def run(self, statements: str) -> str | None:
        if self.status == OPEN and _SHUTS_READERS_OUT.match(statements):
            return self._run_without_queueing(statements)
        needs_our_settings = self.pooled and self.status == IDLE and not _ALONE.match(statements)
        if needs_our_settings:
            if begin := _BEGIN.match(statements):
                modes = begin[1] if "isolation" in begin[1].lower() else f" isolation level read committed {begin[1]}"
                statements = f"begin{modes}; {_FOR_THE_TRANSACTION} {statements[begin.end() :]}"
            else:  # The statements of one string are one transaction.
                statements = _FOR_THE_TRANSACTION + statements
        return super().run(statements)

    def _run_without_queueing(self, statements: str) -> str | None:
        """Keep trying a statement that needs an exclusive lock, until lock_timeout.

        Readers would queue behind one that waits.
        """
        run = super().run
        started = time.monotonic()
        usual = run("savepoint takeback_lock; show lock_timeout") or "0"
        while True:
            try:
                value = run(f"set local lock_timeout = 1; {statements}")
            except psycopg.errors.LockNotAvailable:
                timeout = run(f"rollback to takeback_lock; select extract(epoch from {literal(usual)}::interval)")
                # While it keeps readers out of other tables, it is better to start the transaction again.
                limit = 0.05 if run(_HOLDS_READERS_UP) else float(timeout or 0) or float("inf")
                if time.monotonic() - started > limit:
                    run("release takeback_lock")
                    raise
                time.sleep(0.02)
            else:
                run(f"set local lock_timeout = {literal(usual)}; release takeback_lock")
                return value

    def recurring(self, name: str, query: str) -> Any:
        if self.pooled:
            return self.json(query)
        if name not in self._prepared:
            self.run(f"prepare {name} as {query}")
            self._prepared.add(name)
        return self.json(f"execute {name}")

    def discard(self) -> None:
        """Close the connection in a transaction, so that a pooler closes the server's connection too."""
        if self.pooled and self.status == IDLE:
            with suppress(psycopg.Error):
                self.run("begin")
        self.connection.close()

    def load(self, table: str, chunks: Iterable[bytes]) -> None:
        """Copy stored rows into a table of one column."""
        with self.connection.cursor() as cursor, cursor.copy(f"copy {table} from stdin".encode()) as copy:
            for chunk in chunks:
                for raw, escaped in ((b"\\", b"\\\\"), (b"\n", b"\\n"), (b"\r", b"\\r"), (b"\t", b"\\t")):
                    chunk = chunk.replace(raw, escaped)
                copy.write(chunk.replace(b"\0", b"\n"))


class NoConnectionFree(psycopg.OperationalError):
    pass


def is_pooled(connection: "psycopg.Connection[Any]", timeout: float | None = None) -> bool:
    """Whether the connection is to a pooler. A pooler greets its client with a process id that it has made up."""
    pgconn = connection.pgconn
    pgconn.send_query(b"select pg_catalog.pg_backend_pid()")
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        if not selector.select(timeout):
            raise NoConnectionFree("Its pooler has no connection free.")
    result, *_ = iter(pgconn.get_result, None)
    if result.status == ExecStatus.FATAL_ERROR:
        raise psycopg.OperationalError(result.get_error_message())
    return int(result.get_value(0, 0) or 0) != pgconn.backend_pid
