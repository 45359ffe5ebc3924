"""Keep an agent's output whole as its transcript, read it line by line, and store a form of it for people."""

import os
import selectors
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from takeback.contract.text import printable
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import open_private, write_all
from takeback.supervision.process import frames
from takeback.supervision.process.launch import Wiring
from takeback.supervision.process.streams import Streams

LONGEST_LINE = 8 << 20
_TOO_LONG = "[A line of more than 8 MB is only in the transcript.]"
_TAIL_LINES, _TAIL_WIDTH = 3, 200

Reader = Callable[[str, bool], bool]
"""Given a line, and whether it is of standard error, it says whether it has understood it."""


class _Lines:
    def __init__(self) -> None:
        self._partial = bytearray()
        self._overlong = False

    def split(self, data: bytes) -> list[str]:
        first, newline, rest = data.partition(b"\n")
        self._overlong = self._overlong or len(self._partial) + len(first) > LONGEST_LINE
        if self._overlong:
            self._partial.clear()
        else:
            self._partial += first
        if not newline:
            return []
        whole, ended, tail = rest.rpartition(b"\n")
        lines = [_TOO_LONG if self._overlong else self._partial.decode(errors="replace")]
        self._partial = bytearray(tail)
        self._overlong = False
        return lines + (whole.decode(errors="replace").split("\n") if ended else [])


class AgentStreams(Streams):
    def __init__(self, wiring: Wiring, run: StoredRun, selector: selectors.BaseSelector, reader: Reader) -> None:
        super().__init__(wiring, run.output, selector)
        self._reader = reader
        self._transcript = open_private(run.transcript, os.O_WRONLY | os.O_APPEND)
        self._lines = {frames.OUTPUT: _Lines(), frames.ERRORS: _Lines()}
        self._to_show: list[str] = []
        self._mid_line = self._transcript_mid_line = False
        self.last_errors: deque[str] = deque(maxlen=_TAIL_LINES)

    def outputs(self) -> list[int]:
        return [self._pipe(frames.OUTPUT), self._pipe(frames.ERRORS)]

    def show(self, text: str) -> None:
        if text:
            self._to_show.append(text)
            self._mid_line = not text.endswith("\n")

    def show_line(self, text: str) -> None:
        self.show("\n" * self._mid_line + text + "\n")

    def flush(self) -> None:
        text = "".join(self._to_show)
        self._to_show = []
        self._write(self._spool, printable(text, keep="\n\t").encode())

    def finish(self) -> None:
        """Take in a last line that has no end."""
        self.drain()
        for kind in self._lines:
            self._read(kind, b"\n", only_text=True)
        self.show("\n" * self._mid_line)
        self._write(self._transcript, b"\n" * self._transcript_mid_line)
        self.flush()

    def _take(self, kind: bytes, data: bytes) -> None:
        if kind == frames.OUTPUT:
            self._write(self._transcript, data)
            self._transcript_mid_line = not data.endswith(b"\n")
        self._read(kind, data)
        self.flush()

    def _read(self, kind: bytes, data: bytes, only_text: bool = False) -> None:
        is_error = kind == frames.ERRORS
        for ended in self._lines[kind].split(data):
            line = ended.removesuffix("\r")
            if only_text and not line:
                continue
            if is_error and line.strip():
                self.last_errors.append(line.strip()[:_TAIL_WIDTH])
            if line == _TOO_LONG or not self._reader(line, is_error):
                self.show_line(line)

    @staticmethod
    def _write(fd: int, data: bytes) -> None:
        with suppress(OSError):  # A full disk must not end the agent.
            write_all(fd, data)
