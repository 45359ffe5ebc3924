"""Editing SQLite's own tables: the schema's order, virtual tables, statistics, and AUTOINCREMENT's counters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.query_runner import Handle, listed, quoted
from takeback.effects.sql.sqlite.schema import SEQUENCES, Counters, Schema, SchemaItem
from takeback.effects.sql.sqlite.statements import tokens

_SEQUENCES = SchemaItem("table", SEQUENCES, SEQUENCES, "").identity
_STATISTICS = {"sqlite_stat1": "stat", "sqlite_stat4": "neq, nlt, ndlt, sample"}
_TEMPORARY = "takeback_passing"


def drop(db: Handle, item: SchemaItem) -> None:
    if item.is_virtual:  # Its data is in tables of its own, which are restored like any other.
        with _editing(db):
            db.run("DELETE FROM main.sqlite_master WHERE type = 'table' AND name = ?", [item.name])
    else:
        db.run(f"DROP {item.type} IF EXISTS main.{quoted(item.name)}")


def create(db: Handle, item: SchemaItem) -> None:
    if item.is_virtual:
        with _editing(db):
            db.run("INSERT INTO main.sqlite_master VALUES ('table', ?, ?, 0, ?)", [item.name, item.table, item.sql])
    else:
        db.run(item.sql)


def columns_of(schema: Schema, index: SchemaItem) -> list[str | None]:
    return [part[2] for part in schema.pragma("index_info", index.name)]


def statistics(schema: Schema, db: Handle) -> dict[str, list[Any]]:
    tables = [name for name in _STATISTICS if name in schema.roots.values()]
    return {table: db.all(f"SELECT rowid, * FROM main.{table}") for table in tables}


def restore_statistics(db: Handle, found: dict[str, list[Any]]) -> None:
    """Put back the statistics that went when a table was dropped to be made again."""
    names = {name for (name,) in db.all("SELECT name FROM main.sqlite_master")} if found else set()
    for table, rows in found.items():
        insert = f"INSERT OR IGNORE INTO main.{table} (rowid, tbl, idx, {_STATISTICS[table]})"
        for row in rows:
            if (row[2] or row[1]) in names:
                db.run(f"{insert} VALUES ({listed('?' * len(row))})", row)


def put_in_order(db: Handle, order: Sequence[str]) -> None:
    """Put the schema's rows in that order. What others have added comes last."""
    places = {identity: place for place, identity in enumerate(order)}
    rows = db.all("SELECT rowid, type, name, tbl_name, '' FROM main.sqlite_master ORDER BY rowid")
    wanted = sorted(rows, key=lambda row: places.get(SchemaItem(*row[1:]).identity, len(places)))
    if wanted != rows:
        with _editing(db):
            db.run("UPDATE main.sqlite_master SET rowid = -rowid")
            for place, row in enumerate(wanted, 1):
                db.run("UPDATE main.sqlite_master SET rowid = ? WHERE rowid = ?", [place, -row[0]])


def restore_counters(db: Handle, change: SqliteChange, found: Counters) -> None:
    """Put AUTOINCREMENT's counters back.

    `found` is from before the rows were restored. A counter that others have advanced stays.
    """
    schema = _with_or_without_counters(db, change.before.order)
    if not schema.has_counters:
        return
    now = schema.counters()
    wanted = {name: each for name, each in {**now, **found}.items() if name in now or name in schema.tables}
    for name in now.keys() - found.keys():
        del wanted[name]
    for name in {*change.before.counters, *change.after.counters}:
        if found.get(name, (0, None))[1] == change.after.counters.get(name, (0, None))[1]:
            wanted.pop(name, None)
            if earlier := change.before.counters.get(name):
                wanted[name] = earlier
    if wanted != now:
        db.run(f"DELETE FROM main.{SEQUENCES}")
        taken = 0
        for name, (place, last) in sorted(wanted.items(), key=lambda each: each[1]):
            taken = max(place, taken + 1)
            db.run(f"INSERT INTO main.{SEQUENCES} (rowid, name, seq) VALUES (?, ?, ?)", [taken, name, last])


def _with_or_without_counters(db: Handle, order: Sequence[str] | None) -> Schema:
    schema = Schema(db)
    if order is None or schema.has_counters == (_SEQUENCES in order):
        return schema
    if not schema.has_counters:
        db.run(f"CREATE TABLE {_TEMPORARY} (id INTEGER PRIMARY KEY AUTOINCREMENT)")
    elif any(word.lower() == "autoincrement" for item in schema.tables.values() for word in tokens(item.sql)):
        return schema
    else:
        with _editing(db):  # SQLite drops it only under another name.
            renamed = f"name = '{_TEMPORARY}', tbl_name = '{_TEMPORARY}', sql = 'CREATE TABLE {_TEMPORARY} (name, seq)'"
            db.run(f"UPDATE main.sqlite_master SET {renamed} WHERE name = '{SEQUENCES}'")
    db.run(f"DROP TABLE main.{_TEMPORARY}")
    return Schema(db)


@contextmanager
def _editing(db: Handle) -> Iterator[None]:
    """Allow edits of the schema's table, by the procedure in SQLite's manual for ALTER TABLE.

    The schema is then read anew, so a bad one never commits.
    """
    version = db.one("PRAGMA main.schema_version")
    db.run("PRAGMA writable_schema = ON")
    yield
    db.run(f"PRAGMA main.schema_version = {version + 1}")
    db.run("PRAGMA writable_schema = RESET")
    db.run(f"SELECT count(*) FROM main.sqlite_master /*{version}*/")
