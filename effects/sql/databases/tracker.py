"""Records what any client changes in a run's tracked and found databases, by comparing snapshots as with files."""

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean
from takeback.effects.agent_calls import authors
from takeback.effects.base.recorder import EffectRecorder, RunRecorder
from takeback.effects.sql.databases.entries import (
    FOUND,
    TOO_LARGE,
    UNREAD,
    DatabaseChange,
    DatabaseEntry,
    entry_in,
    identity_of,
    set_unprotected,
)
from takeback.effects.sql.databases.outages import Outage
from takeback.effects.sql.databases.snapshots import snapshot_of
from takeback.effects.sql.discovery import why_not_to_contact
from takeback.effects.sql.engines import engine_of
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun

if TYPE_CHECKING:
    from takeback.effects.base.effect import Effect


_OUTAGE = "gap"
"""In an entry: the `Outage` that it is in."""
_WARNING = "warning"
_MIXED = "another client changed what a tracked connection changed too, and the two cannot be told apart."


class DatabaseTracker:
    """Keeps the database entries in a run's log up to date.

    Each has a `name`, a reference to its `url`, and its last readable `snapshot`, if any.
    """

    def __init__(self, run: StoredRun) -> None:
        self._recorder = RunRecorder(run)

    def track(self, log: LogTransaction, url: str) -> str:
        """Start to track a database, and return its name. Refuses one that cannot be read, or is too large."""
        name: str = engine_of(url).name_of(url)
        known = entry_in(log.state, name)
        if known and FOUND not in known and self.url_of(known) == url:
            return name
        snapshot = engine_of(url).snapshot(self._recorder, url, None)
        if known and FOUND not in known:  # Such as with a new password.
            known["url"] = self._recorder.vault.conceal(url)
        else:
            database = {"name": name, "url": self._recorder.vault.conceal(url), "snapshot": snapshot}
            for each in log.state.databases or ():
                is_same = identity_of(each) is not None and identity_of(each) == identity_of(database)
                if FOUND in each and (each is known or is_same):
                    _withdraw_warning(log, each)
                    self.remove(log, each["name"])
                elif is_same:
                    return str(each["name"])
            self._add_entry(log.state, database)
        return name

    def track_unread(self, log: LogTransaction, name: str, url: str, why: str, last_snapshot: Any) -> None:
        """Add a database that the project tracks, and that cannot be read now.

        An earlier run may have its `last_snapshot`.
        """
        if entry_in(log.state, name) is None:
            outage = {UNREAD: self._recorder.clean(why), _OUTAGE: asdict(Outage(began_in_run=False))}
            self._add_entry(
                log.state, {"name": name, "url": self._recorder.vault.conceal(url), "snapshot": last_snapshot, **outage}
            )

    def add_found(self, log: LogTransaction, database: DatabaseEntry, url: str) -> None:
        """Add a database that was found.

        It may come with an earlier run's snapshot, which only saves reading again what has not changed.
        """
        database |= {"url": self._recorder.vault.conceal(url), FOUND: True}
        try:
            if self._is_known_by_another_name(log.state, url):
                return
            database["snapshot"] = snapshot_of(self._recorder, database, log.offset)
        except Exception as error:
            if explain(error).code in TOO_LARGE:
                return set_unprotected(log.state, database["name"], self._why(error))
            outage = {UNREAD: self._why(error), _OUTAGE: asdict(Outage(began_in_run=False))}
            database |= {"snapshot": None, **outage}
        self._add_entry(log.state, database)

    def remove(self, log: LogTransaction, name: str) -> None:
        """Stop tracking a database. Call `record_changes` first, where its changes count."""
        if database := entry_in(log.state, name):
            if (outage := _outage_of(database)) and outage.checkpoint is not None:
                self._add(log, [_unrecorded_change(database, database[UNREAD])], None)
            log.state.databases = [each for each in log.state.databases or () if each is not database] or None

    def url_of(self, database: DatabaseEntry) -> str:
        return self._recorder.vault.reveal(database["url"])

    def start_counting(self, log: LogTransaction) -> None:
        """Take new snapshots, and count nothing that has changed since the last as the run's."""
        self._add(log, self._refresh(log.state, log.state.databases, log.offset, counted=False), None)

    def record_changes(
        self,
        log: LogTransaction,
        label: str | None,
        call: str | None = None,
        doubtful: bool = False,
        not_own: Collection[str] = (),
        shared: Collection[str] = (),
    ) -> None:
        """Record the changes as the run's, apart from those in the SQLite files that are `not_own` or `shared`."""
        self._add(log, self._refresh_counted(log.state, log.offset, doubtful, not_own, shared), label, call)

    def record_found_changes(self, log: LogTransaction) -> None:
        """Record the changes in found databases, if they count as the run's now."""
        state = log.state
        if state.databases and state.snapshot and authors.counts_databases(self._recorder.run, state):
            found = [each for each in state.databases if FOUND in each]
            self._add(log, self._refresh(state, found, log.offset, counted=True), state.label)

    def close_outages(self, log: LogTransaction) -> None:
        """Record what the run may have changed in a database that is back. It is for times when no change counts."""
        self._add(log, self._refresh(log.state, with_open_outages(log.state), log.offset, counted=False), None)

    def changes_so_far(
        self,
        state: LogState,
        counted: bool,
        doubtful: bool = False,
        not_own: Collection[str] = (),
        shared: Collection[str] = (),
    ) -> list[DatabaseChange]:
        """Return what `record_changes` would record, or else `close_outages`."""
        state = deepcopy(state)
        if counted:
            return self._refresh_counted(state, 0, doubtful, not_own, shared)
        return self._refresh(state, with_open_outages(state), 0, False, doubtful)

    def refuse_if_unread(self, state: LogState) -> None:
        for each in state.databases or ():
            if FOUND not in each and (outage := _outage_of(each)) and outage.began_in_run:
                reason = f"No rollback could return {each['name']} to this point. {each[UNREAD]}"
                raise TakebackError("unreachable", reason)

    def _is_known_by_another_name(self, state: LogState, url: str) -> bool:
        """Whether a found database is tracked already, such as on `localhost` when it is found on 127.0.0.1."""
        known = {identity_of(each) for each in state.databases or () if FOUND not in each} - {None}
        return bool(known) and not why_not_to_contact(url) and engine_of(url).identity_at(url) in known

    def _add_entry(self, state: LogState, database: DatabaseEntry) -> None:
        state.databases = [*(state.databases or ()), database]
        _note_protection(state, database)

    def _refresh_counted(
        self, state: LogState, offset: int, doubtful: bool, not_own: Collection[str], shared: Collection[str]
    ) -> list[DatabaseChange]:
        return [
            change
            for each in state.databases or ()
            for change in self._refresh(
                state, [each], offset, each["name"] not in not_own, doubtful or each["name"] in shared
            )
        ]

    def _refresh(
        self, state: LogState, databases: list[DatabaseEntry] | None, offset: int, counted: bool, doubtful: bool = False
    ) -> list[DatabaseChange]:
        """Bring the entries up to date, and return the changes.

        The time since the last try was the run's if it is `counted`.
        """
        changes: list[DatabaseChange] = []
        for database in databases or ():
            earlier = dict(database)
            outage = _outage_of(database)
            if outage and doubtful:
                outage.shared = True
            try:
                database["snapshot"] = snapshot_of(self._recorder, database, offset)
            except Exception as error:
                database[UNREAD] = self._why(error)
                changes += _note_outage(
                    state, database, outage or Outage(began_in_run=counted, shared=doubtful), counted
                )
            else:
                database.pop(UNREAD, None)
                database.pop(_OUTAGE, None)
                changes += self._changes(earlier, database, outage, counted, doubtful)
            _note_protection(state, database)
        return changes

    def _changes(
        self, earlier: DatabaseEntry, database: DatabaseEntry, outage: Outage | None, counted: bool, doubtful: bool
    ) -> list[DatabaseChange]:
        """Return the changes between two entries.

        Where they are not known, an effect stands for them, so that no rollback claims that the database is back.
        """
        before = earlier["snapshot"]
        after = database["snapshot"]
        url = self.url_of(database)
        if before == after or not (counted or outage):
            return []
        engine = engine_of(url)
        if outage:
            whose = outage.whose(
                counted,
                lambda moment: _is_known(lambda: engine.is_unwritten_since(url, moment)),
                lambda: _is_known(lambda: engine.is_empty(url)),
            )
            if whose == "others":
                return []
            doubtful = whose == "either"
        if before is None:
            return [_unrecorded_change(database, "It had been out of reach when these changes began.")]
        try:
            effect = engine.changes(self._recorder_for(database), url, before, after)
            if FOUND in database:
                changes = self._unjournaled(earlier, database, effect)
            else:
                changes = [DatabaseChange(database["name"], effect, doubtful)] if effect else []
        except Exception as error:
            return [_unrecorded_change(database, self._why(error))]
        return [replace(each, after_outage=outage is not None) for each in changes]

    def _unjournaled(
        self, earlier: DatabaseEntry, database: DatabaseEntry, effect: "Effect | None"
    ) -> list[DatabaseChange]:
        """Return the changes in a found database that are not a tracked connection's actions already."""
        name = database["name"]
        is_mixed = False
        if effect:
            engine = engine_of(self.url_of(database))
            effect, is_mixed = engine.without_journaled(self._recorder.local, earlier, database, effect)
        changes = [DatabaseChange(name, effect, found=True)] if effect and not effect.only_moves_sequences else []
        if is_mixed:
            from takeback.effects.sql.databases.unrecorded import Unrecorded

            changes.append(DatabaseChange(name, Unrecorded(database=name, why=_MIXED, was_read=True)))
        return changes

    def _add(
        self, log: LogTransaction, changes: list[DatabaseChange], cause: str | None, call: str | None = None
    ) -> None:
        for each in changes:
            self._recorder.add_done(log, each.effect, each.label(cause), doubtful=each.doubtful, found=each.found)
            if call:
                log.attribute(call=call)
        for database in log.state.databases or ():
            if UNREAD not in database:
                _withdraw_warning(log, database)

    def _recorder_for(self, database: DatabaseEntry) -> EffectRecorder:
        return self._recorder.local if FOUND in database else self._recorder

    def _why(self, error: Exception) -> str:
        return self._recorder.clean(explain(error).reason)


