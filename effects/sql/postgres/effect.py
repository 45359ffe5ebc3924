"""A committed transaction, or what changed in a tracked database between two snapshots."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors
from pydantic import BaseModel, TypeAdapter

from takeback.contract.errors import TakebackError
from takeback.effects.effect import Effect, Stuck
from takeback.effects.site import Site
from takeback.effects.sql.postgres import restore, triggers, wording
from takeback.effects.sql.postgres.address import connect, message_of
from takeback.effects.sql.postgres.model import Step, inverse
from takeback.effects.sql.postgres.rows import Shelf
from takeback.effects.sql.postgres.wire import SET_SETTINGS, OwnWire, literal
from takeback.store.durable import locked, read_json, write_json

LOCK_PATIENCE = "5s"
ATTEMPTS = 3
_MOST_TABLES_IN_THE_JOURNAL = 8
_PASSING = (errors.LockNotAvailable, errors.DeadlockDetected, errors.SerializationFailure)
_BEGIN = f"begin; {SET_SETTINGS} set constraints all immediate; set local work_mem = '64MB'"
STARTED = "extract(epoch from pg_catalog.pg_postmaster_start_time())::text"


class Stored(BaseModel):
    """Steps, here or in a blob."""

    steps: list[Step] = []
    blob: str | None = None

    @classmethod
    def of(cls, shelf: Shelf, steps: list[Step]) -> "Stored":
        small = len(steps) == 1 and not steps[0].things and len(steps[0].tables) <= _MOST_TABLES_IN_THE_JOURNAL
        blob = None if small or not steps else shelf.blobs.put(TypeAdapter(list[Step]).dump_json(steps), True).hex()
        shelf.commit()
        return cls.model_construct(steps=[] if blob else steps, blob=blob)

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
    wire: OwnWire
    blind: bool = False


class PostgresChange(Effect):
    kind = "sql.postgres"
    can_redo = True

    database: str
    url: str
    """A reference into the vault."""
    what: str
    change: Stored = Stored()
    commit: Commit | None = None
    why_irreversible: str | None = None

    @property
    def summary(self) -> str:
        return f"{self.what} ({self.database.rpartition('/')[2]})"

    @property
    def irreversible(self) -> str | None:
        return self.why_irreversible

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
            with connect(url) as wire:
                wire.run(f"{_BEGIN}; set local lock_timeout = '1s'")
                yield _Rehearsing(wire)

        with Shelf(site.ledger.home) as shelf, _explained():
            stage = site.rehearsal.shared(f"{self.kind} {url}", rehearsing)
            state = self._state(site, stage.wire, shelf)
            steps = inverse(state.last.read(shelf)) if state.in_effect != site.redoing else []
            try:
                with stage.wire.savepoint():
                    for step in [] if stage.blind else steps:
                        restore.apply(stage.wire, shelf, step, site.force)
            except _PASSING:
                stage.blind = True
            lines = [f"{self.database}: {wording.plan(steps) or 'nothing is left to do'}"]
            return lines + ["It could not be tried out, because another session holds locks."] * stage.blind

    def revert(self, site: Site) -> str | None:
        return self._move(site, in_effect=False)

    def redo(self, site: Site) -> str | None:
        return self._move(site, in_effect=True)

    def _move(self, site: Site, in_effect: bool) -> str | None:
        with locked(site.folder / "lock"), _explained():
            for pause in range(1, ATTEMPTS):
                try:
                    return self._attempt(site, in_effect)
                except (*_PASSING, TakebackError, psycopg.OperationalError) as error:
                    if isinstance(error, TakebackError) and error.code != "unreachable":
                        raise
                    time.sleep(0.2 * pause)
            return self._attempt(site, in_effect)

    def _attempt(self, site: Site, in_effect: bool) -> str | None:
        with connect(site.ledger.vault.reveal(self.url)) as wire, Shelf(site.ledger.home) as shelf:
            wire.run(f"{_BEGIN}; set local lock_timeout = {literal(LOCK_PATIENCE)}")
            state = self._state(site, wire, shelf)
            steps = inverse(state.last.read(shelf))
            if state.in_effect != in_effect and steps:
                done = Stored.of(shelf, [restore.apply(wire, shelf, step, site.force) for step in steps])
                xid, started = wire.json(f"select json_build_array(pg_current_xact_id()::text, {STARTED})")
                commit = Commit(xid=xid, server_started=started)
                state = _State(in_effect=in_effect, last=done, commit=commit, otherwise=state)
                write_json(site.folder / "state.json", state.model_dump(mode="json"))
            wire.run("commit")
            settled = _State(in_effect=in_effect, last=state.last)
            write_json(site.folder / "state.json", settled.model_dump(mode="json"), durable=bool(steps))
            with suppress(psycopg.Error):
                triggers.remove(wire, patience="100ms")
        return None if steps else "Its transaction was never committed."

    def _state(self, site: Site, wire: OwnWire, shelf: Shelf) -> _State:
        if known := read_json(site.folder / "state.json"):
            state = _State.model_validate(known)
        else:
            never = _State(in_effect=False, last=Stored())
            doubt = self.commit if site.outcome == "unknown" else None
            state = _State(in_effect=True, last=self.change, commit=doubt, otherwise=never)
        if state.commit and state.otherwise and not _committed(wire, shelf, state.commit, state.last.read(shelf)):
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
            triggers.remove(wire, patience="2s")


def _committed(wire: OwnWire, shelf: Shelf, commit: Commit, steps: list[Step]) -> bool:
    xid, deadline = f"{literal(commit.xid)}::xid8", time.monotonic() + 10
    asked = f"case when {xid} < pg_snapshot_xmax(pg_current_snapshot()) or same then pg_xact_status({xid}) end"
    query = (
        f"select json_build_array({asked}, same) from (select {STARTED} = {literal(commit.server_started)}) q (same)"
    )
    while (answer := wire.json(query))[0] == "in progress" and answer[1]:
        if time.monotonic() > deadline:
            raise Stuck("Its transaction is still open on the server. Try again when it has ended.")
        time.sleep(0.05)
    if answer[0] and answer[1]:
        return bool(answer[0] == "committed")
    # A server that crashed may have given that number out again, so the data must agree.
    if answer[0] == "committed" and _fits(wire, shelf, inverse(steps)):
        return True
    if _fits(wire, shelf, steps):
        return answer[0] != "aborted" and _fits(wire, shelf, inverse(steps)) and _undecided()
    return answer[0] != "aborted" and (_fits(wire, shelf, inverse(steps)) or _undecided())


def _fits(wire: OwnWire, shelf: Shelf, steps: list[Step]) -> bool:
    with suppress(Stuck, psycopg.IntegrityError), wire.savepoint(keep=False):
        for step in steps:
            restore.apply(wire, shelf, step, force=False)
        return True
    return False


def _undecided() -> Any:
    raise Stuck("The server has restarted, and neither it nor the rows tell whether the transaction was committed.")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable:
        raise Stuck("Another session holds a lock that this needs. End its transaction, and try again.") from None
    except psycopg.IntegrityError as error:
        raise Stuck(f"What others have written since is in the way: {message_of(error)}") from None
    except psycopg.Error as error:
        raise Stuck(f"PostgreSQL refused it: {message_of(error)}") from None
