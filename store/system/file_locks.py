"""Advisory locks on files. The kernel releases one when its descriptor is closed, or its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from takeback.store.system.atomic_files import make_folder, open_private


def lock(fd: int, *, shared: bool = False) -> None:
    """Lock an open file or folder, waiting for as long as that takes."""
    fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def try_lock(fd: int, *, shared: bool = False) -> bool:
    """Lock an open file or folder if that needs no wait, and return whether it is now locked."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Hold an exclusive lock on a file, which is created with its folder if it is missing."""
    fd = open_locked(path)
    try:
        yield fd
    finally:
        os.close(fd)


def open_locked(path: Path) -> int:
    """Open a file and lock it exclusively. Closing the descriptor releases the lock."""
    try:
        fd = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        make_folder(path.parent)
        fd = open_private(path, os.O_RDWR)
    try:
        lock(fd)
    except BaseException:
        os.close(fd)
        raise
    return fd
