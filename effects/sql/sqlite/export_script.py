"""A stored database as SQL that `sqlite3` loads. Python's `iterdump` loses rowids, the schema's order, and odd text."""

import math
import re
import sqlite3
from collections.abc import Iterator
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.sql.sqlite.query_runner import Handle, listed, literal, opened, quoted
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import SEQUENCES, NoInverse, Schema, SchemaItem
from takeback.effects.sql.sqlite.statements import split, tokens
from takeback.effects.sql.sqlite.stored_files import Members, write_database
from takeback.store.home import Home

_NOT_FOR_A_SCRIPT = re.compile("[\0\r\ud800-\udfff]")


def script(home: Home, members: Members) -> Iterator[bytes]:
    with SqliteRowStore(home) as store:
        try:
            write_database(store.blobs, members, store.scratch / "copy")
            with opened(str(store.scratch / "copy")) as db:
                yield from (f"{line}\n".encode("utf-8", "surrogateescape") for line in _statements(db))
        except (sqlite3.Error, NoInverse) as error:
            raise TakebackError("unreadable", f"its copy cannot be read: {error}") from None


def _statements(db: Handle) -> Iterator[str]:
    """Yield the statements that make the database again.

    A trigger comes after its table, and so after that table's rows.
    """
    schema = Schema(db)
    if any(item.is_virtual for item in schema.others):
        yield ".dbconfig defensive off"
    yield "PRAGMA foreign_keys = OFF;\nPRAGMA ignore_check_constraints = ON;\nBEGIN;"
    for item in schema.items:
        if item.is_virtual:  # Its module would make its tables anew, and may not be there.
            entry = f"'table', {_value(item.name)}, {_value(item.table)}, 0, {_value(item.sql)}"
            yield f"PRAGMA writable_schema = ON;\nINSERT INTO sqlite_master VALUES ({entry});"
            yield "PRAGMA writable_schema = OFF;"
        elif item.name == "sqlite_stat1":
            yield "ANALYZE sqlite_master;"
            yield from _rows(db, schema, item.name)
        elif not item.name.startswith("sqlite_"):
            yield _definition(item)
            yield from _rows(db, schema, item.name) if item.type == "table" else ()
    if any(word.lower() == "autoincrement" for item in schema.tables.values() for word in tokens(item.sql)):
        yield f"DELETE FROM {SEQUENCES};"
        yield from _rows(db, schema, SEQUENCES)
    yield from (f"PRAGMA {name} = {value};" for name, value in schema.settings().items() if value)
    yield "COMMIT;"


def _definition(item: SchemaItem) -> str:
    """An item's first statement, properly ended.

    SQLite ignores what follows its first statement, and the shell would not. It may end in a comment.
    """
    first = next(split(item.sql))
    return next(filter(sqlite3.complete_statement, (first + end for end in ("", ";", "\n;", "*/;"))), first)


def _rows(db: Handle, schema: Schema, table: str) -> Iterator[str]:
    try:
        fields = schema.shape(table).fields
    except NoInverse:
        fields = tuple(column[1] for column in schema.pragma("table_xinfo", table) if not column[6])
    names = listed(map(quoted, fields))
    with db.streaming(f"SELECT {names} FROM {quoted(table)}") as rows:
        yield from (f"INSERT INTO {quoted(table)} ({names}) VALUES ({listed(map(_value, row))});" for row in rows)


def _value(value: Any) -> str:
    if isinstance(value, str):
        is_plain = not _NOT_FOR_A_SCRIPT.search(value)
        return literal(value) if is_plain else f"CAST({_value(value.encode('utf-8', 'surrogateescape'))} AS TEXT)"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, float):
        return _real(value)
    return "NULL" if value is None else str(value)


def _real(value: float) -> str:
    if math.isinf(value):
        return "-9e999" if value < 0 else "9e999"
    # SQLite's parser may round the shortest spelling to a neighbour, and the smallest numbers to zero.
    if 0 < abs(value) < 1e-280:
        return _real(value * 2**240) + f" / {2**60}" * 4
    short = repr(value)
    return short if len(short) <= 8 and "e" not in short else f"{value:.18e}"
