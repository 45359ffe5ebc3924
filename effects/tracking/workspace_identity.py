"""Tells a workspace from another folder that has come to stand at its path."""

import fcntl
import os
import stat
import sys
from contextlib import suppress

_INODE_GENERATION = 0x80087601


def identity_of(folder: str) -> str | None:
    """Return what tells a folder from another at the same path. Inode numbers alone get reused at once."""
    try:
        status = os.lstat(folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISDIR(status.st_mode) or os.path.realpath(folder) != folder:
        return f"not a folder:{status.st_ino}"
    generation = str(getattr(status, "st_birthtime", ""))
    if sys.platform == "linux":
        with suppress(OSError):
            fd = os.open(folder, os.O_RDONLY)
            try:
                generation = fcntl.ioctl(fd, _INODE_GENERATION, bytes(8)).hex()
            finally:
                os.close(fd)
    return f"{status.st_ino}:{generation}"
