"""Journaling a tracked connection's transactions, whatever the driver."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.recorder import EffectRecorder, OpenEffect, current
from takeback.effects.sql.assignments import Assignments
from takeback.effects.sql.postgres import describe, triggers
from takeback.effects.sql.postgres.address import POOLER_TIMEOUT, connect, name_of
from takeback.effects.sql.postgres.compare import SchemaComparison
from takeback.effects.sql.postgres.connection.capture import CapturedStatement, PostgresCapture, TableImages
from takeback.effects.sql.postgres.connection.schema_capture import Irreversible, Migration, images_of, without_others
from takeback.effects.sql.postgres.connection.statements import PostgresStatement, split
from takeback.effects.sql.postgres.connection.trigger_sync import Missing, TriggerSync
from takeback.effects.sql.postgres.effect import PendingCommit, PostgresEffect, StoredDeltas
from takeback.effects.sql.postgres.model import Delta, TableImage
from takeback.effects.sql.postgres.query_runner import FAILED, IDLE, OPEN, QueryRunner
from takeback.effects.sql.postgres.schema import PostgresSchema

_BEYOND = "it changes a large object, a role, or a setting of the server."


class PostgresSession:
    def __init__(self, db: QueryRunner, url: str, irreversible: bool) -> None:
        self.db, self.url, self.irreversible = db, url, irreversible
        self._name = name_of(url)
        self._sync = TriggerSync(db, url)
        self._capture: PostgresCapture | None = None
        self._gate: EffectRecorder | None = None
        """For a transaction that is not captured, because it only reads or the run has snapshots of the database."""
        self._rewound = False
        self._statements: list[str] = []
        self._assignments = Assignments()
        self._last_images: dict[int, tuple[TableImage, TableImage] | None] = {}
        self._last_locked: object = None
        """The answer from which those were last brought up to date."""
        self._can_predict = True
        """False once rows have been undone or added unseen, as by a function's exception block."""

    def receive(self, message: str) -> None:
        if self._capture:
            self._capture.receive(message)

    def around(self, statement: PostgresStatement, begin: str | None) -> Iterator[None]:
        """Capture one statement.

        Yields once, for the driver's own call. `begin` starts a transaction, and is None in autocommit.
        """
        idle = self.db.status == IDLE
        kind = statement.kind
        if idle:
            self._forget()
        recorder = current() or (self._capture.recorder if self._capture else None)
        if kind == "commit":
            yield from self._around_commit()
        elif kind in ("rollback", "rewind") or recorder is None or self.db.status == FAILED:
            self._rewound |= kind == "rewind"
            yield
            if kind == "rollback":
                self._forget()
        elif kind in ("begin", "quiet"):
            if idle and (begin or kind == "begin"):
                self._sync.prepare(recorder)
            if self._capture and statement.words[:2] == ("reset", "all"):
                reason = "RESET ALL would end the capture of this transaction. Run it before or after."
                raise TakebackError("unsupported", reason)
            yield
        elif statement.words[:2] == ("prepare", "transaction"):
            raise TakebackError("unsupported", "A two-phase commit cannot be tracked.")
        elif kind == "beyond" and not self.irreversible:
            raise _refusal(statement.why)
        elif kind == "beyond" and idle and begin is None:
            with recorder.begin(
                self._effect(recorder, [], StoredDeltas(), None, statement.why), _label(statement.text)
            ):
                yield
        elif idle and begin is None:
            with self._all_or_nothing():
                yield from self._captured(recorder, statement, "BEGIN")
        else:
            yield from self._captured(recorder, statement, begin if idle else None)

    running = contextmanager(around)

    @contextmanager
    def script(self, statements: tuple[PostgresStatement, ...], autocommit: bool) -> Iterator[None]:
        """Make one transaction of statements that came in one string, and are run one by one.

        The server would make them atomic.
        """
        if current() and not self.irreversible and (why := next(filter(None, (s.why for s in statements)), None)):
            raise _refusal(why)
        has_own_transaction = (
            not autocommit or self.db.status != IDLE or any(each.kind == "begin" for each in statements)
        )
        if has_own_transaction:
            yield
            return
        with self.running(split("BEGIN")[0], None):
            self.db.run("BEGIN")
        with self._all_or_nothing():
            yield

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Commit or roll back a transaction that the program did not ask for."""
        try:
            yield
        except BaseException:
            self._roll_back()
            raise
        with self.committing():
            self.db.run("COMMIT")

    def _around_commit(self) -> Iterator[None]:
        """Journal the transaction, and yield for its commit.

        If the transaction cannot be journaled, it is rolled back.
        """
        try:
            entry = self._journal() if self.db.status == OPEN else None
        except BaseException:
            self._roll_back()
            raise
        try:
            yield
        except BaseException as error:
            refused = isinstance(error, Exception) and triggers.state_of(error) and self.db.status == IDLE
            if entry:
                entry.nothing_changed() if refused else entry.end("unknown")
            raise
        else:
            # An error here would have the caller repeat what is committed. Without it, the outcome is looked up.
            with suppress(OSError):
                if entry:
                    entry.end(durable=False)
                    if self._capture and self._capture.statements:
                        self._sync.after_migration(entry.site.recorder)
        finally:
            self._forget()

    committing = contextmanager(_around_commit)

    def _forget(self) -> None:
        if self._capture:
            self._capture.close()
            self._statements = []
            self._assignments = Assignments()
        self._capture, self._gate, self._rewound = None, None, False

    def _roll_back(self) -> None:
        with suppress(Exception):
            if self.db.status != IDLE:
                self.db.run("ROLLBACK")
        self._forget()

    def _captured(self, recorder: EffectRecorder, statement: PostgresStatement, begin: str | None) -> Iterator[None]:
        has_begun = self._capture or self._gate
        if self._rewound or not has_begun:
            self._begin(recorder, begin, statement)
        if self._capture and (missing := self._sync.missing(statement)):
            self._add_triggers(recorder, statement, missing, begin)
        capture = self._capture
        count = len(self._capture.items) if self._capture else 0
        if capture is None:
            yield
            return
        if statement.kind == "rows":
            yield
        else:
            with self._migrating(capture, statement):
                yield
        self._assignments.note(statement.text)
        if len(capture.items) != count and len(self._statements) < 2:
            self._statements.append(statement.text)

    def _add_triggers(
        self, recorder: EffectRecorder, statement: PostgresStatement, missing: Missing, begin: str | None
    ) -> None:
        """Put our triggers on the tables that lack them.

        It does so outside the user's transaction if at all possible, because making a trigger keeps other writers out.
        """
        watch = self._sync
        if begin:
            self._forget()
            busy = watch.add_before(missing)
            self._begin(recorder, begin, statement)
            again = watch.missing(statement) if self._capture else None
            if again is None or again.oids <= busy:
                return
            missing = again
        if self._capture and (left := watch.add_beside(missing)):
            self._check_with_server(
                self._capture
            )  # A write that came before its table's triggers must not pass for captured.
            watch.add_within(left)
            self._capture.counts = watch.look()["counts"]

    def _begin(self, recorder: EffectRecorder, begin: str | None, statement: PostgresStatement | None = None) -> None:
        self._rewound = False
        counts = self._sync.begin(recorder, begin, statement)
        if counts == "begun" and self._capture:
            self._capture.xid = None  # The next rows tell how many of the earlier ones are left.
            return
        self._forget()
        if counts[0].isdigit():
            self._capture = PostgresCapture(recorder, counts)
        else:
            self._gate = recorder

    @contextmanager
    def _migrating(self, capture: PostgresCapture, statement: PostgresStatement) -> Iterator[None]:
        """Capture a statement that may change the schema.

        A statement that turns out to be irreversible is rolled back, and its transaction goes on.
        """
        db = self.db
        before = PostgresSchema.read(db)
        self._check_with_server(capture, before)
        capture.first_schema = capture.first_schema or before
        unwatched = self._sync.unwatched()
        migration = Migration(db, self.url, capture, statement, before)
        why = statement.why
        db.run("savepoint takeback_statement")
        try:
            migration.save()
        except Irreversible as error:
            why = self._allowed(str(error))
        yield
        seen = self._sync.look()
        capture.rewind(int(seen["items"] or 0))
        try:
            if not why and seen["counts"].split()[1] != capture.counts.split()[1]:
                capture.counts = seen["counts"]
                raise Irreversible(_BEYOND)
            if missed := [each for each in seen["locked"] if _escaped(each, each["oid"] not in unwatched)]:
                self._sync.invalidate(*(each["oid"] for each in missed))
                raise Irreversible(_unwatched(missed[0], self._sync.is_installed))
            captured = CapturedStatement([], irreversible=why) if why else migration.finish(seen["locked"])
        except Irreversible as error:
            captured = CapturedStatement([], irreversible=self._allowed(str(error)))
        self._sync.follow(seen["locked"])
        self._last_images.clear()
        db.run("release takeback_statement")
        if captured:
            capture.add(int(db.run(triggers.NEXT_ITEM) or 0), captured)
        capture.counts = self._sync.look()["counts"]

    def _allowed(self, why: str) -> str:
        if not self.irreversible:
            self.db.run("rollback to takeback_statement; release takeback_statement")
            raise _refusal(why)
        return why

    def _check_with_server(self, capture: PostgresCapture, schema: PostgresSchema | None = None) -> None:
        """Ask the server whether anything was changed that the capture does not have."""
        self._check(capture, self._sync.look(), schema)

    def _check(self, capture: PostgresCapture, seen: dict[str, Any], schema: PostgresSchema | None = None) -> None:
        if not seen["items"]:
            capture.broken = "takeback's settings were reset in the middle of it."
            return
        capture.rewind(int(seen["items"]))
        if capture.irreversible:
            return
        for each in seen["locked"]:
            if _escaped(each, each["watched"]):
                capture.broken = _unwatched(each, self._sync.is_installed)
                self._sync.invalidate(each["oid"])
        if seen["counts"].split()[1] != capture.counts.split()[1]:
            capture.broken = _BEYOND
        elif seen["counts"] != capture.counts and self._schema_changed(capture, schema):
            capture.broken = "a function has changed the schema. Run such a statement by itself, or in a DO block."
        capture.counts = seen["counts"]

    def _schema_changed(self, capture: PostgresCapture, schema: PostgresSchema | None) -> bool:
        """Whether the schema has really changed.

        Temporary tables write to the catalogs too, and so does what has been rolled back.
        """
        known = next((captured.schema for captured in reversed(capture.statements)), capture.first_schema)
        if known is None:
            with connect(self.url, timeout=POOLER_TIMEOUT) as other:
                other.run("begin; set local lock_timeout = '200ms'")
                try:
                    known = PostgresSchema.read(other)
                except psycopg.errors.LockNotAvailable:
                    return True
        now = schema or PostgresSchema.read(self.db)
        comparison = SchemaComparison(without_others(self.db, known, now), now)
        return bool(comparison.changed) or any(
            old and new and comparison.rewritten(old, new) for old, new in comparison.tables
        )

    def _journal(self) -> OpenEffect | None:
        capture = self._capture
        if capture and self._rewound:
            self._begin(capture.recorder, None)
            capture = self._capture
        if capture is None:
            if self._gate and self.db.run("select pg_catalog.pg_current_xact_id_if_assigned()"):
                self._gate.check_gate()
            return None
        looking = self._sync.start_looking("set constraints all immediate;")  # Deferred triggers may change rows too.
        sent = len(capture.items)
        expected = self._expected_images(capture)
        # While the server checks the transaction, the journal is written and synced as it will most likely be.
        early = self._begin_entry(capture, expected, capture.xid, None) if expected else None
        try:
            seen = looking()
            arrived = len(capture.items)
            self._check(capture, seen)
            why = capture.broken or capture.irreversible
            if why and not self.irreversible:
                raise _refusal(why, "The transaction was rolled back")
        except BaseException:
            if early:
                early.nothing_changed()
            raise
        same_rows = sent == arrived == len(capture.items)
        same_reversible_rows = same_rows and not why
        if expected and same_reversible_rows and seen["locked"] is self._last_locked:
            return early
        images = images_of(seen["locked"])
        self._last_locked = seen["locked"]
        # A deferred constraint may wait for another transaction, whose action must then come before this one.
        self._last_images |= {each["oid"]: None if each["defers"] else images[each["oid"]] for each in seen["locked"]}
        if expected:
            if same_reversible_rows and all(self._last_images[oid] == both for oid, both in expected.items()):
                return early
            self._can_predict &= same_rows
            if early:
                early.nothing_changed()
        return self._begin_entry(capture, images, seen["xid"], why)

    def _expected_images(self, capture: PostgresCapture) -> TableImages | None:
        """The written tables as earlier transactions found them, if this one has only changed a few rows."""
        may_journal_early = self.db.overlaps and self._can_predict and capture.xid and capture.is_small
        if not may_journal_early:
            return None
        found = {}
        for each in capture.sent():
            if (both := self._last_images.get(each.table)) is None:
                return None
            found[each.table] = both
        return found

    def _begin_entry(
        self, capture: PostgresCapture, images: TableImages, xid: str | None, why: str | None
    ) -> OpenEffect | None:
        deltas = [delta for captured in capture.statements for delta in captured.deltas]
        if not why:
            last = Delta(capture.changes(capture.sent(), images))
            deltas += [last] if last else []
        if not (deltas or why):
            return None
        recorder = current() or capture.recorder
        commit = PendingCommit(xid=xid, server_started=self._sync.server_started) if xid else None
        effect = self._effect(recorder, deltas, StoredDeltas.of(capture.store, deltas), commit, why)
        self._sync.note(recorder)
        return recorder.begin(effect, f"SQL: {effect.what}" if deltas and not why else _label(*self._statements))

    def _effect(
        self,
        recorder: EffectRecorder,
        deltas: list[Delta],
        change: StoredDeltas,
        commit: PendingCommit | None,
        why: str | None,
    ) -> PostgresEffect:
        what = describe.summary(deltas) if deltas and not why else "an irreversible change"
        url = recorder.vault.conceal(self.url)
        return PostgresEffect(
            database=self._name,
            url=url,
            what=what,
            change=change,
            commit=commit,
            assigned=self._assignments.columns,
            why_irreversible=why,
            schema_differs=any(delta.things for delta in deltas),
        )


def _label(*statements: str) -> str:
    """An action's label: its statements' first words, without their strings, which may be passwords."""
    return "SQL: " + "; ".join(" ".join(split(each)[0].words[:8]) for each in statements or ["a transaction"])


def _escaped(table: dict[str, Any], watched: bool) -> bool:
    """Whether a table was written with no trigger to capture that."""
    return bool(table["written"]) and (table["kind"] == "f" or not watched)


def _unwatched(table: dict[str, Any], installed: bool) -> str:
    if table["kind"] == "f":
        return f"it writes to the foreign table {table['name']}."
    if installed:
        return (
            f"it writes to {table['name']}, which the migration that installed takeback's triggers left out, or which"
            f" this role may not read. Add it with sql.migration({table['name']!r})."
        )
    return (
        f"it writes to {table['name']}, which has no triggers of takeback's. The role must own that table or have"
        " TRIGGER on it, and no other session may keep it locked. If both hold, the next attempt works."
    )


def _refusal(why: str | None, what: str = "The statement was refused") -> TakebackError:
    reason = (
        f"{what}, because it could not be taken back: {why} With irreversible=True it runs, and is journaled as such."
    )
    return TakebackError("irreversible", clean(reason))
