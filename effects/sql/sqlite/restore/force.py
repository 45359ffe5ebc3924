"""Noting the rows of others that a forced revert has overwritten."""

from collections.abc import Iterator, Sequence
from typing import Any

from takeback.effects.sql.overwritten import DROPPED, Overwritten, Row, TableLayout
from takeback.effects.sql.sqlite.change import Copy, Edit, SqliteChange
from takeback.effects.sql.sqlite.describe import spelled
from takeback.effects.sql.sqlite.restore.conflicts import Conflicts
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import Shape


def note_losses(overwritten: Overwritten, store: SqliteRowStore, found: Conflicts, actual: SqliteChange) -> None:
    """Add them to `overwritten`. `actual` leads from what the revert wrote to what it found."""
    for planned, edit, conflict in zip(found.change.edits, actual.edits, found.of_edits, strict=True):
        if conflict:
            images = _images(store, planned, 1), _images(store, edit, 1), _images(store, edit, 0)
            overwritten.compare(_table(edit.shape), *images)
    outcomes = zip(found.change.rebuilds, found.of_rebuilds, strict=True)
    replaced = {each.after.shape.name: each.after for each, why in outcomes if each.after and isinstance(why, str)}
    for each in actual.rebuilds:
        if (
            each.after
            and not each.indivisible
            and (shape := each.after.shape).name in (*replaced, *found.others_tables)
        ):
            copies = replaced.get(shape.name), each.after, each.before
            overwritten.compare(_table(shape), *(_rows(store, copy, shape) for copy in copies))


def _table(shape: Shape) -> TableLayout:
    return TableLayout(shape.name, shape.fields, range(shape.keys), lambda _, value: spelled(value))


def _images(store: SqliteRowStore, edit: Edit, image: int) -> Iterator[Row]:
    return (values for row in store.read(edit.rows, edit.width) if (values := edit.images(row)[image]))


def _rows(store: SqliteRowStore, copy: Copy | None, shape: Shape) -> Iterator[Sequence[Any]]:
    """A copy's rows, in the fields of the table as it was found. Its key may have had another name."""
    if copy:
        places = {name: at for at, name in enumerate(copy.shape.fields)}
        places = dict(zip(shape.fields[: shape.keys], range(copy.shape.keys), strict=False)) | places
        for row in store.read(copy.rows, len(copy.shape.fields)):
            yield [row[places[name]] if name in places else DROPPED for name in shape.fields]
