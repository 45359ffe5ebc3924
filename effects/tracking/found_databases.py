"""A database that the project names and nobody has tracked. It is only read, and never holds a run up."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError
from takeback.effects.base.recorder import Ledger
from takeback.effects.sql.discovery import why_not_to_contact
from takeback.effects.tracking.databases import FOUND, TOO_LARGE, UNREAD, Change, Entry, engine_of, identity_of
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs import effect_log

if TYPE_CHECKING:
    from takeback.effects.base.effect import Effect

_REST_FACTOR = 50
"""A try that fails is not repeated until it has been a fiftieth of the time."""
_CHEAP = 0.1
_UNREADABLE = "It refuses the login, or cannot be read. `takeback track` with its URL says why."
"""The server's own words would tell viewers the names of roles and tables."""
_IN_OUR_WORDS = (*TOO_LARGE, "slow", "busy", "unsupported", "missing_extra")
_JOURNALING = "journaling"
"""In an entry: the names under which tracked connections have written to it."""
_MINGLED = "another client changed what a tracked connection changed too, and the two cannot be told apart."
_tracked_connections: set[tuple[str, str]] = set()


def snapshot(ledger: Ledger, url: str, database: Entry, offset: int) -> Any:
    """Notes in the entry what makes the next one quick."""
    if time.time() < database.get("rests_until", 0) and not database["snapshot"]:
        raise TakebackError("unreadable", database[UNREAD])
    if why := why_not_to_contact(url):
        raise TakebackError("unreachable", why)
    began = time.time()
    try:
        taken = _snapshot(ledger, url, database)
    except TakebackError as error:
        if (took := time.time() - began) > _CHEAP:
            database["rests_until"] = began + took * _REST_FACTOR
        raise error if error.code in _IN_OUR_WORDS else TakebackError(error.code, _UNREADABLE) from None
    database.pop("rests_until", None)
    database["log_offset"] = offset
    return taken


def _snapshot(ledger: Ledger, url: str, database: Entry) -> Any:
    previous, engine = database["snapshot"], engine_of(url)
    if database["name"].startswith("/"):
        return engine.snapshot(ledger, url, previous)
    from takeback.effects.sql.postgres import activity

    try:
        now = activity.activity(url)
    except TakebackError as error:
        if error.code != "unreachable" or not previous:
            raise
        database.pop("activity", None)
        return engine.snapshot(ledger, url, previous)  # It may have been dropped.
    if not (previous and "activity" in database and activity.is_unchanged(database["activity"], now)):
        if UNREAD in database or "log_offset" not in database:
            activity.refuse_if_locked(url)
        previous = engine.snapshot(ledger, url, previous)
    database["activity"] = now
    return previous


def before_writing(ledger: Ledger, identity: str, name: str) -> None:
    """For a tracked connection. What other clients have changed so far gets its place before its transactions."""
    if ledger.run is None or (key := (ledger.run.key, name)) in _tracked_connections:
        return

    def is_it(database: Entry) -> bool:
        return FOUND in database and (name == database["name"] or identity == identity_of(database))

    if any(map(is_it, ledger.log.state().databases or ())):
        with ledger.log.transaction() as log:
            for database in filter(is_it, log.state.databases or ()):
                database[_JOURNALING] = sorted({*database.get(_JOURNALING, ()), name})
            Workspace(ledger.run).cut_found(log)
        _tracked_connections.add(key)


def after_migration(ledger: Ledger) -> None:
    """So that what other clients write next is compared with the new tables."""
    if ledger.run and any(_JOURNALING in each for each in ledger.log.state().databases or ()):
        with suppress(TakebackError), ledger.log.transaction() as log:  # The migration is committed either way.
            Workspace(ledger.run).cut_found(log)


def unjournaled(ledger: Ledger, earlier: Entry, database: Entry, effect: "Effect | None") -> list[Change]:
    """Of all that has changed since the `earlier` entry, what is not an action of a tracked connection already."""
    name, is_mingled = database["name"], False
    if effect and name.startswith("/"):
        from takeback.effects.sql.sqlite.unjournaled_changes import beyond_transactions

        snapshots = earlier["snapshot"], database["snapshot"]
        if account := beyond_transactions(ledger, name, earlier["log_offset"], snapshots):
            effect, is_mingled = account.later, account.mingled
    elif effect and _JOURNALING in database:
        from takeback.effects.sql.postgres.unjournaled_changes import remainder

        journaled = effect_log.ended_since(ledger.log, earlier["log_offset"])
        effect, is_mingled = remainder(ledger, effect, journaled, database[_JOURNALING])
    changes = [Change(name, effect, found=True)] if effect and not effect.only_moves_sequences else []
    if is_mingled:
        from takeback.effects.sql.unrecorded import Unrecorded

        changes.append(Change(name, Unrecorded(database=name, why=_MINGLED, was_read=True)))
    return changes


def identity_at(url: str) -> str | None:
    if url.startswith("sqlite") or why_not_to_contact(url):
        return None
    from takeback.effects.sql.postgres import activity

    with suppress(TakebackError):
        return activity.identity_of(url)
    return None
