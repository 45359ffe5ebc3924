"""Stored rows as the data of `COPY`. A record's text is nearly CSV."""

import re
import select
from collections.abc import Collection, Iterable, Iterator

from takeback.effects.sql.postgres.model import Side
from takeback.effects.sql.postgres.rows import Shelf
from takeback.effects.sql.postgres.wire import OwnWire

_FIELD = rb'(?:(?:"[^"]*+")++|[^,)]*+)'


def statement(side: Side, without: Collection[str] = ()) -> str:
    names = ", ".join(name for name in side.names if name not in without)
    return f"COPY {side.name} {f'({names}) ' if names else ''}FROM STDIN (FORMAT csv)"


def as_csv(shelf: Shelf, side: Side, without: Collection[str] = ()) -> Iterator[bytes]:
    """Whole lines, a chunk at a time. `without` names columns to leave out, such as the generated ones."""
    wanted = [name not in without for name in side.names]
    fields = (b"(" + _FIELD + b")" if each else _FIELD for each in wanted)
    record = None if all(wanted) else re.compile(rb"\(" + b",".join(fields) + rb"\)\0")
    for chunk in shelf.chunks(side.rows):
        if record:
            chunk = b"".join([b"(" + b",".join(row.groups()) + b")\0" for row in record.finditer(chunk)])
        yield csv_of(chunk)


def csv_of(records: bytes) -> bytes:
    lines = (records[1:] + b"(").replace(b")\0(", b"\n") if records else b""
    if b"\\" not in lines:
        return lines
    # psql takes a line of `\.` for the end even within quotes, so the dot steps outside them.
    return lines.replace(b"\\\\", b"\\").replace(b"\n\\.", b'\n\\"."')


def send(wire: OwnWire, copy_statement: str, data: Iterable[bytes]) -> None:
    with wire.connection.cursor() as cursor, cursor.copy(copy_statement.encode()) as copy:
        for chunk in data:
            copy.write(chunk)
            # libpq would otherwise buffer all that the server has yet to take.
            while wire.connection.pgconn.flush():
                select.select([], [wire.connection.fileno()], [], 1)
