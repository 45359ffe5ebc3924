"""Reverting a change in one transaction: compare, then restore."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from takeback.contract.text import count, some
from takeback.effects.base.effect import Stuck
from takeback.effects.sql.overwritten import Overwritten
from takeback.effects.sql.sqlite.change import SqliteChange, TableRebuild
from takeback.effects.sql.sqlite.query_runner import Handle
from takeback.effects.sql.sqlite.restore import edits, rebuilds, references, sqlite3_internals, system_tables
from takeback.effects.sql.sqlite.restore.conflicts import Conflicts
from takeback.effects.sql.sqlite.restore.force import note_losses
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import Schema
from takeback.effects.sql.sqlite.staging import StagingTables
from takeback.effects.sql.sqlite.statements import folded

MOST_ORPHANS = 10_000


@dataclass(frozen=True)
class RestoreOptions:
    force: bool = False
    may_be_absent: bool = False
    """The change may never have been made, or been reverted already."""
    excuse: references.Excuse = lambda rows: set()
    assigned: Sequence[str] = ()
    replaying: bool = False
    """On a private copy, where every row must be exactly in its place, and references do not matter."""


@dataclass
class SqliteRestoreResult:
    receipt: SqliteChange | None = None
    """What was written. None if all was as it should be."""
    notes: list[str] = field(default_factory=list)
    overwritten: Overwritten = field(default_factory=Overwritten)


def revert(
    db: Handle,
    store: SqliteRowStore,
    change: SqliteChange,
    options: RestoreOptions,
    before_commit: Callable[[SqliteRestoreResult], None] | None = None,
) -> SqliteRestoreResult:
    """Revert a change, on a connection of our own. If this raises, it must be closed, which rolls back."""
    sqlite3_internals.turn_defensive_mode_off(db)
    db.run("PRAGMA foreign_keys = OFF")
    db.run("PRAGMA temp.journal_mode = OFF")
    db.run("PRAGMA temp.secure_delete = OFF")
    staging = StagingTables(db, store, change)
    db.run("BEGIN IMMEDIATE")
    try:
        restored = _compare_and_restore(staging, change, options)
    except sqlite3.IntegrityError as error:
        raise Stuck(f"What has been written since is in the way of its rows: {error}.") from None
    if before_commit:
        before_commit(restored)
    db.run("COMMIT")
    if options.replaying:
        staging.clear()
    return restored


def _compare_and_restore(staging: StagingTables, change: SqliteChange, options: RestoreOptions) -> SqliteRestoreResult:
    db = staging.db
    schema = Schema(staging.db)
    found = Conflicts(staging, schema, change, exactly=options.replaying)
    if options.replaying:
        if not found.is_clean:
            raise Stuck("It does not apply.")
        return SqliteRestoreResult(_write(staging, schema, found).inverse())
    may_be_done = options.may_be_absent or (found.conflicts and _names_rows_for_certain(change))
    looks_done = may_be_done and Conflicts(staging, schema, change.inverse(), exactly=True).is_clean
    if looks_done and not Conflicts(staging, schema, change, exactly=True).is_clean:
        return SqliteRestoreResult()
    is_blocked = found.obstacles or (found.conflicts and not options.force)
    if is_blocked:
        raise Stuck(_sentence(some(found.obstacles + found.conflicts, 3, "; ")))
    notes = [f"overwritten, though {some(found.conflicts, 3, '; ')}"] if found.conflicts else []
    orphans = references.orphans(db, schema, references.tables_of(change))
    views = references.broken_views(db, schema) if change.before.order else set()
    change = _write(staging, schema, found)
    overwritten = Overwritten(options.assigned)
    note_losses(overwritten, staging.store, found, change)
    dangling = references.newly_orphaned(staging, change, orphans, options.excuse)
    loose = []
    if dangling:
        tables = some(sorted({table for table, _ in dangling}))
        loose.append(f"{count(len(dangling), 'row')} in {tables} would refer to a row that is not there")
    if change.before.order is not None:
        broken = references.broken_views(db, Schema(db)) - views - {*change.before.order}
        loose += [
            f"the {each.rpartition(' on ')[0]} has been created since, and needs what would go" for each in broken
        ]
    if loose and not options.force:
        raise Stuck(_sentence("; ".join(loose)))
    known = tuple(orphans.elements()) if orphans.total() <= MOST_ORPHANS else None
    return SqliteRestoreResult(replace(change.inverse(), orphans=known), notes + loose, overwritten)


def _write(staging: StagingTables, schema: Schema, found: Conflicts) -> SqliteChange:
    """Write the earlier schema and rows.

    Returns the change that it has reverted, which holds whatever force overwrote.
    """
    db = staging.db
    change = found.change
    counters = schema.counters()
    present = set(schema.others)
    leaving = (*(item for item in change.after.items if item in present), *found.others_items)
    tables = [
        replace(each, after=rebuilds.as_it_stands(staging, schema, each.after.shape.name))
        if each.after and isinstance(outcome, str)
        else each
        for each, outcome in zip(change.rebuilds, found.of_rebuilds, strict=True)
    ]
    tables += [TableRebuild(None, rebuilds.as_it_stands(staging, schema, name)) for name in found.others_tables]
    dropped = {each.after.shape.name for each in tables if each.after}
    rebuilt = {folded(name) for name in (*dropped, *(item.name for item in leaving if item.type == "view"))}
    edited = {folded(edit.shape.name) for edit in change.edits}
    bystanders = [
        item
        for item in schema.others
        if item not in leaving and folded(item.table) in (rebuilt | edited if item.type == "trigger" else rebuilt)
    ]
    indexed = {item.name: system_tables.columns_of(schema, item) for item in bystanders if item.type == "index"}
    statistics = system_tables.statistics(schema, db) if dropped else {}
    for item in (*bystanders, *leaving):
        system_tables.drop(db, item)
    for name in dropped:
        system_tables.drop(db, schema.tables[name])
    for each, theirs in zip(change.rebuilds, found.of_rebuilds, strict=True):
        if each.before:
            db.run(each.before.sql)
            rebuilds.fill(staging, each.before, None if isinstance(theirs, str) else theirs)
    rows = [edits.as_it_stands(staging, e) if why else e for e, why in zip(change.edits, found.of_edits, strict=True)]
    for edit in rows:
        edits.restore(staging, edit)
    for item in sorted((*change.before.items, *bystanders), key=lambda item: item.type == "trigger"):
        system_tables.create(db, item)
        # SQLite takes the quoted name of a column that has gone for a string.
        is_others_index = item.name in indexed and item.type == "index"
        if is_others_index and system_tables.columns_of(schema, item) != indexed[item.name]:
            raise Stuck(f"The index {item.name} has been created since, and needs a column that would go.")
    system_tables.restore_statistics(db, statistics)
    system_tables.restore_counters(db, change, counters)
    for name, value in change.before.settings.items():
        db.run(f"PRAGMA main.{name} = {int(value)}")
    if change.before.order is not None or bystanders:
        system_tables.put_in_order(db, schema.order if change.before.order is None else change.before.order)
    order = None if change.before.order is None else tuple(schema.order)
    after = replace(change.after, items=leaving, settings=found.settings, order=order)
    return replace(change, after=after, edits=tuple(rows), rebuilds=tuple(e for e in tables if e.before or e.after))


def _names_rows_for_certain(change: SqliteChange) -> bool:
    """Whether rows that look reverted are sure to be so. A hidden rowid or a table may only have got another name."""
    return change.before.order is None and not any(edit.shape.hidden_key for edit in change.edits)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}." if text.startswith(("the ", "a ")) else f"{text}."
