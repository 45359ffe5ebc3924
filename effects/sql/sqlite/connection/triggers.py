"""The temporary triggers that log a table's rows. They belong to the connection, so the file holds nothing of ours.

They fire ahead of the database's own triggers, and only the first entry for a key counts, so to log too much is safe.
"""

import os
import sqlite3
from contextlib import closing

from takeback.effects.sql.sqlite.change_from_logs import RowLog
from takeback.effects.sql.sqlite.query_runner import Handle, listed, quoted
from takeback.effects.sql.sqlite.schema import ROWID_NAMES, NoInverse, Schema
from takeback.effects.sql.sqlite.statements import folded

PREFIX = "takeback_"


def arm(db: Handle, log: RowLog) -> None:
    shape = log.shape
    new = shape.of("NEW")[: shape.keys]
    old = f"INSERT INTO {log.name} VALUES ({listed(shape.of('OLD'))}, 1) ON CONFLICT DO NOTHING"
    absent = f"INSERT INTO {log.name} ({log.key_slots}, had) VALUES ({listed(new)}, 0) ON CONFLICT DO NOTHING"
    keys = listed(map(quoted, (*shape.fields[: shape.keys], *ROWID_NAMES)))
    _create(db, log, "AFTER INSERT", [absent])
    _create(db, log, "BEFORE DELETE", [old])
    _create(db, log, "BEFORE UPDATE", [old])
    _create(db, log, f"BEFORE UPDATE OF {keys}", [log.noting(shape.table, shape.at(shape.of("t"), new)), absent])


def arm_for_replace(db: Handle, schema: Schema, log: RowLog) -> bool:
    """Add triggers that log the rows which REPLACE would delete, since it fires none for those.

    Returns False if they cannot be told.
    """
    shape = log.shape
    columns = schema.pragma("table_xinfo", shape.name)
    computed = {column[1] for column in columns if column[6] or (column[3] and column[4] is not None)}
    conditions = [shape.at(shape.of("t"), shape.of("NEW"))] if shape.by_rowid else []
    for _, index, unique, _, partial in schema.pragma("index_list", shape.name):
        parts = [(part[2], part[4]) for part in schema.pragma("index_xinfo", index) if part[5] and unique]
        cannot_be_predicted = partial or any(name is None or name in computed for name, _ in parts)
        if parts and cannot_be_predicted:
            return False
        if shape.by_rowid and any(name == shape.fields[0] for name, _ in parts):
            continue
        if parts:
            conditions.append(" AND ".join(f"t.{quoted(n)} = NEW.{quoted(n)} COLLATE {quoted(c)}" for n, c in parts))
    for event in ("BEFORE INSERT", "BEFORE UPDATE"):
        _create(db, log, event, [log.noting(shape.table, condition) for condition in conditions])
    return True


def disarm(db: Handle, log: RowLog | None = None) -> None:
    for (name,) in db.all("SELECT +name FROM temp.sqlite_master WHERE type = 'trigger'"):
        if name.startswith(f"{log.name}_" if log else PREFIX):
            db.run(f"DROP TRIGGER IF EXISTS temp.{quoted(name)}")


def check_watchable(db: Handle, schema: Schema, table: str) -> None:
    for name, subject in db.all("SELECT +name, +tbl_name FROM temp.sqlite_master WHERE type = 'trigger'"):
        if folded(subject) == folded(table) and not name.startswith(PREFIX):
            raise NoInverse(f"the temporary trigger {name} may change {table} unseen")
    check_plain(schema, table)


def check_plain(schema: Schema, table: str) -> None:
    """Raise `NoInverse` unless plain SQLite can write to the table.

    A revert runs in another process, which has none of this program's functions and collations.
    """
    with closing(sqlite3.connect(":memory:")) as plain:
        try:
            for item in schema.items:
                if item.table == table and item.type in ("table", "index") and item.sql:
                    plain.execute(item.sql)
        except sqlite3.Error as error:
            raise NoInverse(f"only this program can write to {table} ({error})") from None


def _create(db: Handle, log: RowLog, event: str, statements: list[str]) -> None:
    name = f"{log.name}_{os.urandom(4).hex()}"
    db.run(f"CREATE TEMP TRIGGER {name} {event} ON {log.shape.table} BEGIN {'; '.join(statements)}; END")
