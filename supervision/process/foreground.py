"""The foreground half of a launch, which relays the terminal to the supervisor and can vanish without harm."""

import json
import os
import select
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass

from takeback.contract.errors import TakebackError
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import Progress
from takeback.supervision.process import frames
from takeback.supervision.process.launch import Wiring, start_supervisor
from takeback.supervision.process.terminal import Terminal


@dataclass
class ForegroundResult:
    exit_code: int | None = None
    interrupted: bool = False
    error: TakebackError | None = None
    """Why the command's changes could not be recorded."""
    output_lost: str | None = None
    """Why some output could not be written where it was sent. The command itself cannot know."""


def inherited_descriptors() -> list[int]:
    """List the descriptors to pass on, such as those of `<(...)` and of make's job server."""
    found = []
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if fd > 2 and os.get_inheritable(fd):
                found.append(fd)
    return found


class Foreground:
    """Relays a launch's input, output and signals.

    Making one starts the supervisor, which waits for `go`. If this process ends first, nothing is run.
    """

    def __init__(self, run: StoredRun, detached: bool) -> None:
        on_terminal = [] if detached else [fd for fd in (0, 1, 2) if os.isatty(fd)]
        extra = [] if detached else inherited_descriptors()
        self._terminal = Terminal(on_terminal) if on_terminal else None
        self._link, far_end = socket.socketpair()
        self._command: int | None = None
        self._outcome = ForegroundResult()
        self._unread: set[bytes] = set()
        wiring = Wiring(
            front=far_end.fileno(),
            detached=detached,
            terminal=[self._terminal.master, self._terminal.slave] if self._terminal else [],
            on_terminal=on_terminal,
            inherit_input=not detached and 0 not in on_terminal,
            one_output=os.path.samestat(os.fstat(1), os.fstat(2)),
            extra=extra,
        )
        with far_end:
            supervisor = start_supervisor(run, 1, wiring)
        assert supervisor
        self._supervisor = supervisor
        for fd in extra:
            os.close(fd)

    def go(self) -> None:
        with suppress(OSError):  # A supervisor that has died is reported by the run.
            frames.send(self._link, frames.GO)

    def abandon(self) -> None:
        self._supervisor.kill()
        self._supervisor.wait()

    def attend(self, progress: Progress) -> ForegroundResult:
        """Start the command, and relay it until its end has been recorded."""
        handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._interrupt}
        if terminal := self._terminal:
            handlers[signal.SIGWINCH] = lambda *_: terminal.copy_size()
            handlers[signal.SIGCONT] = lambda *_: terminal.grab()
            terminal.grab()
        if not os.isatty(0):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            self.go()
            while self._relay(progress):
                pass
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
            if self._terminal:
                self._terminal.restore()
        return self._outcome

    def _interrupt(self, number: int, _frame: object = None) -> None:
        self._outcome.interrupted = True
        self._supervisor.send_signal(number)

    def _relay(self, progress: Progress) -> bool:
        terminal = self._terminal
        keyboard = [terminal.keyboard] if terminal and terminal.reading and self._command else []
        backlog = [terminal.master] if terminal and terminal.has_keys_waiting else []
        # The timeout notices a job that has been brought to the foreground.
        readable, writable, _ = select.select([self._link.fileno(), *keyboard], backlog, [], 1 if terminal else None)
        if terminal and writable:
            terminal.type()
        if terminal and terminal.keyboard in readable:
            self._read_keys(terminal)
        if self._link.fileno() not in readable:
            return True
        frame = frames.receive(self._link)
        if frame and frame[0] == frames.PROGRESS:
            progress(*json.loads(frame[1]))
            return True
        return frame is not None and self._take(*frame)

    def _read_keys(self, terminal: Terminal) -> None:
        try:
            keys = os.read(terminal.keyboard, 4096)
        except OSError:
            keys = b""
        if not keys:
            terminal.restore()  # The terminal is closed, which cancels nothing.
        elif terminal.is_interrupt(keys, self._command):
            terminal.interrupt()
        else:
            terminal.type(keys)

    def _take(self, kind: bytes, body: bytes) -> bool:
        if kind == frames.STARTED:
            self._command = int(body)
        elif kind == frames.SUSPENDED:
            self._suspend()
        elif kind == frames.EXITED:
            self._outcome.exit_code = json.loads(body)
            self._command = None
            if self._terminal:
                self._terminal.restore()
            with suppress(OSError):
                frames.send(self._link, frames.EXITED)
        elif kind == frames.RECORDED:
            self._outcome.error = TakebackError(*json.loads(body)) if body else None
            return False
        elif kind not in self._unread:
            self._show(kind, body)
        return True

    def _show(self, kind: bytes, data: bytes) -> None:
        fd = int(kind)
        try:
            while data:
                select.select([], [fd], [])
                with suppress(BlockingIOError):
                    data = data[os.write(fd, data) :]
        except OSError as error:
            is_reader_gone = isinstance(error, BrokenPipeError) or (self._terminal and fd in self._terminal.streams)
            if not is_reader_gone:
                self._outcome.output_lost = error.strerror
            self._unread.add(kind)
            with suppress(OSError):
                frames.send(self._link, kind)

    def _suspend(self) -> None:
        if self._terminal:
            self._terminal.restore()
        os.kill(os.getpid(), signal.SIGTSTP)
        if self._terminal:
            self._terminal.grab()
        self.go()
