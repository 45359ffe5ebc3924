"""The rows of others that a forced revert has overwritten."""

from collections.abc import Iterator, Sequence
from typing import Any

from takeback.effects.sql.overwritten import DROPPED, Overwritten, Row, Table
from takeback.effects.sql.sqlite.change import Change, Copy, Edit
from takeback.effects.sql.sqlite.describe import spelled
from takeback.effects.sql.sqlite.restore.conflicts import Comparison
from takeback.effects.sql.sqlite.rows import Shelf
from takeback.effects.sql.sqlite.schema import Shape


def note_losses(overwritten: Overwritten, shelf: Shelf, found: Comparison, actual: Change) -> None:
    """`actual` leads from what the revert wrote to what it found."""
    for planned, edit, conflict in zip(found.change.edits, actual.edits, found.of_edits, strict=True):
        if conflict:
            sides = _side(shelf, planned, 1), _side(shelf, edit, 1), _side(shelf, edit, 0)
            overwritten.compare(_table(edit.shape), *sides)
    outcomes = zip(found.change.rebuilds, found.of_rebuilds, strict=True)
    replaced = {each.after.shape.name: each.after for each, why in outcomes if each.after and isinstance(why, str)}
    for each in actual.rebuilds:
        if (
            each.after
            and not each.indivisible
            and (shape := each.after.shape).name in (*replaced, *found.strange_tables)
        ):
            copies = replaced.get(shape.name), each.after, each.before
            overwritten.compare(_table(shape), *(_rows(shelf, copy, shape) for copy in copies))


def _table(shape: Shape) -> Table:
    return Table(shape.name, shape.fields, range(shape.keys), lambda _, value: spelled(value))


def _side(shelf: Shelf, edit: Edit, side: int) -> Iterator[Row]:
    return (values for row in shelf.read(edit.rows, edit.width) if (values := edit.sides(row)[side]))


def _rows(shelf: Shelf, copy: Copy | None, shape: Shape) -> Iterator[Sequence[Any]]:
    """In the fields of the table as it was found. Its key may have had another name."""
    if copy:
        places = {name: at for at, name in enumerate(copy.shape.fields)}
        places = dict(zip(shape.fields[: shape.keys], range(copy.shape.keys), strict=False)) | places
        for row in shelf.read(copy.rows, len(copy.shape.fields)):
            yield [row[places[name]] if name in places else DROPPED for name in shape.fields]
