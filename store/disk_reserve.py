"""Disk space that is set aside, so that a command which fills the disk can still be recorded and rolled back."""

import os
from contextlib import suppress
from pathlib import Path

from takeback.store.system.atomic_files import open_private

NAME = "reserve"
SIZE = 8 << 20
NEARLY_FULL = 64 << 20
_FULL = 1 << 20


def free_space(path: str | Path) -> int:
    """Return the bytes that this user can still write.

    A file system that tells no size, as some FUSE ones do, counts as endless.
    """
    found = os.statvfs(path)
    if found.f_files and not found.f_favail:
        return 0
    blocks = found.f_bfree if os.geteuid() == 0 else found.f_bavail
    return blocks * found.f_frsize if found.f_blocks else 1 << 62


def set_aside(store: Path) -> None:
    with suppress(OSError):
        if (store / NAME).exists() or (size := min(SIZE, free_space(store) // 4)) < _FULL:
            return
        fd = open_private(store / NAME, os.O_WRONLY | os.O_EXCL)
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(fd, 0, size)
            else:
                os.write(fd, os.urandom(size))
        finally:
            os.close(fd)


def release_if_full(store: Path) -> None:
    with suppress(OSError):
        if free_space(store) < _FULL:
            (store / NAME).unlink()
