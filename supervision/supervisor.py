"""The small detached process that owns one launch. It outlives the terminal, the worker and the server."""

import errno
import fcntl
import gc
import json
import os
import selectors
import shutil
import signal
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import printable
from takeback.effects.commands import outward
from takeback.effects.tracking.workspace import Workspace
from takeback.store.deleted_home_check import store_is_gone
from takeback.store.home import Home
from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import identify, own_id
from takeback.supervision.process import frames, heartbeat
from takeback.supervision.process.hang_detection import AwakeClock, HangDetector, last_change_ns
from takeback.supervision.process.launch import (
    SIGN_OF_LIFE_EVERY,
    Ending,
    Wiring,
    hold_workspace,
    note_alive,
    record_end,
    shell_status,
    start_writing,
)
from takeback.supervision.process.streams import Streams
from takeback.supervision.process.watching import LaunchWatch

if TYPE_CHECKING:
    from takeback.supervision.failover.lease_gate import LeaseGate
    from takeback.supervision.process.process_tree import ProcessTree

_SET_CHILD_SUBREAPER = 36
_RECORD_AGAIN_AFTER = 2.0
_PROGRESS_EVERY = 0.1
_PULSE = SIGN_OF_LIFE_EVERY / 2
_FOREGROUND_TIMEOUT = 2.0
_LEFTOVERS_EVERY = 2.0
_PROCESSES_IN_EVIDENCE = 10


