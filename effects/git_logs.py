"""Git's reflogs: a line for each move of a ref. The stash's entries are the lines of its log."""

from typing import NamedTuple

from takeback.store.blobs import Blobs
from takeback.store.contents import stored_bytes
from takeback.store.trees import FILE, Entry

STASH_LOG = "logs/refs/stash"
LARGEST_LOG = 16 << 20


class Line(NamedTuple):
    old: bytes
    new: bytes
    signature: bytes
    """Who, and when."""
    message: bytes


def is_readable(entry: Entry | None) -> bool:
    return entry is None or (entry.kind == FILE and entry.size <= LARGEST_LOG)


def text_of(blobs: Blobs, entry: Entry | None) -> bytes:
    return stored_bytes(blobs, entry) if entry and is_readable(entry) else b""


def lines_of(blobs: Blobs, entry: Entry | None) -> list[Line]:
    return parse(text_of(blobs, entry))


def parse(text: bytes) -> list[Line]:
    lines = []
    for row in text.split(b"\n"):
        header, _, message = row.partition(b"\t")
        if len(fields := header.split(b" ", 2)) == 3:
            lines.append(Line(fields[0], fields[1], fields[2], message))
    return lines
