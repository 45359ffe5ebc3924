"""Tracked and found databases: what any client changes in one shows by comparing snapshots, as with files.

An engine's module has `absolute(url)`, which no longer depends on this process's folder or environment, `name_of(url)`,
`snapshot(ledger, url, previous)` and `changes(ledger, url, before, after)`, and for the end of a gap
`is_unwritten_since(url, time)` and `is_empty(url)`.
A snapshot is a small piece of JSON that refers to stored blobs, and is equal to the previous one if nothing changed.
"""

import importlib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean
from takeback.effects.base.recorder import Ledger, RunLedger
from takeback.effects.tracking.database_gaps import Gap
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun

if TYPE_CHECKING:
    from takeback.effects.base.effect import Effect

Entry = dict[str, Any]

_ENGINES = {"postgres": "postgres", "postgresql": "postgres", "sqlite": "sqlite", "sqlite3": "sqlite", "file": "sqlite"}
UNREAD = "unread"
"""In an entry: why it could not be read at the last try."""
FOUND = "found"
"""In an entry: the project names it, but nobody has tracked it. Its changes have the same mark."""
TOO_LARGE = ("too_large", "database_too_large")
_GAP = "gap"
_WARNING = "warning"


def engine_of(url: str) -> Any:
    scheme = url.partition(":")[0].partition("+")[0].lower()
    if scheme not in _ENGINES:
        raise TakebackError("unsupported", clean(f"Only PostgreSQL and SQLite databases are supported, not {scheme}."))
    return importlib.import_module(f"takeback.effects.sql.{_ENGINES[scheme]}")


@dataclass(frozen=True)
class Change:
    database: str
    effect: "Effect"
    doubtful: bool = False
    """It may be a person's, so only force reverts it."""
    found: bool = False
    after_gap: bool = False
    is_outage: bool = False
    """It holds no change, so to revert it restores nothing."""

    def label(self, cause: str | None) -> str:
        if self.is_outage:
            return f"Outage of {self.database}" + (f", during: {cause}" if cause else "")
        if self.after_gap:
            return f"Changes in {self.database}, since it could last be read"
        return label_of(self.database, cause)


