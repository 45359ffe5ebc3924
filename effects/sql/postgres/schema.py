"""A database's whole schema at one moment, as read from the system catalogs."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from takeback.effects.sql.postgres.model import Definition, Position, PostgresRows, TableImage
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.effects.sql.postgres.schema_query import QUERY

Key = tuple[str, str]
SEQUENCES = ("sequence", "identity")
_CONSTANT = re.compile(r"""(?:'(?:[^']|'')*'|[\d.]+|true|false|NULL)(?:::(?:[\w .\[\]]|"[^"]*"|\([\d,]+\))+)?""")


@dataclass(frozen=True)
class SchemaObject:
    """A definition, with its id on the server and what else the catalogs say of it."""

    definition: Definition
    id: str
    """It lasts through a rename. For an object it is its address: the catalog, the oid, and a column's number."""
    writer: int
    facts: dict[str, Any]

    @property
    def oid(self) -> int:
        return int(self.id.split(":")[1])

    @property
    def expression(self) -> str | None:
        """The expression of a generated column."""
        return self.facts["default"] if self.facts["computed"] else None


def definition_of(found: SchemaObject | None) -> Definition | None:
    return found.definition if found else None


class PostgresSchema:
    def __init__(self, listed: list[list[Any]]) -> None:
        self.listed = listed
        self.by_id = {
            id: SchemaObject(Definition(*definition), id, writer, facts or {})
            for id, *definition, writer, facts in listed
        }
        self.by_key = {each.definition.key: each for each in self.by_id.values()}
        self._parts: dict[str | None, list[SchemaObject]] = defaultdict(list)
        for each in self.by_id.values():
            self._parts[each.definition.table].append(each)

    @classmethod
    def read(cls, db: QueryRunner) -> "PostgresSchema":
        with db.reading(qualified=True):
            db.run("set local enable_nestloop = off")  # The statistics of the catalogs are often stale.
            return cls(db.recurring("takeback_schema", QUERY) or [])

    @property
    def things(self) -> dict[Key, Definition]:
        return {key: each.definition for key, each in self.by_key.items()}

    def of_kind(self, *kinds: str) -> list[SchemaObject]:
        return [each for each in self.by_id.values() if each.definition.kind in kinds]

    @property
    def tables(self) -> list[SchemaObject]:
        """The tables that store rows."""
        return [each for each in self.of_kind("table") if each.facts["stored"]]

    def parts(self, table: str, *kinds: str) -> list[SchemaObject]:
        return [each for each in self._parts.get(table, ()) if each.definition.kind in kinds]

    def columns(self, table: str) -> list[SchemaObject]:
        return sorted(self.parts(table, "column"), key=lambda each: each.facts["number"])

    def primary_key(self, table: str) -> list[str]:
        numbers = [number for each in self.parts(table, "constraint") for number in each.facts.get("key", ())]
        return [str(each.definition.short) for each in self.columns(table) if each.facts["number"] in numbers]

    def image(self, table: str, rows: PostgresRows | None = None) -> TableImage:
        columns = tuple((str(each.definition.short), each.facts["type"]) for each in self.columns(table))
        return TableImage(table, columns, rows or PostgresRows())

    def generated(self, table: str) -> list[str]:
        """The columns that take no value."""
        return [
            str(c.definition.short)
            for c in self.columns(table)
            if c.definition.create.endswith((") STORED", ") VIRTUAL"))
        ]

    def is_special(self, table: str | None) -> bool:
        found = self.by_key.get(("table", table or ""))
        return bool(found and found.facts["special"])

    def positions(self, db: QueryRunner) -> dict[str, Position]:
        """Read the sequences' positions, by name."""
        names = [each.definition.name for each in self.of_kind(*SEQUENCES) if each.facts["readable"]]
        found: dict[str, Position] = {}
        for at in range(0, len(names), 200):
            each = (
                f"select {literal(name)} as name, last_value, is_called from {name}" for name in names[at : at + 200]
            )
            found |= {row["name"]: (row["last_value"], row["is_called"]) for row in db.rows(" union all ".join(each))}
        return found


def constant_default(default: str | None, type: str) -> str | None:
    """An expression for what a column holds where nobody gave a value, if that is always the same."""
    return f"cast({default or 'NULL'} as {type})" if _CONSTANT.fullmatch(default or "NULL") else None


def differs(alias: str, column: str, value: str) -> str:
    """An SQL test that a column differs from a value. It compares text, because not every type can be compared."""
    return f"row({alias}.{column})::text <> row({value})::text"
