"""Tracked databases: what any client changes in one is found by comparing snapshots, as with files.

An engine's module has `absolute(url)`, which no longer depends on this process's folder or environment, `name_of(url)`,
`snapshot(ledger, url, previous)` and `changes(ledger, url, before, after)`.
A snapshot is a small piece of JSON that refers to stored blobs, and is equal to the previous one if nothing changed.
"""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean
from takeback.effects.ledger import RunLedger
from takeback.store.recorder import Head, Transaction
from takeback.store.runs import StoredRun

if TYPE_CHECKING:
    from takeback.effects.effect import Effect

_ENGINES = {"postgres": "postgres", "postgresql": "postgres", "sqlite": "sqlite", "sqlite3": "sqlite", "file": "sqlite"}


def engine_of(url: str) -> Any:
    scheme = url.partition(":")[0].partition("+")[0].lower()
    if scheme not in _ENGINES:
        raise TakebackError("unsupported", clean(f"Only PostgreSQL and SQLite databases are supported, not {scheme}."))
    return importlib.import_module(f"takeback.effects.sql.{_ENGINES[scheme]}")


class Databases:
    """Each entry in the head has a `name`, a reference to its `url`, and while changes count, a `snapshot`."""

    def __init__(self, run: StoredRun) -> None:
        self._ledger = RunLedger(run)

    def track(self, log: Transaction, url: str) -> str:
        """Refuses one that cannot be read, or is too large. Returns its name."""
        name: str = engine_of(url).name_of(url)
        known = log.head.databases or []
        if all(each["name"] != name for each in known):
            snapshot = engine_of(url).snapshot(self._ledger, url, None)
            log.head.databases = [*known, {"name": name, "url": self._ledger.vault.conceal(url), "snapshot": snapshot}]
        return name

    def urls(self, head: Head) -> list[str]:
        return [self._ledger.vault.reveal(each["url"]) for each in head.databases or ()]

    def start_counting(self, log: Transaction) -> None:
        """What has changed so far is not the run's."""
        for database in log.head.databases or ():
            try:
                database["snapshot"] = self._snapshot(database)
            except Exception as error:
                database["snapshot"] = None
                log.add("noticed", text=self._ledger.clean(f"{database['name']} is not protected: {_why(error)}"))

    def cut(self, log: Transaction, label: str | None) -> None:
        for database, snapshot, effect in self._changes(log.head):
            database["snapshot"] = snapshot
            if effect:
                self._ledger.add_done(log, effect, label_of(database["name"], label))

    def changes_so_far(self, head: Head) -> list[tuple[str, "Effect"]]:
        return [(database["name"], effect) for database, _, effect in self._changes(head) if effect]

    def _changes(self, head: Head) -> Iterator[tuple[dict[str, Any], Any, "Effect | None"]]:
        for database in head.databases or ():
            before, after, effect = database["snapshot"], None, None
            try:
                after = self._snapshot(database)
                if before not in (None, after):
                    url = self._ledger.vault.reveal(database["url"])
                    effect = engine_of(url).changes(self._ledger, url, before, after)
            except Exception as error:
                from takeback.effects.sql.unrecorded import Unrecorded

                # Its changes are not known, so no rollback may claim that it is back as it was.
                effect = Unrecorded(database=database["name"], why=self._ledger.clean(_why(error))) if before else None
            yield database, after, effect

    def _snapshot(self, database: dict[str, Any]) -> Any:
        url = self._ledger.vault.reveal(database["url"])
        return engine_of(url).snapshot(self._ledger, url, database["snapshot"])


def label_of(name: str, cause: str | None) -> str:
    return f"Changes in {name}" + (f", by: {cause}" if cause else "")


def _why(error: Exception) -> str:
    return explain(error).reason
