"""What one tracked transaction has done so far."""

import json
import tempfile
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from takeback.effects.ledger import Ledger
from takeback.effects.sql.postgres.catalogue import Catalogue
from takeback.effects.sql.postgres.model import Rows, Side, Step, TableChange
from takeback.effects.sql.postgres.rows import CHUNK, Shelf

Sides = Mapping[int, tuple[Side, Side]]
"""By oid, each table before and after."""


@dataclass
class Sent:
    """Rows from a trigger, where they lie in the spool."""

    table: int
    added: bool
    start: int
    size: int


@dataclass
class Mark:
    """A statement that was not just rows. Its steps stand for all that was sent since the mark before it."""

    steps: list[Step]
    catalogue: Catalogue | None = None
    irreversible: str | None = None


class Capture:
    def __init__(self, ledger: Ledger, counts: str) -> None:
        self.ledger, self.shelf = ledger, Shelf(ledger.home)
        self.counts = counts
        """The server's count of writes to its catalogues, as far as they are accounted for."""
        self.pieces: list[Sent | Mark] = []
        self.first_catalogue: Catalogue | None = None
        self.broken: str | None = None
        self.xid: str | None = None
        self._spool: Any = None

    def close(self) -> None:
        self.shelf.close()

    def receive(self, message: str) -> None:
        """It is called by the driver, which would swallow an error."""
        try:
            _, number, table, sign, encoded, *xid = message.split(" ")  # Release 0.3.0's triggers send no xid.
            self.xid = xid[0] if xid else self.xid
            rows = "\0".join([*json.loads(b64decode(encoded)), ""]).encode()
            if self._spool is None:
                self._spool = self.shelf.enter_context(_Spool(self.ledger))
            self.add(int(number), Sent(int(table), sign == "+", self._spool.append(rows), len(rows)))
        except Exception as error:
            self.broken = f"its rows could not be kept: {error}"

    def add(self, number: int, piece: Sent | Mark) -> None:
        self.rewind(number - 1)
        self.pieces.append(piece)

    def rewind(self, count: int) -> None:
        """The pieces after that many were rolled back."""
        if count > len(self.pieces):
            self.broken = "some of its rows did not arrive."
        del self.pieces[count:]

    @property
    def is_small(self) -> bool:
        """Whether it is whole, and no more than a few rows."""
        return not self.broken and sum(each.size if isinstance(each, Sent) else CHUNK for each in self.pieces) < CHUNK

    @property
    def marks(self) -> list[Mark]:
        return [each for each in self.pieces if isinstance(each, Mark)]

    def sent(self, start: int | None = None, end: int | None = None) -> list[Sent]:
        """Since the last mark."""
        if start is None:
            start = next((at for at in range(len(self.pieces), 0, -1) if isinstance(self.pieces[at - 1], Mark)), 0)
        return [each for each in self.pieces[start:end] if isinstance(each, Sent)]

    def changes(self, sent: list[Sent], sides: Sides) -> list[TableChange]:
        by_table: dict[int, list[Sent]] = defaultdict(list)
        for each in sent:
            by_table[each.table].append(each)
        changes = []
        for table, pieces in by_table.items():
            gone, came = (self.shelf.put(self._read(pieces, added)) for added in (False, True))
            if gone.count and came.count and _may_cancel(pieces, gone, came):
                gone, came = self.shelf.difference(gone, came)
            if gone.count or came.count:
                old, new = sides[table]
                changes.append(TableChange(Side(old.name, old.columns, gone), Side(new.name, new.columns, came)))
        return changes

    def _read(self, pieces: list[Sent], added: bool) -> Iterator[bytes]:
        return (self._spool.get(each.start, each.size) for each in pieces if each.added == added)


def _may_cancel(pieces: list[Sent], gone: Rows, came: Rows) -> bool:
    """No row goes after it came if all that went was sent first, as by one large update."""
    if gone.count == came.count == 1 and gone.text != came.text:
        return False
    order = [each.added for each in pieces]
    return gone.size + came.size < CHUNK or order != sorted(order)


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(CHUNK, dir=str(ledger.home.path))

    def append(self, data: bytes) -> int:
        start = self.seek(0, 2)
        self.write(data)
        return start

    def get(self, start: int, size: int) -> bytes:
        self.seek(start)
        return self.read(size)
