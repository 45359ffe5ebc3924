"""Recognises the data folder of a database server that is running. No copy of its single files would be sound."""

import errno
import os
from contextlib import suppress

_FOLDERS_REMEMBERED = 10_000


class LiveServers:
    """Finds such folders. Each is judged when it is first asked about, since a deletion soon removes the signs."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}
        """The folders, each with why it is not protected."""
        self._around: dict[str, str | None] = {}

    def around(self, folder: str) -> str | None:
        """Return the data folder that a folder is, or lies in."""
        if not folder:
            return None
        if folder not in self._around:
            if len(self._around) >= _FOLDERS_REMEMBERED:
                self._around = {}
            above = self.around(folder.rpartition("/")[0])
            if not above and folder not in self.found and (server := _server_in(folder)):
                self.found[folder] = f"it holds a running {server} server's data"
            self._around[folder] = above or (folder if folder in self.found else None)
        return self._around[folder]


def _server_in(folder: str) -> str | None:
    if os.access(f"{folder}/postmaster.pid", os.F_OK) and os.access(f"{folder}/PG_VERSION", os.F_OK):
        return "PostgreSQL"
    if os.access(f"{folder}/ibdata1", os.F_OK) and _is_locked(f"{folder}/ibdata1"):
        return "MySQL"
    with suppress(OSError):
        if os.access(f"{folder}/mongod.lock", os.F_OK) and os.path.getsize(f"{folder}/mongod.lock"):
            return "MongoDB"
    return None


def _is_locked(path: str) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.lockf(fd, os.F_TEST, 0)
        finally:
            os.close(fd)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False
