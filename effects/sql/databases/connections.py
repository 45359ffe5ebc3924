"""Keeps a tracked connection's transactions in order with what other clients write to a found database."""

from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.databases.entries import (
    FOUND,
    JOURNALING,
    DatabaseEntry,
    identity_of,
)
from takeback.effects.sql.databases.tracker import DatabaseTracker

_tracked_connections: set[tuple[str, str]] = set()


def before_writing(recorder: EffectRecorder, identity: str, name: str) -> None:
    """Record what other clients have changed so far, so that it comes before a tracked connection's transactions."""
    if recorder.run is None or (key := (recorder.run.key, name)) in _tracked_connections:
        return

    def is_it(database: DatabaseEntry) -> bool:
        return FOUND in database and (name == database["name"] or identity == identity_of(database))

    if any(map(is_it, recorder.log.state().databases or ())):
        with recorder.log.transaction() as log:
            for database in filter(is_it, log.state.databases or ()):
                database[JOURNALING] = sorted({*database.get(JOURNALING, ()), name})
            DatabaseTracker(recorder.run).record_found_changes(log)
        _tracked_connections.add(key)


def after_migration(recorder: EffectRecorder) -> None:
    """Take a snapshot after a migration, so that what other clients write next is compared with the new tables."""
    if recorder.run and any(JOURNALING in each for each in recorder.log.state().databases or ()):
        with suppress(TakebackError), recorder.log.transaction() as log:  # The migration is committed either way.
            DatabaseTracker(recorder.run).record_found_changes(log)
