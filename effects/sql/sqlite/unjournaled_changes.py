"""Finding what has changed in a database's file beyond its tracked transactions.

They are replayed on a copy of the file as it was. If that ends as the file is now, they are all that happened.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from takeback.effects.base.effect import Stuck
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.base.sqlite_files import members_of
from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.compare import between
from takeback.effects.sql.sqlite.effect import SqliteEffect
from takeback.effects.sql.sqlite.query_runner import opened
from takeback.effects.sql.sqlite.restore import database
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import NoInverse
from takeback.effects.sql.sqlite.snapshots import write_copies
from takeback.effects.sql.sqlite.stored_files import Members, stored, write_database
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import Entry

if TYPE_CHECKING:
    from takeback.effects.files.changeset import Changeset

_FAILURES = (Stuck, sqlite3.Error, NoInverse, Damaged, OSError)
_AMONG_IRREVERSIBLE = "it cannot be told apart from an irreversible statement in the same database"


@dataclass(frozen=True)
class UnjournaledChanges:
    later: SqliteEffect | None = None
    """What is to be reverted before the transactions are."""
    earlier: Entry | None = None
    """Or else the file as it will be after they have been."""
    mixed: bool = False
    """Neither will do."""


def of(run: StoredRun, since: list[int] | None, changeset: "Changeset", path: str) -> UnjournaledChanges:
    sides = [changeset.sides(each) for each in members_of(path)]
    outcomes = _journaled(run, since, path) if since else []
    effects = [effect for effect, _ in outcomes]
    certain = [effect for effect, outcome in outcomes if outcome == "ok"]
    with SqliteRowStore(run.home) as store:
        before, after = store.scratch / "before", store.scratch / "after"

        def remainder(replayed: list[SqliteEffect]) -> SqliteChange | None:
            with suppress(*_FAILURES):
                write_database(changeset.blobs, [side.before for side in sides], before)
                write_database(changeset.blobs, [side.after for side in sides], after)
                _revert(store, before, (effect.change.inverse() for effect in replayed))
                return between(store, before, after)
            return None

        is_new = sides[0].before is None
        rest = None if is_new else remainder(effects)
        may_fit_without_the_uncertain = len(certain) < len(effects) and (rest is None or rest)
        if not is_new and may_fit_without_the_uncertain:
            other = remainder(certain)
            rest = other if rest is None or (other is not None and not other) else rest
        if (rest is None or rest) and any(effect.why_not for effect in effects):
            return UnjournaledChanges(later=SqliteEffect(path=path, why_not=_AMONG_IRREVERSIBLE))
        if rest is not None:
            store.commit()
            return UnjournaledChanges(later=SqliteEffect(path=path, change=rest) if rest else None)
        if sides[0].after is None:
            return UnjournaledChanges(mixed=bool(effects) and not is_new)
        with suppress(*_FAILURES):
            write_database(changeset.blobs, [side.after for side in sides], after)
            _revert(store, after, (effect.change for effect in reversed(certain)))
            contents = stored(changeset.blobs, after)
            return UnjournaledChanges(earlier=sides[0].after._replace(size=contents.size, ref=contents.ref))
    return UnjournaledChanges(mixed=True)


def beyond_transactions(
    recorder: EffectRecorder, path: str, offset: int, snapshots: tuple[Any, Any]
) -> UnjournaledChanges | None:
    """What a found database's snapshots show beyond its transactions since that offset of the log.

    It is None if there are no such transactions.
    """
    assert recorder.run
    if not (effects := [effect for effect, _ in _journaled(recorder.run, [offset, 0], path)]):
        return None
    with SqliteRowStore(recorder.home) as store, suppress(*_FAILURES):
        before, after = write_copies(store, *snapshots)
        _revert(store, before, (effect.change.inverse() for effect in effects))
        rest = between(store, before, after)
        store.commit()
        return UnjournaledChanges(later=SqliteEffect(path=path, change=rest) if rest else None)
    return UnjournaledChanges(mixed=True)


def after_transactions(blobs: Blobs, members: Members, stored_effects: list[dict[str, Any]]) -> Entry | None:
    """A stored database as these transactions left it, in one file. None if they cannot be replayed."""
    effects = [SqliteEffect.model_validate(each["data"]) for each in stored_effects]
    if any(effect.why_not for effect in effects) or any(each["outcome"] != "ok" for each in stored_effects):
        return None
    with SqliteRowStore(blobs.home) as store, suppress(*_FAILURES):
        copy = store.scratch / "copy"
        write_database(blobs, members, copy)
        copy.touch(0o600)
        _revert(store, copy, (effect.change.inverse() for effect in effects))
        return stored(blobs, copy)._replace(mode=members[0].mode if members[0] else 0o600)
    return None


def _journaled(run: StoredRun, since: list[int], path: str) -> list[tuple[SqliteEffect, str]]:
    offset, actions = since
    latest = {
        entry["ref"]: entry
        for entry in run.log.private_entries(offset)
        if entry["kind"] == SqliteEffect.kind and not entry.get("found")
        if entry["data"]["path"] == path and int(entry["id"][1:]) > actions
    }
    return [(SqliteEffect.model_validate(e["data"]), e["outcome"]) for e in latest.values() if not e["empty"]]


def _revert(store: SqliteRowStore, copy: Path, changes: Iterable[SqliteChange]) -> None:
    if pending := [change for change in changes if change]:
        with opened(str(copy)) as db:
            db.run("PRAGMA synchronous = OFF")
            for change in pending:
                database.revert(db, store, change, database.RestoreOptions(replaying=True))
