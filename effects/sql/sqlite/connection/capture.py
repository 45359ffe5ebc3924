"""Capturing what one connection's transactions change, from within them."""

import sqlite3
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from takeback.effects.sql.sqlite.change import Copy, SqliteChange
from takeback.effects.sql.sqlite.change_from_logs import RowLog, State, copy_of, paired
from takeback.effects.sql.sqlite.connection import triggers
from takeback.effects.sql.sqlite.query_runner import Handle
from takeback.effects.sql.sqlite.restore.references import search_for_orphans
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import ROWID_NAMES, NoInverse, Schema, Shape
from takeback.effects.sql.sqlite.statements import (
    SqliteStatement,
    Writes,
    folded,
    may_replace,
    names_in_assignments,
    writes_of,
)

MANY_ROWS = 1000
_MIGRATING = ("create", "alter", "drop")
_CONDITIONS = ("main.schema_version", "temp.schema_version", "foreign_keys")
_STATEMENTS_KEPT = 512


@dataclass
class Progress:
    """The state of a capture, which a rollback to a savepoint takes back with our temporary tables and triggers."""

    armed: dict[str, bool | None] = field(default_factory=dict)
    """For each table with triggers, whether they see what REPLACE deletes. None until that matters."""
    logs: dict[str, RowLog] = field(default_factory=dict)
    """Of the tables that this transaction has touched."""
    whole: set[str] = field(default_factory=set)
    """Every row is in their logs."""
    narrow: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Their logs have every row, but only these fields. No other has changed, and no trigger watches."""
    altered: set[str] = field(default_factory=set)
    """Whatever has these names now is not watched."""
    varying: dict[str, tuple[int, ...] | None] = field(default_factory=dict)
    """For a table whose rows have only been updated, the fields that may have been set."""
    labels: tuple[str, ...] = ()
    irreversible: str | None = None

    def copy(self) -> "Progress":
        return Progress(**{name: copy(value) for name, value in vars(self).items()})


class SqliteCapture:
    """Logs the rows that a transaction changes. From `begin` to `change`, the connection holds the write lock."""

    def __init__(self, db: Handle) -> None:
        self._db = db
        self.progress = Progress()
        self._versions: tuple[int, ...] | None = None
        self._logs: dict[Shape, RowLog] = {}
        self._writes: dict[str, Writes] = {}
        self._searches: dict[tuple[RowLog, ...], list[str]] = {}
        self._now: Schema | None = None
        self._unsettled = False

    def knows(self, statement: SqliteStatement) -> bool:
        return statement.text in self._writes

    def begin(self) -> None:
        if self._unsettled or self._versions != self._read_versions():
            self.disarm()
            self.schema_changed()
        self.progress = Progress(armed=self.progress.armed)
        self._start = State(self._schema, self._schema.counters(), {})

    def settle(self) -> None:
        """Note that our triggers match the schema that the transaction saw, as is known just after a commit."""
        if self._unsettled:
            self._versions = self._last_versions
            self._unsettled = False

    def disarm(self) -> None:
        triggers.disarm(self._db)
        self.progress.armed = {}
        self._unsettled = True

    def schema_changed(self) -> None:
        self._now = None
        self._writes = {}
        self._searches = {}
        self._unsettled = True

    def forget_statements(self) -> None:
        self._writes.clear()

    def mark(self) -> Progress:
        return self.progress.copy()

    def return_to(self, mark: Progress | None) -> None:
        """Go back to a savepoint's mark. None stands for a savepoint from before `begin`."""
        self.progress = mark.copy() if mark else Progress()
        if not mark:
            self.disarm()
        self.schema_changed()

    def watch_settings(self) -> None:
        if not self._start.settings:
            self._start = replace(self._start, settings=self._schema.settings())

    def prepare(self, statement: SqliteStatement, parameters: Any) -> None:
        """Be ready for a statement, or raise `NoInverse`."""
        schema = self._schema
        writes = self._writes.get(statement.text)
        if writes is None:
            writes = writes_of(self._db, statement, parameters)
            if not writes.replaces and any(may_replace(item.sql) for item in self._deciding(writes)):
                writes = replace(writes, replaces=True)
            elif statement.verb == "update" and not writes.replaces:
                writes = replace(writes, assigned=self._assigned(statement, writes))
                writes = replace(writes, every_row="where" not in statement.text.lower())
            if len(self._writes) >= _STATEMENTS_KEPT:
                self._writes.clear()
            if writes.main and len(statement.text) < 4096:
                self._writes[statement.text] = writes
        if writes.refusal:
            raise NoInverse(writes.refusal)
        for page in writes.pages:
            if self._is_original(table := schema.roots.get(page, "")):
                if not (writes.every_row and writes.assigned and self._log_fields(table, writes.assigned)):
                    self._watch(table, writes.replaces)
                so_far = self.progress.varying.get(table, ())
                assigned = writes.assigned
                self.progress.varying[table] = None if so_far is None or assigned is None else (*{*so_far, *assigned},)
        if writes.main and statement.verb in _MIGRATING and (name := statement.altered_table) is not None:
            for table in schema.tables:
                if folded(table) == name and self._is_original(table):
                    self._set_aside(table)

    def change(self, store: SqliteRowStore) -> SqliteChange:
        """Work out what the transaction has changed so far. It may be asked again, if the commit fails."""
        db = self._db
        start = self._start
        now = self._schema
        progress = self.progress
        old: dict[str, Copy] = {}
        new: dict[str, Copy] = {}
        if now is not start.schema:
            for table, item in start.schema.tables.items():
                if item != now.tables.get(table):
                    if table not in progress.altered:  # A rename has rewritten its foreign keys.
                        self._set_aside(table)
                    old[table] = progress.logs[table].copy(db, store, item.sql)
                elif table in progress.altered:
                    with db.keeping_last_rowid():
                        db.run(progress.logs[table].noting_absent(now.shape(table).table))
            for table in now.tables:
                if table in old or table not in start.schema.tables:
                    new[table] = copy_of(db, store, now, table)
        edits = [
            edit
            for table, log in progress.logs.items()
            if table not in old and (edit := log.edit(db, store, progress.varying.get(table)))
        ]
        end = State(now, now.counters(), now.settings() if start.settings else {})
        if self._unsettled:
            self._last_versions = self._read_versions()
        rebuilds = paired(old, new, start.schema, now) if old or new else ()
        return SqliteChange(start.beside(end), end.beside(start), tuple(edits), rebuilds, sound=self._was_sound())

    def _was_sound(self) -> bool:
        logs = self.progress.logs
        if not any(map(self._start.schema.foreign_keys, logs)):
            return True
        key = tuple(logs.values())
        try:
            if key not in self._searches:
                self._searches[key] = [q for log in key for q in search_for_orphans(self._start.schema, log, logs)]
            return not any(map(self._db.one, self._searches[key]))
        except sqlite3.OperationalError:  # A migration has taken the other table away.
            return False

    @property
    def _schema(self) -> Schema:
        if self._now is None:
            self._now = Schema(self._db)
        return self._now

    def _read_versions(self) -> tuple[int, ...]:
        """Read the pragmas on which a statement's writes depend."""
        return tuple(self._db.one(f"PRAGMA {name}") for name in _CONDITIONS)

    def _deciding(self, writes: Writes) -> list[Any]:
        """The tables and triggers whose definitions may say REPLACE."""
        tables = {self._schema.roots.get(page) for page in writes.pages}
        items = self._schema.items + Schema(self._db, "temp").others
        return [item for item in items if item.type == "trigger" or item.name in tables]

    def _assigned(self, statement: SqliteStatement, writes: Writes) -> tuple[int, ...] | None:
        schema = self._schema
        tables = [table for page in writes.pages if (table := schema.roots.get(page)) in schema.tables]
        shadowed = any(folded(item.name) == statement.updated_table for item in Schema(self._db, "temp").items)
        writes_only_its_table = len(tables) == 1 and folded(tables[0]) == statement.updated_table
        if shadowed or not writes_only_its_table:
            return None
        if any(item.type == "trigger" and folded(item.table) == folded(tables[0]) for item in schema.others):
            return None
        shape = schema.shape(tables[0])
        names = names_in_assignments(statement)
        places = tuple(place for place, name in enumerate(shape.fields) if folded(name) in names)
        cascades = any(folded(key[2]) == folded(shape.name) for key in schema.foreign_keys(shape.name))
        return None if cascades or names & {*ROWID_NAMES} or min(places, default=0) < shape.keys else places

    def _is_original(self, table: str) -> bool:
        return table in self._start.schema.tables and table not in self.progress.altered

    def _log(self, table: str) -> RowLog:
        progress = self.progress
        if table not in progress.logs:
            shape = self._schema.shape(table)
            self._start.schema.remember(shape)
            log = self._logs.setdefault(shape, RowLog(shape, f"{triggers.PREFIX}{id(self):x}_{len(self._logs)}"))
            if table not in progress.armed:
                self._unsettled = True
                log.create(self._db)
            self._db.run(f"DELETE FROM temp.{log.name}")
            progress.logs[table] = log
        elif places := progress.narrow.get(table):
            progress.logs[table].widen(self._db, places)
            del progress.narrow[table]
        return progress.logs[table]

    def _watch(self, table: str, replaces: bool) -> None:
        armed = self.progress.armed
        if table not in armed:
            triggers.check_watchable(self._db, self._schema, table)
        log = self._log(table)
        if table not in armed:
            self._unsettled = True
            triggers.arm(self._db, log)
            armed[table] = None
        if replaces and armed[table] is None:
            self._unsettled = True
            armed[table] = triggers.arm_for_replace(self._db, self._schema, log)
        if replaces and not armed[table]:
            self._log_whole(table)

    def _log_fields(self, table: str, places: tuple[int, ...]) -> bool:
        """Log only these fields of every row, if the table is large.

        For an update of a whole large table, this is quicker than a trigger.
        """
        shape = self._schema.shape(table)
        is_large = f"SELECT 1 FROM {shape.table} LIMIT 1 OFFSET {MANY_ROWS}"
        if table in self.progress.logs or not self._db.one(is_large):
            return False
        triggers.check_watchable(self._db, self._schema, table)
        log = self._log(table)
        self._unsettled = True
        triggers.disarm(self._db, log)
        self.progress.armed.pop(table, None)
        del self.progress.logs[table]  # Until it is filled, which may fail.
        with self._db.keeping_last_rowid():
            log.note_fields(self._db, places)
        self.progress.logs[table], self.progress.narrow[table] = log, places
        return True

    def _log_whole(self, table: str) -> None:
        if table not in self.progress.whole:
            log = self._log(table)
            with self._db.keeping_last_rowid():
                self._db.run(log.noting(log.shape.table))
            self.progress.whole.add(table)

    def _set_aside(self, table: str) -> None:
        triggers.check_plain(self._schema, table)
        self._log_whole(table)
        triggers.disarm(self._db, self.progress.logs[table])
        self.progress.armed.pop(table, None)
        self.progress.altered.add(table)
        self.progress.varying[table] = None
        self._unsettled = True
