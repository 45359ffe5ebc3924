"""Writes into a file that must stay the same file. It is the one write that a crash can leave half done."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects.files.permissions import applied
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE, Entry

Fill = Callable[[Blobs, Entry, int], None]
"""Writes an entry's contents into an open, empty file."""


def overwrite(blobs: Blobs, path: str, now: Entry, entry: Entry, fill: Fill, finish: Callable[[int], None]) -> None:
    """Replace a file's contents.

    The caller applies its permissions afterwards, since a write clears setuid and capabilities.
    """
    for _ in stored_chunks(blobs, entry):  # Nothing is truncated that cannot be filled again.
        pass
    if (now.mode, now.metadata) != (entry.mode, entry.metadata):
        applied(path, entry)  # The old contents must not show under the action's wider access.
    if not entry.mode & stat.S_IWUSR:
        with suppress(PermissionError):
            os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) | stat.S_IRUSR | stat.S_IWUSR)
    try:
        fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            _refill(blobs, fd, now, entry, fill)
            with suppress(PermissionError):
                finish(fd)
        finally:
            os.close(fd)
    except (OSError, TakebackError):
        with suppress(OSError):
            applied(path, now if now.kind == FILE else entry)
        raise


def _refill(blobs: Blobs, fd: int, now: Entry, entry: Entry, fill: Fill) -> None:
    if all(os.read(fd, len(chunk)) == chunk for chunk in stored_chunks(blobs, entry)):
        return os.ftruncate(fd, entry.size)  # It was only appended to.
    try:
        os.ftruncate(fd, os.lseek(fd, 0, os.SEEK_SET))
        fill(blobs, entry, fd)
    except OSError:
        if now.kind == FILE:
            os.ftruncate(fd, os.lseek(fd, 0, os.SEEK_SET))
            fill(blobs, now, fd)
        raise


def is_half_overwritten(blobs: Blobs, now: Entry | None, replaced: Entry | None, written: Entry | None) -> bool:
    """Whether it is the same file, and holds the start of the new contents."""
    if not (now and replaced and written and now.kind == replaced.kind == written.kind == FILE):
        return False
    if now.inode != replaced.inode or now == replaced or now.size > written.size:
        return False
    with suppress(TakebackError):
        return all(map(bytes.startswith, stored_chunks(blobs, written), stored_chunks(blobs, now)))
    return False