def with_open_outages(state: LogState) -> list[DatabaseEntry]:
    """Return the databases that the run may have changed since they could last be read."""
    return [each for each in state.databases or () if (outage := _outage_of(each)) and outage.counted_until is not None]


def warn_unprotected(log: LogTransaction, name: str, why: str) -> None:
    """Warn that a database is not protected. The warning is withdrawn once it can be read."""
    log.add("noticed", text=(text := clean(f"{name} is not protected: {why}")))
    if database := entry_in(log.state, name):
        database[_WARNING] = text


def _withdraw_warning(log: LogTransaction, database: DatabaseEntry) -> None:
    if warning := database.pop(_WARNING, None):
        text = f"{database['name']} could not be read at the start. It is protected from when it could."
        log.add("noticed", text=clean(text), replaces=warning)


def _note_protection(state: LogState, database: DatabaseEntry) -> None:
    set_unprotected(state, database["name"], None if database["snapshot"] else database.get(UNREAD))


def _outage_of(database: DatabaseEntry) -> Outage | None:
    if _OUTAGE in database:
        return Outage(**database[_OUTAGE])
    return Outage(began_in_run=True, counted_until=0, tried_at=0, checkpoint=0) if UNREAD in database else None


def _note_outage(state: LogState, database: DatabaseEntry, outage: Outage, counted: bool) -> list[DatabaseChange]:
    """Extend an outage, and add an action for it after each checkpoint, so that no rollback over a part is complete.

    For a found database there is one only if it went away in the run's time. Else a stopped server would fail them all.
    """
    from takeback.effects.sql.databases.unrecorded import Unread

    if FOUND in database:
        is_due = outage.began_in_run and outage.checkpoint is None
    else:
        is_due = counted and outage.checkpoint != state.checkpoints
    outage.extend(counted)
    outage.checkpoint = state.checkpoints if is_due else outage.checkpoint
    database[_OUTAGE] = asdict(outage)
    return [DatabaseChange(database["name"], Unread(database=database["name"]), is_outage=True)] if is_due else []


def _unrecorded_change(database: DatabaseEntry, why: str) -> DatabaseChange:
    from takeback.effects.sql.databases.unrecorded import Unrecorded

    return DatabaseChange(database["name"], Unrecorded(database=database["name"], why=why))


def _is_known(ask: Callable[[], bool]) -> bool:
    try:
        return ask()
    except Exception:
        return False
