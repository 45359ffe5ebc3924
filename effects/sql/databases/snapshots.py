"""Takes the snapshot of a database. One that was found and not tracked is only read, and never holds a run up."""

import time
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.databases.entries import FOUND, TOO_LARGE, UNREAD, DatabaseEntry
from takeback.effects.sql.discovery import why_not_to_contact
from takeback.effects.sql.engines import engine_of

_BACKOFF_FACTOR = 50
"""A costly try that fails is not repeated until it has been a fiftieth of the time."""
_CHEAP = 0.1
_UNREADABLE = "It refuses the login, or cannot be read. `takeback track` with its URL says why."
"""The server's own words would tell viewers the names of roles and tables."""
_IN_OUR_WORDS = (*TOO_LARGE, "slow", "busy", "unsupported", "missing_extra")


def snapshot_of(recorder: EffectRecorder, database: DatabaseEntry, offset: int) -> Any:
    """Take a new snapshot of a tracked or a found database."""
    url = recorder.vault.reveal(database["url"])
    if FOUND in database:
        return _snapshot_found(recorder.local, url, database, offset)
    return engine_of(url).snapshot(recorder, url, database["snapshot"])


def _snapshot_found(recorder: EffectRecorder, url: str, database: DatabaseEntry, offset: int) -> Any:
    """Take a snapshot, and note in the entry what makes the next one quick."""
    if time.time() < database.get("rests_until", 0) and not database["snapshot"]:
        raise TakebackError("unreadable", database[UNREAD])
    if why := why_not_to_contact(url):
        raise TakebackError("unreachable", why)
    began = time.time()
    try:
        taken = engine_of(url).snapshot_found(recorder, url, database)
    except TakebackError as error:
        # A refused login is slow only on a busy machine, and the next try may protect the database.
        if error.code != "unreachable" and (took := time.time() - began) > _CHEAP:
            database["rests_until"] = began + took * _BACKOFF_FACTOR
        raise error if error.code in _IN_OUR_WORDS else TakebackError(error.code, _UNREADABLE) from None
    database.pop("rests_until", None)
    database["log_offset"] = offset
    return taken
