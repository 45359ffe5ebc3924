"""Showing the values of others that a forced revert overwrites, and asking again about what may be a running total.

Three orders take a stock from 100 to 97, and the first is reverted. To write 100 loses two orders. To write 98 is a
guess, since someone may as well have counted 97. So a person sees the numbers first, and the next `--force` overwrites
just those.
"""

import hashlib
import marshal
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from takeback.contract.secrets.names import is_secret_column
from takeback.contract.text import REDACTED, count, some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.sql.assignments import column_name
from takeback.store.system.atomic_files import read_json, write_json

Row = Sequence[Any]
DROPPED = ...
"""In a row that the revert writes: the value of a column that goes."""
_ROWS_SHOWN = 20
_TOTALS_SHOWN = 3
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d{1,3})?")


@dataclass(frozen=True)
class TableLayout:
    """A table's name, columns and key, with which its rows are shown."""

    name: str
    columns: Sequence[str]
    key: Sequence[int]
    spell: Callable[[int, Any], str]
    """A column's value as SQL has it: a number bare, and text in quotes."""

    def shown(self, row: Row, at: int) -> str:
        is_secret = is_secret_column(self.columns[at].strip('"'))
        if self.columns[at] == "value" and at and isinstance(row[at - 1], str):  # A table of settings.
            is_secret = is_secret_column(row[at - 1])
        return REDACTED if is_secret and row[at] is not None else self.spell(at, row[at])

    def named(self, row: Row, places: Iterable[int]) -> str:
        return f"{self.name} ({', '.join(f'{self.columns[at]}={self.shown(row, at)}' for at in places)})"

    def number(self, row: Row, at: int) -> Decimal | None:
        return Decimal(text) if _NUMBER.fullmatch(text := self.spell(at, row[at])) else None


class Overwritten:
    def __init__(self, assigned: Iterable[str] = ()) -> None:
        self._assigned = set(assigned)
        self._lines: list[str] = []
        self._rows: dict[str, int] = {}
        self._to_confirm: list[str] = []
        self._digest = hashlib.sha256()

    @property
    def lines(self) -> list[str]:
        more = sum(self._rows.values()) - len(self._lines)
        return [*self._lines, *[f"and overwrite others' changes in {count(more, 'more row')}"] * (more > 0)]

    @property
    def notes(self) -> list[str]:
        """How many rows were overwritten, by table. They reach the history, so they have no values."""
        rows = some(f"{count(number, 'row')} of {table}" for table, number in self._rows.items())
        return [f"others' later changes in {rows} were overwritten, and are stored"] if rows else []

    def compare(self, table: TableLayout, left: Iterable[Row], found: Iterable[Row], written: Iterable[Row]) -> None:
        """Note what is lost, given the rows as the action left them, as the revert found them, and as it wrote them."""
        for was, now, result in _by_key(table.key, left, found, written):
            if line := self._loss(table, was, now, result):
                self._rows[table.name] = self._rows.get(table.name, 0) + 1
                if len(self._lines) < _ROWS_SHOWN:
                    self._lines.append(line)

    def ask_to_confirm(self, why: str, *values: object) -> None:
        self._digest.update(repr((why, values)).encode())
        if len(self._to_confirm) <= _TOTALS_SHOWN:
            self._to_confirm.append(why)

    def confirm(self, site: Site) -> None:
        """Raise `Stuck` over possible running totals, unless an earlier forced attempt showed these very values."""
        if not self._to_confirm:
            return
        path = site.folder / "shown.json"
        digest = self._digest.hexdigest()
        shown = read_json(path) or {}
        # An attempt that is repeated after a crash has the same number, and nobody has read the first one's answer.
        was_shown = shown.get("digest") == digest and (site.preview or shown["move"] < site.moves)
        if was_shown:
            return
        if not site.preview:
            write_json(path, {"digest": digest, "move": site.moves})
        listed = "; ".join(self._to_confirm[:_TOTALS_SHOWN]) + "; and more" * (len(self._to_confirm) > _TOTALS_SHOWN)
        raise Stuck(f"Later writes may build on it, so only a second --force overwrites them: {listed}.")

    def _loss(self, table: TableLayout, was: Row | None, now: Row | None, result: Row | None) -> str | None:
        if now is None:
            return f"put back {table.named(result, table.key)}, which someone has deleted since" if result else None
        places = range(len(now))
        if result is None:
            return f"delete {table.named(now, places)}, which someone has {'changed' if was else 'added'} since"
        lost = [at for at in places if now[at] != result[at] and (was is None or now[at] != was[at])]
        lost = [at for at in lost if result[at] is not DROPPED or now[at] is not None]
        for at in lost:
            if was and result[at] is not DROPPED:
                self._check_total(table, at, was, now, result)
        values = (
            f"{table.columns[at]} = {table.shown(now, at)} "
            + ("goes with its column" if result[at] is DROPPED else f"becomes {table.shown(result, at)}")
            for at in lost
        )
        return f"overwrite in {table.named(now, table.key)}: {', '.join(values)}" if lost else None

    def _check_total(self, table: TableLayout, at: int, was: Row, now: Row, result: Row) -> None:
        left, found, written = (table.number(row, at) for row in (was, now, result))
        if left is None or found is None or written is None:
            return
        if column_name(table.name, table.columns[at]) in self._assigned:
            return
        # This reaches the history, so it has only numbers.
        row = table.named(now, table.key) if all(table.number(now, k) is not None for k in table.key) else table.name
        what = f"has gone from {left} to {found} since, and writing {written} would lose that {found - left:+}"
        what = "has changed since" if table.shown(now, at) == REDACTED else what
        self.ask_to_confirm(f"{table.columns[at]} of {row} {what}", [now[k] for k in table.key], found)


def _by_key(key: Sequence[int], *images: Iterable[Row]) -> Iterator[list[Row | None]]:
    """Join rows by their key, and yield those where the first two images differ.

    They are joined in a temporary file, since they may be whole tables.
    """
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE rows (key PRIMARY KEY, side0, side1, side2)")
        for number, rows in enumerate(images):
            # Version 2 gives equal values equal bytes.
            pairs = ((marshal.dumps([row[at] for at in key], 2), marshal.dumps(list(row), 2)) for row in rows)
            update = f"ON CONFLICT (key) DO UPDATE SET side{number} = excluded.side{number}"
            db.executemany(f"INSERT INTO rows (key, side{number}) VALUES (?, ?) {update}", pairs)
        for found in db.execute("SELECT side0, side1, side2 FROM rows WHERE side0 IS NOT side1 ORDER BY key"):
            yield [each and marshal.loads(each) for each in found]
