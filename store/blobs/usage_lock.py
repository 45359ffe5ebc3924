"""The shared lock that each user of the blobs holds.

Whoever drops or moves blobs first waits for all who came before.
"""

import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.store.system.atomic_files import open_private
from takeback.store.system.file_locks import lock, try_lock
from takeback.store.system.polling import wait_until

_CURRENT = "users.lock"
_POLL = 0.005


class Busy(TakebackError):
    def __init__(self, reason: str) -> None:
        super().__init__("store_busy", reason)


def enter(packs: Path) -> int:
    """Take the usage lock. It is held until the descriptor is closed, or the process dies."""
    while True:
        try:
            fd = os.open(packs / _CURRENT, os.O_RDONLY | os.O_CREAT, 0o600)
        except OSError:  # A full disk must not stop a reader.
            lock(fd := os.open(packs, os.O_RDONLY), shared=True)
            return fd
        lock(fd, shared=True)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.stat(packs / _CURRENT)):
                return fd
        os.close(fd)


def wait_for_earlier_users(packs: Path, timeout: float, other_locks: Iterable[Path] = ()) -> None:
    """Wait until all who hold the usage lock now have released it.

    Those who come later are neither waited for nor held up.
    """
    deadline = time.monotonic() + timeout
    with suppress(FileNotFoundError):
        (packs / _CURRENT).rename(packs / f"users-{secrets.token_hex(4)}.lock")
    for earlier in list(packs.glob("users-*.lock")):
        _await_release(earlier, deadline, remove=True)
    for path in (packs, *other_locks):
        _await_release(path, deadline)


@contextmanager
def maintenance_lock(packs: Path, timeout: float) -> Iterator[None]:
    """Hold the lock that admits one `gc`, `verify` or `backup` at a time."""
    fd = open_private(packs / "housekeeping.lock", os.O_RDWR)
    try:
        if not wait_until(lambda: try_lock(fd), timeout, _POLL):
            raise Busy("Another gc, verify or backup is at work in this home. Try again when it has ended.")
        yield
    finally:
        os.close(fd)


def _await_release(path: Path, deadline: float, remove: bool = False) -> None:
    with suppress(FileNotFoundError):
        fd = os.open(path, os.O_RDONLY)
        try:
            if not wait_until(lambda: try_lock(fd), deadline - time.monotonic(), _POLL):
                raise Busy("A snapshot or a revert is taking long, or its process is frozen. Try again later.")
            if remove:
                path.unlink()
        finally:
            os.close(fd)
