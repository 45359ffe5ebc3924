"""Carry the command's output to disk always, and to the foreground process for as long as there is one."""

import os
import select
import selectors
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from takeback.store.system.atomic_files import open_private, write_all
from takeback.supervision.process import frames
from takeback.supervision.process.launch import Wiring

_READ_SIZE = 1 << 16
_READS_AFTER_EXIT = 32


class Streams:
    def __init__(self, wiring: Wiring, spool: Path, selector: selectors.BaseSelector) -> None:
        self._wiring = wiring
        self._selector = selector
        self._spool = open_private(spool, os.O_WRONLY | os.O_APPEND)
        self._sources: dict[int, bytes] = {}
        self._write_ends: list[int] = []
        self.has_output = False
        """Something was printed since this was last reset."""
        self.foreground = None if wiring.front is None else socket.socket(fileno=wiring.front)

    def for_command(self) -> list[int]:
        """Return the command's standard input, output and error."""
        wiring = self._wiring
        ends = dict.fromkeys(wiring.on_terminal, wiring.terminal[1]) if wiring.terminal else {}
        if wiring.terminal:
            self._listen(wiring.terminal[0], frames.OUTPUT if 1 in ends else frames.ERRORS if 2 in ends else b"0")
        if 1 not in ends:
            ends[1] = self._pipe(frames.OUTPUT)
        if 2 not in ends:
            ends[2] = ends[1] if wiring.one_output or not self.foreground else self._pipe(frames.ERRORS)
        return [ends.get(0, 0 if wiring.inherit_input else subprocess.DEVNULL), ends[1], ends[2]]

    def let_go(self) -> None:
        """Close our copies of what the command now holds, or its readers and writers would never see an end."""
        for fd in (*self._write_ends, *self._wiring.extra):
            os.close(fd)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def pump(self, fd: int) -> bool:
        """Move one read's worth. Returns whether there was any."""
        if fd not in self._sources:
            return False
        try:
            data = os.read(fd, _READ_SIZE)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._close(fd)
            return False
        self.has_output = True
        self._take(self._sources[fd], data)
        return True

    def _take(self, kind: bytes, data: bytes) -> None:
        with suppress(OSError):  # A full disk must not end the command.
            write_all(self._spool, data)
        self.tell(kind, data)

    def drain(self) -> None:
        """Read what the command wrote before it ended, up to a limit. A child that it left may write for ever."""
        for fd in list(self._sources):
            for _ in range(_READS_AFTER_EXIT * (16 if fd in self._wiring.terminal else 1)):
                if not self.pump(fd):
                    break

    def reader_left(self, kind: bytes) -> None:
        """Close a stream that nobody reads, so that the command gets its broken pipe, as it would without us."""
        for fd in [fd for fd, source in self._sources.items() if source == kind and fd not in self._wiring.terminal]:
            self._close(fd)

    def tell(self, kind: bytes, body: bytes = b"") -> None:
        if self.foreground:
            with suppress(OSError):
                frames.send(self.foreground, kind, body)

    def wait_for_foreground(self, timeout: float) -> None:
        """Wait until the foreground has passed all output on, because it may be writing that to a file in the
        workspace.
        """
        while self.foreground and select.select([self.foreground], [], [], timeout)[0]:
            frame = frames.receive(self.foreground)
            if frame is None or frame[0] == frames.EXITED:
                return

    def drop_foreground(self) -> None:
        if self.foreground:
            with suppress(KeyError):
                self._selector.unregister(self.foreground)
            self.foreground.close()
            self.foreground = None

    def _pipe(self, kind: bytes) -> int:
        read_end, write_end = os.pipe()
        self._listen(read_end, kind)
        self._write_ends.append(write_end)
        return write_end

    def _listen(self, fd: int, kind: bytes) -> None:
        os.set_blocking(fd, False)
        self._sources[fd] = kind
        self._selector.register(fd, selectors.EVENT_READ)

    def _close(self, fd: int) -> None:
        self._selector.unregister(fd)
        del self._sources[fd]
        os.close(fd)
