"""Tell a file from a later one with the same inode number, which Linux reuses at once."""

import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_GET_GENERATION = 0x80087601
_AT_CURRENT_FOLDER, _NO_FOLLOW, _STATX_BIRTH = -100, 0x100, 0x800
_STATX_MASK_AND_BIRTH = struct.Struct("=I76xqI")
_COARSE_CLOCK = 5


def generation_of(fd: int) -> int:
    """Return the generation of a file's inode, or 0 where the file system does not say."""
    if sys.platform == "linux":
        with suppress(OSError):
            return int(struct.unpack_from("I", fcntl.ioctl(fd, _GET_GENERATION, bytes(8)))[0])
    return 0


def file_clock_ns() -> int:
    """Return the time that a file made now would bear. It lags behind `time.time_ns` by up to a tick."""
    return time.clock_gettime_ns(_COARSE_CLOCK) if sys.platform == "linux" else time.time_ns()


def birth_ns(path: str) -> int | None:
    """Return when a file was created, or None if that is not known.

    On macOS it tells nothing, since unpacking an old file sets it back.
    """
    return _birth_reader()(os.fsencode(path))


@cache
def _birth_reader() -> Callable[[bytes], int | None]:
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.c_char * 256

    def read(path: bytes) -> int | None:
        found = answer()
        if statx is None or statx(_AT_CURRENT_FOLDER, path, _NO_FOLLOW, _STATX_BIRTH, found):
            return None
        mask, seconds, nanoseconds = _STATX_MASK_AND_BIRTH.unpack_from(found)
        return seconds * 10**9 + nanoseconds if mask & _STATX_BIRTH and seconds else None

    return read
