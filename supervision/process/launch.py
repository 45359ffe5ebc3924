"""Start a launch's supervisor, and record the launch's beginning and end. Every step happens under the log's lock."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from takeback.effects.tracking import outward_journal, overlapping_runs
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs import effect_log, launch_notes
from takeback.store.runs.file_versions import discard_copies
from takeback.store.runs.local_lease import LocalLease
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import open_private
from takeback.store.system.process_id import identify, is_alive
from takeback.supervision.process import untraceable_programs

SIGN_OF_LIFE_EVERY = 0.5
NO_PROCESS = "0:0"
_SIGN_OF_LIFE_LASTS_NS = 800_000_000


@dataclass
class Wiring:
    """The descriptors that a supervisor inherits. The default has nobody watching, and no input.

    The fields' names are on the supervisor's command line, which a worker from before an upgrade may write.
    """

    front: int | None = None
    """A socket to the `takeback run` in the foreground."""
    detached: bool = False
    """The foreground process leaves as soon as it has said to go."""
    terminal: list[int] = field(default_factory=list)
    """The two ends of a pseudo-terminal, if there is one."""
    on_terminal: list[int] = field(default_factory=list)
    """Which of the standard streams are to be that terminal."""
    inherit_input: bool = False
    one_output: bool = False
    """Output and errors go to the same place, so their order has to be kept."""
    extra: list[int] = field(default_factory=list)
    lifeline: int | None = None
    """Of a movable run: the end of a pipe that closes when its lease renewer dies."""


def start_supervisor(run: StoredRun, number: int, wiring: Wiring) -> "subprocess.Popen[bytes] | None":
    """Start the supervisor of a launch, unless that launch has been started before: it runs at most once."""
    with run.log.transaction() as log:
        state = log.state
        if state.launch >= number or state.gate == "closed":
            return None
        if terms := LocalLease(run.folder).terms:
            supervisor, renewer = _spawn_with_renewer(run, number, wiring)
            state.guard, state.epoch = renewer, terms.epoch
        else:
            supervisor = _spawn_supervisor(run, wiring)
        state.launch = number
        state.phase = "claimed"
        state.gate = "open"
        state.stopping = False
        state.supervisor = identify(supervisor.pid)
        state.process = None
    return supervisor


def _spawn_with_renewer(run: StoredRun, number: int, wiring: Wiring) -> tuple["subprocess.Popen[bytes]", str]:
    reading_end, writing_end = os.pipe()
    try:
        supervisor = _spawn_supervisor(run, replace(wiring, lifeline=reading_end))
        renewer = _spawn(
            run, "failover.lease_renewer", [str(number), identify(supervisor.pid) or NO_PROCESS], [writing_end]
        )
        return supervisor, identify(renewer.pid) or NO_PROCESS
    finally:
        os.close(reading_end)
        os.close(writing_end)


def _spawn_supervisor(run: StoredRun, wiring: Wiring) -> "subprocess.Popen[bytes]":
    module = "agent_supervisor" if run.spec.job else "supervisor"
    fds = [fd for fd in (wiring.front, wiring.lifeline, *wiring.terminal, *wiring.extra) if fd is not None]
    return _spawn(run, module, [json.dumps(asdict(wiring))], fds, wiring.inherit_input)


def _spawn(
    run: StoredRun, module: str, arguments: list[str], fds: list[int], inherit_input: bool = False
) -> "subprocess.Popen[bytes]":
    log = open_private(run.folder / "supervisor.log", os.O_WRONLY | os.O_APPEND)
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"takeback.supervision.{module}", str(run.home.path), run.key, *arguments],
            stdin=None if inherit_input else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=run.folder,
            start_new_session=True,
            pass_fds=fds,
        )
    finally:
        os.close(log)


@dataclass(frozen=True)
class Ending:
    """How a launch ended."""

    how: Literal["finished", "failed", "stopped", "cancelled"]
    exit_code: int | None = None
    message: str = ""
    dispatched: bool = True
    leftovers: Sequence[str] = ()
    resuming: bool = False
    trouble: dict[str, Any] | None = None
    """In the shape of the contract's `LaunchTrouble`, if the run may be able to deal with it."""
    outcome: str | None = None
    """Of the open action, if it is not that of the launch."""
    question: str | None = None
    """Whole, and redacted. The message is only a part of it, on one line."""

    @classmethod
    def of_status(cls, status: int, leftovers: Sequence[str]) -> "Ending":
        """Make an ending from a return code as `subprocess` gives it."""
        if status == 0:
            return cls("finished", 0, leftovers=leftovers)
        return cls("failed", shell_status(status), f"The command {exit_in_words(status)}.", leftovers=leftovers)

    @classmethod
    def before_start(cls, message: str, exit_code: int | None = None) -> "Ending":
        return cls("failed", exit_code, message, dispatched=False)


