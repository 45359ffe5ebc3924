"""What the tracer keeps of each process and thread, and how it reads their memory."""

import os
import struct
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from takeback.supervision.tracer.observer import TracedProcess, TracedProgram
from takeback.supervision.tracer.watch import Watch

if TYPE_CHECKING:
    from takeback.supervision.tracer.name_lookups import NameLookup

_PAGE = 4096
_USUAL_TEXT = 256
_ADDRESS = (1 << 56) - 1
"""On arm64, a pointer's top byte is a tag."""
_LONGEST_ARGUMENT = 32 * _PAGE
_MOST_ARGUMENTS = 1 << 20


class Unreadable(Exception):
    """The process does not let the tracer look, or its path is too long for the kernel to tell."""


class BadAddress(Exception):
    """The call's argument points at nothing, so the call will fail. Or its process has been killed."""


class Tracee(TracedProcess):
    __slots__ = ("_memory", "is_confined", "unseen_ways", "watches")

    def __init__(self, pid: int, parent: "Tracee | None" = None) -> None:
        super().__init__(pid, parent)
        self.watches: tuple[Watch, ...] = parent.watches if parent else ()
        """Those of the runs that it belongs to, outermost first."""
        self.is_confined: bool = parent.is_confined if parent else False
        """It has put itself in a sandbox, or an ancestor has."""
        self.unseen_ways: set[str] = set()
        self._memory = -1

    def open_memory(self, tid: int) -> int:
        """Open its memory. That stays readable when the process later forbids others to look."""
        if self._memory < 0:
            try:
                self._memory = os.open(f"/proc/{tid}/mem", os.O_RDONLY)
            except (FileNotFoundError, ProcessLookupError):
                raise BadAddress from None
            except OSError:
                raise Unreadable from None
        return self._memory

    def close_memory(self) -> None:
        if self._memory >= 0:
            os.close(self._memory)
            self._memory = -1


class Thread:
    __slots__ = ("at_end", "folder", "has_our_view", "last_seen", "lookup", "process", "starting", "tid")

    def __init__(self, tid: int, process: Tracee) -> None:
        self.tid = tid
        self.process = process
        self.folder = b"/proc/%d/" % tid
        self.has_our_view: bool | None = None
        """Whether it has the tracer's root and mounts. None until that is needed."""
        self.last_seen = time.monotonic()
        """A time since which it has run."""
        self.at_end: Callable[[int], None] | None = None
        """What to do with the result of the call that it is in."""
        self.lookup: NameLookup | None = None
        """Follows it while it asks a name server."""
        self.starting: TracedProgram | None = None
        """The program of its last exec, which may have failed."""

    def read(self, address: int, size: int) -> bytes:
        """Read memory, or as much of it as is mapped."""
        try:
            data = os.pread(self.process.open_memory(self.tid), size, address & _ADDRESS)
        except OSError:
            raise BadAddress from None
        if not data:
            raise BadAddress
        return data

    def text(self, address: int, longest: int = _PAGE) -> bytes:
        text, end, _ = self.read(address, _USUAL_TEXT).partition(b"\0")
        while not end:
            if len(text) >= longest:
                raise BadAddress
            more, end, _ = self.read(address + len(text), max(_PAGE, len(text))).partition(b"\0")
            text += more
        return text

    def texts(self, address: int) -> list[bytes]:
        """Read a list such as `argv`."""
        found: list[bytes] = []
        while address and len(found) < _MOST_ARGUMENTS:
            pointers = self.read(address + 8 * len(found), _USUAL_TEXT)
            if len(pointers) < 8:
                raise BadAddress
            for pointer in struct.unpack_from(f"{len(pointers) // 8}q", pointers):
                if not pointer:
                    return found
                found.append(self.text(pointer, _LONGEST_ARGUMENT))
        return found
