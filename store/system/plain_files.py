"""Safely read a file whose place a repository or an agent controls. A FIFO, a device or a huge file may stand there."""

import errno
import os
import stat
from typing import BinaryIO

MEGABYTE = 1 << 20
LARGEST_SETTINGS_MB = 1
"""Of a policy, and of an agent's settings."""


def open_plain(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a regular file, or a link to one, without waiting. Anything else is an OSError that says what it is."""
    status = os.stat(path)
    # Merely to open a device can act on it. A link to the null device is a usual way to blank a file.
    if not stat.S_ISREG(status.st_mode) and not os.path.samestat(status, os.stat(os.devnull)):
        kinds = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}
        kind = kinds.get(stat.S_IFMT(status.st_mode), "a device")
        raise FileRefused(errno.EINVAL, f"Is {kind}, not a regular file", os.fspath(path))
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def read_plain(path: str | os.PathLike[str], megabytes: int) -> bytes:
    """Return all of a regular file of at most that size."""
    with open_plain(path) as file:
        return read_at_most(file, megabytes)


def read_at_most(file: BinaryIO, megabytes: int) -> bytes:
    # Some files of the kernel's pass for regular ones, and give None where they would wait.
    data = file.read(megabytes * MEGABYTE + 1) or b""
    if len(data) > megabytes * MEGABYTE:
        raise FileRefused(errno.EINVAL, f"Is larger than {megabytes} MB", file.name)
    return data


class FileRefused(OSError):
    """The file is there, but is of a kind or a size that is not read."""