def shell_status(status: int) -> int:
    return status if status >= 0 else 128 - status


def exit_in_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = f"signal {-status}"
    with suppress(ValueError):
        name = signal.Signals(-status).name
    return f"was killed by {name}"


def record_end(workspace: Workspace, log: LogTransaction, ending: Ending) -> None:
    """Record the command's last changes and how it ended, once, and let go of the workspace."""
    run = workspace.run
    state = log.state
    outward_journal.finish(run, log)
    if state.phase == "ended":
        return
    ended_by_itself = ending.how in ("finished", "failed") and not state.stopping
    if ended_by_itself and (why := untraceable_programs.give_up_tracing(run, state.launch)):
        ending = replace(ending, how="failed", message=why, trouble={"kind": "untraceable"}, question=None)
    how = "stopped" if state.stopping else ending.how
    failure = None
    if how == "failed":
        failure = {
            "message": ending.message,
            "retry": "safe" if run.spec.retry_safe or not ending.dispatched else "unsafe",
            "phase": "working" if ending.dispatched else "resume" if ending.resuming else "startup",
            "actionId": state.action,
        }
        launch_notes.note_failure(run, state.launch, ending.question)
    known = how in ("finished", "failed") and ending.exit_code is not None
    outcome = "unknown" if not known else "ok" if how == "finished" else "failed"
    leftovers = [] if how == "stopped" else list(ending.leftovers)[:10]
    was_writing = state.phase == "running" and state.gate != "held"
    effect_log.end_orphans(run.log, log)
    workspace.record_changes(log, ending.outcome or outcome, keep_counting=False, last_seen_ns=_last_seen_ns(run))
    if was_writing:
        workspace.record_missed_changes(log)
    fields = {"failure": failure, "trouble": failure and ending.trouble, "leftovers": leftovers}
    log.add("exited", launch=state.launch, how=how, exitCode=ending.exit_code, **fields)
    state.phase = "ended"
    if was_writing:
        overlapping_runs.resume_counting_elsewhere(workspace, state)
    # The lock goes first, so that whoever learns of the end finds the workspace free.
    run.lock("launch").release()
    log.commit()
    discard_copies(run.folder, time.time_ns())


def note_alive(run: StoredRun) -> None:
    """Note that the command is alive now.

    If the end is recorded late, this tells the command's changes from those made after it had died.
    """
    with suppress(OSError):
        (run.folder / "alive").touch(0o600)


def _last_seen_ns(run: StoredRun) -> int:
    try:
        return (run.folder / "alive").stat().st_mtime_ns + _SIGN_OF_LIFE_LASTS_NS
    except FileNotFoundError:
        return 0


def is_lost(state: LogState) -> bool:
    return state.phase != "ended" and not is_alive(state.supervisor) and not is_alive(state.process)


def has_lapsed(run: StoredRun, state: LogState) -> bool:
    """Whether a movable run's lease has run out.

    Another machine may soon take the run, so whoever sees this ends the launch.
    """
    return state.guard is not None and state.phase == "running" and LocalLease(run.folder).has_lapsed(state.guard)


def is_over(state: LogState) -> bool:
    return state.phase == "ended" or is_lost(state)


def start_writing(run: StoredRun, log: LogTransaction, label: str) -> None:
    """Take the workspace, and journal an action before the command can do anything."""
    workspace = Workspace(run)
    take_workspace(workspace, log)
    workspace.begin_action(log, label)
    note_alive(run)


def take_workspace(workspace: Workspace, log: LogTransaction) -> None:
    workspace.check_in_place(log.state)
    if log.state.launch > 1:
        from takeback.effects.tracking import protection

        protection.follow_project(workspace, log)
    hold_workspace(workspace.run, log)
    overlapping_runs.stop_counting_elsewhere(workspace, log.state)


def hold_workspace(run: StoredRun, log: LogTransaction) -> None:
    run.lock("launch").acquire(Workspace(run).roots(log.state), [log.state.supervisor, log.state.process])