class Databases:
    """Each entry in the head has a `name`, a reference to its `url`, and its last readable `snapshot`, if any."""

    def __init__(self, run: StoredRun) -> None:
        self._ledger = RunLedger(run)

    def track(self, log: LogTransaction, url: str) -> str:
        """Refuses one that cannot be read, or is too large. Returns its name."""
        name: str = engine_of(url).name_of(url)
        known = entry_in(log.state, name)
        if known and FOUND not in known and self.url_of(known) == url:
            return name
        snapshot = engine_of(url).snapshot(self._ledger, url, None)
        if known and FOUND not in known:  # Such as with a new password.
            known["url"] = self._ledger.vault.conceal(url)
        else:
            database = {"name": name, "url": self._ledger.vault.conceal(url), "snapshot": snapshot}
            for each in log.state.databases or ():
                is_same = identity_of(each) is not None and identity_of(each) == identity_of(database)
                if FOUND in each and (each is known or is_same):
                    _withdraw_warning(log, each)
                    self.remove(log, each["name"])
                elif is_same:
                    return str(each["name"])
            self._enter(log.state, database)
        return name

    def track_unread(self, log: LogTransaction, name: str, url: str, why: str, last_snapshot: Any) -> None:
        """One that is tracked already, and cannot be read now. An earlier run may have its `last_snapshot`."""
        if entry_in(log.state, name) is None:
            gap = {UNREAD: self._ledger.clean(why), _GAP: asdict(Gap(began_in_run=False))}
            self._enter(
                log.state, {"name": name, "url": self._ledger.vault.conceal(url), "snapshot": last_snapshot, **gap}
            )

    def add_found(self, log: LogTransaction, database: Entry, url: str) -> None:
        """It may come with an earlier run's snapshot, which only saves reading again what has not changed."""
        database |= {"url": self._ledger.vault.conceal(url), FOUND: True}
        try:
            if self._is_known_by_another_name(log.state, url):
                return
            database["snapshot"] = self._snapshot(database, log.offset)
        except Exception as error:
            if explain(error).code in TOO_LARGE:
                return set_unprotected(log.state, database["name"], self._why(error))
            gap = {UNREAD: self._why(error), _GAP: asdict(Gap(began_in_run=False))}
            database |= {"snapshot": None, **gap}
        self._enter(log.state, database)

    def remove(self, log: LogTransaction, name: str) -> None:
        """Cut first, where its changes count."""
        if database := entry_in(log.state, name):
            if (gap := _gap_of(database)) and gap.checkpoint is not None:
                self._add(log, [_lost(database, database[UNREAD])], None)
            log.state.databases = [each for each in log.state.databases or () if each is not database] or None

    def url_of(self, database: Entry) -> str:
        return self._ledger.vault.reveal(database["url"])

    def start_counting(self, log: LogTransaction) -> None:
        """What has changed since the last look is not the run's."""
        self._add(log, self._look_at(log.state, log.state.databases, log.offset, counted=False), None)

    def cut(self, log: LogTransaction, label: str | None, call: str | None = None, doubtful: bool = False) -> None:
        self._add(log, self._look_at(log.state, log.state.databases, log.offset, True, doubtful), label, call)

    def cut_found(self, log: LogTransaction) -> None:
        found = [each for each in log.state.databases or () if FOUND in each]
        self._add(log, self._look_at(log.state, found, log.offset, counted=True), log.state.label)

    def close_gaps(self, log: LogTransaction) -> None:
        """While no change counts, record those that the run may have left in a database that is back."""
        self._add(log, self._look_at(log.state, with_open_gaps(log.state), log.offset, counted=False), None)

    def changes_so_far(self, state: LogState, counted: bool, doubtful: bool = False) -> list[Change]:
        """What `cut` would record, or else `close_gaps`."""
        state = deepcopy(state)
        return self._look_at(state, state.databases if counted else with_open_gaps(state), 0, counted, doubtful)

    def check_readable(self, name: str, state: LogState) -> None:
        if (database := entry_in(state, name)) and UNREAD in database:
            self._snapshot(dict(database), 0)

    def refuse_if_unread(self, state: LogState) -> None:
        for each in state.databases or ():
            if FOUND not in each and (gap := _gap_of(each)) and gap.began_in_run:
                reason = f"No rollback could return {each['name']} to this point. {each[UNREAD]}"
                raise TakebackError("unreachable", reason)

    def _is_known_by_another_name(self, state: LogState, url: str) -> bool:
        """Such as a tracked one on `localhost`, which is found on 127.0.0.1."""
        from takeback.effects.tracking import found_databases

        known = {identity_of(each) for each in state.databases or () if FOUND not in each} - {None}
        return bool(known) and found_databases.identity_at(url) in known

    def _enter(self, state: LogState, database: Entry) -> None:
        state.databases = [*(state.databases or ()), database]
        _note_protection(state, database)

    def _look_at(
        self, state: LogState, databases: list[Entry] | None, offset: int, counted: bool, doubtful: bool = False
    ) -> list[Change]:
        """Brings the entries up to date. The time since the last look was the run's if it is `counted`."""
        changes: list[Change] = []
        for database in databases or ():
            earlier, gap = dict(database), _gap_of(database)
            if gap and doubtful:
                gap.shared = True
            try:
                database["snapshot"] = self._snapshot(database, offset)
            except Exception as error:
                database[UNREAD] = self._why(error)
                changes += _missed(state, database, gap or Gap(began_in_run=counted, shared=doubtful), counted)
            else:
                database.pop(UNREAD, None)
                database.pop(_GAP, None)
                changes += self._changes(earlier, database, gap, counted, doubtful)
            _note_protection(state, database)
        return changes

    def _changes(self, earlier: Entry, database: Entry, gap: Gap | None, counted: bool, doubtful: bool) -> list[Change]:
        """Where they are not known, an effect stands for them, so that no rollback claims that it is back."""
        before, after, url = earlier["snapshot"], database["snapshot"], self.url_of(database)
        if before == after or not (counted or gap):
            return []
        engine = engine_of(url)
        if gap:
            whose = gap.whose(
                counted,
                lambda moment: _is_known(lambda: engine.is_unwritten_since(url, moment)),
                lambda: _is_known(lambda: engine.is_empty(url)),
            )
            if whose == "others":
                return []
            doubtful = whose == "either"
        if before is None:
            return [_lost(database, "It had been out of reach when these changes began.")]
        try:
            effect = engine.changes(self._ledger_for(database), url, before, after)
            changes = [Change(database["name"], effect, doubtful)] if effect else []
            if FOUND in database:
                from takeback.effects.tracking import found_databases

                changes = found_databases.unjournaled(self._ledger_for(database), earlier, database, effect)
        except Exception as error:
            return [_lost(database, self._why(error))]
        return [replace(each, after_gap=gap is not None) for each in changes]

    def _add(self, log: LogTransaction, changes: list[Change], cause: str | None, call: str | None = None) -> None:
        for each in changes:
            self._ledger.add_done(log, each.effect, each.label(cause), doubtful=each.doubtful, found=each.found)
            if call:
                log.attribute(call=call)
        for database in log.state.databases or ():
            if UNREAD not in database:
                _withdraw_warning(log, database)

    def _snapshot(self, database: Entry, offset: int) -> Any:
        url = self.url_of(database)
        if FOUND in database:
            from takeback.effects.tracking import found_databases

            return found_databases.snapshot(self._ledger_for(database), url, database, offset)
        return engine_of(url).snapshot(self._ledger, url, database["snapshot"])

    def _ledger_for(self, database: Entry) -> Ledger:
        return self._ledger.local if FOUND in database else self._ledger

    def _why(self, error: Exception) -> str:
        return self._ledger.clean(explain(error).reason)


