"""Collecting what one tracked transaction has done so far: its rows, and its changes of the schema."""

import json
import tempfile
from binascii import a2b_base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO

from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.postgres.model import Delta, PostgresRows, TableChange, TableImage
from takeback.effects.sql.postgres.rows import CHUNK, PostgresRowStore
from takeback.effects.sql.postgres.schema import PostgresSchema

TableImages = Mapping[int, tuple[TableImage, TableImage]]
"""By oid, each table before and after."""
_decode = json.JSONDecoder().raw_decode


@dataclass
class CapturedRows:
    """Rows from a trigger, where they lie in the spool."""

    table: int
    added: bool
    start: int
    size: int


@dataclass
class CapturedStatement:
    """A statement that changed more than rows. Its deltas stand for all that was sent since the one before it."""

    deltas: list[Delta]
    schema: PostgresSchema | None = None
    irreversible: str | None = None


class PostgresCapture:
    def __init__(self, recorder: EffectRecorder, counts: str) -> None:
        self.recorder = recorder
        self.store = PostgresRowStore(recorder.home)
        self.counts = counts
        """The server's count of writes to its catalogs, as far as they are accounted for."""
        self.items: list[CapturedRows | CapturedStatement] = []
        self.first_schema: PostgresSchema | None = None
        self.broken: str | None = None
        self.xid: str | None = None
        self._spool = _Spool(recorder)
        self._has_statements = False

    def close(self) -> None:
        self._spool.close()
        self.store.close()

    def receive(self, message: str) -> None:
        """Take in a trigger's notice. It never raises, because the driver that calls it would swallow the error."""
        try:
            for item in message.split(";"):
                _, number, table, sign, encoded, *xid = item.split(" ")  # Release 0.3.0's triggers send no xid.
                self.xid = xid[0] if xid else self.xid
                rows = "\0".join([*_decode(a2b_base64(encoded).decode())[0], ""]).encode()
                self.add(int(number), CapturedRows(int(table), sign == "+", self._spool.append(rows), len(rows)))
        except Exception as error:
            self.broken = f"its rows could not be kept: {error}"

    def add(self, number: int, item: CapturedRows | CapturedStatement) -> None:
        self.rewind(number - 1)
        self.items.append(item)
        self._has_statements |= isinstance(item, CapturedStatement)

    def rewind(self, count: int) -> None:
        """Drop the items after the first `count`, which the server has rolled back."""
        if count > len(self.items):
            self.broken = "some of its rows did not arrive."
        del self.items[count:]

    @property
    def is_small(self) -> bool:
        """Whether the capture is complete, and no more than a few rows."""
        return not (self.broken or self._spool.file or self.statements)

    @property
    def statements(self) -> list[CapturedStatement]:
        return [each for each in self.items if isinstance(each, CapturedStatement)] if self._has_statements else []

    @property
    def irreversible(self) -> str | None:
        for captured in self.statements:
            if captured.irreversible:
                return captured.irreversible
        return None

    def sent(self, start: int | None = None, end: int | None = None) -> list[CapturedRows]:
        """The rows that the triggers sent: by default, since the last statement that changed more than rows."""
        if start is None:
            start = len(self.items)
            while start and not isinstance(self.items[start - 1], CapturedStatement):
                start -= 1
        return [each for each in self.items[start:end] if isinstance(each, CapturedRows)]

    def changes(self, sent: list[CapturedRows], images: TableImages) -> list[TableChange]:
        by_table: dict[int, list[CapturedRows]] = {}
        for each in sent:
            by_table.setdefault(each.table, []).append(each)
        changes = []
        for table, items in by_table.items():
            gone = self.store.put(self._read(items, False))
            came = self.store.put(self._read(items, True))
            if gone.count and came.count and _may_cancel(items, gone, came):
                gone, came = self.store.difference(gone, came)
            if gone.count or came.count:
                old, new = images[table]
                changes.append(
                    TableChange(TableImage(old.name, old.columns, gone), TableImage(new.name, new.columns, came))
                )
        return changes

    def _read(self, items: list[CapturedRows], added: bool) -> Iterator[bytes]:
        for each in items:
            if each.added == added:
                yield self._spool.get(each.start, each.size)


def _may_cancel(items: list[CapturedRows], gone: PostgresRows, came: PostgresRows) -> bool:
    """Whether a row may have come and then gone.

    No row goes after it came if all that went was sent first, as by one large update.
    """
    if gone.count == came.count == 1 and gone.text != came.text:
        return False
    order = [each.added for each in items]
    return gone.size + came.size < CHUNK or order != sorted(order)


class _Spool:
    """A buffer that moves from memory to a file once it outgrows a chunk.

    Making a `SpooledTemporaryFile` costs more than a small transaction's rows do.
    """

    def __init__(self, recorder: EffectRecorder) -> None:
        self._recorder = recorder
        self._held = bytearray()
        self.file: IO[bytes] | None = None

    def append(self, data: bytes) -> int:
        if self.file is None:
            if len(self._held) + len(data) < CHUNK:
                self._held += data
                return len(self._held) - len(data)
            self.file = tempfile.TemporaryFile(dir=self._recorder.home.path)  # noqa: SIM115
            self.file.write(self._held)
            self._held.clear()
        start = self.file.seek(0, 2)
        self.file.write(data)
        return start

    def get(self, start: int, size: int) -> bytes:
        if self.file is None:
            return bytes(self._held[start : start + size])
        self.file.seek(start)
        return self.file.read(size)

    def close(self) -> None:
        if self.file:
            self.file.close()
