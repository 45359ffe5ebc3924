"""Our own statements, on the user's connection or on one of ours."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from takeback.contract.extras import needing

with needing("sql"):
    import psycopg
    from psycopg.pq import ExecStatus, TransactionStatus

IDLE, OPEN, FAILED = TransactionStatus.IDLE, TransactionStatus.INTRANS, TransactionStatus.INERROR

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


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Wire(ABC):
    @abstractmethod
    def run(self, statements: str) -> str | None:
        """Returns the first value of the last result."""

    @property
    @abstractmethod
    def status(self) -> int:
        """Of the transaction, as libpq numbers it."""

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
        """Under our settings, which end with it. With `qualified`, the server names everything with its schema."""
        return self.savepoint(
            keep=False, first=SET_SETTINGS + "set local search_path = pg_catalog, pg_temp" * qualified
        )


class PsycopgWire(Wire):
    def __init__(self, connection: "psycopg.BaseConnection[Any]") -> None:
        self._pgconn, self._info = connection.pgconn, connection.info

    def run(self, statements: str) -> str | None:
        result = self._pgconn.exec_(statements.encode("ascii" if statements.isascii() else self._info.encoding))
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result, encoding=self._info.encoding)
            raise error if error.sqlstate else psycopg.OperationalError(str(error))
        value = result.get_value(0, 0) if result.ntuples else None
        return None if value is None else value.decode("ascii" if value.isascii() else self._info.encoding)

    @property
    def status(self) -> int:
        return self._pgconn.transaction_status


class OwnWire(PsycopgWire):
    def __init__(self, connection: "psycopg.Connection[Any]") -> None:
        super().__init__(connection)
        self._connection = connection
        self._prepared: set[str] = set()

    def recurring(self, name: str, query: str) -> Any:
        if name not in self._prepared:
            self.run(f"prepare {name} as {query}")
            self._prepared.add(name)
        return self.json(f"execute {name}")

    def load(self, table: str, chunks: Iterable[bytes]) -> None:
        """Stored rows, into a table of one column."""
        with self._connection.cursor() as cursor, cursor.copy(f"copy {table} from stdin".encode()) as copy:
            for chunk in chunks:
                for raw, escaped in ((b"\\", b"\\\\"), (b"\n", b"\\n"), (b"\r", b"\\r"), (b"\t", b"\\t")):
                    chunk = chunk.replace(raw, escaped)
                copy.write(chunk.replace(b"\0", b"\n"))