class Supervisor:
    def __init__(self, run: StoredRun, wiring: Wiring) -> None:
        self._run = run
        self._wiring = wiring
        self._watch = LaunchWatch(run)
        self._selector = selectors.DefaultSelector()
        self._streams = self._open_streams()
        self._workspace = Workspace(run)
        self._hang_detector: HangDetector | None = None
        self._given_up: Ending | None = None
        """Why this process has stopped the command."""
        self._command: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        self._has_children = True
        self._suspended = False
        self._cancelled = False
        self._progress_shown = 0.0
        self._canceller: threading.Thread | None = None
        self._lease_gate: LeaseGate | None = None

    def _open_streams(self) -> Streams:
        return Streams(self._wiring, self._run.output, self._selector)

    def supervise(self) -> None:
        self._watch.check()
        self._prepare()
        ending = self._start() or self._wait_for_exit()
        self._streams.tell(frames.EXITED, json.dumps(ending.exit_code).encode())
        self._streams.wait_for_foreground(_FOREGROUND_TIMEOUT)
        note_alive(self._run)
        self._record(ending)
        self._watch.close()
        signal.setitimer(signal.ITIMER_REAL, 0)
        # What the command left running keeps a parent that can be found, and a place for its output.
        while self._command and self._has_children:
            self._wait_for_io(_LEFTOVERS_EVERY if self._watch.is_traced else None)
            self._watch.read_notes()

    def _prepare(self) -> None:
        wake_read, wake_write = os.pipe()
        os.set_blocking(wake_write, False)
        self._wake = wake_read
        self._selector.register(wake_read, selectors.EVENT_READ)
        signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
        # Handlers, not SIG_IGN, which the command would inherit.
        for number in (signal.SIGCHLD, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: self._cancel(signal.Signals(number)))
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if self._wiring.terminal:
            fcntl.ioctl(self._wiring.terminal[1], termios.TIOCSCTTY, 0)
        if self._wiring.lifeline is not None:
            from takeback.supervision.failover.lease_gate import LeaseGate

            self._lease_gate = LeaseGate(self._run, self._wiring.lifeline)
        heartbeat.keep(self._run, self._lease_gate.check if self._lease_gate else None)
        if limits := self._run.spec.supervision:
            self._hang_detector = HangDetector(
                limits.hang_timeout, lambda: self._tree().cpu_used(), self._last_change_ns
            )

    def _start(self) -> Ending | None:
        """Start the command. An ending means that it was not started."""
        foreground = self._streams.foreground
        if foreground and frames.receive(foreground) is None:
            return Ending.before_start("`takeback run` ended before the command was started.")
        if self._wiring.detached:
            self._streams.drop_foreground()
        elif foreground:
            self._selector.register(foreground, selectors.EVENT_READ)
        try:
            while True:
                with self._run.log.transaction() as log:
                    is_called_off = not self._is_mine(log) or log.state.stopping or self._cancelled
                    if is_called_off:
                        return Ending("cancelled" if self._cancelled else "stopped", dispatched=False)
                    if log.state.gate == "open":
                        self._watch.announce(log)
                        return self._dispatch(log)
                time.sleep(0.1)
        except subprocess.SubprocessError:
            return Ending.before_start("The tracer ended before the command was started.")
        except (OSError, TakebackError) as error:
            return None if self._command else Ending.before_start(explain(error).reason)

    def _dispatch(self, log: LogTransaction) -> Ending | None:
        start_writing(self._run, log, self._run.spec.label)
        outward.note_words(self._run, log, self._run.spec.command)
        log.add("launched", launch=log.state.launch, watch=log.state.watch)
        log.state.phase = "running"
        log.commit()
        try:
            self._execute(log, self._run.spec.command, self._run.spec.environment, self._streams.for_command())
        except OSError as error:
            if self._command:
                raise
            missing = error.errno == errno.ENOENT and error.filename != self._run.spec.cwd
            why = "command not found" if missing else error.strerror
            return Ending.before_start(printable(f"{error.filename}: {why}."), 127 if missing else 126)
        return None

    def _execute(self, log: LogTransaction, words: list[str], environment: dict[str, str], streams: list[int]) -> None:
        spec = self._run.spec
        marks = {
            names.HOME_VARIABLE: str(self._run.home.path),
            names.RUN_VARIABLE: spec.run_id,
            names.LAUNCH_VARIABLE: self._run.key,
        }
        stdin, stdout, stderr = streams
        inherited = self._wiring.extra
        if lease_gate := self._lease_gate:
            lease_gate.wait_for_lease(log)
            marks[names.EPOCH_VARIABLE] = str(log.state.epoch)
            inherited = [*inherited, lease_gate.fd]

        def execute(command: list[str]) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=spec.cwd,
                env={**environment, **marks},
                umask=spec.umask,
                process_group=0,
                pass_fds=inherited,
                preexec_fn=self._before_exec if self._wiring.terminal or self._watch.is_traced else None,
            )

        try:
            self._command = execute(words)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # As a shell does with a script that has no #! line.
            script = shutil.which(words[0], path=environment.get("PATH")) or words[0]
            self._command = execute(["/bin/sh", script, *words[1:]])
        if lease_gate:
            lease_gate.tie(self._command.pid)
        self._streams.let_go()
        self._streams.tell(frames.STARTED, str(self._command.pid).encode())
        log.state.process = identify(self._command.pid)
        hold_workspace(self._run, log)

    def _before_exec(self) -> None:
        if self._wiring.terminal:
            self._take_the_terminal()
        self._watch.join()

    def _take_the_terminal(self) -> None:
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(self._wiring.terminal[1], os.getpid())
        signal.signal(signal.SIGTTOU, signal.SIG_DFL)

    def _wait_for_exit(self) -> Ending:
        self._reap()
        noted = 0.0
        awake = AwakeClock()
        while self._status is None:
            if self._cancelled:
                self._cancel(signal.SIGINT)
            self._wait_for_io(_PULSE)
            if time.monotonic() - noted > SIGN_OF_LIFE_EVERY - _PULSE / 2:
                noted = time.monotonic()
                note_alive(self._run)
                self._watch.read_notes()
                if self._command:
                    self._watch.kill_tracer_if_stuck(self._command.pid)
            if self._status is None and not self._canceller:
                self._check_health(awake())
        while self._canceller and self._canceller.is_alive():
            self._wait_for_io(0.05)
        tracer_lived = self._watch.catch_up()
        ending = self._conclude(self._status)
        if not tracer_lived:
            ending = self._watch.explain_kill(ending, self._status)
        if self._lease_gate:
            ending = self._lease_gate.explain(ending)
        interrupted = self._cancelled or (bool(self._wiring.terminal) and self._status == -signal.SIGINT)
        return replace(ending, how="cancelled") if interrupted else ending

    def _check_health(self, awake: float) -> None:
        """Give the command up if it hangs. This is called several times a second, with how long the command has run."""
        detector = self._hang_detector
        if detector is None or not detector.is_due(awake):
            return
        attended = bool(self._wiring.terminal and self._streams.foreground)
        if self._streams.has_output or attended or self._is_paused:
            self._streams.has_output = False
            detector.reset()
        evidence = detector.evidence(awake)
        if evidence and self._waits_for_work():
            detector.reset()
        elif evidence:
            self._give_up(self._hung([evidence, *self._tree().states()[:_PROCESSES_IN_EVIDENCE]]))

    @property
    def _is_paused(self) -> bool:
        return self._suspended or self._run.log.state().gate != "open"

    def _waits_for_work(self) -> bool:
        from takeback.supervision.process.idle_detection import is_serving

        return any(map(is_serving, self._tree().members()))

    def _last_change_ns(self) -> int:
        return last_change_ns(self._workspace.roots(self._run.log.state()), str(self._run.home.path))

    def _hung(self, evidence: list[str]) -> Ending:
        message = f"The command hung, and was stopped. {evidence[0]}"
        return Ending("failed", message=message, trouble={"kind": "hang", "evidence": evidence})

    def _give_up(self, ending: Ending) -> None:
        if self._given_up is None:
            self._given_up = ending
            self._end_tree(signal.SIGTERM)

    def _conclude(self, status: int) -> Ending:
        self._streams.drain()
        if self._wiring.terminal:
            # Out of the foreground, what the command left running is not hung up on when this process ends.
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            with suppress(OSError):
                os.tcsetpgrp(self._wiring.terminal[1], os.getpgrp())
        leftovers = self._tree().names() if self._has_children or sys.platform != "linux" else []
        if self._given_up:
            return replace(self._given_up, exit_code=shell_status(status) or None, outcome="unknown")
        return Ending.of_status(status, leftovers)

    def _wait_for_io(self, timeout: float | None = None) -> None:
        for key, _ in self._selector.select(timeout):
            if key.fd == self._wake:
                os.read(self._wake, 4096)
                self._reap()
            elif self._streams.foreground and key.fileobj is self._streams.foreground:
                self._read_foreground()
            elif key.data:
                key.data()
            else:
                self._streams.pump(key.fd)

    def _read_foreground(self) -> None:
        frame = self._streams.foreground and frames.receive(self._streams.foreground)
        if frame and frame[0] != frames.GO:
            return self._streams.reader_left(frame[0])
        if not frame:
            self._streams.drop_foreground()
        self._continue_after_ctrl_z()

    def _continue_after_ctrl_z(self) -> None:
        if self._suspended and self._command and self._run.log.state().gate == "open":
            with suppress(ProcessLookupError):
                os.killpg(self._command.pid, signal.SIGCONT)
        self._suspended = False

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                self._has_children = False
                return
            if pid == 0:
                return
            if not self._command or pid != self._command.pid:
                continue
            if not os.WIFSTOPPED(status):
                self._status = self._command.returncode = os.waitstatus_to_exitcode(status)
            elif os.WSTOPSIG(status) == signal.SIGTSTP:
                self._suspended = True
                self._streams.tell(frames.SUSPENDED)
                if not self._streams.foreground:
                    self._continue_after_ctrl_z()

    def _cancel(self, first: signal.Signals) -> None:
        if self._status is None:
            self._cancelled = True
            self._end_tree(first)

    def _end_tree(self, first: signal.Signals) -> None:
        """End the run's processes in a thread, because the command's last output still has to flow meanwhile."""
        if self._command and self._status is None and not self._canceller:

            def end() -> None:
                self._tree().end(signal.SIGKILL if self._run.log.state().gate == "held" else first)

            self._canceller = threading.Thread(target=end)
            self._canceller.start()

    def _record(self, ending: Ending) -> None:
        """Record the launch's end, trying until it succeeds.

        On a full disk, the changes are recorded as soon as there is room.
        """
        self._workspace.progress = self._show_progress
        while self._run.log.path.exists():
            try:
                with self._run.log.transaction() as log:
                    if self._is_mine(log):
                        self._watch.before_recording(log)
                        record_end(self._workspace, log, ending)
            except (OSError, TakebackError) as error:
                self._tell_unrecorded(explain(error))
                time.sleep(_RECORD_AGAIN_AFTER)
            else:
                self._streams.tell(frames.RECORDED)
                self._streams.drop_foreground()
                return
        self._tell_unrecorded(store_is_gone(self._run.home))

    def _tell_unrecorded(self, error: TakebackError) -> None:
        self._streams.tell(frames.RECORDED, json.dumps([error.code, error.reason]).encode())
        self._streams.drop_foreground()

    def _show_progress(self, phase: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._progress_shown > _PROGRESS_EVERY:
            self._progress_shown = time.monotonic()
            self._streams.tell(frames.PROGRESS, json.dumps([phase, done, total]).encode())

    @staticmethod
    def _is_mine(log: LogTransaction) -> bool:
        return log.state.supervisor == own_id() and log.state.phase != "ended"

    def _tree(self) -> "ProcessTree":
        from takeback.supervision.process.process_tree import ProcessTree

        return ProcessTree(self._run.key, self._run.log.state())


def main(kind: type[Supervisor]) -> None:
    gc.freeze()
    home, key, wiring = sys.argv[1:]
    run = StoredRun(Home(Path(home)), key)
    with suppress(FileNotFoundError):  # The run was given up before it began.
        kind(run, Wiring(**json.loads(wiring))).supervise()


if __name__ == "__main__":
    main(Supervisor)
