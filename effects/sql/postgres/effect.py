"""The effect of a committed transaction, or of what changed in a tracked database between two snapshots."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

import psycopg
from psycopg import errors
from pydantic import BaseModel, TypeAdapter

from takeback.contract.errors import TakebackError
from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Partly, Stuck, Unavailable
from takeback.effects.sql.overwritten import Overwritten
from takeback.effects.sql.postgres import change_locale, describe, triggers, unavailability
from takeback.effects.sql.postgres.address import (
    STARTED,
    connect,
    connect_beside,
    exists,
    message_of,
    parameters_of,
    wait_for_pooler,
)
from takeback.effects.sql.postgres.dump import extra_entries
from takeback.effects.sql.postgres.model import Delta, inverse
from takeback.effects.sql.postgres.query_runner import SET_SETTINGS, OwnRunner, literal
from takeback.effects.sql.postgres.restore import create_database, database
from takeback.effects.sql.postgres.restore.force import apply_noting_losses
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked

LOCK_TIMEOUT = 5.0
ATTEMPTS = 3
_MOST_TABLES_IN_THE_JOURNAL = 8
_TRANSIENT = (errors.LockNotAvailable, errors.DeadlockDetected, errors.SerializationFailure)
_BEGIN = f"begin read write; {SET_SETTINGS} set constraints all immediate; set local work_mem = '64MB'"


@cache
def _delta_lists() -> TypeAdapter[list[Delta]]:
    return TypeAdapter(list[Delta])


class StoredDeltas(BaseModel):
    """Deltas as they are stored: inline, or in a blob."""

    steps: list[Delta] = []
    """The deltas, under their stored name."""
    blob: str | None = None

    @classmethod
    def of(cls, store: PostgresRowStore, deltas: list[Delta]) -> "StoredDeltas":
        small = (
            len(deltas) == 1
            and not (deltas[0].things or deltas[0].missed or deltas[0].displaced)
            and len(deltas[0].tables) <= _MOST_TABLES_IN_THE_JOURNAL
        )
        blob = None if small or not deltas else store.blobs.put(_delta_lists().dump_json(deltas), True).hex()
        store.commit()
        return cls(steps=[] if blob else deltas, blob=blob)

    def read(self, store: PostgresRowStore) -> list[Delta]:
        if self.blob is None:
            return self.steps
        return _delta_lists().validate_json(store.blobs.get(bytes.fromhex(self.blob)))


class PendingCommit(BaseModel):
    """A transaction by which to ask the server about its outcome.

    The server remembers whether a transaction was committed, so we keep nothing of our own there.
    """

    xid: str
    server_started: str


class _State(BaseModel):
    in_effect: bool
    last: StoredDeltas
    """The deltas that led here, whose inverse is the next revert or redo."""
    commit: PendingCommit | None = None
    """While it is not known to have been committed."""
    otherwise: "_State | None" = None


@dataclass
class _Preview:
    db: OwnRunner | None
    blind: str | None = None
    """Why nothing more can be tried out."""


class PostgresEffect(Effect):
    kind = "sql.postgres"
    can_redo = True

    database: str
    url: str
    """A reference into the vault."""
    what: str
    change: StoredDeltas = StoredDeltas()
    commit: PendingCommit | None = None
    assigned: tuple[str, ...] = ()
    """The columns that it is known to have set to plain values."""
    why_irreversible: str | None = None
    recreate: str | None = None
    """The statement that makes the database, if the action dropped it and release 0.3 stored its snapshot."""
    locales: tuple[str | None, str | None] | None = None
    """The database's before and after, if they differ. None where it was not there."""
    schema_differs: bool = False
    only_sequences: bool = False
    stands: bool = True
    """Whether it is in effect before its first revert or redo. A part of one may begin as reverted."""

    @property
    def summary(self) -> str:
        return f"{self.what} ({self.database.rpartition('/')[2]})"

    @property
    def irreversible(self) -> str | None:
        return self.why_irreversible

    @property
    def alters_schema(self) -> bool:
        return self.schema_differs

    @property
    def only_moves_sequences(self) -> bool:
        return self.only_sequences

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        # All of it, since keys and triggers tie its tables together. Its server may go by several names.
        return [["postgres", self.database.rpartition("/")[2]]]

    @property
    def compares_first(self) -> bool:
        return True

    def describe(self, site: Site) -> Iterable[str]:
        yield f"{self.database}: {self.what}"
        with PostgresRowStore(site.recorder.home) as store:
            yield from describe.diff(store, self.change.read(store))

    def check(self, site: Site) -> Sequence[str]:
        """Try the revert or redo out, in a transaction that is never committed."""
        assert site.preview
        url = site.recorder.vault.reveal(self.url)

        @contextmanager
        def previewing() -> Iterator[_Preview]:
            if self._may_be_gone and not exists(url):
                yield _Preview(None, "the database has to be made first")
                return
            with connect(url) as db:
                db.run(f"{_BEGIN}; set local lock_timeout = '1s'")
                yield _Preview(db)

        with PostgresRowStore(site.recorder.home) as store, _explained():
            done: list[Delta] = []
            preview = site.preview.shared(f"{self.kind} {url}", previewing)
            deltas = self.change.read(store) if site.redoing else inverse(self.change.read(store))
            overwritten = Overwritten(self.assigned)
            if db := preview.db:
                state = self._state(site, db, store)
                deltas = inverse(state.last.read(store)) if state.in_effect != site.redoing else []
                try:
                    with db.savepoint():
                        for delta in [] if preview.blind else deltas:
                            done.append(apply_noting_losses(db, store, _in_any_locale(delta), site.force, overwritten))
                        overwritten.confirm(site)
                except _TRANSIENT:
                    preview.blind = "another session holds locks"
            if missed := _missed(done):
                raise Stuck(f"{'All else would be restored, but not' if any(done) else 'It cannot restore'} {missed}.")
            lines = [f"{self.database}: {describe.plan(deltas, store) or 'nothing is left to do'}", *overwritten.lines]
            lines += [f"It drops or changes what others have made: {theirs}."] if (theirs := _displaced(done)) else []
            return [*lines, f"It could not be tried out, because {preview.blind}."] if preview.blind else lines

    def revert(self, site: Site) -> str | None:
        return self._revert_or_redo(site, in_effect=False)

    def redo(self, site: Site) -> str | None:
        return self._revert_or_redo(site, in_effect=True)

    def _revert_or_redo(self, site: Site, in_effect: bool) -> str | None:
        with locked(site.folder / "lock"), _explained():
            deadline = time.monotonic() + ATTEMPTS * LOCK_TIMEOUT
            failures = 0
            while True:
                try:
                    return self._attempt(site, in_effect)
                except (*_TRANSIENT, TakebackError, psycopg.OperationalError) as error:
                    if isinstance(error, TakebackError) and error.code != "unreachable":
                        raise
                    # A lock is given up at once where waiting for it would keep readers out of other tables.
                    keeps_waiting = isinstance(error, errors.LockNotAvailable) and time.monotonic() < deadline
                    if (failures := failures + 1) >= ATTEMPTS and not keeps_waiting:
                        if isinstance(error, TakebackError) and unavailability.may_pass(error.__context__):
                            raise Unavailable(error.reason) from None
                        raise
                    time.sleep(0.2 * min(failures, ATTEMPTS))

    def _attempt(self, site: Site, in_effect: bool) -> str | None:
        url = site.recorder.vault.reveal(self.url)
        excuse = self._make_database(site, url, in_effect)
        with connect(url) as db, PostgresRowStore(site.recorder.home) as store:
            db.run(f"{_BEGIN}; set local lock_timeout = {round(LOCK_TIMEOUT * 1000)}")
            state = self._state(site, db, store)
            deltas = inverse(state.last.read(store))
            overwritten = Overwritten(self.assigned)
            if state.in_effect != in_effect and deltas:
                made = [apply_noting_losses(db, store, delta, site.force, overwritten) for delta in deltas]
                overwritten.confirm(site)
                if not any(made) and (missed := _missed(made)):
                    raise Stuck(f"It cannot restore {missed}.{excuse}")
                done = StoredDeltas.of(store, made)
                xid, started = db.json(f"select json_build_array(pg_current_xact_id()::text, {STARTED})")
                commit = PendingCommit(xid=xid, server_started=started)
                state = _State(in_effect=in_effect, last=done, commit=commit, otherwise=state)
                write_json(site.folder / "state.json", state.model_dump(mode="json"))
            db.run("commit")
            settled = _State(in_effect=in_effect, last=state.last)
            write_json(site.folder / "state.json", settled.model_dump(mode="json"), durable=bool(deltas))
            with suppress(psycopg.Error):
                triggers.remove(db, timeout=0.1)
            if missed := _missed(made := state.last.read(store)):
                rest = [delta.rest for delta in made if delta.rest is not None]
                taken = self._part(store, made, in_effect, stands=in_effect)
                why = f"All else was restored, but not {missed}.{excuse}"
                raise Partly(why, taken, self._part(store, rest, in_effect, stands=not in_effect))
        theirs = _displaced(made) and f"what others had made was dropped or changed, and is stored: {_displaced(made)}"
        note = "; ".join(filter(None, (theirs, next(iter(overwritten.notes), None)))) or None
        return note if deltas else "Its transaction was never committed."

    @property
    def _may_be_gone(self) -> bool:
        return bool(self.recreate or (self.locales and self.locales[0] and not self.locales[1]))

    def _make_database(self, site: Site, url: str, in_effect: bool) -> str:
        """Make sure that the database is there, with its locale. Returns why it has another, if so."""
        locale = self.locales and self.locales[in_effect]
        if self._may_be_gone and not exists(url):
            with connect_beside(url) as db:
                if self.recreate:
                    db.run(self.recreate)
                elif self.locales and self.locales[0]:
                    made_with = create_database.create_somehow(db, parameters_of(url)["dbname"], self.locales[0])
                    locale = None if made_with == locale else locale
            if db.pooled:
                wait_for_pooler(url)
        if not locale:
            return ""
        with PostgresRowStore(site.recorder.home) as store:
            with connect(url) as db:
                if extra_entries.locale(db) != locale:  # If it is stuck it must change nothing, so try it out.
                    db.run(f"{_BEGIN}; set local lock_timeout = {round(LOCK_TIMEOUT * 1000)}")
                    state = self._state(site, db, store)
                    overwritten = Overwritten(self.assigned)
                    for delta in inverse(state.last.read(store)) if state.in_effect != in_effect else ():
                        apply_noting_losses(db, store, delta, site.force, overwritten)
                    overwritten.confirm(site)
            why = change_locale.ensure(url, store, locale, site.key)
        return f" Another locale needs a new database: {why}" if why else ""

    def _part(self, store: PostgresRowStore, deltas: list[Delta], in_effect: bool, stands: bool) -> "PostgresEffect":
        """An effect for a part of this one, whose `deltas` lead to `in_effect`."""
        forward = inverse(inverse(deltas) if in_effect else deltas)
        locales = next((each.dumps.locales for each in forward if each.dumps), None)
        what = self.what if stands == in_effect else describe.summary(forward, store)
        changed = {"change": StoredDeltas.of(store, forward), "what": what, "locales": locales, "recreate": None}
        return self.model_copy(update={**changed, "stands": stands})

    def _state(self, site: Site, db: OwnRunner, store: PostgresRowStore) -> _State:
        if known := read_json(site.folder / "state.json"):
            state = _State.model_validate(known)
        elif not self.stands:
            state = _State(in_effect=False, last=StoredDeltas.of(store, inverse(self.change.read(store))))
        else:
            never = _State(in_effect=False, last=StoredDeltas())
            pending = self.commit if site.outcome == "unknown" else None
            state = _State(in_effect=True, last=self.change, commit=pending, otherwise=never)
        if state.commit and state.otherwise and not _committed(db, store, state, site.force):
            return state.otherwise
        return _State(in_effect=state.in_effect, last=state.last)


