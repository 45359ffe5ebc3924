"""Foreign keys are off while rows are restored, so nothing cascades. What would be left dangling is found here."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from takeback.effects.sql.sqlite.change import Change
from takeback.effects.sql.sqlite.handle import Handle, quoted
from takeback.effects.sql.sqlite.schema import Schema
from takeback.effects.sql.sqlite.staging import Stage
from takeback.effects.sql.sqlite.statements import folded

Row = tuple[str, int | None]
"""A table and a rowid, if it has them."""
Excuse = Callable[[set[Row]], set[Row]]
"""Which of some rows the run itself had written, before the action that is being reverted."""


def tables_of(change: Change) -> set[str]:
    copies = (copy for each in change.rebuilds for copy in (each.before, each.after) if copy)
    return {edit.shape.name for edit in change.edits} | {copy.shape.name for copy in copies}


def orphans(db: Handle, schema: Schema, around: Iterable[str]) -> Counter[Row]:
    """In these tables, and in those that refer to them."""
    names, found = set(map(folded, around)), Counter[Row]()
    for table, item in schema.tables.items():
        if "references" in item.sql.lower():
            parents = {folded(key[2]) for key in schema.pragma("foreign_key_list", table)}
            if parents and names & {folded(table), *parents}:
                with suppress(sqlite3.OperationalError):  # A key that SQLite itself could never enforce.
                    found.update((table, row[1]) for row in schema.pragma("foreign_key_check", table))
    return found


def newly_orphaned(stage: Stage, change: Change, earlier: Counter[Row], excuse: Excuse) -> list[Row]:
    names = {each.after.shape.name: each.before.shape.name for each in change.rebuilds if each.before and each.after}
    renamed = Counter((names.get(table, table), rowid) for table, rowid in earlier.elements())
    new = set(orphans(stage.db, Schema(stage.db), tables_of(change)) - (renamed | Counter(change.orphans or ())))
    if new and change.orphans is None:
        if not change.enforced:
            new = {row for row in new if not _is_restored(stage, change, row)}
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


def _is_restored(stage: Stage, change: Change, row: Row) -> bool:
    table, rowid = row
    parts = [(edit, "a0") for edit in change.edits] + [(each.before, "f0") for each in change.rebuilds if each.before]
    return any(
        rowid is None or stage.db.one(f"SELECT 1 FROM {stage.table(part)} WHERE {key} = {rowid}")
        for part, key in parts
        if part.shape.name == table
    )
