"""Reverting a change in one transaction: compare, then restore."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from takeback.contract.text import count, some
from takeback.effects.base.effect import Stuck
from takeback.effects.sql.overwritten import Overwritten
from takeback.effects.sql.sqlite import catalogue, defensive, edits
from takeback.effects.sql.sqlite.change import Change, Rebuild
from takeback.effects.sql.sqlite.handle import Handle
from takeback.effects.sql.sqlite.restore import force as forcing
from takeback.effects.sql.sqlite.restore import rebuilds, references
from takeback.effects.sql.sqlite.restore.conflicts import Comparison
from takeback.effects.sql.sqlite.rows import Shelf
from takeback.effects.sql.sqlite.schema import Schema
from takeback.effects.sql.sqlite.staging import Stage
from takeback.effects.sql.sqlite.statements import folded

MOST_ORPHANS = 10_000


@dataclass(frozen=True)
class Terms:
    force: bool = False
    doubtful: bool = False
    """The change may never have been made, or been reverted already."""
    excuse: references.Excuse = lambda rows: set()
    assigned: Sequence[str] = ()
    replaying: bool = False
    """On a private copy, where every row must be exactly in its place, and references do not matter."""


@dataclass
class Restored:
    receipt: Change | None = None
    """What was written. None if all was as it should be."""
    notes: list[str] = field(default_factory=list)
    overwritten: Overwritten = field(default_factory=Overwritten)


def revert(
    db: Handle, shelf: Shelf, change: Change, terms: Terms, before_commit: Callable[[Restored], None] | None = None
) -> Restored:
    """On a connection of our own. If this raises, it must be closed, which rolls back."""
    defensive.turn_off(db)
    db.run("PRAGMA foreign_keys = OFF")
    db.run("PRAGMA temp.journal_mode = OFF")
    db.run("PRAGMA temp.secure_delete = OFF")
    stage = Stage(db, shelf, change)
    db.run("BEGIN IMMEDIATE")
    try:
        restored = _compare_and_restore(stage, change, terms)
    except sqlite3.IntegrityError as error:
        raise Stuck(f"What has been written since is in the way of its rows: {error}.") from None
    if before_commit:
        before_commit(restored)
    db.run("COMMIT")
    if terms.replaying:
        stage.clear()
    return restored


def _compare_and_restore(stage: Stage, change: Change, terms: Terms) -> Restored:
    db, schema = stage.db, Schema(stage.db)
    found = Comparison(stage, schema, change, exactly=terms.replaying)
    if terms.replaying:
        if not found.is_clean:
            raise Stuck("It does not apply.")
        return Restored(_write(stage, schema, found).inverse())
    may_be_done = terms.doubtful or (found.conflicts and _names_rows_for_certain(change))
    looks_done = may_be_done and Comparison(stage, schema, change.inverse(), exactly=True).is_clean
    if looks_done and not Comparison(stage, schema, change, exactly=True).is_clean:
        return Restored()
    if found.obstacles or (found.conflicts and not terms.force):
        raise Stuck(_sentence(some(found.obstacles + found.conflicts, 3, "; ")))
    notes = [f"overwritten, though {some(found.conflicts, 3, '; ')}"] if found.conflicts else []
    orphans = references.orphans(db, schema, references.tables_of(change))
    views = references.broken_views(db, schema) if change.before.order else set()
    change = _write(stage, schema, found)
    overwritten = Overwritten(terms.assigned)
    forcing.note_losses(overwritten, stage.shelf, found, change)
    dangling = references.newly_orphaned(stage, change, orphans, terms.excuse)
    loose = []
    if dangling:
        tables = some(sorted({table for table, _ in dangling}))
        loose.append(f"{count(len(dangling), 'row')} in {tables} would refer to a row that is not there")
    if change.before.order is not None:
        broken = references.broken_views(db, Schema(db)) - views - {*change.before.order}
        loose += [
            f"the {each.rpartition(' on ')[0]} has been created since, and needs what would go" for each in broken
        ]
    if loose and not terms.force:
        raise Stuck(_sentence("; ".join(loose)))
    known = tuple(orphans.elements()) if orphans.total() <= MOST_ORPHANS else None
    return Restored(replace(change.inverse(), orphans=known), notes + loose, overwritten)


def _write(stage: Stage, schema: Schema, found: Comparison) -> Change:
    """Returns the change that it has reverted, which holds whatever force overwrote."""
    db, change, counters = stage.db, found.change, schema.counters()
    present = set(schema.others)
    leaving = (*(item for item in change.after.items if item in present), *found.strangers)
    tables = [
        replace(each, after=rebuilds.as_it_stands(stage, schema, each.after.shape.name))
        if each.after and isinstance(outcome, str)
        else each
        for each, outcome in zip(change.rebuilds, found.of_rebuilds, strict=True)
    ]
    tables += [Rebuild(None, rebuilds.as_it_stands(stage, schema, name)) for name in found.strange_tables]
    dropped = {each.after.shape.name for each in tables if each.after}
    rebuilt = {folded(name) for name in (*dropped, *(item.name for item in leaving if item.type == "view"))}
    edited = {folded(edit.shape.name) for edit in change.edits}
    bystanders = [
        item
        for item in schema.others
        if item not in leaving and folded(item.table) in (rebuilt | edited if item.type == "trigger" else rebuilt)
    ]
    indexed = {item.name: catalogue.columns_of(schema, item) for item in bystanders if item.type == "index"}
    statistics = catalogue.statistics(schema, db) if dropped else {}
    for item in (*bystanders, *leaving):
        catalogue.drop(db, item)
    for name in dropped:
        catalogue.drop(db, schema.tables[name])
    for each, theirs in zip(change.rebuilds, found.of_rebuilds, strict=True):
        if each.before:
            db.run(each.before.sql)
            rebuilds.fill(stage, each.before, None if isinstance(theirs, str) else theirs)
    rows = [edits.as_it_stands(stage, e) if why else e for e, why in zip(change.edits, found.of_edits, strict=True)]
    for edit in rows:
        edits.restore(stage, edit)
    for item in sorted((*change.before.items, *bystanders), key=lambda item: item.type == "trigger"):
        catalogue.create(db, item)
        # SQLite takes the quoted name of a column that has gone for a string.
        if item.name in indexed and item.type == "index" and catalogue.columns_of(schema, item) != indexed[item.name]:
            raise Stuck(f"The index {item.name} has been created since, and needs a column that would go.")
    catalogue.restore_statistics(db, statistics)
    catalogue.restore_counters(db, change, counters)
    for name, value in change.before.settings.items():
        db.run(f"PRAGMA main.{name} = {int(value)}")
    if change.before.order is not None or bystanders:
        catalogue.put_in_order(db, schema.order if change.before.order is None else change.before.order)
    order = None if change.before.order is None else tuple(schema.order)
    after = replace(change.after, items=leaving, settings=found.settings, order=order)
    return replace(change, after=after, edits=tuple(rows), rebuilds=tuple(e for e in tables if e.before or e.after))


def _names_rows_for_certain(change: Change) -> bool:
    """So if they look reverted, they are. A hidden rowid or a table may only have got another name."""
    return change.before.order is None and not any(edit.shape.hidden_key for edit in change.edits)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}." if text.startswith(("the ", "a ")) else f"{text}."
