"""The format of an upload: blobs, new ends of growing files and whole small ones, packed into parts.

Each part names the one before.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from takeback.contract.errors import TakebackError
from takeback.store.blobs.compression import compress, decompress
from takeback.store.shared.lease import Lease

BLOB, TAIL, FILE, GONE, _PREVIOUS = b"B", b"T", b"F", b"G", b"P"
FULL_PART = 16 << 20
_HEADER = struct.Struct("<cHQQ")
"""The kind, the name's length, the offset, and the data's length."""


class PartItem(NamedTuple):
    kind: bytes
    name: str = ""
    offset: int = 0
    data: bytes = b""


class PartWriter:
    """Packs items into parts, and uploads those. What it uploads counts only once the lease names its `newest`."""

    def __init__(self, lease: Lease, epoch: int, newest: str | None) -> None:
        self._lease = lease
        self._epoch = epoch
        self.newest = newest
        self._buffer = bytearray()
        self.written: list[str] = []

    def add(self, item: PartItem) -> None:
        self._append(item)
        if len(self._buffer) >= FULL_PART:
            self.flush()

    def flush(self) -> None:
        if self._buffer:
            self._append(PartItem(_PREVIOUS, self.newest or ""))
            name = f"{self._epoch}-{os.urandom(12).hex()}"
            self._lease.bucket.put(self._lease.folder + name, compress(self._buffer))
            self.newest, self._buffer = name, bytearray()
            self.written.append(self._lease.folder + name)

    def _append(self, item: PartItem) -> None:
        name = os.fsencode(item.name)
        self._buffer += _HEADER.pack(item.kind, len(name), item.offset, len(item.data)) + name + item.data


def newest_first(lease: Lease, name: str | None) -> Iterator[list[PartItem]]:
    while name:
        if (found := lease.bucket.get(lease.folder + name)) is None:
            raise TakebackError("store_damaged", f"{lease.bucket.url}/{lease.folder}{name} is missing.")
        *items, previous = _items_in(decompress(found[0]))
        yield items
        name = previous.name


def _items_in(part: bytes) -> Iterator[PartItem]:
    position = 0
    while position < len(part):
        kind, name_length, offset, length = _HEADER.unpack_from(part, position)
        name_start = position + _HEADER.size
        start = name_start + name_length
        position = start + length
        yield PartItem(kind, os.fsdecode(part[name_start:start]), offset, part[start:position])
