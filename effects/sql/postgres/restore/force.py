"""Applying deltas, and noting which rows of others `--force` has overwritten by them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from takeback.contract.text import count
from takeback.effects.sql.overwritten import DROPPED, Overwritten, Row, TableLayout
from takeback.effects.sql.postgres.model import Delta, PostgresRows, TableChange, TableImage
from takeback.effects.sql.postgres.query_runner import OwnRunner, literal
from takeback.effects.sql.postgres.restore import database
from takeback.effects.sql.postgres.rows import PostgresRowStore, fields_of

_COLUMNS = """select json_build_object(
  'key', array(select quote_ident(attname) from pg_constraint join pg_attribute on attrelid = conrelid
    and attnum = any(conkey) where contype = 'p' and conrelid = t),
  'generated', array(select quote_ident(attname) from pg_attribute where attrelid = t and attgenerated <> ''))
  from to_regclass({}) t"""
_TEXT = re.compile(r"text|character.*|citext")
_NUMBER = re.compile(r"-?\d[\d.e+-]*")
_VALUE_SHOWN = 200


def apply_noting_losses(
    db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool, overwritten: Overwritten
) -> Delta:
    """Apply a delta, and return what was in fact done."""
    planned = {each.old.name: each for each in delta.tables if each.old and force}
    columns = {name: db.json(_COLUMNS.format(literal(name))) for name in planned}
    done = database.apply(db, store, delta, force)
    for actual in done.tables if force else ():
        if actual.old and actual.old is not actual.new:
            # Where none was planned, someone else has made the table.
            change = planned.get(actual.old.name, TableChange(replace(actual.old, rows=PostgresRows()), None, "all"))
            if change.old != actual.old:
                _note_losses(overwritten, store, change, actual, **columns.get(actual.old.name, {}))
    return done


def _note_losses(
    overwritten: Overwritten,
    store: PostgresRowStore,
    change: TableChange,
    actual: TableChange,
    key: Sequence[str] = (),
    generated: Sequence[str] = (),
) -> None:
    left, found, written = change.old, actual.old, actual.new
    assert left and found
    # Nobody writes a generated column, and a virtual one has a value only in some stored rows.
    shown = [at for at, name in enumerate(found.names) if name in key or name not in generated]

    def places_in(image: TableImage | None) -> dict[int, int]:
        names = image.names if image else []
        return {at: names.index(name) for at, name in enumerate(found.names) if name in names}

    def rows(stored: PostgresRows, places: dict[int, int], absent: Any = None) -> Iterator[Row]:
        for row in map(fields_of, store.each(stored)):
            yield [row[places[at]] if at in places else absent for at in shown]

    kept = dict(actual.kept) or (places_in(written) if actual.holds == "all" else places_in(found))
    places = [found.names.index(name) for name in key] if set(key) <= set(found.names) else []
    is_keyed = bool(places) and (not written or set(places) <= set(kept))
    told_by = places if is_keyed else kept or shown
    image = replace(found, columns=tuple(found.columns[at] for at in shown))
    table = _table(image, [shown.index(at) for at in told_by if at in shown])
    result = rows(written.rows if written else PostgresRows(), kept, DROPPED)
    if change.holds == "none":  # The action added columns, and stored no rows.
        without_them = rows(found.rows, {at: at for at in kept})
        return overwritten.compare(table, without_them, rows(found.rows, places_in(found)), result)
    gone, came = store.difference(left.rows, found.rows)
    if not (gone.count or came.count):
        return
    if is_keyed or change.holds == "all":
        overwritten.compare(table, rows(gone, places_in(left)), rows(came, places_in(found)), result)
    elif gone.count and written and written.rows.count:
        what = f"{count(gone.count, 'row')} of {table.name} changed or went since"
        overwritten.ask_to_confirm(f"{what}, and with no primary key the old rows would be put beside them", gone.size)


def _table(image: TableImage, key: list[int]) -> TableLayout:
    def spell(at: int, value: str | None) -> str:
        if value is None:
            return "NULL"
        if _NUMBER.fullmatch(value) and not _TEXT.fullmatch(image.columns[at][1]):
            return value
        return "'" + value[:_VALUE_SHOWN].replace("'", "''") + "'" + "…" * (len(value) > _VALUE_SHOWN)

    return TableLayout(image.name.removeprefix("public."), image.names, key, spell)
