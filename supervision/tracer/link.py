"""Start a command under a tracer: a new one, or that of the run in which this process is itself."""

import errno
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from takeback.contract import names
from takeback.store.runs.traced_processes import has_died
from takeback.store.system import tracer_requests
from takeback.store.system.atomic_files import open_private
from takeback.store.system.detached import start_orphan
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import identify, is_alive
from takeback.store.system.tracer_requests import ask_tracer

COMMAND = [sys.executable, "-P", "-m", "takeback.supervision.tracer.main"]
_SET_PTRACER = 0x59616D61
_ANSWER_TIMEOUT = 60.0
END_TIMEOUT = 20.0
"""How long a tracer may take over its command's end before it is killed."""
_DEATH_TIMEOUT = 10.0


class CannotTrace(Exception):
    """Processes cannot be watched here. Its text says why, as the end of a sentence."""


class TracerLink:
    """Make one, `check` it, give `join` to `Popen` as `preexec_fn`, and `catch_up` once the command has ended.

    Make it before this process becomes a reaper or starts a thread.
    """

    def __init__(self, home: Path, key: str, folder: Path, workspace: str) -> None:
        self._launch = {"home": str(home), "key": key, "folder": str(folder), "workspace": workspace}
        self._log = folder / "supervisor.log"
        self._socket: socket.socket | None = None
        self._last_word = b""
        self._obstacle: str | None = None
        self._tracer: str | None = None
        self._command_died_at: float | None = None
        self.pid = 0
        """Of the tracer, unless that is an outer run's."""
        try:
            self._start()
        except CannotTrace as obstacle:
            self._obstacle = str(obstacle)
        except OSError as error:
            self._obstacle = f"the tracer could not be started ({error.strerror})"

    def _start(self) -> None:
        if sys.platform != "linux":
            raise CannotTrace("only Linux lets a program do that")
        from takeback.supervision.tracer import kernel

        if not kernel.IS_SUPPORTED:
            raise CannotTrace("takeback does that only on x86-64 and arm64")
        outer = ask_tracer(tracer_requests.MAY_WATCH)
        if outer == 0:
            raise CannotTrace("it was started in a sandbox, or as another user, inside another run")
        if outer is None:
            environment = {name: value for name, value in os.environ.items() if name != names.LAUNCH_VARIABLE}
            near, far = socket.socketpair()
            environment[names.SERVICE_VARIABLE] = "1"
            with far, open(open_private(self._log, os.O_WRONLY | os.O_APPEND), "wb") as log:
                self.pid = start_orphan(COMMAND, environment, "/", far.fileno(), log.fileno())
            self._socket, self._tracer = near, identify(self.pid)

    def check(self) -> None:
        """Try it all with a process that does nothing, and raise `CannotTrace` unless that works."""
        if self._socket and not self._obstacle and not self._can_trace_a_child():
            self._obstacle = "this system does not allow tracing, or a debugger is tracing takeback"
        if self._obstacle:
            self.close()
            raise CannotTrace(self._obstacle)

    def _can_trace_a_child(self) -> bool:
        # It answers by a pipe, because a worker's child begins with SIGCHLD ignored, and so learns no exit status.
        reading_end, writing_end = os.pipe()
        if not (pid := os.fork()):
            try:
                self._be_traced()
                if ask_tracer(tracer_requests.MAY_WATCH):
                    os.write(writing_end, b"1")
            finally:
                os._exit(0)
        os.close(writing_end)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
        with open(reading_end, "rb", buffering=0) as answer:
            return bool(answer.read(1))

    def join(self, launch: int) -> None:
        """Have this process watched. Call it in the command's process, just before the exec."""
        if self._socket:
            self._be_traced()
        if not ask_tracer(tracer_requests.WATCH, **self._launch, launch=launch):
            raise CannotTrace("the tracer has refused")

    def _be_traced(self) -> None:
        from takeback.supervision.tracer import call_filter, kernel

        assert self._socket
        kernel.libc.prctl(_SET_PTRACER, self.pid, 0, 0, 0)  # Many systems let only ancestors trace, unless asked.
        self._socket.settimeout(_ANSWER_TIMEOUT)
        self._socket.sendall(b"%d" % os.getpid())
        while (word := self._socket.recv(1)) != tracer_requests.SEIZED:
            if word in (b"", tracer_requests.REFUSED):
                raise CannotTrace("the tracer has refused")
        call_filter.install()

    def kill_if_stuck(self, command: int) -> None:
        """Call it now and then. A parent learns of its command's death only once the tracer has, or is dead too."""
        if self._socket and has_died(command):
            self._command_died_at = self._command_died_at or time.monotonic()
            if time.monotonic() - self._command_died_at > END_TIMEOUT:
                self._kill()

    def _kill(self) -> None:
        if is_alive(self._tracer):
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            wait_until(lambda: not is_alive(self._tracer), _DEATH_TIMEOUT)

    def catch_up(self) -> bool:
        """Wait until the tracer has dealt with the command's end. False means that it was killed before that."""
        if self._socket is None:
            ask_tracer(tracer_requests.CATCH_UP)
            return True
        self._socket.settimeout(END_TIMEOUT)
        try:
            self._last_word = self._last_word or self._socket.recv(1)
        except (ConnectionError, TimeoutError):
            self._kill()
        return bool(self._last_word)

    def check_written(self) -> None:
        """Raise while a full disk keeps a part of the record from being written."""
        if self._socket is None:
            is_behind = not self.pid and ask_tracer(tracer_requests.CATCH_UP) == 0
        else:
            if self._last_word == tracer_requests.BEHIND:
                self._socket.setblocking(False)
                with suppress(BlockingIOError):
                    self._last_word = self._socket.recv(1)
            is_behind = self._last_word == tracer_requests.BEHIND
        if is_behind:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._launch["folder"])

    def close(self) -> None:
        """Let the tracer end as soon as it traces nothing."""
        if self._socket:
            self._socket.close()
            self._socket = None
