"""Stored rows as the data of `COPY`. A record's text is nearly CSV."""

import re
import select
from collections.abc import Collection, Iterable, Iterator

from takeback.effects.sql.postgres.model import TableImage
from takeback.effects.sql.postgres.query_runner import OwnRunner
from takeback.effects.sql.postgres.rows import PostgresRowStore

_FIELD = rb'(?:(?:"[^"]*+")++|[^,)]*+)'


def statement(image: TableImage, without: Collection[str] = ()) -> str:
    names = ", ".join(name for name in image.names if name not in without)
    return f"COPY {image.name} {f'({names}) ' if names else ''}FROM STDIN (FORMAT csv)"


def as_csv(store: PostgresRowStore, image: TableImage, without: Collection[str] = ()) -> Iterator[bytes]:
    """Yield a table's stored rows as whole lines of CSV, a chunk at a time.

    `without` names columns to leave out, such as the generated ones.
    """
    wanted = [name not in without for name in image.names]
    fields = (b"(" + _FIELD + b")" if each else _FIELD for each in wanted)
    record = None if all(wanted) else re.compile(rb"\(" + b",".join(fields) + rb"\)\0")
    for chunk in store.chunks(image.rows):
        if record:
            chunk = b"".join([b"(" + b",".join(row.groups()) + b")\0" for row in record.finditer(chunk)])
        yield csv_of(chunk)


def csv_of(records: bytes) -> bytes:
    lines = (records[1:] + b"(").replace(b")\0(", b"\n") if records else b""
    if b"\\" not in lines:
        return lines
    # psql takes a line of `\.` for the end even within quotes, so the dot steps outside them.
    return lines.replace(b"\\\\", b"\\").replace(b"\n\\.", b'\n\\"."')


def send(db: OwnRunner, copy_statement: str, data: Iterable[bytes]) -> None:
    with db.connection.cursor() as cursor, cursor.copy(copy_statement.encode()) as copy:
        for chunk in data:
            copy.write(chunk)
            # libpq would otherwise buffer all that the server has yet to take.
            while db.connection.pgconn.flush():
                select.select([], [db.connection.fileno()], [], 1)
