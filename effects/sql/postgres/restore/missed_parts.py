"""The parts of a tracked database that could not be put back, while all the rest was."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import errors

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.model import TableChange
from takeback.effects.sql.postgres.restore.rows import RowRestorer
from takeback.effects.sql.postgres.rows import Shelf
from takeback.effects.sql.postgres.wire import OwnWire, Wire

_OF_THE_MOMENT = ("08", "40", "53", "55P03", "57", "58030")
"""The connection, a deadlock, a full disk, a lock, a shutdown: none of these is the fault of one part."""


def is_refusal(error: psycopg.Error) -> bool:
    return bool(error.sqlstate) and not str(error.sqlstate).startswith(_OF_THE_MOMENT)


def attempt(wire: Wire, statements: str) -> psycopg.Error | None:
    try:
        with wire.savepoint():
            wire.run(statements)
    except psycopg.Error as error:
        if not is_refusal(error):
            raise
        return error
    return None


class Missed(dict[str, str]):
    """Why, by the name of each part."""

    def __init__(self) -> None:
        super().__init__()
        self._of_rows: list[str] = []
        self.tables: list[TableChange] = []
        self.for_good: list[tuple[str, str]] = []
        """Those that no later attempt can make."""

    @property
    def lines(self) -> tuple[str, ...]:
        """Lost data comes first, since a message has room for only a few."""
        names = dict.fromkeys([*(name for name, _ in self.for_good), *self._of_rows, *self])
        return tuple(f"the {name} ({self[name].rstrip('. ')})" for name in names)

    @contextmanager
    def noting(self, wire: Wire, name: str) -> Iterator[None]:
        try:
            with wire.savepoint():
                yield
        except errors.InsufficientPrivilege as error:
            self[name] = message_of(error)

    def add_for_good(self, name: str, why: str) -> None:
        self[name] = why
        self.for_good.append((name, why))

    def add_rows(self, change: TableChange, why: str) -> None:
        side = change.new or change.old
        assert side
        self[name := f"rows of {side.name}"] = why
        self._of_rows.append(name)
        self.tables.append(change)

    def restore_rows(self, wire: OwnWire, shelf: Shelf, changes: list[TableChange], force: bool) -> list[TableChange]:
        """Of the tables that the role may write. Returns what was done."""
        try:
            with wire.savepoint():
                return RowRestorer(wire, shelf, force).apply(changes)
        except errors.InsufficientPrivilege:
            permitted = [each for each in changes if self._is_permitted(wire, shelf, each)]
            return RowRestorer(wire, shelf, force).apply(permitted)

    def _is_permitted(self, wire: OwnWire, shelf: Shelf, change: TableChange) -> bool:
        try:
            with wire.savepoint(keep=False):
                RowRestorer(wire, shelf, force=True).apply([change])
        except errors.InsufficientPrivilege as error:
            self.add_rows(change, message_of(error))
            return False
        except (Stuck, psycopg.IntegrityError):
            pass  # By itself it may well lack the other tables' rows.
        return True
