"""Who is using the blobs now. Whoever drops or moves some first waits for all who came before."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.store.system.atomic_files import open_private

_CURRENT = "users.lock"


class Busy(TakebackError):
    def __init__(self, reason: str) -> None:
        super().__init__("store_busy", reason)


def enter(packs: Path) -> int:
    """Present until the descriptor is closed, or the process dies."""
    while True:
        try:
            fd = os.open(packs / _CURRENT, os.O_RDONLY | os.O_CREAT, 0o600)
        except OSError:  # A full disk must not stop a reader.
            fcntl.flock(fd := os.open(packs, os.O_RDONLY), fcntl.LOCK_SH)
            return fd
        fcntl.flock(fd, fcntl.LOCK_SH)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.stat(packs / _CURRENT)):
                return fd
        os.close(fd)


def outwait(packs: Path, patience: float, other_locks: Iterable[Path] = ()) -> None:
    """Those who come later are neither waited for nor held up."""
    deadline = time.monotonic() + patience
    with suppress(FileNotFoundError):
        (packs / _CURRENT).rename(packs / f"users-{secrets.token_hex(4)}.lock")
    for earlier in list(packs.glob("users-*.lock")):
        _await_release(earlier, deadline, remove=True)
    for lock in (packs, *other_locks):
        _await_release(lock, deadline)


@contextmanager
def housekeeping(packs: Path, patience: float) -> Iterator[None]:
    """One gc, verify or backup at a time."""
    fd = open_private(packs / "housekeeping.lock", os.O_RDWR)
    try:
        if not _lock(fd, time.monotonic() + patience):
            raise Busy("Another gc, verify or backup is at work in this home. Try again when it has ended.")
        yield
    finally:
        os.close(fd)


def _await_release(path: Path, deadline: float, remove: bool = False) -> None:
    with suppress(FileNotFoundError):
        fd = os.open(path, os.O_RDONLY)
        try:
            if not _lock(fd, deadline):
                raise Busy("A snapshot or a revert is taking long, or its process is frozen. Try again later.")
            if remove:
                path.unlink()
        finally:
            os.close(fd)


def _lock(fd: int, deadline: float) -> bool:
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.005)
