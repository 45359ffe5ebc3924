"""Keeping our triggers on every table that a session may write to."""

import os
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.ledger import Ledger
from takeback.effects.sql.postgres import triggers
from takeback.effects.sql.postgres.address import IDENTITY, OLDEST_SERVER, too_old
from takeback.effects.sql.postgres.effect import STARTED, PostgresTriggers
from takeback.effects.sql.postgres.statements import Statement
from takeback.effects.sql.postgres.triggers import Triggers
from takeback.effects.sql.postgres.wire import Wire
from takeback.store import effect_log

LOCK_PATIENCE = "5s"
_REMOVED = ("42883", "3F000")
_READ_ONLY = "select 1 where pg_catalog.current_setting('transaction_read_only')::bool"


class Watch:
    def __init__(self, wire: Wire, url: str) -> None:
        self._wire, self._url = wire, url
        self._triggers: Triggers | None = None
        self._newest: str | None = None
        self._busy: set[str] = set()
        """Tables that others had locked. They get their triggers when a statement names them."""
        self._identity = self.server_started = ""
        self._noted: set[str] = set()

    def doubt(self) -> None:
        self._newest = None

    def prepare(self, ledger: Ledger) -> None:
        """Before a transaction that the user begins, so that it need not hold the locks for our triggers."""
        if self._triggers and self._wire.run(f"select {self._triggers.newest}") == self._newest:
            return
        self.begin(ledger, "BEGIN")
        self._wire.run("COMMIT")

    def begin(self, ledger: Ledger, begin: str | None) -> str:
        """Returns the counts of writes to the catalogues, or else a word for why this is not a new capture."""
        wire = self._wire
        if self._has_snapshots(ledger):
            wire.run(begin or "")
            return "snapshots"
        if ledger.run:  # A workflow's step that journals nothing is never closed.
            self.note(ledger)
        answer = self._try(begin)
        armed = bool(answer and answer[0].isdigit())
        if answer and armed and answer.split()[2] != self._newest:
            answer = None
        if answer is None:
            if begin:
                wire.run(f"rollback; {begin}" if wire.status else begin)
            if wire.run(_READ_ONLY):
                return "read only"
            if not begin and armed:
                wire.run("set local takeback.pieces = ''")  # The counts are to be taken after this.
            self._install(apart=bool(begin))
            answer = self._try(begin)
        if answer is None:
            wire.run("rollback" if begin else "")
            raise TakebackError("busy", "takeback's triggers were removed just as they were made. Try again.")
        return " ".join(answer.split()[:2]) if answer[0].isdigit() else answer

    def _try(self, begin: str | None) -> str | None:
        """None if our functions are not there."""
        if self._triggers is None:
            return None
        call = f"select {self._triggers.function('begin')}()"
        try:
            if begin:
                return self._wire.run(f"{begin}; {call}")
            with self._wire.savepoint():
                return self._wire.run(call)
        except Exception as error:
            if triggers.state_of(error) not in _REMOVED:
                raise
            return None

    def _install(self, apart: bool) -> None:
        """In a transaction of its own, if the user's has not begun."""
        wire = self._wire
        if apart:
            wire.run("rollback; begin isolation level read committed, read write")
            wire.run(f"set local lock_timeout = '{LOCK_PATIENCE}'")
        try:
            with wire.savepoint():
                self._triggers = found = triggers.install(wire)
                tables = [each for each in found.unwatched(wire) if each["allowed"]]
                self._busy = {each["relname"] for each in tables if not found.watch(wire, each, "50ms")}
                self._newest = wire.run(f"select {found.newest}")
        finally:
            if apart:
                wire.run("commit")

    def is_wanted(self, statement: Statement) -> bool:
        return bool(self._busy) and statement.words[:1] != ("select",) and statement.has(*self._busy)

    def catch_up(self, statement: Statement) -> None:
        assert self._triggers
        for table in self._triggers.unwatched(self._wire):
            if statement.has(table["relname"]) and not self._triggers.watch(self._wire, table, LOCK_PATIENCE):
                reason = f"Another session keeps {table['name']} locked, so takeback cannot put its triggers there."
                raise TakebackError("busy", f"{reason} The statement did not run.")
        self.doubt()

    def unwatched(self) -> set[int]:
        assert self._triggers
        return {each["oid"] for each in self._triggers.unwatched(self._wire)}

    def follow(self, locked: list[dict[str, Any]]) -> None:
        """After a statement that has made tables, or disabled our triggers."""
        assert self._triggers
        for table in self._triggers.unwatched(self._wire):
            if table["present"] or any(each["oid"] == table["oid"] for each in locked):
                self._triggers.watch(self._wire, table, LOCK_PATIENCE)

    def look(self, first: str = "") -> dict[str, Any]:
        assert self._triggers
        seen: dict[str, Any] = self._wire.json(f"{first} select {self._triggers.function('look')}()")
        seen["locked"] = [each for each in seen["locked"] if each]
        return seen

    def _has_snapshots(self, ledger: Ledger) -> bool:
        if not self._identity:
            version, counting, self._identity, self.server_started = self._wire.json(
                "select json_build_array(current_setting('server_version_num')::int,"
                f" current_setting('track_counts')::bool, {IDENTITY}, {STARTED})"
            )
            if version < OLDEST_SERVER or not counting:
                self._identity = ""
                raise too_old() if counting else TakebackError("unsupported", "takeback needs track_counts = on.")
        snapshots = (each["snapshot"] for each in ledger.recorder.head().databases or ())
        return any(isinstance(each, dict) and each.get("identity") == self._identity for each in snapshots)

    def note(self, ledger: Ledger) -> None:
        """So that closing the run removes the triggers."""
        if (folder := str(ledger.folder)) not in self._noted:
            key = os.urandom(16).hex()
            fields = ledger.fields_of(PostgresTriggers(url=ledger.vault.conceal(self._url)))
            with ledger.recorder.transaction() as log:
                effect_log.revise(log, effect_log.unlogged(key, key, {**fields, "empty": True}))
            self._noted.add(folder)
