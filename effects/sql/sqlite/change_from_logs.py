"""Working a change out from the database as it is, and from logs of what its rows were.

A log is a temporary table with one row for each key: the fields as they first were, and whether the row was there.
"""

from dataclasses import dataclass
from functools import lru_cache

from takeback.effects.sql.sqlite.change import Copy, DatabaseImage, Edit, TableRebuild
from takeback.effects.sql.sqlite.query_runner import Handle, listed
from takeback.effects.sql.sqlite.rows import SqliteRowStore, columns_for
from takeback.effects.sql.sqlite.schema import Counters, Schema, Shape


@dataclass(frozen=True)
class RowLog:
    shape: Shape
    name: str

    @property
    def key_slots(self) -> str:
        return listed(self.shape.slots("f")[: self.shape.keys])

    def create(self, db: Handle) -> None:
        columns = columns_for([*self.shape.slots("f"), "had"], self.shape.by_rowid)
        unique = "" if self.shape.by_rowid else f", UNIQUE ({self.key_slots})"
        db.run(f"CREATE TEMP TABLE IF NOT EXISTS {self.name} ({columns}{unique})")

    def noting(self, source: str, condition: str = "1") -> str:
        """A statement that logs rows `t`. An upsert, because OR IGNORE gives way to the user's own OR REPLACE."""
        values = listed(self.shape.of("t"))
        return f"INSERT INTO {self.name} SELECT {values}, 1 FROM {source} t WHERE {condition} ON CONFLICT DO NOTHING"

    def noting_absent(self, source: str, condition: str = "1") -> str:
        key = listed(self.shape.of("t")[: self.shape.keys])
        select = f"SELECT {key}, 0 FROM {source} t WHERE {condition}"
        return f"INSERT INTO {self.name} ({self.key_slots}, had) {select} ON CONFLICT DO NOTHING"

    def note_fields(self, db: Handle, places: tuple[int, ...]) -> None:
        """Log these fields of every row, in an empty log."""
        shape = self.shape
        places = (*range(self.shape.keys), *places)
        slots, values = (listed(each[place] for place in places) for each in (shape.slots("f"), shape.of("t")))
        db.run(f"INSERT INTO temp.{self.name} ({slots}, had) SELECT {values}, 1 FROM {shape.table} t")

    def widen(self, db: Handle, places: tuple[int, ...]) -> None:
        """Add the fields that `note_fields` left out."""
        shape = self.shape
        if rest := [place for place in range(shape.keys, len(shape.fields)) if place not in places]:
            slots, values = (listed(each[place] for place in rest) for each in (shape.slots("f"), shape.of("t")))
            row = f"SELECT {values} FROM {shape.table} t WHERE {shape.at(shape.of('t'), shape.slots('l.f'))}"
            db.run(f"UPDATE temp.{self.name} AS l SET ({slots}) = ({row})")

    def edit(self, db: Handle, store: SqliteRowStore, varying: tuple[int, ...] | None = None) -> Edit | None:
        rows = store.save(db, *_comparison(self, varying), self.shape.by_rowid)
        return Edit(self.shape, rows, varying=varying) if rows.count else None

    def copy(self, db: Handle, store: SqliteRowStore, sql: str) -> Copy:
        """The table as it was, once every row has been logged."""
        values = self.shape.slots("l.f")
        return Copy(self.shape, sql, store.save(db, values, f"temp.{self.name} l WHERE had", self.shape.by_rowid))


@lru_cache(maxsize=256)
def _comparison(log: RowLog, varying: tuple[int, ...] | None) -> tuple[list[str], str]:
    shape = log.shape
    old, now = shape.slots("l.f"), shape.of("t")
    if varying is not None:
        kept = [each if place < shape.keys or place in varying else "NULL" for place, each in enumerate(old)]
        join = f"temp.{log.name} l CROSS JOIN {shape.table} t ON {shape.at(now, old)}"
        return [*kept, *now, "1", "1"], f"{join} WHERE NOT {shape.same(old, now, varying)}"
    has = f"({now[0]} IS NOT NULL)"
    key = old[:1] if shape.by_rowid else [f"ifnull({a}, {b})" for a, b in zip(now[: shape.keys], old, strict=False)]
    differs = f"CASE WHEN l.had AND {has} THEN NOT {shape.same(old, now)} ELSE l.had OR {has} END"
    source = f"temp.{log.name} l LEFT JOIN {shape.table} t ON {shape.at(now, old)} WHERE {differs}"
    return [*old, *key, *now[shape.keys :], "l.had", has], source


def copy_of(db: Handle, store: SqliteRowStore, schema: Schema, table: str) -> Copy:
    shape = schema.shape(table)
    source = f"{shape.table.replace('main', schema.name, 1)} t WHERE 1"
    return Copy(shape, schema.tables[table].sql, store.save(db, shape.of("t"), source, shape.by_rowid))


def paired(old: dict[str, Copy], new: dict[str, Copy], before: Schema, after: Schema) -> tuple[TableRebuild, ...]:
    """Pair the tables before and after, by name.

    A table that starts on the same page under another name was renamed.
    """
    rebuilds = []
    new = dict(new)
    moved_to = {name: after.roots.get(page) for page, name in before.roots.items()}
    for name, copy in old.items():
        other = moved_to[name] or ""
        is_renamed = (
            name not in new and other not in old and other in new and new[other].shape.fields == copy.shape.fields
        )
        if not is_renamed:
            other = name
        rebuilds.append(TableRebuild(copy, new.pop(other, None), bool(before.owner_of(name))))
    return (*rebuilds, *(TableRebuild(None, copy, bool(after.owner_of(name))) for name, copy in new.items()))


@dataclass(frozen=True)
class State:
    """All of a database but its tables' rows."""

    schema: Schema
    counters: Counters
    settings: dict[str, int]

    def beside(self, other: "State") -> DatabaseImage:
        counters = {name: each for name, each in self.counters.items() if each != other.counters.get(name)}
        settings = {name: value for name, value in self.settings.items() if value != other.settings[name]}
        if self.schema is other.schema or _without_statistics(self.schema) == _without_statistics(other.schema):
            return DatabaseImage(counters=counters, settings=settings)
        shared = set(other.schema.others)
        items = tuple(item for item in self.schema.others if item not in shared)
        return DatabaseImage(items, counters, settings, tuple(self.schema.order))


def _without_statistics(schema: Schema) -> list[object]:
    return [item for item in schema.items if not item.name.startswith("sqlite_stat")]
