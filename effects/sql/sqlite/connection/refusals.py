"""The pragmas, and the cases of VACUUM, that have no inverse."""

import sqlite3

from takeback.effects.sql.sqlite.query_runner import Handle
from takeback.effects.sql.sqlite.schema import SETTINGS, NoInverse, Schema
from takeback.effects.sql.sqlite.statements import SqliteStatement

_OFF = ("0", "off", "no", "false", "reset")


def _assignment(statement: SqliteStatement) -> tuple[str, str, str | None]:
    schema, name, rest = statement.subject(1)
    return schema or "main", name, rest[1] if rest and rest[0] in ("=", "(") else None


def sets_a_setting(statement: SqliteStatement) -> bool:
    """Whether it is a pragma that sets what is stored in the file, such as a migration's number."""
    if statement.verb != "pragma":
        return False
    schema, name, value = _assignment(statement)
    return schema == "main" and name in SETTINGS and value is not None


def of(db: Handle, statement: SqliteStatement) -> str | None:
    if statement.verb == "vacuum":
        return _of_vacuum(db, statement)
    schema, name, value = _assignment(statement)
    if value is None or schema == "temp":
        return None
    makes_schema_writable = name == "writable_schema" and value not in _OFF
    if name == "schema_version" or makes_schema_writable:
        return "it lets the schema change unseen"
    return "it writes to an attached database" if name in SETTINGS else None


def _of_vacuum(db: Handle, statement: SqliteStatement) -> str | None:
    if "into" in statement.words[1:3]:
        return None
    if statement.words[1:] not in ((), ("main",)):
        return None if statement.words[1] == "temp" else "it writes to an attached database"
    schema = Schema(db)
    try:
        for shape in map(schema.shape, schema.tables):
            key = shape.fields[0]
            if shape.hidden_key and db.one(f"SELECT min({key}) != 1 OR max({key}) != count(*) FROM {shape.table}"):
                return f"it may renumber the rows of {shape.name}, which has no INTEGER PRIMARY KEY"
    except (NoInverse, sqlite3.Error) as error:
        return str(error)
    return None
