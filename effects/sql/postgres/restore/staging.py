"""Staging the rows of an exchange for its queries, as `{name}_go` and `{name}_come`, each with one column `r`."""

import os
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Callable
from typing import Literal

from takeback.effects.sql.postgres.model import PostgresRows, TableImage
from takeback.effects.sql.postgres.query_runner import OwnRunner, array
from takeback.effects.sql.postgres.rows import PostgresRowStore, fields_of, record_of

Which = Literal["go", "come"]


class StagedRows(ABC):
    type: str
    """Of `r`."""
    fields: list[str]
    """Of that type."""

    def __init__(self, db: OwnRunner, store: PostgresRowStore, image: TableImage) -> None:
        self._db = db
        self._store = store
        self._names = image.names
        self.name = f"takeback_{os.urandom(6).hex()}"

    def row(self, value: Callable[[str], str]) -> str:
        """An expression in the shape of `r`, from one for each recorded column."""
        return f"row({', '.join(value(each) if each in self._names else 'null' for each in self.fields)})"

    def definitions(self, query: str) -> list[str]:
        """What that query needs in its WITH."""
        return []

    @abstractmethod
    def refill(self, which: Which, query: str) -> None: ...

    @abstractmethod
    def read(self, which: Which) -> PostgresRows: ...

    def close(self) -> None:
        return None


class InTables(StagedRows):
    """Stages any number of rows, in temporary tables."""

    def __init__(self, db: OwnRunner, store: PostgresRowStore, image: TableImage, going: PostgresRows) -> None:
        super().__init__(db, store, image)
        self.name = self.type = name = f"pg_temp.{self.name}"
        self.fields = image.names
        db.run(
            f"create table {name} as select {', '.join(image.names)} from only {image.name} with no data;"
            f"create table {name}_go (r {name}); create table {name}_come (r {name})"
        )
        db.load(f"{name}_go", store.chunks(going))
        db.load(f"{name}_come", store.chunks(image.rows))
        # The planner needs only their sizes, which an analysis without statistics gives.
        db.run("".join(f"alter table {name}_{n} alter r set statistics 0; analyze {name}_{n};" for n in ("go", "come")))

    def refill(self, which: Which, query: str) -> None:
        self._db.run(f"with emptied as (delete from {self.name}_{which}) insert into {self.name}_{which} {query}")

    def read(self, which: Which) -> PostgresRows:
        return self._store.read(self._db, f"{self.name}_{which}", "t.r")

    def close(self) -> None:
        self._db.run(f"drop table {self.name}_go, {self.name}_come, {self.name}")


class InQueries(StagedRows):
    """Stages rows as constants of the table's own row type, which takes no DDL.

    A column that was added since is null in them.
    """

    def __init__(
        self, db: OwnRunner, store: PostgresRowStore, image: TableImage, going: PostgresRows, columns: list[str]
    ) -> None:
        super().__init__(db, store, image)
        self.type = image.name
        self.fields = columns
        self._rows = {
            which: [_rearranged(row, image.names, columns).decode() for row in store.each(rows)]
            for which, rows in (("go", going), ("come", image.rows))
        }

    def definitions(self, query: str) -> list[str]:
        return [
            f"{self.name}_{which} (r) as (select unnest({array(rows)}::{self.type}[]))"
            for which, rows in self._rows.items()
            if f"{self.name}_{which}" in query
        ]

    def refill(self, which: Which, query: str) -> None:
        joined = "string_agg(convert_to(r::text, 'UTF8') || decode('00', 'hex'), '')"
        found = self._db.run(with_rows([self], f"select encode({joined}, 'base64') from ({query}) q (r)"))
        self._rows[which] = b64decode(found or "").decode().split("\0")[:-1]

    def read(self, which: Which) -> PostgresRows:
        return self._store.put(_rearranged(row.encode(), self.fields, self._names) + b"\0" for row in self._rows[which])


def with_rows(all_staged: list[StagedRows], query: str) -> str:
    if not (definitions := ", ".join(each for staged in all_staged for each in staged.definitions(query))):
        return query
    return f"with {definitions}, {query[5:]}" if query.startswith("with ") else f"with {definitions} {query}"


def _rearranged(row: bytes, old: list[str], new: list[str]) -> bytes:
    if old == new:
        return row
    values = dict(zip(old, fields_of(row), strict=False))
    return record_of([values.get(name) for name in new])[:-1]