def entry_in(state: LogState, name: str) -> Entry | None:
    return next((each for each in state.databases or () if each["name"] == name), None)


def identity_of(database: Entry) -> str | None:
    """The same under each of its names."""
    return database["snapshot"].get("identity") if database["snapshot"] else None


def unread(state: LogState) -> dict[str, str]:
    return {each["name"]: each[UNREAD] for each in state.databases or () if UNREAD in each}


def found_in(state: LogState) -> set[str]:
    return {each["name"] for each in state.databases or () if FOUND in each}


def with_open_gaps(state: LogState) -> list[Entry]:
    """Those that the run may have changed since they could last be read."""
    return [each for each in state.databases or () if (gap := _gap_of(each)) and gap.counted_until is not None]


def set_unprotected(state: LogState, name: str, why: str | None) -> None:
    reasons = {each["name"]: each["why"] for each in state.unprotected_databases or ()} | {name: why}
    state.unprotected_databases = [{"name": each, "why": text} for each, text in reasons.items() if text] or None


def label_of(name: str, cause: str | None) -> str:
    return f"Changes in {name}" + (f", by: {cause}" if cause else "")


def warn_unprotected(log: LogTransaction, name: str, why: str) -> None:
    """The warning is withdrawn once the database can be read."""
    log.add("noticed", text=(text := clean(f"{name} is not protected: {why}")))
    if database := entry_in(log.state, name):
        database[_WARNING] = text


def _withdraw_warning(log: LogTransaction, database: Entry) -> None:
    if warning := database.pop(_WARNING, None):
        text = f"{database['name']} could not be read at the start. It is protected from when it could."
        log.add("noticed", text=clean(text), replaces=warning)


def _note_protection(state: LogState, database: Entry) -> None:
    set_unprotected(state, database["name"], None if database["snapshot"] else database.get(UNREAD))


def _gap_of(database: Entry) -> Gap | None:
    if _GAP in database:
        return Gap(**database[_GAP])
    return Gap(began_in_run=True, counted_until=0, tried_at=0, checkpoint=0) if UNREAD in database else None


def _missed(state: LogState, database: Entry, gap: Gap, counted: bool) -> list[Change]:
    """An action stands for the gap after each checkpoint, so that no rollback over a part of it is complete.

    For a found database there is one only if it went away in the run's time. Else a stopped server would fail them all.
    """
    from takeback.effects.sql.unrecorded import Unread

    if FOUND in database:
        is_due = gap.began_in_run and gap.checkpoint is None
    else:
        is_due = counted and gap.checkpoint != state.checkpoints
    gap.extend(counted)
    gap.checkpoint = state.checkpoints if is_due else gap.checkpoint
    database[_GAP] = asdict(gap)
    return [Change(database["name"], Unread(database=database["name"]), is_outage=True)] if is_due else []


def _lost(database: Entry, why: str) -> Change:
    from takeback.effects.sql.unrecorded import Unrecorded

    return Change(database["name"], Unrecorded(database=database["name"], why=why))


def _is_known(ask: Callable[[], bool]) -> bool:
    try:
        return ask()
    except Exception:
        return False
