"""Tracked databases: what any client changes in one is found by comparing snapshots, as with files.

An engine's module has `absolute(url)`, which no longer depends on this process's folder or environment, `name_of(url)`,
`snapshot(ledger, url, previous)` and `changes(ledger, url, before, after)`.
A snapshot is a small piece of JSON that refers to stored blobs, and is equal to the previous one if nothing changed.
"""

import importlib
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean
from takeback.effects.ledger import RunLedger
from takeback.store.recorder import Head, Transaction
from takeback.store.runs import StoredRun

if TYPE_CHECKING:
    from takeback.effects.effect import Effect

_ENGINES = {"postgres": "postgres", "postgresql": "postgres", "sqlite": "sqlite", "sqlite3": "sqlite", "file": "sqlite"}
UNREAD = "unread"
"""In an entry: why its changes since its snapshot have yet to be recorded."""
FOUND = "found"
"""In an entry: the project names it, but nobody has tracked it. Its actions have the same mark."""


def engine_of(url: str) -> Any:
    scheme = url.partition(":")[0].partition("+")[0].lower()
    if scheme not in _ENGINES:
        raise TakebackError("unsupported", clean(f"Only PostgreSQL and SQLite databases are supported, not {scheme}."))
    return importlib.import_module(f"takeback.effects.sql.{_ENGINES[scheme]}")


class Databases:
    """Each entry in the head has a `name`, a reference to its `url`, and while changes count, a `snapshot`."""

    def __init__(self, run: StoredRun) -> None:
        self._ledger = RunLedger(run)

    def track(self, log: Transaction, url: str, unseen: bool = False) -> str:
        """Refuses one that cannot be read, or is too large. Returns its name."""
        name: str = engine_of(url).name_of(url)
        known = log.head.databases or []
        if all(each["name"] != name for each in known):
            snapshot = None if unseen else engine_of(url).snapshot(self._ledger, url, None)
            log.head.databases = [*known, {"name": name, "url": self._ledger.vault.conceal(url), "snapshot": snapshot}]
        return name

    def urls(self, head: Head) -> list[str]:
        return [self._ledger.vault.reveal(each["url"]) for each in head.databases or ()]

    def start_counting(self, log: Transaction) -> None:
        """What has changed so far is not the run's."""
        for database in log.head.databases or ():
            try:
                database["snapshot"] = self._snapshot(database)
                if why := database.pop(UNREAD, None):
                    self._add(log, database, _lost(database, why), None)
            except Exception as error:
                if UNREAD in database:  # It is still out of reach, for others too.
                    continue
                database["snapshot"] = None
                log.add("noticed", text=self._ledger.clean(f"{database['name']} is not protected: {_why(error)}"))

    def cut(self, log: Transaction, label: str | None, can_wait: bool = False, call: str | None = None) -> None:
        """Where every change goes on counting, one that cannot be read now `can_wait` until it can."""
        for database in log.head.databases or ():
            state, effect = self._look(database, can_wait)
            database.pop(UNREAD, None)
            database.update(state)
            if effect:
                self._add(log, database, effect, label, call)

    def changes_so_far(self, head: Head) -> list[tuple[str, "Effect"]]:
        looks = ((each["name"], self._look(each, UNREAD in each)[1]) for each in head.databases or ())
        return [(name, effect) for name, effect in looks if effect]

    def check_readable(self, name: str, head: Head) -> None:
        self._snapshot(next(each for each in head.databases or () if each["name"] == name))

    def refuse_if_unread(self, head: Head) -> None:
        for name, why in unread(head).items():
            raise TakebackError("unreachable", f"No rollback could return {name} to this point. {why}")

    def _look(self, database: dict[str, Any], can_wait: bool) -> tuple[dict[str, Any], "Effect | None"]:
        """Where its changes are not known, an effect stands for them, so that no rollback claims that it is back."""
        before, after = database["snapshot"], None
        try:
            after = self._snapshot(database)
            if before is None:
                return {"snapshot": after}, _lost(database, "It had been out of reach when these changes began.")
            url = self._ledger.vault.reveal(database["url"])
            effect = None if before == after else engine_of(url).changes(self._ledger, url, before, after)
            return {"snapshot": after}, effect
        except Exception as error:
            from takeback.effects.sql.unrecorded import Unread

            why = self._ledger.clean(_why(error))
            if before and after is None and can_wait:
                return {UNREAD: why}, None if UNREAD in database else Unread(database=database["name"])
            return {"snapshot": after}, _lost(database, why) if before else None

    def _add(
        self, log: Transaction, database: dict[str, Any], effect: "Effect", label: str | None, call: str | None = None
    ) -> None:
        self._ledger.add_done(log, effect, label_of(database["name"], label), found=FOUND in database)
        if call:
            log.attribute(call=call)

    def _snapshot(self, database: dict[str, Any]) -> Any:
        url = self._ledger.vault.reveal(database["url"])
        return engine_of(url).snapshot(self._ledger, url, database["snapshot"])


def unread(head: Head) -> dict[str, str]:
    return {each["name"]: each[UNREAD] for each in head.databases or () if UNREAD in each}


def found_in(head: Head) -> set[str]:
    return {each["name"] for each in head.databases or () if FOUND in each}


def _lost(database: dict[str, Any], why: str) -> "Effect":
    from takeback.effects.sql.unrecorded import Unrecorded

    return Unrecorded(database=database["name"], why=why)


def label_of(name: str, cause: str | None) -> str:
    return f"Changes in {name}" + (f", by: {cause}" if cause else "")


def _why(error: Exception) -> str:
    return explain(error).reason
