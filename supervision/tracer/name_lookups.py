"""Read the answers that a thread gets from a name server, so that an address has its name with no lookup of our own.

Reads are not stopped. So a thread that has connected to a name server is stopped at each call, for a short while.
"""

import struct
from _socket import AF_INET, AF_INET6, inet_ntop
from contextlib import suppress

from takeback.supervision.tracer import kernel
from takeback.supervision.tracer.tracees import BadAddress, Thread, Unreadable

NAME_SERVER_PORT = 53
MOST_STOPS = 200
_READS, _CLOSE = ((63, 207), 57) if kernel.IS_ARM else ((0, 45), 3)
"""The numbers of `read` and `recvfrom`, and of `close`."""
_AT_START = struct.Struct("=B23x3q")
"""Whether a call is at its start (1), and then its number and first two arguments. At its end, its result."""
_FAMILIES = {(1, 4): AF_INET, (28, 16): AF_INET6}
"""By the type and the length of a record."""


class NameLookup:
    """Follows one thread until it closes its socket to the name server."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._buffer = 0
        self._stops_left = MOST_STOPS

    def at_call(self, thread: Thread, call: bytes) -> dict[str, str]:
        """Take a stop at the start or the end of a call. Returns the names of the addresses that it has just read."""
        where, value, fd, address = _AT_START.unpack_from(call)
        buffer, self._buffer = self._buffer, 0
        self._stops_left -= 1
        if not self._stops_left:
            thread.lookup = None
        if where != 1:
            with suppress(BadAddress, Unreadable):
                return names_in(thread.read(buffer, value)) if buffer and value > 0 else {}
        elif kernel.as_int(fd) == self._fd and value in _READS:
            self._buffer = address
        elif kernel.as_int(fd) == self._fd and value == _CLOSE:
            thread.lookup = None
        return {}


def names_in(answer: bytes) -> dict[str, str]:
    """Map the addresses in a name server's answer to the name that was asked for, whatever aliases lie between."""
    found = {}
    with suppress(IndexError, ValueError, struct.error):
        flags, questions, records = struct.unpack_from(">2xHHH", answer)
        name, at = _name_at(answer, 12)
        at += 4
        for _ in range(records if flags & 0x8000 and questions == 1 and name else 0):
            at = _name_at(answer, at)[1]
            kind, length = struct.unpack_from(">H6xH", answer, at)
            at += 10 + length
            if family := _FAMILIES.get((kind, length)):
                found[inet_ntop(family, answer[at - length : at])] = name
    return found


def _name_at(answer: bytes, at: int) -> tuple[str, int]:
    """Read a name, as far as it is written out there, and return it with where it ends."""
    labels = []
    while 0 < (length := answer[at]) < 64:
        labels.append(answer[at + 1 : at + 1 + length].decode("ascii").lower())
        at += 1 + length
    return ".".join(labels), at + (2 if length else 1)
