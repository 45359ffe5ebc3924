"""Journaling one connection's transactions: each that changes something, before it commits."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.recorder import EffectRecorder, OpenEffect, current
from takeback.effects.sql.assignments import Assignments
from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.connection import admission, refusals
from takeback.effects.sql.sqlite.connection.capture import Progress, SqliteCapture
from takeback.effects.sql.sqlite.effect import SqliteEffect
from takeback.effects.sql.sqlite.query_runner import Handle
from takeback.effects.sql.sqlite.rows import SqliteRowStore, close_scratch_db
from takeback.effects.sql.sqlite.schema import NoInverse
from takeback.effects.sql.sqlite.statements import SqliteStatement, writes_of

Act = Callable[[], object]

_BEGINS_IMPLICITLY = {"insert", "update", "delete", "replace"}
_MIGRATING = {"create", "alter", "drop"}
WRITING = {*_BEGINS_IMPLICITLY, *_MIGRATING, "with"}
_LEGACY = -1
_LABELS = 3
_CERTAINLY_NOT_COMMITTED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR)


class SqliteSession:
    def __init__(self, raw: sqlite3.Connection, irreversible: bool) -> None:
        self.raw, self.irreversible = raw, irreversible
        self._db = Handle(raw)
        file = self._db.all("PRAGMA database_list")[0][2]
        self.path: str = file and os.path.realpath(file)
        self._capture = SqliteCapture(self._db)
        self._has_triggers = False
        self._recorder: EffectRecorder | None = None
        """That of the open transaction, from its first write."""
        self._capturing, self._is_new = False, True
        self._savepoints: list[tuple[str, Progress | None]] = []
        self._begun_by_savepoint = False
        self._assignments = Assignments()

    @property
    def is_legacy(self) -> bool:
        """Whether `isolation_level` governs transactions, as it always does before Python 3.12."""
        return getattr(self.raw, "autocommit", _LEGACY) == _LEGACY

    def run(self, statement: SqliteStatement, parameters: Any, act: Act) -> None:
        """Capture a statement, which `act` executes, to its end if it writes."""
        if not self.raw.in_transaction:
            self.forget_transaction()
        verb = statement.verb
        if verb == "pragma":
            self._capture.forget_statements()
        if verb in WRITING or refusals.sets_a_setting(statement):
            self._write(statement, parameters, act)
        elif verb in ("commit", "end"):
            self.commit(act)
        elif verb in ("savepoint", "release", "rollback"):
            self._run_savepoint_statement(statement, act)
        elif verb in ("pragma", "vacuum") and current() and (why := refusals.of(self._db, statement)):
            self.without_inverse(statement.label, why, act)
        else:
            act()

    def commit(self, act: Act) -> None:
        if not (self._recorder and self.raw.in_transaction):
            act()
            return self.forget_transaction()
        try:
            entry, used_store = self._journal(self._recorder)
        except BaseException:
            self._abandon()
            raise
        try:
            act()
        except BaseException as error:
            if entry and getattr(error, "sqlite_errorcode", 0) & 0xFF in _CERTAINLY_NOT_COMMITTED:
                entry.nothing_changed()
            elif entry:
                entry.end("unknown")
            raise
        if self._capturing and not self._capture.progress.irreversible:
            self._capture.settle()
        self.forget_transaction()
        if entry:
            with suppress(OSError):  # It is committed, and a revert can find that out.
                entry.end(durable=False)
        if used_store:
            close_scratch_db(self._db)

    def without_inverse(self, label: str, why: str, act: Act) -> None:
        """Refuse, or journal as irreversible, a write that is no part of a transaction."""
        recorder = current()
        if recorder is None or not admission.admit(recorder, self.path):
            act()
            return
        self._refuse_unless_allowed(label, why)
        with recorder.begin(SqliteEffect(path=self.path, why_not=why), label):
            act()

    def forget_transaction(self) -> None:
        self._recorder = None
        self._capturing = False
        self._savepoints = []
        self._begun_by_savepoint = False
        self._assignments = Assignments()

    def disarm(self) -> None:
        if self._has_triggers:
            self._capture.disarm()
            self._has_triggers = self.raw.in_transaction

    def _write(self, statement: SqliteStatement, parameters: Any, act: Act) -> None:
        recorder = self._recorder or current()
        if recorder is None:
            self.disarm()
            act()
            return
        if not self._recorder and self._leaves_the_file_alone(statement, parameters):
            act()
            return
        wraps = False
        if not self._recorder:
            journals = admission.admit(recorder, self.path, self._is_new)
            self._is_new = False
            outside = not self.raw.in_transaction
            level = self.raw.isolation_level if self.is_legacy and statement.verb in _BEGINS_IMPLICITLY else None
            wraps = outside and level is None
            try:
                self._open(recorder, journals, f"BEGIN {level or ''}" if outside else None)
                self._prepare(statement, parameters)
            except BaseException:
                if outside:
                    self._abandon()
                raise
        else:
            self._prepare(statement, parameters)
        try:
            act()
        except sqlite3.Error as error:
            # On its own, such a statement would have been rolled back. In a transaction, SQLite may keep half of it.
            if wraps and getattr(error, "sqlite_errorcode", 0) & 0xFF not in (0, sqlite3.SQLITE_CONSTRAINT):
                self._abandon()
            raise
        finally:
            if statement.verb in _MIGRATING:
                self._note_migration(statement)
            if wraps and self._recorder and self.raw.in_transaction:  # What OR FAIL leaves behind is committed, too.
                self._commit_or_abandon()

    def _leaves_the_file_alone(self, statement: SqliteStatement, parameters: Any) -> bool:
        if statement.verb == "pragma" or self._capture.knows(statement):
            return False
        try:
            writes = writes_of(self._db, statement, parameters)
        except sqlite3.OperationalError:  # Perhaps over our own triggers, after another client's migration.
            return False
        return not (writes.main or writes.refusal) and (writes.temp or statement.verb == "with")

    def _open(self, recorder: EffectRecorder, journals: bool, begin: str | None) -> None:
        if begin:
            self._db.run(begin)
        # This takes the write lock and changes no data. SQLite does not wait for that lock on behalf of a reader.
        self._db.run("PRAGMA main.incremental_vacuum(1)")
        if journals:
            self._has_triggers = True
            self._capture.begin()
        else:
            self.disarm()
        self._recorder, self._capturing = recorder, journals

    def _prepare(self, statement: SqliteStatement, parameters: Any) -> None:
        progress = self._capture.progress
        if not self._capturing or progress.irreversible:
            return
        try:
            if not self.path:
                raise NoInverse("the database is in memory, where no revert can reach it")
            if statement.verb == "pragma":
                self._capture.watch_settings()
            else:
                self._capture.prepare(statement, parameters)
        except NoInverse as why:
            self._refuse_unless_allowed(statement.label, str(why))
            self._capture.disarm()
            progress.irreversible = str(why)
            progress.labels = ()
        self._assignments.note(statement.text)
        if len(progress.labels) <= _LABELS and statement.label not in progress.labels:
            progress.labels += (statement.label,)

    def _note_migration(self, statement: SqliteStatement) -> None:
        self._capture.schema_changed()
        if self._capturing and self.raw.in_transaction and "trigger" in statement.words[1:3]:
            self._capture.disarm()  # A temporary one may now stand ahead of ours.

    def _refuse_unless_allowed(self, label: str, why: str) -> None:
        if not self.irreversible:
            reason = f"This cannot be taken back, because {why}, so it was not run: {clean(label, 120)}."
            raise TakebackError("irreversible", clean(f"{reason} Pass irreversible=True to run it anyway.")) from None

    def _journal(self, recorder: EffectRecorder) -> tuple[OpenEffect | None, bool]:
        if not self._capturing:
            recorder.check_gate()
            return None, False
        progress = self._capture.progress
        change = SqliteChange()
        why = progress.irreversible
        with SqliteRowStore(recorder.home) as store:
            try:
                change = change if why else self._capture.change(store)
            except NoInverse as error:
                self._refuse_unless_allowed("COMMIT", why := str(error))
                progress.irreversible = why
            store.commit()
        if not (change or why):
            return None, store.is_used
        label = "; ".join(progress.labels[:_LABELS]) + "; …" * (len(progress.labels) > _LABELS)
        effect = SqliteEffect(path=self.path, change=change, why_not=why, assigned=self._assignments.columns)
        if recorder.run is None and os.path.exists(self.path):
            effect.inode = os.stat(self.path).st_ino
        return recorder.begin(effect, label), store.is_used

    def _commit_or_abandon(self) -> None:
        try:
            self.commit(lambda: self._db.run("COMMIT"))
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        if self.raw.in_transaction:
            self._db.run("ROLLBACK")
        if getattr(self.raw, "autocommit", None) is False:
            self._db.run("BEGIN")
        self.forget_transaction()

    def _run_savepoint_statement(self, statement: SqliteStatement, act: Act) -> None:
        verb = statement.verb
        name = statement.words[-1]
        if verb == "savepoint":
            begins = not self.raw.in_transaction
            act()
            self._begun_by_savepoint |= begins
            self._savepoints.append((name, self._capture.mark() if self._capturing else None))
            return
        if verb == "rollback" and "to" not in statement.words[1:4]:
            act()
            return self.forget_transaction()
        depth = max((index for index, (each, _) in enumerate(self._savepoints) if each == name), default=None)
        if depth is None:
            if self._recorder:  # One from before the tracking might commit unseen.
                raise sqlite3.OperationalError(f"no such savepoint: {name}")
            act()
        elif verb == "release" and depth == 0 and self._begun_by_savepoint:
            self.commit(act)
        elif verb == "release":
            act()
            del self._savepoints[depth:]
        else:
            act()
            del self._savepoints[depth + 1 :]
            if self._capturing:
                self._capture.return_to(self._savepoints[depth][1])
