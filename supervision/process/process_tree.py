"""Find, freeze and end all the processes of a run.

A process group is not enough: tools leave theirs, and daemons their session.
"""

import os
import signal
import time
from contextlib import suppress

import psutil

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store.runs.log import LogState
from takeback.store.runs.traced_processes import wait_until_stopped
from takeback.store.system.process_id import identify, is_alive, pid_of
from takeback.store.system.processes import ProcessTable, with_descendants

GRACE = 3.0
TIMEOUT = 20.0
_POLL = 0.02


class ProcessTree:
    """The supervisor's descendants, and whatever carries the run's mark in its environment."""

    def __init__(self, key: str, state: LogState) -> None:
        self._key = key
        self._supervisor = state.supervisor
        self._command = state.process
        self._epoch = state.epoch
        self._is_traced = state.watch == "processes"

    def members(self) -> list[psutil.Process]:
        """List the run's live processes, parents before their children."""
        table = ProcessTable()
        table.refresh()
        roots = set()
        excluded = {os.getpid()}
        for pid, process in table.processes.items():
            with suppress(psutil.Error, OSError):
                variables = process.environ()
                if names.SERVICE_VARIABLE in variables:
                    excluded.add(pid)  # A server or worker that the command happened to bring up.
                elif variables.get(names.LAUNCH_VARIABLE) == self._key and not self._is_of_a_later_holder(variables):
                    roots.add(pid)
        if self._command and is_alive(self._command):
            roots.add(pid_of(self._command))
        if self._supervisor and is_alive(self._supervisor):
            roots |= table.children(pid_of(self._supervisor))
        started_at = {}
        for pid in with_descendants(roots - excluded, lambda parent: table.children(parent) - excluded):
            with suppress(KeyError, psutil.Error):  # It has ended just now.
                started_at[pid] = table.processes[pid].create_time()
        return [table.processes[pid] for pid in sorted(started_at, key=lambda pid: (started_at[pid], pid))]

    def unnamed_command(self) -> str | None:
        """Find the command of a supervisor that died as it started it: the first process to lead a group in its
        session.
        """
        for process in self.members():
            with suppress(OSError):
                leads = os.getpgid(process.pid) == process.pid
                if leads and self._supervisor and os.getsid(process.pid) == pid_of(self._supervisor):
                    return identify(process.pid)
        return None

    def _is_of_a_later_holder(self, variables: dict[str, str]) -> bool:
        """Whether a process belongs to another home on this host, which has taken the run."""
        epoch = variables.get(names.EPOCH_VARIABLE, "")
        return self._epoch is not None and epoch.isdecimal() and int(epoch) > self._epoch

    def names(self) -> list[str]:
        described = []
        for process in self.members():
            with suppress(psutil.Error):
                described.append(f"{process.name()} (pid {process.pid})")
        return described

    def cpu_used(self) -> float:
        """Return the seconds of CPU used, also by members that have ended. Only the supervisor can tell."""
        own = os.times()
        used = own.children_user + own.children_system
        for process in self.members():
            with suppress(psutil.Error):
                times = process.cpu_times()
                used += times.user + times.system + times.children_user + times.children_system
        return used

    def states(self) -> list[str]:
        """Describe each member, such as `make (pid 7): sleeping in pipe_read`."""
        described = []
        for process in self.members():
            place = ""
            with suppress(OSError), open(f"/proc/{process.pid}/wchan") as file:
                place = file.read().lstrip("0")
            with suppress(psutil.Error):
                described.append(f"{process.name()} (pid {process.pid}): {process.status()}{place and ' in '}{place}")
        return described

    def freeze(self, but: int | None = None) -> None:
        """Stop every member, again and again until none is left that could have started another."""
        frozen = {but}
        while fresh := [process for process in self.members() if process.pid not in frozen]:
            _send(fresh, signal.SIGSTOP)
            frozen.update(process.pid for process in fresh)
            if self._is_traced:
                wait_until_stopped([process.pid for process in fresh])

    def thaw(self) -> None:
        # Children first, so that a shell does not wake to find its job stopped.
        _send(self.members()[::-1], signal.SIGCONT)

    def end(self, first: signal.Signals = signal.SIGTERM) -> None:
        """Signal every member, and return only when all are dead."""
        started = time.monotonic()
        members = self.members()
        _send(members, first)
        while members:
            time.sleep(_POLL)
            members = self.members()
            waited = time.monotonic() - started
            if members and waited > TIMEOUT:
                raise TakebackError("process_survives", f"These would not end: {', '.join(self.names())}.")
            if waited > GRACE or first == signal.SIGKILL:
                _send(members, signal.SIGKILL)


def _send(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        try:
            process.send_signal(number)
        except psutil.NoSuchProcess:
            continue
        except psutil.AccessDenied:
            if number in (signal.SIGSTOP, signal.SIGKILL):
                raise TakebackError("process_survives", f"Process {process.pid} belongs to another user.") from None
