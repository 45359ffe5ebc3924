"""Go on with a wait that a signal has broken off only because the process is traced.

The kernel drops a signal that a process ignores, such as SIGCHLD, but wakes a traced one with it. Most calls then start
again by themselves. These few fail with EINTR, so the tracer starts them again, and ends them when their time is up.
Only x86-64 keeps what that needs.
"""

import errno
import signal
import struct
import time
from contextlib import suppress
from math import inf

from takeback.supervision.tracer import kernel
from takeback.supervision.tracer.tracees import BadAddress, Thread, Unreadable

_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_AGAIN_UNLESS_HANDLED = -514
_RESULT, _NUMBER, _CODE_SEGMENT, _ARGUMENTS = 10, 15, 17, (14, 13, 12, 7, 9, 8)
_64_BIT_CODE = 0x33
_MOST_DELAY = 1.0
"""Nothing tells how long a call has waited already. If it could end later than this, its EINTR is the lesser harm."""

_WAITS: dict[int, tuple[int | None, bool, int]] = {
    232: (3, True, 0),  # epoll_wait
    281: (3, True, 0),  # epoll_pwait
    441: (3, False, 0),  # epoll_pwait2
    128: (2, False, -errno.EAGAIN),  # rt_sigtimedwait
    65: (None, False, 0),  # semop
    220: (3, False, -errno.EAGAIN),  # semtimedop
    208: (4, False, 0),  # io_getevents
}
"""Each call's argument for its timeout, whether that is in milliseconds, and its result when the time is up."""


class _Wait:
    def __init__(self, number: int, deadline: float) -> None:
        self.number = number
        self.deadline = deadline
        self.is_starting = True


class InterruptedWaits:
    def __init__(self) -> None:
        self._timed: dict[int, _Wait] = {}
        """The threads whose calls are followed, until the one with a timeout has ended."""

    def follows(self, tid: int) -> bool:
        return tid in self._timed

    def forget(self, tid: int) -> None:
        self._timed.pop(tid, None)

    def at_signal(self, thread: Thread, number: int | None) -> None:
        """Act on a thread that has stopped for a signal, or only to tell the tracer of one."""
        if kernel.IS_ARM:
            return
        now = time.monotonic()
        unobserved, thread.last_seen = now - thread.last_seen, now
        values = kernel.registers(thread.tid)
        call = values[_NUMBER]
        if values[_RESULT] != -errno.EINTR or call not in _WAITS or values[_CODE_SEGMENT] != _64_BIT_CODE:
            return
        with suppress(OSError, BadAddress, Unreadable):
            if number and not _is_ignored(thread, number):
                return self.forget(thread.tid)
            if wait := self._timed.get(thread.tid):
                wait.is_starting = True
            elif (timeout := _timeout(thread, call, [values[index] for index in _ARGUMENTS])) < inf:
                if min(timeout, unobserved) > _MOST_DELAY:
                    return
                self._timed[thread.tid] = _Wait(call, now + timeout)
            kernel.set_result(thread.tid, _AGAIN_UNLESS_HANDLED)

    def at_call(self, thread: Thread, is_start: bool, value: int) -> None:
        """Follow a thread to the start of a call, with its number, or to the end, with its result."""
        wait = self._timed[thread.tid]
        thread.last_seen = time.monotonic()
        if is_start:
            if not wait.is_starting or value != wait.number:
                self.forget(thread.tid)
            wait.is_starting = False
        elif value != -errno.EINTR:
            self.forget(thread.tid)
        elif thread.last_seen >= wait.deadline:
            kernel.set_result(thread.tid, _WAITS[wait.number][2])
            self.forget(thread.tid)

    def end_overdue(self) -> list[float]:
        """Wake the threads whose time is up, and return the seconds that each of the others has left."""
        left = {tid: wait.deadline - time.monotonic() for tid, wait in self._timed.items()}
        for tid, seconds in left.items():
            if seconds <= 0:
                kernel.ptrace(kernel.INTERRUPT, tid, None, None)
        return [seconds for seconds in left.values() if seconds > 0]


def _is_ignored(thread: Thread, number: int) -> bool:
    status = kernel.status_of(thread.tid)
    ignored, caught = (int(status[name], 16) >> (number - 1) & 1 for name in ("SigIgn", "SigCgt"))
    return bool(ignored) or (number in _IGNORED_BY_DEFAULT and not caught)


def _timeout(thread: Thread, call: int, arguments: list[int]) -> float:
    index, in_milliseconds, _ = _WAITS[call]
    if index is None:
        return inf
    if in_milliseconds:
        return inf if (milliseconds := kernel.as_int(arguments[index])) < 0 else milliseconds / 1000
    if not arguments[index]:
        return inf
    seconds, nanoseconds = struct.unpack("qq", thread.read(arguments[index], 16).ljust(16, b"\0"))
    return float(seconds + nanoseconds / 1e9)
