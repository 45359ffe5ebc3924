"""Have Linux itself end a movable run's command, for when none of takeback's processes can.

The lease renewer holds the only writing end of a pipe, and the kernel kills the command's process group when that
closes. A timer of the kernel's kills the renewer, even a frozen one, unless it is put off in time.
"""

import ctypes
import fcntl
import os
import signal
import struct
import sys

from takeback.store.runs.local_lease import CLOCK

_SIGEV_SIGNAL = 0
_TIMER_ABSTIME = 1


def tie(reading_end: int, process_group: int) -> None:
    if sys.platform == "linux":
        fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading_end, fcntl.F_SETOWN, -process_group)
        fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)


class KillTimer:
    """Kills this process at a moment of `local_lease.clock`."""

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        self._library = None
        if sys.platform == "linux":
            library = ctypes.CDLL(None)
            library = library if hasattr(library, "timer_create") else ctypes.CDLL("librt.so.1")
            event = struct.pack("Pii", 0, signal.SIGKILL, _SIGEV_SIGNAL).ljust(64, b"\0")
            if library.timer_create(CLOCK, event, ctypes.byref(self._timer)) == 0:
                self._library = library

    def set(self, moment: float) -> None:
        if self._library:
            once_at = struct.pack("llll", 0, 0, int(moment), int(moment % 1 * 1e9))
            self._library.timer_settime(self._timer, _TIMER_ABSTIME, once_at, None)
