"""Comparing and restoring rows, in a table whose definition the action did not change."""

import sqlite3
from dataclasses import replace

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.sqlite.change import Edit
from takeback.effects.sql.sqlite.describe import rows_named
from takeback.effects.sql.sqlite.query_runner import listed, quoted
from takeback.effects.sql.sqlite.schema import Schema
from takeback.effects.sql.sqlite.staging import StagingTables


def obstacle(staging: StagingTables, schema: Schema, edit: Edit) -> str | None:
    """Why an edit cannot be reverted even by force, if so."""
    shape = edit.shape
    if shape.name not in schema.tables:
        return f"the table {shape.name} has been dropped or renamed since"
    now = schema.shape(shape.name)
    if now.fields[: now.keys] != shape.fields[: shape.keys] or not {*shape.fields} <= {*now.fields}:
        return f"the table {shape.name} has been altered since"
    d = staging.pairs(edit)
    for added in (name for name in now.fields if name not in shape.fields):
        join = f"{d.table} d CROSS JOIN {shape.table} t ON {shape.at(shape.of('t'), d.key)}"
        if staging.db.one(f"SELECT 1 FROM {join} WHERE NOT {d.had} AND t.{quoted(added)} IS NOT NULL LIMIT 1"):
            return f"its rows in {shape.name} have values in the column {added}, which was added since"
    return None


def conflict(staging: StagingTables, edit: Edit, exactly: bool = False) -> str | None:
    shape = edit.shape
    d = staging.pairs(edit)
    now = shape.of("t")
    # A rowid that was freed is given to the next new row, which has nothing to do with the old one.
    free = "1" if shape.hidden_key and not exactly else f"{now[0]} IS NULL"
    as_left = f"CASE WHEN {d.has} THEN {now[0]} IS NOT NULL AND {shape.same(d.new, now)} ELSE {free} END"
    if shape.hidden_key and not exactly:
        as_left += f" AND ({d.has} OR {now[0]} IS NULL OR NOT {shape.same(d.old, now)})"
    source = f"{d.table} d LEFT JOIN {shape.table} t ON {shape.at(now, d.key)} WHERE NOT ({as_left})"
    return rows_named(staging.db, shape, d.key, source)


def as_it_stands(staging: StagingTables, edit: Edit) -> Edit:
    """The edit that would have led to the rows as they are now. A field that only others changed is no part of it."""
    shape = edit.shape
    d = staging.pairs(edit)
    _free_rowids(staging, edit)
    now = shape.of("t")
    key = [f"ifnull({own}, {other})" for own, other in zip(now[: shape.keys], d.key, strict=False)]
    updated = f"{d.had} AND {d.has} AND {now[0]} IS NOT NULL"
    old = [
        each if at < shape.keys else f"iif({updated} AND {shape.same(d.old, d.new, [at])}, {now[at]}, {each})"
        for at, each in enumerate(d.old)
    ]
    values = [*old, *key, *now[shape.keys :], d.had, f"({now[0]} IS NOT NULL)"]
    names = [*shape.slots("a"), *shape.slots("b"), "in_a", "in_b"]
    table = staging.new_table(shape, names)
    join = f"{d.table} d LEFT JOIN {shape.table} t ON {shape.at(now, d.key)}"
    staging.db.run(f"INSERT INTO {table} SELECT {listed(values)} FROM {join}")
    actual = replace(
        edit,
        rows=staging.store.save(staging.db, names, f"{table} WHERE 1", shape.by_rowid),
        backwards=False,
        varying=None,
    )
    staging.alias(actual, table)
    return actual


def restore(staging: StagingTables, edit: Edit) -> None:
    """Put an edit's rows back. The table's triggers must be out of the way."""
    db = staging.db
    shape = edit.shape
    d = staging.pairs(edit)
    added, removed, *changed = _what_changed(staging, edit)
    back = f"{d.had} > {d.has}"
    if removed:
        _free_rowids(staging, edit)
    if added:
        db.run(f"DELETE FROM {shape.table} WHERE {_among(staging, edit, f'{d.has} > {d.had}')}")
    if any(changed):
        both = f"{d.had} AND {d.has}"
        names = listed(quoted(name) for name, differs in zip(shape.fields, changed, strict=True) if differs)
        values = listed(old for old, differs in zip(d.old, changed, strict=True) if differs)
        old = f"SELECT {values} FROM {d.table} d WHERE {shape.same_key(d.key, shape.of('t'))}"
        try:
            db.run(f"UPDATE OR ABORT {shape.table} AS t SET ({names}) = ({old}) WHERE {_among(staging, edit, both)}")
        except sqlite3.IntegrityError:  # Rows that swapped unique values collide on the way back.
            db.run(f"DELETE FROM {shape.table} WHERE {_among(staging, edit, both)}")
            removed = True
            back = d.had
    if removed:
        db.run(
            f"INSERT OR ABORT INTO {shape.table} ({shape.names}) SELECT {listed(d.old)} FROM {d.table} d WHERE {back}"
        )


def _among(staging: StagingTables, edit: Edit, condition: str) -> str:
    shape = edit.shape
    d = staging.pairs(edit)
    key = listed(map(quoted, shape.fields[: shape.keys]))
    if shape.by_rowid:
        return f"{key} IN (SELECT {d.key[0]} FROM {d.table} d{'' if edit.varying else f' WHERE {condition}'})"
    own = shape.of("u")[: shape.keys]
    found = f"{d.table} d CROSS JOIN {shape.table} u ON {shape.at(own, d.key)} WHERE {condition}"
    collated = listed(f"{each} COLLATE {quoted(name)}" for each, name in zip(own, shape.collations, strict=True))
    return f"({key}) IN (SELECT {collated} FROM {found})"


def _what_changed(staging: StagingTables, edit: Edit) -> list[bool]:
    """Whether rows were added, whether any were removed, and the same for a change in each field."""
    shape = edit.shape
    d = staging.pairs(edit)
    places = range(len(shape.fields))
    if edit.varying is not None:
        return [False, False, *(place in edit.varying for place in places)]
    tests = [f"{d.has} > {d.had}", f"{d.had} > {d.has}"]
    tests += [f"{d.had} AND {d.has} AND NOT {shape.same(d.old, d.new, [place])}" for place in places]
    return [bool(staging.db.one(f"SELECT 1 FROM {d.table} d WHERE {test} LIMIT 1")) for test in tests]


def _free_rowids(staging: StagingTables, edit: Edit) -> None:
    """Renumber the rows of others that have taken a hidden rowid, as VACUUM might."""
    shape = edit.shape
    d = staging.pairs(edit)
    if shape.hidden_key:
        rowid = shape.fields[0]
        now = shape.of("t")
        theirs = f"{d.had} > {d.has} AND NOT {shape.same(d.old, now)}"
        taken = f"SELECT {d.key[0]} FROM {d.table} d CROSS JOIN {shape.table} t ON {now[0]} = {d.key[0]} WHERE {theirs}"
        if (first := staging.db.one(f"{taken} ORDER BY 1 LIMIT 1")) is not None:
            if any(item.is_virtual for item in Schema(staging.db).others):
                raise Stuck(f"New rows have taken the rowids of those in {shape.name}, and an index may use these.")
            last = f"max((SELECT max({rowid}) FROM {shape.table}), (SELECT max(a0) FROM {d.table}))"
            offset = staging.db.one(f"SELECT {last}") + 1 - first
            staging.db.run(f"UPDATE OR ABORT {shape.table} SET {rowid} = {rowid} + {offset} WHERE {rowid} IN ({taken})")
