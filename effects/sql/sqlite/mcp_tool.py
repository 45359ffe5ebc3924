"""Running statements as one journaled transaction, for the MCP server."""

import os
import sqlite3
from contextlib import closing
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.interruption import interruptible_by
from takeback.effects.sql.sqlite.connection import admission
from takeback.effects.sql.sqlite.connection.session import WRITING
from takeback.effects.sql.sqlite.connection.tracked import track
from takeback.effects.sql.sqlite.database_file import stamp_of
from takeback.effects.sql.sqlite.query_runner import LOCK_TIMEOUT
from takeback.effects.sql.sqlite.statements import parse, split
from takeback.effects.sql.sqlite.urls import name_of
from takeback.effects.sql.statement_result import MOST_BYTES_KEPT, StatementResult

_NOT_HERE = ("begin", "commit", "end", "attach")
_left_as: dict[str, list[list[int]]] = {}


def execute(
    url: str, statements: str, parameters: list[Any] | None = None, irreversible: bool = False, most_rows: int = 100
) -> StatementResult:
    """Run statements, and return the last one's rows. Foreign keys are on."""
    path = name_of(url)
    parsed = [each for each in map(parse, split(statements)) if each.verb]
    if not parsed or (parameters and len(parsed) > 1):
        raise TakebackError("bad_sql", "Give one statement with parameters, or several without.")
    for each in parsed:
        ends = each.verb == "rollback" and "to" not in each.words
        writes_another_file = each.verb == "vacuum" and "into" in each.words
        if ends or each.verb in _NOT_HERE or writes_another_file:
            reason = f"The statements run as one transaction on one database, so leave out: {each.label}"
            raise TakebackError("bad_sql", clean(reason))
    if not os.path.exists(path) and all(each.verb != "create" for each in parsed):
        raise TakebackError("not_found", clean(f"There is no database at {path}."))
    if os.path.exists(path) and not os.path.isfile(path):
        raise TakebackError("not_found", clean(f"{path} is not a regular file, so it is no database."))
    if _left_as.get(path) != stamp_of(path):
        admission.register_again(path)
    try:
        raw = sqlite3.connect(path, timeout=LOCK_TIMEOUT, isolation_level=None)
        with closing(raw), interruptible_by(raw.interrupt):
            raw.text_factory = lambda data: data.decode(errors="replace")
            raw.execute("PRAGMA foreign_keys = ON")
            db = track(raw, irreversible)
            result = StatementResult()
            while len(parsed) > 1 and parsed[0].words[:2] == ("pragma", "foreign_keys"):
                db.execute(parsed.pop(0).text)  # Inside a transaction it would be ignored, and a DROP would cascade.
            if len(parsed) > 1:
                db.execute("BEGIN IMMEDIATE" if any(each.verb in WRITING for each in parsed) else "BEGIN")
            for each in parsed:
                with closing(db.execute(each.text, parameters or ())) as cursor:
                    result.columns = [column[0] for column in cursor.description or ()]
                    result.rows, result.more = _first_rows(cursor, most_rows)
                    if cursor.rowcount >= 0:
                        result.changed = (result.changed or 0) + cursor.rowcount
            db.commit()
        if any(each.verb in WRITING for each in parsed):
            _left_as[path] = stamp_of(path)
        return result
    except (sqlite3.Error, OverflowError, ValueError) as error:
        raise TakebackError("sql_error", clean(f"SQLite refused it: {error}")) from None


def _first_rows(cursor: sqlite3.Cursor, most_rows: int) -> tuple[list[list[Any]], bool]:
    """Return the rows to show, and whether there are more."""
    rows: list[list[Any]] = []
    size = 0
    for row in cursor:
        if len(rows) == most_rows or size >= MOST_BYTES_KEPT:
            return rows, True
        rows.append(list(row))
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
    return rows, False
