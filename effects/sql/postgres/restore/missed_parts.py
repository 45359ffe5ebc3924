"""The parts of a tracked database that could not be put back, while all the rest was."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import errors

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.model import TableChange
from takeback.effects.sql.postgres.query_runner import OwnRunner, QueryRunner
from takeback.effects.sql.postgres.restore.rows import RowRestorer
from takeback.effects.sql.postgres.rows import PostgresRowStore

_TRANSIENT = ("08", "40", "53", "55P03", "57", "58030")
"""The connection, a deadlock, a full disk, a lock, a shutdown: none of these is the fault of one part."""


def is_refusal(error: psycopg.Error) -> bool:
    return bool(error.sqlstate) and not str(error.sqlstate).startswith(_TRANSIENT)


def attempt(db: QueryRunner, statements: str) -> psycopg.Error | None:
    try:
        with db.savepoint():
            db.run(statements)
    except psycopg.Error as error:
        if not is_refusal(error):
            raise
        return error
    return None


class Missed(dict[str, str]):
    """The parts that could not be put back: the reason for each, by its name."""

    def __init__(self) -> None:
        super().__init__()
        self._of_rows: list[str] = []
        self.tables: list[TableChange] = []
        self.for_good: list[tuple[str, str]] = []
        """Those that no later attempt can make."""

    @property
    def lines(self) -> tuple[str, ...]:
        """A line for each part. Lost data comes first, since a message has room for only a few."""
        names = dict.fromkeys([*(name for name, _ in self.for_good), *self._of_rows, *self])
        return tuple(f"the {name} ({self[name].rstrip('. ')})" for name in names)

    @contextmanager
    def noting(self, db: QueryRunner, name: str) -> Iterator[None]:
        try:
            with db.savepoint():
                yield
        except errors.InsufficientPrivilege as error:
            self[name] = message_of(error)

    def add_for_good(self, name: str, why: str) -> None:
        self[name] = why
        self.for_good.append((name, why))

    def add_rows(self, change: TableChange, why: str) -> None:
        image = change.new or change.old
        assert image
        self[name := f"rows of {image.name}"] = why
        self._of_rows.append(name)
        self.tables.append(change)

    def restore_rows(
        self, db: OwnRunner, store: PostgresRowStore, changes: list[TableChange], force: bool
    ) -> list[TableChange]:
        """Restore the rows of the tables that the role may write. Returns what was done."""
        try:
            with db.savepoint():
                return RowRestorer(db, store, force).apply(changes)
        except errors.InsufficientPrivilege:
            permitted = [each for each in changes if self._is_permitted(db, store, each)]
            return RowRestorer(db, store, force).apply(permitted)

    def _is_permitted(self, db: OwnRunner, store: PostgresRowStore, change: TableChange) -> bool:
        try:
            with db.savepoint(keep=False):
                RowRestorer(db, store, force=True).apply([change])
        except errors.InsufficientPrivilege as error:
            self.add_rows(change, message_of(error))
            return False
        except (Stuck, psycopg.IntegrityError):
            pass  # By itself it may well lack the other tables' rows.
        return True
