"""Reads a PostgreSQL database that was found and not tracked, as cheaply as its statistics allow."""

from contextlib import suppress
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.databases.entries import JOURNALING, UNREAD, DatabaseEntry
from takeback.effects.sql.postgres import write_detection
from takeback.effects.sql.postgres.snapshots import snapshot
from takeback.store.runs import effect_log


def snapshot_found(recorder: EffectRecorder, url: str, database: DatabaseEntry) -> Any:
    """Take a snapshot, unless the server's counters show that nothing has changed since the last."""
    previous = database["snapshot"]
    try:
        now = write_detection.activity(url)
    except TakebackError as error:
        if error.code != "unreachable" or not previous:
            raise
        database.pop("activity", None)
        return snapshot(recorder, url, previous)  # It may have been dropped.
    is_unchanged = previous and "activity" in database and write_detection.is_unchanged(database["activity"], now)
    if not is_unchanged:
        if UNREAD in database or "log_offset" not in database:
            write_detection.refuse_if_locked(url)
        previous = snapshot(recorder, url, previous)
    database["activity"] = now
    return previous


def without_journaled(
    recorder: EffectRecorder, earlier: DatabaseEntry, database: DatabaseEntry, effect: Effect
) -> tuple[Effect | None, bool]:
    """Take tracked connections' transactions out of an effect. Also returns whether some could not be told apart."""
    if JOURNALING not in database:
        return effect, False
    from takeback.effects.sql.postgres.unjournaled_changes import remainder

    journaled = effect_log.ended_since(recorder.log, earlier["log_offset"])
    return remainder(recorder, effect, journaled, database[JOURNALING])


def identity_at(url: str) -> str | None:
    """Return what identifies the database under any of its addresses, or None if it cannot be reached."""
    with suppress(TakebackError):
        return write_detection.identity_of(url)
    return None
