"""Describing a change to a person: as a summary, or as a diff."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from takeback.contract.secrets.names import is_secret_column
from takeback.contract.text import REDACTED, count, some
from takeback.effects.sql.sqlite.change import Copy, Edit, SqliteChange, TableRebuild
from takeback.effects.sql.sqlite.query_runner import Handle, listed, literal
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import Shape

_ROWS_SHOWN = 100
_VALUE_SHOWN = 200


def rows_named(db: Handle, shape: Shape, key: list[str], source: str) -> str | None:
    """Says which rows have been changed since, if a query finds any. It reaches the history, so keys are numbers."""
    first = db.all(f"SELECT {key[0]} FROM {source} LIMIT 1")
    if not first:
        return None
    number = db.one(f"SELECT count(*) FROM {source}")
    which = f" ({shape.fields[0]} {first[0][0]}{', …' * (number > 1)})" if shape.by_rowid else ""
    return f"{count(number, 'row')} of {shape.name}{which} {'has' if number == 1 else 'have'} been changed since"


def summary(change: SqliteChange) -> str:
    return some(parts(change), 4) or "nothing"


def parts(change: SqliteChange) -> Iterator[str]:
    before, after = change.before, change.after
    if before.file or after.file:
        yield "deleted the database" if before.file else "created the database"
    yield from (_of_rebuild(each) for each in change.rebuilds if not each.indivisible)
    old, new = ({(item.type, item.name) for item in image.items} for image in (before, after))
    for type, name in sorted(old | new):
        verb = "created" if (type, name) not in old else "changed" if (type, name) in new else "dropped"
        yield f"{verb} {type} {name}"
    yield from (f"{count(edit.rows.count, 'row')} of {edit.shape.name}" for edit in change.edits)
    yield from (f"set {name} to {value}" for name, value in after.settings.items())
    if any(each.indivisible for each in change.rebuilds):
        yield "a virtual table's data"
    elif not (change.edits or change.rebuilds):
        yield from (f"the counter of {name}" for name in sorted({*before.counters, *after.counters}))


def lines(store: SqliteRowStore, change: SqliteChange) -> Iterator[str]:
    for rebuild in change.rebuilds:
        if not rebuild.indivisible:
            yield _of_rebuild(rebuild)
            yield from _rebuilt(store, rebuild)
    for sign, image in (("-", change.before), ("+", change.after)):
        yield from (f"{sign} {' '.join(item.sql.split())}" for item in image.items)
        yield from (f"{sign} PRAGMA {name} = {value}" for name, value in image.settings.items())
    for edit in change.edits:
        yield f"{count(edit.rows.count, 'row')} of {edit.shape.name}"
        yield from _edited(store, edit)


def _of_rebuild(rebuild: TableRebuild) -> str:
    before, after = rebuild.before, rebuild.after
    if before and after:
        old, new = before.shape.name, after.shape.name
        return f"altered table {old}" if old == new else f"renamed table {old} to {new}"
    copy = before or after
    assert copy
    held = f" with {count(copy.rows.count, 'row')}" if copy.rows.count else ""
    return f"{'dropped' if before else 'created'} table {copy.shape.name}{held}"


def _rebuilt(store: SqliteRowStore, rebuild: TableRebuild) -> Iterator[str]:
    images = [(sign, copy) for sign, copy in (("-", rebuild.before), ("+", rebuild.after)) if copy]
    yield from (f"{sign} {' '.join(copy.sql.split())}" for sign, copy in images)
    if len(images) == 1 or images[0][1].rows != images[1][1].rows:
        for sign, copy in images:
            yield from _copied(store, sign, copy)


def _copied(store: SqliteRowStore, sign: str, copy: Copy) -> Iterator[str]:
    for row in islice(store.read(copy.rows, len(copy.shape.fields)), _ROWS_SHOWN // 5):
        yield _row(sign, copy.shape, row)
    yield from _more(copy.rows.count - _ROWS_SHOWN // 5)


def _edited(store: SqliteRowStore, edit: Edit) -> Iterator[str]:
    for row in islice(store.read(edit.rows, edit.width), _ROWS_SHOWN):
        for sign, values in zip("-+", edit.images(row), strict=True):
            if values:
                yield _row(sign, edit.shape, values)
    yield from _more(edit.rows.count - _ROWS_SHOWN)


def _more(number: int) -> Iterator[str]:
    if number > 0:
        yield f"  and {count(number, 'row')} more"


def _row(sign: str, shape: Shape, values: Sequence[Any]) -> str:
    shown = list(zip(shape.fields, values, strict=True))[shape.hidden_key :]
    return f"{sign} {shape.name}: " + listed(f"{name}={_value(name, value)}" for name, value in shown)


def _value(name: str, value: Any) -> str:
    return REDACTED if isinstance(value, str | bytes) and is_secret_column(name) else spelled(value)


def spelled(value: Any) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str | bytes):
        return repr(value)
    text = f"x'{value[: _VALUE_SHOWN // 2].hex()}'" if isinstance(value, bytes) else literal(value[:_VALUE_SHOWN])
    return text + "…" * (len(value) > (_VALUE_SHOWN // 2 if isinstance(value, bytes) else _VALUE_SHOWN))
