"""Finding the rows and views that a revert would leave dangling.

Foreign keys are off while rows are restored, so nothing cascades.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.change_from_logs import RowLog
from takeback.effects.sql.sqlite.query_runner import Handle, listed, quoted
from takeback.effects.sql.sqlite.schema import NoInverse, Schema, Shape
from takeback.effects.sql.sqlite.staging import StagingTables
from takeback.effects.sql.sqlite.statements import folded

Row = tuple[str, int | None]
"""A table and a rowid, if it has them."""
Excuse = Callable[[set[Row]], set[Row]]
"""Which of some rows the run itself had written, before the action that is being reverted."""


def tables_of(change: SqliteChange) -> set[str]:
    copies = (copy for each in change.rebuilds for copy in (each.before, each.after) if copy)
    return {edit.shape.name for edit in change.edits} | {copy.shape.name for copy in copies}


def orphans(db: Handle, schema: Schema, around: Iterable[str]) -> Counter[Row]:
    """The rows that refer to a missing one: in these tables, and in those that refer to them."""
    names = set(map(folded, around))
    found = Counter[Row]()
    for table in schema.tables:
        parents = {folded(key[2]) for key in schema.foreign_keys(table)}
        if parents and names & {folded(table), *parents}:
            with suppress(sqlite3.OperationalError):  # A key that SQLite itself could never enforce.
                found.update((table, row[1]) for row in schema.pragma("foreign_key_check", table))
    return found


def search_for_orphans(schema: Schema, log: RowLog, logs: dict[str, RowLog]) -> list[str]:
    """Queries for a logged row that referred to a missing one, as things stood before the transaction."""
    keys: dict[int, list[Any]] = {}
    for key in schema.foreign_keys(log.shape.name):
        keys.setdefault(key[0], []).append(key)
    tables = {folded(name): name for name in schema.tables}
    queries = []
    for parts in keys.values():
        try:
            parent = schema.shape(tables[folded(parts[0][2])])
            theirs = [_place(parent, part[4] or schema.primary_key(parent.name)[part[1]]) for part in parts]
            own = [f"l.f{_place(log.shape, part[3])}" for part in parts]
        except (LookupError, ValueError, NoInverse):
            return ["SELECT 1"]
        row = parent.of("p")
        match = " AND ".join(f"{row[place]} = +{value}" for place, value in zip(theirs, own, strict=True))
        missing = " AND ".join(f"{value} IS NOT NULL" for value in own)
        if earlier := logs.get(parent.name):
            logged = f"FROM temp.{earlier.name} e WHERE"
            match += f" AND NOT EXISTS (SELECT 1 {logged} {parent.same_key(parent.slots('e.f'), row)})"
            missing += f" AND ({listed(own)}) NOT IN (SELECT {listed(f'e.f{n}' for n in theirs)} {logged} had)"
        missing += f" AND NOT EXISTS (SELECT 1 FROM {parent.table} p WHERE {match})"
        queries.append(f"SELECT 1 FROM temp.{log.name} l WHERE had AND {missing} LIMIT 1")
    return queries


def _place(shape: Shape, column: str) -> int:
    return [*map(folded, shape.fields)].index(folded(column))


def newly_orphaned(staging: StagingTables, change: SqliteChange, earlier: Counter[Row], excuse: Excuse) -> list[Row]:
    names = {each.after.shape.name: each.before.shape.name for each in change.rebuilds if each.before and each.after}
    renamed = Counter((names.get(table, table), rowid) for table, rowid in earlier.elements())
    new = set(orphans(staging.db, Schema(staging.db), tables_of(change)) - (renamed | Counter(change.orphans or ())))
    if new and change.orphans is None:
        if not change.sound:
            new = {row for row in new if not _is_restored(staging, change, row)}
        new -= excuse(new) if new else set()
    return sorted(new, key=str)


def broken_views(db: Handle, schema: Schema) -> set[str]:
    broken = set()
    for item in schema.others:
        if item.type == "view":
            try:
                db.run(f"SELECT * FROM main.{quoted(item.name)} LIMIT 0")
            except sqlite3.OperationalError:
                broken.add(item.identity)
    return broken


def _is_restored(staging: StagingTables, change: SqliteChange, row: Row) -> bool:
    table, rowid = row
    parts = [(edit, "a0") for edit in change.edits] + [(each.before, "f0") for each in change.rebuilds if each.before]
    return any(
        rowid is None or staging.db.one(f"SELECT 1 FROM {staging.table(part)} WHERE {key} = {rowid}")
        for part, key in parts
        if part.shape.name == table
    )
