"""Working out the delta between two snapshots."""

from dataclasses import replace
from typing import Any

from takeback.effects.sql.postgres.compare import SchemaComparison
from takeback.effects.sql.postgres.dump.entries import NOT_OF_THE_SCHEMA, Dump
from takeback.effects.sql.postgres.model import Delta, DumpPair, PostgresRows, TableChange
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.schema import SEQUENCES, PostgresSchema, SchemaObject
from takeback.effects.sql.postgres.snapshots import Snapshot, rows_of, same_oids

Contents = dict[str, Any]


def delta_between(store: PostgresRowStore, before: Snapshot, after: Snapshot) -> Delta:
    old_schema, new_schema = (PostgresSchema(store.blobs.get_json(each["schema"])) for each in (before, after))
    was, now = (store.blobs.get_json(each["contents"]) for each in (before, after))
    comparison = SchemaComparison(old_schema, new_schema, same_oids(before, after))
    tables, unread = [], []
    for old, new in comparison.tables:
        was_unread = old and old.definition.name in was.get("unread", ())
        if old and was_unread and new and _lasted(comparison, old, new):
            unread += [old.definition.name] * _was_written(was, now, old, new)
            continue
        unread += [old.definition.name] if old and was_unread else []
        old_rows, new_rows = _rows(was, old), _rows(now, new)
        # A revert compares the rows of a table that could not be read with the last that could.
        is_unread = new and new.definition.name in now.get("unread", ())
        is_replaced = old and new and old.facts["special"] and not _lasted(comparison, old, new)
        needs_all_rows = (
            old
            and new
            and (is_unread or is_replaced or comparison.added(old, new) != [] or comparison.uses_changed_type(old))
        )
        if not (old and new) or needs_all_rows:
            tables.append(comparison.whole(old, new, old_rows, new_rows))
            continue
        gone, came = store.difference(old_rows, new_rows)
        if gone.count or came.count:
            tables.append(
                TableChange(old_schema.image(old.definition.name, gone), new_schema.image(new.definition.name, came))
            )
    positions = ({name: (at[0], at[1]) for name, at in each["positions"].items()} for each in (was, now))
    delta = comparison.delta(tables, next(positions), next(positions))

    one, other = (Dump.load(store, each["dump"]) if "dump" in each else None for each in (before, after))
    if one is None or other is None:
        one = other = Dump(0, False, [])
    if not (one.complete and other.complete):
        one, other = one.without_schema(), other.without_schema()
    kinds = {(one.entries.get(key) or other.entries[key]).kind for key in one.differences(other)}
    hidden = {*was.get("unread", ()), *now.get("unread", ())}
    needed = (
        comparison.is_wipe
        or comparison.irreversible() is not None
        or not kinds.isdisjoint(NOT_OF_THE_SCHEMA)
        or any(each and each.table in hidden for pair in delta.things for each in pair)
    )
    changed = {each.old.name for each in tables if each.old}
    names = [each.definition.name for each in old_schema.of_kind(*SEQUENCES) if each.facts["table"] in changed]
    resting = tuple(
        (n, (at[0], at[1])) for n in names if (at := was["positions"].get(n)) and at == now["positions"].get(n)
    )
    dumps = DumpPair(
        one.save(store),
        other.save(store),
        bool(kinds),
        needed,
        unread=tuple(unread),
        resting=resting,
        views=tuple(was.get("views", {}).items()),
    )
    return replace(delta, dumps=replace(dumps, locales=(one.locale, other.locale)) if "DATABASE" in kinds else dumps)


def _lasted(comparison: SchemaComparison, old: SchemaObject, new: SchemaObject) -> bool:
    return comparison.same_oids and old.id == new.id


def _was_written(was: Contents, now: Contents, old: SchemaObject, new: SchemaObject) -> bool:
    """Whether a table that cannot be read was written, as far as the server's statistics tell."""
    file, writes = was["unread"][old.definition.name]
    file_now, writes_now = now["unread"].get(new.definition.name, (file, writes))
    return bool(file != file_now or writes_now > writes)


def _rows(contents: Contents, table: SchemaObject | None) -> PostgresRows:
    return rows_of(contents, table.definition.name) if table else PostgresRows()
