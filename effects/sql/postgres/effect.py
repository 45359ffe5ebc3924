"""A committed transaction, or what changed in a tracked database between two snapshots."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import psycopg
from psycopg import errors
from pydantic import BaseModel, TypeAdapter

from takeback.contract.errors import TakebackError
from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Partly, Stuck
from takeback.effects.sql.overwritten import Overwritten
from takeback.effects.sql.postgres import describe as wording
from takeback.effects.sql.postgres import triggers
from takeback.effects.sql.postgres.address import (
    connect,
    connect_beside,
    exists,
    message_of,
    parameters_of,
    wait_for_pooler,
)
from takeback.effects.sql.postgres.dump import extra_entries
from takeback.effects.sql.postgres.model import Step, inverse
from takeback.effects.sql.postgres.restore import create_database
from takeback.effects.sql.postgres.restore import database as restore
from takeback.effects.sql.postgres.restore import force as forcing
from takeback.effects.sql.postgres.rows import Shelf
from takeback.effects.sql.postgres.wire import SET_SETTINGS, OwnWire, literal
from takeback.store.system.atomic_files import locked, read_json, write_json

LOCK_PATIENCE = 5.0
ATTEMPTS = 3
_MOST_TABLES_IN_THE_JOURNAL = 8
_PASSING = (errors.LockNotAvailable, errors.DeadlockDetected, errors.SerializationFailure)
_BEGIN = f"begin read write; {SET_SETTINGS} set constraints all immediate; set local work_mem = '64MB'"
STARTED = "extract(epoch from pg_catalog.pg_postmaster_start_time())::text"


class Stored(BaseModel):
    """Steps, here or in a blob."""

    steps: list[Step] = []
    blob: str | None = None

    @classmethod
    def of(cls, shelf: Shelf, steps: list[Step]) -> "Stored":
        small = (
            len(steps) == 1
            and not (steps[0].things or steps[0].missed or steps[0].displaced)
            and len(steps[0].tables) <= _MOST_TABLES_IN_THE_JOURNAL
        )
        blob = None if small or not steps else shelf.blobs.put(TypeAdapter(list[Step]).dump_json(steps), True).hex()
        shelf.commit()
        return cls(steps=[] if blob else steps, blob=blob)

    def read(self, shelf: Shelf) -> list[Step]:
        if self.blob is None:
            return self.steps
        return TypeAdapter(list[Step]).validate_json(shelf.blobs.get(bytes.fromhex(self.blob)))


class Commit(BaseModel):
    """The server remembers whether a transaction was committed, so we keep nothing of our own there."""

    xid: str
    server_started: str


class _State(BaseModel):
    in_effect: bool
    last: Stored
    """The steps that led here, whose inverse is the next move."""
    commit: Commit | None = None
    """While it is not known to have been committed."""
    otherwise: "_State | None" = None


@dataclass
class _Rehearsing:
    wire: OwnWire | None
    blind: str | None = None
    """Why nothing more can be tried out."""


class PostgresChange(Effect):
    kind = "sql.postgres"
    can_redo = True

    database: str
    url: str
    """A reference into the vault."""
    what: str
    change: Stored = Stored()
    commit: Commit | None = None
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
    """Before its first move. A part of one that was moved may begin as reverted."""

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

    def describe(self, site: Site) -> Iterable[str]:
        yield f"{self.database}: {self.what}"
        with Shelf(site.ledger.home) as shelf:
            yield from wording.diff(shelf, self.change.read(shelf))

    def check(self, site: Site) -> Sequence[str]:
        """It makes the move, in a transaction that is never committed."""
        assert site.rehearsal
        url = site.ledger.vault.reveal(self.url)

        @contextmanager
        def rehearsing() -> Iterator[_Rehearsing]:
            if self._may_be_gone and not exists(url):
                yield _Rehearsing(None, "the database has to be made first")
                return
            with connect(url) as wire:
                wire.run(f"{_BEGIN}; set local lock_timeout = '1s'")
                yield _Rehearsing(wire)

        with Shelf(site.ledger.home) as shelf, _explained():
            done: list[Step] = []
            stage = site.rehearsal.shared(f"{self.kind} {url}", rehearsing)
            steps = self.change.read(shelf) if site.redoing else inverse(self.change.read(shelf))
            overwritten = Overwritten(self.assigned)
            if wire := stage.wire:
                state = self._state(site, wire, shelf)
                steps = inverse(state.last.read(shelf)) if state.in_effect != site.redoing else []
                try:
                    with wire.savepoint():
                        for step in [] if stage.blind else steps:
                            done.append(forcing.apply(wire, shelf, _in_any_locale(step), site.force, overwritten))
                        overwritten.confirm(site)
                except _PASSING:
                    stage.blind = "another session holds locks"
            if missed := _missed(done):
                raise Stuck(f"{'All else would be restored, but not' if any(done) else 'It cannot restore'} {missed}.")
            lines = [f"{self.database}: {wording.plan(steps, shelf) or 'nothing is left to do'}", *overwritten.lines]
            lines += [f"It drops or changes what others have made: {theirs}."] if (theirs := _displaced(done)) else []
            return [*lines, f"It could not be tried out, because {stage.blind}."] if stage.blind else lines

    def revert(self, site: Site) -> str | None:
        return self._move(site, in_effect=False)

    def redo(self, site: Site) -> str | None:
        return self._move(site, in_effect=True)

    def _move(self, site: Site, in_effect: bool) -> str | None:
        with locked(site.folder / "lock"), _explained():
            deadline = time.monotonic() + ATTEMPTS * LOCK_PATIENCE
            failures = 0
            while True:
                try:
                    return self._attempt(site, in_effect)
                except (*_PASSING, TakebackError, psycopg.OperationalError) as error:
                    if isinstance(error, TakebackError) and error.code != "unreachable":
                        raise
                    # A lock is given up at once where waiting for it would keep readers out of other tables.
                    is_patient = isinstance(error, errors.LockNotAvailable) and time.monotonic() < deadline
                    if (failures := failures + 1) >= ATTEMPTS and not is_patient:
                        raise
                    time.sleep(0.2 * min(failures, ATTEMPTS))

    def _attempt(self, site: Site, in_effect: bool) -> str | None:
        url = site.ledger.vault.reveal(self.url)
        excuse = self._make_database(site, url, in_effect)
        with connect(url) as wire, Shelf(site.ledger.home) as shelf:
            wire.run(f"{_BEGIN}; set local lock_timeout = {round(LOCK_PATIENCE * 1000)}")
            state = self._state(site, wire, shelf)
            steps, overwritten = inverse(state.last.read(shelf)), Overwritten(self.assigned)
            if state.in_effect != in_effect and steps:
                made = [forcing.apply(wire, shelf, step, site.force, overwritten) for step in steps]
                overwritten.confirm(site)
                if not any(made) and (missed := _missed(made)):
                    raise Stuck(f"It cannot restore {missed}.{excuse}")
                done = Stored.of(shelf, made)
                xid, started = wire.json(f"select json_build_array(pg_current_xact_id()::text, {STARTED})")
                commit = Commit(xid=xid, server_started=started)
                state = _State(in_effect=in_effect, last=done, commit=commit, otherwise=state)
                write_json(site.folder / "state.json", state.model_dump(mode="json"))
            wire.run("commit")
            settled = _State(in_effect=in_effect, last=state.last)
            write_json(site.folder / "state.json", settled.model_dump(mode="json"), durable=bool(steps))
            with suppress(psycopg.Error):
                triggers.remove(wire, patience=0.1)
            if missed := _missed(made := state.last.read(shelf)):
                rest = [step.rest for step in made if step.rest is not None]
                taken = self._part(shelf, made, in_effect, stands=in_effect)
                why = f"All else was restored, but not {missed}.{excuse}"
                raise Partly(why, taken, self._part(shelf, rest, in_effect, stands=not in_effect))
        theirs = _displaced(made) and f"what others had made was dropped or changed, and is stored: {_displaced(made)}"
        note = "; ".join(filter(None, (theirs, next(iter(overwritten.notes), None)))) or None
        return note if steps else "Its transaction was never committed."

    @property
    def _may_be_gone(self) -> bool:
        return bool(self.recreate or (self.locales and self.locales[0] and not self.locales[1]))

    def _make_database(self, site: Site, url: str, in_effect: bool) -> str:
        """So that it is there, with its locale. Returns why it has another."""
        locale = self.locales and self.locales[in_effect]
        if self._may_be_gone and not exists(url):
            with connect_beside(url) as wire:
                if self.recreate:
                    wire.run(self.recreate)
                elif self.locales and self.locales[0]:
                    made_with = create_database.create_somehow(wire, parameters_of(url)["dbname"], self.locales[0])
                    locale = None if made_with == locale else locale
            if wire.pooled:
                wait_for_pooler(url)
        if not locale:
            return ""
        from takeback.effects.sql.postgres import change_locale

        with Shelf(site.ledger.home) as shelf:
            with connect(url) as wire:
                if (
                    extra_entries.locale(wire) != locale
                ):  # A move that is stuck must change nothing, so it is tried out.
                    wire.run(f"{_BEGIN}; set local lock_timeout = {round(LOCK_PATIENCE * 1000)}")
                    state = self._state(site, wire, shelf)
                    overwritten = Overwritten(self.assigned)
                    for step in inverse(state.last.read(shelf)) if state.in_effect != in_effect else ():
                        forcing.apply(wire, shelf, step, site.force, overwritten)
                    overwritten.confirm(site)
            why = change_locale.ensure(url, shelf, locale, site.key)
        return f" Another locale needs a new database: {why}" if why else ""

    def _part(self, shelf: Shelf, steps: list[Step], in_effect: bool, stands: bool) -> "PostgresChange":
        """`steps` lead to `in_effect`."""
        forward = inverse(inverse(steps) if in_effect else steps)
        locales = next((each.dumps.locales for each in forward if each.dumps), None)
        what = self.what if stands == in_effect else wording.summary(forward, shelf)
        changed = {"change": Stored.of(shelf, forward), "what": what, "locales": locales, "recreate": None}
        return self.model_copy(update={**changed, "stands": stands})

    def _state(self, site: Site, wire: OwnWire, shelf: Shelf) -> _State:
        if known := read_json(site.folder / "state.json"):
            state = _State.model_validate(known)
        elif not self.stands:
            state = _State(in_effect=False, last=Stored.of(shelf, inverse(self.change.read(shelf))))
        else:
            never = _State(in_effect=False, last=Stored())
            doubt = self.commit if site.outcome == "unknown" else None
            state = _State(in_effect=True, last=self.change, commit=doubt, otherwise=never)
        if state.commit and state.otherwise and not _committed(wire, shelf, state, site.force):
            return state.otherwise
        return _State(in_effect=state.in_effect, last=state.last)


class PostgresTriggers(Effect):
    """No action: it only has our triggers removed when the run closes, even if the run changed nothing."""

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
        with suppress(TakebackError, psycopg.Error), connect(site.ledger.vault.reveal(self.url)) as wire:
            triggers.remove(wire, patience=2)


def _missed(steps: list[Step]) -> str:
    return some((line for step in steps for line in step.missed), most=4, separator="; ")


def _displaced(steps: list[Step]) -> str:
    return some((name for step in steps for name in step.displaced), most=8)


def _in_any_locale(step: Step) -> Step:
    """No transaction can try out a change of the locale."""
    return replace(step, dumps=step.dumps and replace(step.dumps, locales=None))


def _committed(wire: OwnWire, shelf: Shelf, state: _State, force: bool) -> bool:
    assert state.commit
    xid, deadline = f"{literal(state.commit.xid)}::xid8", time.monotonic() + 10
    restarted = wire.run(f"select {STARTED}") != state.commit.server_started
    if restarted and wire.run(f"select 1 where {xid} >= pg_snapshot_xmax(pg_current_snapshot())"):
        return False
    while (status := wire.run(f"select pg_xact_status({xid})")) == "in progress" and not restarted:
        if time.monotonic() > deadline:
            raise Stuck("Its transaction is still open on the server. Try again when it has ended.")
        time.sleep(0.05)
    if status and not (restarted and status == "committed"):
        return status == "committed"
    # The server has forgotten, or has restarted and may have given that number out again. The data decide.
    steps = state.last.read(shelf)
    made, not_made = _fits(wire, shelf, inverse(steps)), _fits(wire, shelf, steps)
    if made and not_made and not force:
        raise Stuck("Neither the server nor the rows tell whether it was committed. --force takes it that it was.")
    return made or (state.in_effect and not not_made)


def _fits(wire: OwnWire, shelf: Shelf, steps: list[Step]) -> bool:
    with suppress(Stuck, psycopg.IntegrityError), wire.savepoint(keep=False):
        for step in steps:
            restore.apply(wire, shelf, step, force=False)
        return True
    return False


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable:
        raise Stuck("Another session holds a lock that this needs. End its transaction, and try again.") from None
    except errors.OutOfMemory as error:
        raise Stuck(f"PostgreSQL refused it: {message_of(error)} {error.diag.message_hint or ''}".strip()) from None
    except psycopg.IntegrityError as error:
        raise Stuck(f"What others have written since is in the way: {message_of(error)}") from None
    except psycopg.Error as error:
        raise Stuck(f"PostgreSQL refused it: {message_of(error)}") from None
