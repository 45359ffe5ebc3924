"""Working out a table's rows once its columns have changed, with what others wrote meanwhile."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import psycopg

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.model import PostgresRows, TableChange, TableImage
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.effects.sql.postgres.restore.rows import FORCE
from takeback.effects.sql.postgres.rows import PostgresRowStore, fields_of, record_of, row_of
from takeback.effects.sql.postgres.schema import PostgresSchema, SchemaObject, constant_default, differs

Fields = list[str | None]
_COMPATIBLE_TYPES = (re.compile("smallint|integer|bigint"), re.compile(r"text|character varying(\(\d+\))?"))


@dataclass
class Filling:
    """What a table is filled with, after it has been emptied."""

    image: TableImage
    theirs: PostgresRows | None = None
    """Rows that others added. Only the columns that are `given` have values."""
    given: tuple[str, ...] = ()
    merged: bool = False


def holds_values(db: QueryRunner, table: str, columns: list[SchemaObject]) -> bool:
    """Whether these columns have anything but their constant defaults."""
    tests = []
    for column in columns:
        default = constant_default(column.facts["default"], column.facts["type"])
        if default is None or column.facts["computed"]:
            return True
        tests.append(differs("t", str(column.definition.short), default))
    with db.reading():
        return bool(db.run(f"select 1 from only {table} t where {' or '.join(tests)} limit 1"))


class Reshaper:
    def __init__(self, db: QueryRunner, store: PostgresRowStore, live: PostgresSchema, force: bool) -> None:
        self._db, self._store, self._live, self._force = db, store, live, force

    def plan(self, change: TableChange) -> tuple[TableChange, Filling | None]:
        """Return the change from the table as it is in fact, and what to fill it with."""
        old, new = change.old, change.new
        if old is None:
            return change, Filling(new) if new else None
        if ("table", old.name) not in self._live.by_key:
            raise Stuck(f"The table {old.name} has been dropped or renamed since.")
        if change.holds == "none":
            assert new
            return self._without_last_columns(change, old, new)
        # A table that inherits may have been made again with its columns in another order.
        if sorted(self._live.image(old.name).columns) != sorted(old.columns):
            raise Stuck(f"Someone else has changed the columns of {old.name} since.")
        now = self._store.read(self._db, old.name, row_of("t", old.names))
        gone, came = self._store.difference(old.rows, now)
        done = replace(change, old=replace(old, rows=now))
        if not (gone.count or came.count):
            return done, Filling(new) if new else None
        if new is None:
            self._conflict(f"Someone else has changed the rows of {old.name} since, and that table would go.")
            return done, None
        return done, self._merge(change, old, new, gone, came)

    def _without_last_columns(
        self, change: TableChange, old: TableImage, new: TableImage
    ) -> tuple[TableChange, Filling | None]:
        going = [
            each for each in self._live.columns(old.name) if each.definition.short in old.names[len(new.columns) :]
        ]
        if not going or not holds_values(self._db, old.name, going):
            return change, None
        self._conflict(f"Someone else has written to the column {going[0].definition.name} since, and it would go.")
        now = self._live.image(old.name, self._store.read(self._db, old.name))
        kept = [at for at, name in enumerate(now.names) if name not in old.names[len(new.columns) :]]
        rows = self._store.read(self._db, old.name, row_of("t", (now.names[at] for at in kept)))
        left = TableImage(new.name, (*new.columns, *(now.columns[at] for at in kept[len(new.columns) :])), rows)
        return TableChange(now, left, "all", tuple((was, at) for at, was in enumerate(kept))), None

    def _merge(
        self, change: TableChange, old: TableImage, new: TableImage, gone: PostgresRows, came: PostgresRows
    ) -> Filling:
        place = dict(change.kept)
        same = {was: at for was, at in place.items() if self._carries_over(old, was, new, at, came)}
        key = [old.names.index(name) for name in self._live.primary_key(old.name)]
        if not key or not set(key) <= set(place):
            if gone.count:
                self._conflict(f"Someone else has changed rows of {old.name} since, and it has no lasting key.")
                return Filling(new)
            return self._filling(new, new.rows, [fields_of(row) for row in self._store.each(came)], old, place, same)

        def by_key(rows: PostgresRows) -> dict[tuple[str | None, ...], Fields]:
            return {tuple(row[at] for at in key): row for row in map(fields_of, self._store.each(rows))}

        left, theirs = by_key(gone), by_key(came)

        def merged() -> Iterator[bytes]:
            for text in self._store.each(new.rows):
                row = fields_of(text)
                which = tuple(row[place[at]] for at in key)
                was, now = left.pop(which, None), theirs.pop(which, None)
                if was is None and now is None:
                    yield text + b"\0"
                elif was is None or any(was[one] != row[other] for one, other in same.items()):
                    self._conflict(f"Someone else has changed the row of {old.name} with the key {which} since.")
                    yield text + b"\0"
                elif now is not None:
                    if any(
                        was[at] != now[at] for at in range(len(was)) if at not in same and not self._derived(old, at)
                    ):
                        self._conflict(f"Someone else has written to a changed column of {old.name}, at {which}.")
                    for one, other in same.items():
                        row[other] = now[one]
                    yield record_of(row)

        rows = self._store.put(merged())
        for which in left:
            self._conflict(f"Someone else has changed the row of {old.name} with the key {which} since.")
            theirs.pop(which, None)
        return self._filling(new, rows, list(theirs.values()), old, place, same)

    def _carries_over(self, old: TableImage, was: int, new: TableImage, at: int, came: PostgresRows) -> bool:
        """Whether others' values mean the same in the column's other type, which is only wider or narrower."""
        types = old.columns[was][1], new.columns[at][1]
        if types[0] == types[1] or not any(all(map(group.fullmatch, types)) for group in _COMPATIBLE_TYPES):
            return types[0] == types[1]

        def values(rows: PostgresRows, place: int) -> Iterator[str | None]:
            return (fields_of(row)[place] for row in self._store.each(rows))

        if sum(map(hash, values(old.rows, was))) != sum(map(hash, values(new.rows, at))):
            return False
        theirs = literal(json.dumps(list(set(values(came, was)))))
        with suppress(psycopg.DataError), self._db.savepoint():
            cut = f"select 1 from json_array_elements_text({theirs}) v where v::{types[1]}::text <> v limit 1"
            return not self._db.run(cut)
        return False

    def _derived(self, image: TableImage, at: int) -> bool:
        return bool(self._live.by_key["column", f"{image.name}.{image.names[at]}"].facts["computed"])

    def _filling(
        self,
        new: TableImage,
        rows: PostgresRows,
        added: list[Fields],
        old: TableImage,
        place: dict[int, int],
        same: dict[int, int],
    ) -> Filling:
        for at, name in enumerate(old.names if added else ()):
            column = self._live.by_key["column", f"{old.name}.{name}"]
            default = constant_default(column.facts["default"], column.facts["type"])
            if at in place and at not in same:
                if any(row[at] is not None for row in added):
                    self._conflict(
                        f"Someone else has added rows to {old.name}, whose {old.names[at]} would change type."
                    )
            elif at not in place and default and not column.facts["computed"]:
                unset = fields_of(str(self._db.run(f"select row({default})::text")).encode())[0]
                if any(row[at] != unset for row in added):
                    self._conflict(f"Someone else has written to the column {column.definition.name}, and it would go.")
        source = {at: was for was, at in place.items()}
        converted = ([row[source[at]] if at in source else None for at in range(len(new.columns))] for row in added)
        given = tuple(new.names[at] for at in source)
        return Filling(replace(new, rows=rows), self._store.put(map(record_of, converted)), given, merged=True)

    def _conflict(self, what: str) -> None:
        if not self._force:
            raise Stuck(f"{what} {FORCE}")
