"""Reading a database's schema, and building SQL that compares its rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from takeback.effects.sql.sqlite.query_runner import Handle, listed, quoted

ROWID_NAMES = ("rowid", "_rowid_", "oid")
SEQUENCES = "sqlite_sequence"
SETTINGS = ("user_version", "application_id")

Counters = dict[str, tuple[int, int]]
"""For each AUTOINCREMENT table, its place among them and its last number."""


class NoInverse(Exception):
    """Raised when a statement cannot be taken back. The text says why."""


class SchemaItem(NamedTuple):
    """A row of the schema."""

    type: str
    name: str
    table: str
    sql: str

    @property
    def is_virtual(self) -> bool:
        return self.sql.startswith("CREATE VIRTUAL ")

    @property
    def identity(self) -> str:
        return f"{self.type} {self.name} on {self.table}"


@dataclass(frozen=True)
class Shape:
    """How a table's rows are held: `fields` are its stored columns, and the first `keys` of them name a row."""

    name: str
    fields: tuple[str, ...]
    keys: int = 1
    collations: tuple[str, ...] = ()
    """Of the key, in a table WITHOUT ROWID."""
    hidden_key: bool = False
    """The key is a rowid that no column shows."""
    typed: tuple[str, ...] = field(default=(), compare=False)
    """The fields that cannot hold both 1 and 1.0."""

    @property
    def by_rowid(self) -> bool:
        return not self.collations

    @property
    def table(self) -> str:
        return f"main.{quoted(self.name)}"

    @property
    def names(self) -> str:
        return listed(map(quoted, self.fields))

    def of(self, alias: str) -> list[str]:
        return [f"{alias}.{quoted(name)}" for name in self.fields]

    def slots(self, prefix: str) -> list[str]:
        """The columns of a table of ours that holds such rows."""
        return [f"{prefix}{index}" for index in range(len(self.fields))]

    def at(self, row: list[str], key: list[str]) -> str:
        """An SQL test that a row of the table has this key, byte for byte, in terms that its index serves."""
        if self.by_rowid:
            return f"{row[0]} = {key[0]}"
        return " AND ".join(
            f"{own} = +{other} COLLATE {quoted(collation)} AND +{own} = +{other} COLLATE BINARY"
            for own, other, collation in zip(row, key, self.collations, strict=False)
        )

    def same(self, one: list[str], other: list[str], places: Iterable[int] | None = None) -> str:
        """An SQL test that two rows with one key are alike, in these fields or in all."""
        places = range(self.by_rowid, len(self.fields)) if places is None else places
        return balanced([_alike(one[at], other[at], self.fields[at] in self.typed) for at in places])

    def same_key(self, slots: list[str], key: list[str]) -> str:
        """An SQL test that a row in a table of ours has this key."""
        return " AND ".join(f"{own} = +{other}" for own, other in zip(slots[: self.keys], key, strict=False))


def same(one: list[str], other: list[str]) -> str:
    return balanced([_alike(a, b) for a, b in zip(one, other, strict=True)])


def _alike(one: str, other: str, is_typed: bool = False) -> str:
    """An SQL test that two values are the same. To SQL, 1 is 1.0 and 'a' may be 'A'. Here they differ."""
    return f"+{one} IS +{other} COLLATE BINARY" + ("" if is_typed else f" AND typeof({one}) = typeof({other})")


def _converts(declared_type: str) -> bool:
    return declared_type not in ("", "ANY") and "BLOB" not in declared_type


def balanced(terms: list[str]) -> str:
    """Join tests with AND, within SQLite's limit on an expression's depth."""
    if len(terms) <= 8:
        return f"({' AND '.join(terms) or 1})"
    return f"({balanced(terms[: len(terms) // 2])} AND {balanced(terms[len(terms) // 2 :])})"


class Schema:
    """A database's schema at one moment. A shape is read when it is first asked for."""

    def __init__(self, db: Handle, name: str = "main") -> None:
        self._db, self.name = db, name
        found = db.all(
            f"SELECT +type, +name, +tbl_name, ifnull(sql, ''), +rootpage FROM {name}.sqlite_master ORDER BY rowid"
        )
        self.items = [SchemaItem(*row[:4]) for row in found]
        self.roots: dict[int, str] = {row[4]: row[1] for row in found if row[0] == "table" and row[4]}
        own = [item for item in self.items if not item.name.startswith("sqlite_")]
        self.tables = {item.name: item for item in own if item.type == "table" and not item.is_virtual}
        self.others = [item for item in own if item.type != "table" or item.is_virtual]
        """Indexes, views, triggers and virtual tables."""
        self.has_counters = SEQUENCES in self.roots.values()
        self._shapes: dict[str, Shape] = {}
        self._foreign_keys: dict[str, list[Any]] = {}

    @cached_property
    def order(self) -> list[str]:
        return [item.identity for item in self.items]

    def owner_of(self, table: str) -> str | None:
        """The virtual table that keeps its data there."""
        return next((each.name for each in self.others if each.is_virtual and table.startswith(f"{each.name}_")), None)

    def pragma(self, name: str, subject: str) -> list[Any]:
        return self._db.all(f"PRAGMA {self.name}.{name}({quoted(subject)})")

    def shape(self, table: str) -> Shape:
        if table not in self._shapes:
            columns = self.pragma("table_xinfo", table)
            typed = tuple(column[1] for column in columns if _converts(column[2].upper()))
            self._shapes[table] = replace(self._read_shape(table, columns), typed=typed)
        return self._shapes[table]

    def remember(self, shape: Shape) -> None:
        """Cache a table's shape and foreign keys, while the table is still as this schema has it."""
        self._shapes[shape.name] = shape
        self.foreign_keys(shape.name)

    def foreign_keys(self, table: str) -> list[Any]:
        if table not in self._foreign_keys:
            has_any = "references" in self.tables[table].sql.lower()
            self._foreign_keys[table] = self.pragma("foreign_key_list", table) if has_any else []
        return self._foreign_keys[table]

    def primary_key(self, table: str) -> list[str]:
        return [column[1] for column in sorted(self.pragma("table_xinfo", table), key=lambda c: c[5]) if column[5]]

    def counters(self) -> Counters:
        query = f"SELECT +name, +rowid, +seq FROM {self.name}.{SEQUENCES} WHERE typeof(seq) = 'integer'"
        return {name: (place, last) for name, place, last in self._db.all(query)} if self.has_counters else {}

    def settings(self) -> dict[str, int]:
        return {name: self._db.one(f"PRAGMA {self.name}.{name}") for name in SETTINGS}

    def _read_shape(self, table: str, columns: list[Any]) -> Shape:
        stored = [column[1] for column in columns if not column[6]]
        primary = next((index[1] for index in self.pragma("index_list", table) if index[3] == "pk"), None)
        parts = self.pragma("index_xinfo", primary) if primary else []
        if parts and all(part[1] != -1 for part in parts):
            key = {part[2]: part[4] for part in parts if part[5]}
            return Shape(table, (*key, *(name for name in stored if name not in key)), len(key), (*key.values(),))
        if not primary and (alias := next((column[1] for column in columns if column[5]), None)) is not None:
            return Shape(table, (alias, *(name for name in stored if name != alias)))
        taken = {column[1].lower() for column in columns}
        if rowid := next((name for name in ROWID_NAMES if name not in taken), None):
            return Shape(table, (rowid, *stored), hidden_key=True)
        raise NoInverse(f"the columns of {table} hide its rowid, so its rows cannot be told apart")
