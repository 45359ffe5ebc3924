"""Spare a thread that changes many files in a row, as unpacking does, the work that could tell nothing new.

To learn how a call has ended takes a second stop. A thread's first calls in each tick get that, and so does each one
that might well fail.
"""

import os

from takeback.supervision.tracer import kernel
from takeback.supervision.tracer.observer import ChangingCall
from takeback.supervision.tracer.requests import is_as_free_as_tracer
from takeback.supervision.tracer.tracees import Thread

LONG_ENOUGH = 16
SET_BY_DESCRIPTOR = frozenset(kernel.CALLS[name] for name in ("fchmod", "fchown", "utimensat"))
_UTIMENSAT = kernel.CALLS["utimensat"]
_SIMPLE = ("open", "mkdir", "symlink")


class Burst:
    """One thread's changes since the last tick."""

    __slots__ = ("_calls", "_created", "_has_our_rights", "_thread", "_user", "_writable")

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._calls = 0
        self._has_our_rights = False
        self._user = os.geteuid()
        self._writable: str | None = None
        """The folder in which it was last found to be allowed to write."""
        self._created: str | None = None
        """The file that its last call has made and opened."""

    def will_succeed(self, call: ChangingCall) -> bool:
        """Count a call, and say whether only the likes of a full disk could make it fail."""
        self._created = None
        if not self._has_our_rights:
            self._calls += 1
            self._has_our_rights = self._calls == LONG_ENOUGH and is_as_free_as_tracer(self._thread)
            return False
        if call.before is None:
            is_simple = call.name in _SIMPLE
        else:
            is_simple = call.name == "unlink" and call.before.st_uid == self._user
        if not is_simple or self._thread.process.is_confined:
            self._writable = None
            return False
        folder = call.path[: call.path.rfind("/") + 1]
        if folder != self._writable:
            if not os.access(folder, os.W_OK | os.X_OK):
                return False
            self._writable = folder
        if call.name == "open":
            self._created = call.path
        return True

    def finishes_new_file(self, number: int, arguments: list[int]) -> bool:
        """Whether a call sets the mode, owner or times of the file that the thread has just made and is writing."""
        if self._created is None or (number == _UTIMENSAT and arguments[1]):
            return False
        link = f"/proc/{self._thread.tid}/fd/{arguments[0] & 0xFFFFFFFF}"
        try:
            return os.readlink(link) == self._created and os.lstat(link).st_mode & 0o200 != 0
        except OSError:
            return False
