"""Folders in memory, for stores and servers whose syncs would make a test wait for the disk.

Workspaces stay on the disk, and so do the homes of `lone_project`. Without a roomy /dev/shm, everything does.
"""

import fcntl
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from takeback.store.system.atomic_files import remove

_MEMORY, _PREFIX = Path("/dev/shm"), "takeback-tests-"
_LEAST_ROOM = 6 << 30
"""A whole run's PostgreSQL databases take a few GB."""
_test_endings = []


def _has_room():
    with suppress(OSError):
        found = os.statvfs(_MEMORY)
        room = min(found.f_bavail * found.f_frsize, psutil.virtual_memory().available)
        return room > _LEAST_ROOM and not found.f_flag & os.ST_NOEXEC and os.access(_MEMORY, os.W_OK)
    return False


@contextmanager
def _in_use(folder):
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)


@cache
def _remove_those_of_killed_runs():
    for folder in _MEMORY.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > 60:  # A new one is not locked yet.
                with _in_use(folder):
                    remove(folder)


@contextmanager
def memory_folder():
    """Make a temporary folder in memory, or yield None if there is no room."""
    _remove_those_of_killed_runs()
    if not _has_room():
        yield None
        return
    folder = Path(tempfile.mkdtemp(dir=_MEMORY, prefix=_PREFIX)).resolve()
    with _in_use(folder):
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)


@contextmanager
def linked_to_memory(path):
    """Make the path a link to a temporary folder in memory, if there is room."""
    with memory_folder() as folder:
        if folder:
            (folder / path.name).mkdir(0o700)
            path.symlink_to(folder / path.name)
        yield


@contextmanager
def during_a_test():
    """Let `home_in` use memory, and free it at the end."""
    with ExitStack() as ending:
        _test_endings.append(ending)
        ending.callback(_test_endings.pop)
        yield


def home_in(folder):
    """Return the real path of `folder / "home"`. One that is new in a test is put in memory."""
    home = folder / "home"
    if _test_endings and not os.path.lexists(home):
        folder.mkdir(parents=True, exist_ok=True)
        _test_endings[-1].enter_context(linked_to_memory(home))
    return home.resolve()
