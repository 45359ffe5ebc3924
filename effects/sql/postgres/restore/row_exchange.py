"""The SQL that exchanges one table's rows for others."""

from dataclasses import dataclass
from typing import Any, Literal

from takeback.effects.sql.postgres.model import TableChange, TableImage
from takeback.effects.sql.postgres.restore.staging import StagedRows

Way = Literal["update", "by key", "anew"]
"""Only updates; updates where a key stays, and otherwise deletes and inserts; or those two alone."""
MANY = 5000


@dataclass
class Exchange:
    change: TableChange
    image: TableImage
    facts: dict[str, Any]
    staged: StagedRows
    going: int
    key: list[str]

    @property
    def shape(self) -> str:
        """The name that, with `_go` and `_come`, stands for the rows that go and those that come."""
        return self.staged.name

    @property
    def live(self) -> str:
        columns = self.facts["columns"]
        return self.staged.row(
            lambda name: f"null::{columns[name]['type']}" if columns[name]["virtual"] else f"t.{name}"
        )

    def matches(self, one: str, other: str) -> str:
        return " and ".join(f"{one}.{column} = {other}.{column}" for column in self.key)

    @property
    def unchanged(self) -> str:
        # Equal bytes are quicker to tell, but equal text is what counts.
        return f"(record_image_eq({self.live}::{self.staged.type}, g.r) or {self.live}::text = g.r::text)"

    @property
    def for_good(self) -> str:
        """The rows that go, and whose key does not come back."""
        kept = f"select from {self.shape}_come c where {self.matches('(c.r)', '(g.r)')}"
        return f"(select r from {self.shape}_go g {f'where not exists ({kept})' if self.key else ''})"

    @property
    def looks_like_an_update(self) -> bool:
        return bool(self.key) and self.going == self.image.rows.count > MANY

    def statements(self, at: int, way: Way) -> list[str]:
        """The delete, the update and the insert, as parts of one WITH.

        Each waits for the one before it, so that a unique value is free by the time it is needed.
        """
        name = self.image.name
        shape = self.shape
        columns = self.facts["columns"]
        stored = [each for each in self.image.names if not columns[each]["generated"]]
        settable = [each for each in stored if columns[each]["identity"] != "a"]
        in_place = way != "anew" and bool(self.key)
        only_update = way == "update" and self.looks_like_an_update
        delete = update = insert = "select where false"
        if self.going and self.key and not only_update:
            rows = self.for_good if in_place else f"{shape}_go"
            delete = f"delete from only {name} t using {rows} g where {self.matches('t', '(g.r)')} and {self.unchanged}"
            delete += " returning 1"
        elif self.going and not self.key:
            # Of several equal rows, only as many go as were recorded.
            wanted = f"select r::text as text, count(*) from {shape}_go group by 1"
            numbered = f"select t.ctid as place, g.count, row_number() over (partition by g.text) from only {name} t"
            numbered += f" join ({wanted}) g on g.text = {self.live}::text"
            delete = (
                f"delete from only {name} where ctid in (select place from ({numbered}) q where row_number <= count)"
            )
            delete += " returning 1"
        if in_place and not settable:
            update = f"select from only {name} t join {shape}_go g on {self.matches('t', '(g.r)')} and {self.unchanged}"
            update += f" join {shape}_come c on {self.matches('(c.r)', '(g.r)')}"
        elif in_place and self.going and self.image.rows.count:
            update = (
                f"update only {name} t set {', '.join(f'{each} = (c.r).{each}' for each in settable)}"
                f" from {shape}_go g join {shape}_come c on {self.matches('(c.r)', '(g.r)')}"
                f" where (select count(*) from d{at}) >= 0 and {self.matches('t', '(g.r)')}"
                f" and {self.unchanged} returning 1"
            )
        if self.image.rows.count and not only_update:
            new = (
                f"not exists (select from {shape}_go g where {self.matches('(c.r)', '(g.r)')})" if in_place else "true"
            )
            insert = (
                f"insert into {name} {into(stored)} select {', '.join(f'(c.r).{each}' for each in stored)}"
                f" from {shape}_come c where (select count(*) from d{at}) >= 0"
                f" and (select count(*) from u{at}) < {self.image.rows.count} and {new} returning 1"
            )
        return [f"d{at} as ({delete})", f"u{at} as ({update})", f"i{at} as ({insert})"]


def into(columns: list[str]) -> str:
    return f"({', '.join(columns)}) overriding system value" if columns else ""
