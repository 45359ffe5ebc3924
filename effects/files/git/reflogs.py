"""Reads git's reflogs, which have a line for each move of a ref. The stash's entries are the lines of its log."""

import time
from contextlib import suppress
from typing import NamedTuple

from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.trees import FILE, Change, Entry

STASH_LOG = "logs/refs/stash"
LARGEST_LOG = 16 << 20


class ReflogLine(NamedTuple):
    old: bytes
    new: bytes
    signature: bytes
    """Who, and when."""
    message: bytes

    @classmethod
    def of_now(cls, old: bytes | None, new: bytes | None, message: bytes) -> "ReflogLine":
        none = b"0" * len(old or new or b"")
        signature = f"takeback <takeback@localhost> {int(time.time())} {time.strftime('%z')}"
        return cls(old or none, new or none, signature.encode(), message)

    @property
    def text(self) -> bytes:
        return b" ".join(self[:3]) + (b"\t" + self.message if self.message else b"") + b"\n"

    @property
    def identity(self) -> tuple[bytes, ...]:
        """The line without `old`, which git rewrites when it takes the line before out."""
        return self[1:]

    @property
    def seconds(self) -> int:
        with suppress(ValueError, IndexError):
            return int(self.signature.split()[-2])
        return 0


def is_readable(entry: Entry | None) -> bool:
    return entry is None or (entry.kind == FILE and entry.size <= LARGEST_LOG)


def text_of(blobs: Blobs, entry: Entry | None) -> bytes:
    return stored_bytes(blobs, entry) if entry and is_readable(entry) else b""


def lines_of(blobs: Blobs, entry: Entry | None) -> list[ReflogLine]:
    return parse(text_of(blobs, entry))


def added_lines(blobs: Blobs, log: Change) -> list[ReflogLine]:
    if log.before == log.after:
        return []
    before, after = (text_of(blobs, side) for side in log)
    if after.startswith(before):
        return parse(after[len(before) :])
    known = {line.identity for line in parse(before)}
    return [line for line in parse(after) if line.identity not in known]


def parse(text: bytes) -> list[ReflogLine]:
    lines = []
    for row in text.split(b"\n"):
        header, _, message = row.partition(b"\t")
        if len(fields := header.split(b" ", 2)) == 3:
            lines.append(ReflogLine(fields[0], fields[1], fields[2], message))
    return lines
