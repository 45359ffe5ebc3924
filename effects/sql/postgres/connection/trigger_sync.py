"""Putting our triggers on the tables that a session is about to write, and on no others."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.postgres import triggers
from takeback.effects.sql.postgres.address import IDENTITY, OLDEST_SERVER, STARTED, connect, name_of, too_old
from takeback.effects.sql.postgres.connection import statement_targets
from takeback.effects.sql.postgres.connection.statement_targets import Targets
from takeback.effects.sql.postgres.connection.statements import PostgresStatement
from takeback.effects.sql.postgres.connection.written_tables import WriteScope, scope_of
from takeback.effects.sql.postgres.effect import PostgresTriggers
from takeback.effects.sql.postgres.query_runner import QueryRunner, array
from takeback.effects.sql.postgres.triggers import INSTALLED, Triggers
from takeback.store.runs import effect_log

LOCK_TIMEOUT = "5s"
_WAITS = ("50ms", "200ms", "750ms", "2s", "2s")
"""Other writers queue behind each. Autovacuum gives way only after a second."""
_POOLER_TIMEOUT = 1.0
_MOST_STAMPS = 1000
_REMOVED = ("42883", "3F000")
_READ_ONLY = "select 1 where pg_catalog.current_setting('transaction_read_only')::bool"
_EVERY_TABLE = "select oid from pg_catalog.pg_class where relpersistence <> 't' and relkind = 'r' and oid >= 16384"
_CIRCUMSTANCES = "select json_build_array(current_user, current_setting('transaction_isolation'))"
_HELD = """select relation::bigint from pg_catalog.pg_locks where pid = pg_catalog.pg_backend_pid()
  and relation >= 16384 and mode not in ('AccessShareLock', 'RowShareLock')"""


@dataclass(frozen=True)
class Missing:
    """Tables that a statement may write, and that have no triggers yet."""

    oids: frozenset[int]
    scope: WriteScope


class TriggerSync:
    def __init__(self, db: QueryRunner, url: str) -> None:
        self._db = db
        self._url = url
        self._name = name_of(url)
        self._triggers: Triggers | None = None
        self._stamps: dict[Targets, tuple[str, str | None]] = {}
        """For statements whose tables all have triggers: an expression, and its value for as long as that holds."""
        self._checked: set[Targets] = set()
        """Those for which it has been checked in this transaction."""
        self._added: set[int] = set()
        """Tables that got their triggers from another connection during this transaction, which may not see those."""
        self._surprises: set[int] = set()
        """Tables that were written though no statement seemed to reach them. They are watched from then on."""
        self._identity = self.server_started = ""
        self._noted: set[Path] = set()
        self._locked: tuple[str, list[dict[str, Any]]] = ("[]", [])
        """The server's last list of written tables, which the next transaction's most often repeats."""

    @property
    def is_installed(self) -> bool:
        return self._triggers is INSTALLED

    def invalidate(self, *unexpected: int) -> None:
        self._surprises.update(unexpected)
        self._stamps.clear()
        self._checked.clear()

    def prepare(self, recorder: EffectRecorder) -> None:
        """Install our functions before a transaction that the user begins, so that they need not be made within it."""
        function = self._triggers and self._triggers.function("look").rpartition(".")[2]
        if function and self._db.run(f"select 1 from pg_catalog.pg_proc where proname = '{function}'"):
            return
        self.begin(recorder, "BEGIN", None)
        self._db.run("COMMIT")

    def begin(self, recorder: EffectRecorder, begin: str | None, statement: PostgresStatement | None) -> str:
        """Begin a capture.

        Returns the counts of writes to the catalogs, or else a word for why this is not a new capture.
        """
        db = self._db
        self._checked.clear()
        if self._has_snapshots(recorder):
            db.run(begin or "")
            return "snapshots"
        if recorder.run:  # A workflow's step that journals nothing is never closed.
            self.note(recorder)
        if (answer := self._try(begin, statement)) is None:
            if begin:
                db.run(f"rollback; {begin}" if db.status else begin)
            if db.run(_READ_ONLY):
                return "read only"
            self._install(apart=bool(begin))
            answer = self._try(begin, None)
        if answer is None:
            db.run("rollback" if begin else "")
            raise TakebackError("busy", "takeback's triggers were removed just as they were made. Try again.")
        if answer != "begun":
            self._added.clear()
        return answer

    def _try(self, begin: str | None, statement: PostgresStatement | None) -> str | None:
        """Call our `begin` function, or return None if it is not there.

        It checks the statement's stamp too, which saves a round trip.
        """
        if self._triggers is None:
            return None
        found = statement_targets.of_statement(statement.text) if statement and self._stamps else Targets()
        expression, stamp = self._stamps.get(found, ("''", None))
        call = f"select pg_catalog.concat({self._triggers.function('begin')}(), '/', {expression})"
        try:
            if begin:
                answer = self._db.run(f"{begin}; {call}")
            else:
                with self._db.savepoint():
                    answer = self._db.run(call)
        except Exception as error:
            if triggers.state_of(error) not in _REMOVED:
                raise
            return None
        counts, _, now = (answer or "").partition("/")
        if now == stamp:
            self._checked.add(found)
        return counts

    def _install(self, apart: bool) -> None:
        """Install our functions: in a transaction of their own, if the user's has not begun."""
        self.invalidate()
        with _own_transaction(self._db) if apart else self._db.savepoint():
            self._triggers = triggers.install(self._db)

    def missing(self, statement: PostgresStatement) -> Missing | None:
        assert self._triggers
        if self.is_installed or (found := statement_targets.of_statement(statement.text)) in self._checked:
            return None
        db = self._db
        expression, stamp = self._stamps.get(found, (None, None))
        if not (expression and db.run(f"select {expression}") == stamp):
            scope = scope_of(db, found, changes_schema=statement.kind != "rows")
            scope.written |= self._surprises
            scope.relations |= self._surprises
            wanted = None if scope.anywhere else scope.written
            unwatched = self._triggers.unwatched(db, wanted) if scope.anywhere or scope.written else []
            if oids := frozenset(each["oid"] for each in unwatched if each["allowed"]) - self._added:
                return Missing(oids, scope)
            # A stamp must be of a state that shows the triggers, or it would match again once they are removed.
            cannot_be_stamped = found.prepared or statement.kind != "rows" or (unwatched and self._added)
            if cannot_be_stamped:
                return None
            if len(self._stamps) >= _MOST_STAMPS:
                self._stamps.clear()
            expression = self._stamp_of(scope)
            self._stamps[found] = expression, db.run(f"select {expression}")
        self._checked.add(found)
        return None

    def _stamp_of(self, scope: WriteScope) -> str:
        assert self._triggers
        relations = (
            f"array({_EVERY_TABLE}) || " * (scope.anywhere or scope.by_pattern) + f"{array(scope.relations)}::oid[]"
        )
        others = f"{array(scope.relation_names)}, {array(scope.routine_names)}, {array(scope.routines)}"
        return f"{self._triggers.function('stamp')}({relations}, {others}, {scope.is_indirect})"

    def add_before(self, missing: Missing) -> set[int]:
        """Add the triggers before the user's transaction.

        Ends the transaction, in which nothing has run yet. Returns the tables that are left without triggers.
        """
        try:
            return self._add(self._db, missing, apart=True)
        except Exception as error:
            if triggers.state_of(error) not in _REMOVED:
                raise
            return set()

    def add_beside(self, missing: Missing) -> Missing | None:
        """Add the triggers from a second connection, so that this transaction keeps no other writer out.

        Returns the tables that are left to it.
        """
        if not (free := missing.oids - self._held()):
            return missing
        role, isolation = self._db.json(_CIRCUMSTANCES)
        try:
            with connect(self._url, timeout=_POOLER_TIMEOUT) as other:
                if other.run("select current_user::text") != role:  # It may lack the rights that SET ROLE gave.
                    return missing
                left = self._add(other, Missing(free, missing.scope), apart=True)
        except (psycopg.Error, TakebackError) as error:
            if isinstance(error, TakebackError) and error.code == "busy":
                raise
            return missing
        if isolation != "read committed":
            self._added |= free - left
        return Missing(missing.oids - free, missing.scope) if missing.oids - free else None

    def add_within(self, missing: Missing) -> None:
        self._add(self._db, missing, apart=False)

    def _add(self, db: QueryRunner, missing: Missing, apart: bool) -> set[int]:
        """Add the triggers, and return the tables that stayed locked.

        A table that may not be written after all is not worth a long wait. If it is, the commit is refused.
        """
        assert self._triggers
        scope = missing.scope
        left = set(missing.oids)
        names = {}
        for attempt, timeout in enumerate(_WAITS):
            wanted = left & (scope.named if attempt > 2 else scope.written) if attempt else set(left)
            if not wanted:
                break
            with _own_transaction(db) if apart else nullcontext():
                tables = self._triggers.unwatched(db, wanted)  # Whoever held it may have made them.
            left -= wanted
            for table in tables:
                with _own_transaction(db) if apart else nullcontext():
                    if not self._triggers.watch(db, table, timeout):
                        left.add(table["oid"])
                        names[table["oid"]] = table["name"]
        for oid in left & scope.named:
            reason = f"Another session keeps {names[oid]} locked, so takeback cannot put its triggers there."
            raise TakebackError("busy", clean(f"{reason} The statement did not run."))
        return left

    def unwatched(self) -> set[int]:
        assert self._triggers
        return {each["oid"] for each in self._triggers.unwatched(self._db)} - self._added

    def follow(self, locked: list[dict[str, Any]]) -> None:
        """Bring the triggers up to date after a statement that has made and filled tables, or disabled them."""
        assert self._triggers
        self.invalidate()
        if self.is_installed:
            return
        written = {each["oid"] for each in locked if each["written"]}
        for table in self._triggers.unwatched(self._db, self._held()):
            if table["present"] or table["oid"] in written or table["oid"] in self._added:
                self._triggers.watch(self._db, table, LOCK_TIMEOUT)

    def _held(self) -> set[int]:
        return {each["relation"] for each in self._db.rows(_HELD)}

    def look(self) -> dict[str, Any]:
        return self.start_looking("")()

    def start_looking(self, first: str) -> Callable[[], dict[str, Any]]:
        assert self._triggers
        answer = self._db.start(f"{first} select {self._triggers.function('look')}()")

        def finish() -> dict[str, Any]:
            items, xid, counts, text = (answer() or "").split("/", 3)
            if text != self._locked[0]:
                self._locked = text, [each for each in json.loads(text) if each]
            locked = self._locked[1]
            if self._added:
                locked = [{**each, "watched": each["watched"] or each["oid"] in self._added} for each in locked]
            return {"items": items, "xid": xid or None, "counts": counts, "locked": locked}

        return finish

    def _has_snapshots(self, recorder: EffectRecorder) -> bool:
        if not self._identity:
            version, counting, self._identity, self.server_started = self._db.json(
                "select json_build_array(current_setting('server_version_num')::int,"
                f" current_setting('track_counts')::bool, {IDENTITY}, {STARTED})"
            )
            if version < OLDEST_SERVER or not counting:
                self._identity = ""
                raise too_old() if counting else TakebackError("unsupported", "takeback needs track_counts = on.")
        if not (databases := recorder.log.databases()):
            return False
        tracked = [each for each in databases if not each.get("found")]
        if len(tracked) < len(databases):
            from takeback.effects.sql.databases import connections

            connections.before_writing(recorder, self._identity, self._name)
        return any(
            each.get("name") == self._name or each["snapshot"].get("identity") == self._identity
            for each in tracked
            if isinstance(each["snapshot"], dict)
        )

    def after_migration(self, recorder: EffectRecorder) -> None:
        if any(each.get("found") for each in recorder.log.databases()):
            from takeback.effects.sql.databases import connections

            connections.after_migration(recorder)

    def note(self, recorder: EffectRecorder) -> None:
        """Record that there are triggers, so that closing the run removes them."""
        if (folder := recorder.folder) not in self._noted and not self.is_installed:
            key = os.urandom(16).hex()
            fields = recorder.fields_of(PostgresTriggers(url=recorder.vault.conceal(self._url)))
            with recorder.log.transaction() as log:
                effect_log.revise(log, effect_log.unlogged(key, key, {**fields, "empty": True}))
            self._noted.add(folder)


@contextmanager
def _own_transaction(db: QueryRunner) -> Iterator[None]:
    db.run(f"{'rollback; ' * bool(db.status)}begin isolation level read committed, read write")
    try:
        db.run(f"set local lock_timeout = '{LOCK_TIMEOUT}'")
        yield
    except BaseException:
        with suppress(Exception):
            db.run("rollback")
        raise
    db.run("commit")
