"""Making steps, and telling which rows of others `--force` has overwritten by them."""

import re
from collections.abc import Iterator
from typing import Any

from takeback.contract.text import count
from takeback.effects.sql.overwritten import DROPPED, Overwritten, Row, Table
from takeback.effects.sql.postgres import restore
from takeback.effects.sql.postgres.model import Rows, Side, Step, TableChange
from takeback.effects.sql.postgres.rows import Shelf, fields_of
from takeback.effects.sql.postgres.wire import OwnWire, literal

_KEY = """select json_agg(quote_ident(attname)) from pg_constraint
  join pg_attribute on attrelid = conrelid and attnum = any(conkey)
  where contype = 'p' and conrelid = to_regclass({})"""
_TEXT = re.compile(r"text|character.*|citext")
_NUMBER = re.compile(r"-?\d[\d.e+-]*")
_VALUE_SHOWN = 200


def apply(wire: OwnWire, shelf: Shelf, step: Step, force: bool, overwritten: Overwritten) -> Step:
    """Returns what was in fact done."""
    planned = {each.old.name: each for each in step.tables if each.old and force}
    keys = {name: wire.json(_KEY.format(literal(name))) or [] for name in planned}
    done = restore.apply(wire, shelf, step, force)
    for actual in done.tables:
        if actual.old and (change := planned.get(actual.old.name)) and change.old and change.old != actual.old:
            _note_losses(overwritten, shelf, change, actual, keys[actual.old.name])
    return done


def _note_losses(
    overwritten: Overwritten, shelf: Shelf, change: TableChange, actual: TableChange, key: list[str]
) -> None:
    assert change.old and actual.old
    found, size = actual.old, len(actual.old.columns)
    kept = dict(actual.kept) if actual.holds == "all" else {at: at for at in range(size)}
    places = [found.names.index(name) for name in key] if set(key) <= set(found.names) else []
    is_keyed = bool(places) and (not actual.new or set(places) <= set(kept))
    table = _table(found, places if is_keyed else list(kept or range(size)))

    def rows(stored: Rows, others: Any = DROPPED, places: dict[int, int] | None = None) -> Iterator[Row]:
        for row in map(fields_of, shelf.each(stored)):
            yield row if places is None else [row[places[at]] if at in places else others for at in range(size)]

    written = rows(actual.new.rows if actual.new else Rows(), DROPPED, kept)
    if change.holds == "none":  # The action added columns, and stored no rows.
        return overwritten.compare(table, rows(found.rows, None, {at: at for at in kept}), rows(found.rows), written)
    gone, came = shelf.difference(change.old.rows, found.rows)
    if is_keyed or change.holds == "all":
        overwritten.compare(table, rows(gone), rows(came), written)
    elif gone.count and actual.new and actual.new.rows.count:
        what = f"{count(gone.count, 'row')} of {table.name} changed or went since"
        overwritten.doubt(f"{what}, and with no primary key the old rows would be put beside them", gone.size)


def _table(side: Side, key: list[int]) -> Table:
    def spell(at: int, value: str | None) -> str:
        if value is None:
            return "NULL"
        if _NUMBER.fullmatch(value) and not _TEXT.fullmatch(side.columns[at][1]):
            return value
        return "'" + value[:_VALUE_SHOWN].replace("'", "''") + "'" + "…" * (len(value) > _VALUE_SHOWN)

    return Table(side.name.removeprefix("public."), side.names, key, spell)
