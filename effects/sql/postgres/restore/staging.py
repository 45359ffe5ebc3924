"""Where the rows of an exchange are kept for its queries: `{name}_go` and `{name}_come`, each with one column `r`."""

import os
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Callable
from typing import Literal

from takeback.effects.sql.postgres.model import Rows, Side
from takeback.effects.sql.postgres.rows import Shelf, fields_of, record_of
from takeback.effects.sql.postgres.wire import OwnWire, array

Which = Literal["go", "come"]


class Stage(ABC):
    type: str
    """Of `r`."""
    fields: list[str]
    """Of that type."""

    def __init__(self, wire: OwnWire, shelf: Shelf, side: Side) -> None:
        self._wire, self._shelf, self._names = wire, shelf, side.names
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
    def read(self, which: Which) -> Rows: ...

    def close(self) -> None:
        return None


class InTables(Stage):
    """Temporary ones, for any number of rows."""

    def __init__(self, wire: OwnWire, shelf: Shelf, side: Side, going: Rows) -> None:
        super().__init__(wire, shelf, side)
        self.name = self.type = name = f"pg_temp.{self.name}"
        self.fields = side.names
        wire.run(
            f"create table {name} as select {', '.join(side.names)} from only {side.name} with no data;"
            f"create table {name}_go (r {name}); create table {name}_come (r {name})"
        )
        wire.load(f"{name}_go", shelf.chunks(going))
        wire.load(f"{name}_come", shelf.chunks(side.rows))
        # The planner needs only their sizes, which an analysis without statistics gives.
        wire.run(
            "".join(f"alter table {name}_{n} alter r set statistics 0; analyze {name}_{n};" for n in ("go", "come"))
        )

    def refill(self, which: Which, query: str) -> None:
        self._wire.run(f"with emptied as (delete from {self.name}_{which}) insert into {self.name}_{which} {query}")

    def read(self, which: Which) -> Rows:
        return self._shelf.read(self._wire, f"{self.name}_{which}", "t.r")

    def close(self) -> None:
        self._wire.run(f"drop table {self.name}_go, {self.name}_come, {self.name}")


class InQueries(Stage):
    """As constants of the table's own row type, which takes no DDL. A column that was added since is null in them."""

    def __init__(self, wire: OwnWire, shelf: Shelf, side: Side, going: Rows, columns: list[str]) -> None:
        super().__init__(wire, shelf, side)
        self.type, self.fields = side.name, columns
        self._rows = {
            which: [_rearranged(row, side.names, columns).decode() for row in shelf.each(rows)]
            for which, rows in (("go", going), ("come", side.rows))
        }

    def definitions(self, query: str) -> list[str]:
        return [
            f"{self.name}_{which} (r) as (select unnest({array(rows)}::{self.type}[]))"
            for which, rows in self._rows.items()
            if f"{self.name}_{which}" in query
        ]

    def refill(self, which: Which, query: str) -> None:
        joined = "string_agg(convert_to(r::text, 'UTF8') || decode('00', 'hex'), '')"
        found = self._wire.run(with_rows([self], f"select encode({joined}, 'base64') from ({query}) q (r)"))
        self._rows[which] = b64decode(found or "").decode().split("\0")[:-1]

    def read(self, which: Which) -> Rows:
        return self._shelf.put(_rearranged(row.encode(), self.fields, self._names) + b"\0" for row in self._rows[which])


def with_rows(stages: list[Stage], query: str) -> str:
    if not (definitions := ", ".join(each for stage in stages for each in stage.definitions(query))):
        return query
    return f"with {definitions}, {query[5:]}" if query.startswith("with ") else f"with {definitions} {query}"


def _rearranged(row: bytes, old: list[str], new: list[str]) -> bytes:
    if old == new:
        return row
    values = dict(zip(old, fields_of(row), strict=False))
    return record_of([values.get(name) for name in new])[:-1]
