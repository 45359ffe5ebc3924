"""Keeps a tracked connection's transactions in order with what other clients write to a found database."""

from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects.base.recorder import Ledger
from takeback.effects.sql.databases.entries import (
    FOUND,
    JOURNALING,
    DatabaseEntry,
    identity_of,
)
from takeback.effects.sql.databases.tracker import DatabaseTracker

_tracked_connections: set[tuple[str, str]] = set()


def before_writing(ledger: Ledger, identity: str, name: str) -> None:
    """For a tracked connection. What other clients have changed so far gets its place before its transactions."""
    if ledger.run is None or (key := (ledger.run.key, name)) in _tracked_connections:
        return

    def is_it(database: DatabaseEntry) -> bool:
        return FOUND in database and (name == database["name"] or identity == identity_of(database))

    if any(map(is_it, ledger.log.state().databases or ())):
        with ledger.log.transaction() as log:
            for database in filter(is_it, log.state.databases or ()):
                database[JOURNALING] = sorted({*database.get(JOURNALING, ()), name})
            DatabaseTracker(ledger.run).cut_found(log)
        _tracked_connections.add(key)


def after_migration(ledger: Ledger) -> None:
    """So that what other clients write next is compared with the new tables."""
    if ledger.run and any(JOURNALING in each for each in ledger.log.state().databases or ()):
        with suppress(TakebackError), ledger.log.transaction() as log:  # The migration is committed either way.
            DatabaseTracker(ledger.run).cut_found(log)