class PostgresTriggers(Effect):
    """A record that has our triggers removed when the run closes, even if it changed nothing. It is no action."""

    kind = "sql.postgres.triggers"

    url: str

    @property
    def summary(self) -> str:
        return "takeback's triggers"

    def check(self, site: Site) -> Sequence[str]:
        return ()

    def revert(self, site: Site) -> None:
        return None

    def forget(self, site: Site) -> None:
        with suppress(TakebackError, psycopg.Error), connect(site.recorder.vault.reveal(self.url)) as db:
            triggers.remove(db, timeout=2)


def _missed(deltas: list[Delta]) -> str:
    return some((line for delta in deltas for line in delta.missed), most=4, separator="; ")


def _displaced(deltas: list[Delta]) -> str:
    return some((name for delta in deltas for name in delta.displaced), most=8)


def _in_any_locale(delta: Delta) -> Delta:
    """The delta without its change of the locale, which no transaction can try out."""
    return replace(delta, dumps=delta.dumps and replace(delta.dumps, locales=None))


def _committed(db: OwnRunner, store: PostgresRowStore, state: _State, force: bool) -> bool:
    assert state.commit
    xid = f"{literal(state.commit.xid)}::xid8"
    deadline = time.monotonic() + 10
    restarted = db.run(f"select {STARTED}") != state.commit.server_started
    if restarted and db.run(f"select 1 where {xid} >= pg_snapshot_xmax(pg_current_snapshot())"):
        return False
    while (status := db.run(f"select pg_xact_status({xid})")) == "in progress" and not restarted:
        if time.monotonic() > deadline:
            raise Unavailable("Its transaction is still open on the server. Try again when it has ended.")
        time.sleep(0.05)
    xid_may_be_reused = restarted and status == "committed"
    if status and not xid_may_be_reused:
        return status == "committed"
    # The server has forgotten, or has restarted and may have given that number out again. The data decide.
    deltas = state.last.read(store)
    made = _fits(db, store, inverse(deltas))
    not_made = _fits(db, store, deltas)
    if made and not_made and not force:
        raise Stuck("Neither the server nor the rows tell whether it was committed. --force takes it that it was.")
    return made or (state.in_effect and not not_made)


def _fits(db: OwnRunner, store: PostgresRowStore, deltas: list[Delta]) -> bool:
    with suppress(Stuck, psycopg.IntegrityError), db.savepoint(keep=False):
        for delta in deltas:
            database.apply(db, store, delta, force=False)
        return True
    return False


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable:
        reason = "Another session holds a lock that this needs. End its transaction, and try again."
        raise Unavailable(reason) from None
    except errors.OutOfMemory as error:
        raise Stuck(f"PostgreSQL refused it: {message_of(error)} {error.diag.message_hint or ''}".strip()) from None
    except psycopg.IntegrityError as error:
        raise Stuck(f"What others have written since is in the way: {message_of(error)}") from None
    except psycopg.Error as error:
        failure = Unavailable if unavailability.may_pass(error) else Stuck
        raise failure(f"PostgreSQL refused it: {message_of(error)}") from None
