"""Reads a SQLite database that was found and not tracked."""

from typing import Any

from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.databases.entries import DatabaseEntry
from takeback.effects.sql.sqlite.snapshots import snapshot


def snapshot_found(recorder: EffectRecorder, url: str, database: DatabaseEntry) -> Any:
    return snapshot(recorder, url, database["snapshot"])


def without_journaled(
    recorder: EffectRecorder, earlier: DatabaseEntry, database: DatabaseEntry, effect: Effect
) -> tuple[Effect | None, bool]:
    """Take tracked connections' transactions out of an effect. Also returns whether some could not be told apart."""
    from takeback.effects.sql.sqlite.unjournaled_changes import beyond_transactions

    snapshots = earlier["snapshot"], database["snapshot"]
    found = beyond_transactions(recorder, database["name"], earlier["log_offset"], snapshots)
    return (found.later, found.mixed) if found else (effect, False)


def identity_at(url: str) -> None:
    """Return None: a file's path is its only name."""
