"""Decide how a launch is watched, by its processes or by its folder, and do the supervisor's part of that."""

import signal
from contextlib import suppress
from dataclasses import replace

from takeback.contract.errors import TakebackError
from takeback.effects.tracking import outward_journal
from takeback.store.runs import outward_notes
from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.runs.trace_record import TraceNote, TraceRecord
from takeback.supervision.process.launch import Ending
from takeback.supervision.tracer import untraceable
from takeback.supervision.tracer.link import CannotTrace, TracerLink

_KILLED = "The tracer, which watched the run's processes, was killed, and they were ended with it."


class LaunchWatch:
    def __init__(self, run: StoredRun) -> None:
        """Start the tracer, if one is wanted. This process must not be a reaper yet."""
        self._why_not: str | None = None
        self._link: TracerLink | None = None
        self._launch = 0
        self._notice_at_end: str | None = None
        self._run = run
        self._record = TraceRecord(run.folder)
        self._read = self._record.end()
        self.has_met_untraceable = False
        spec = run.spec
        if spec.settings.watch == "processes":
            self._why_not = untraceable.why_untraceable(spec.command, spec.cwd, spec.environment)
            self._link = None if self._why_not else TracerLink(run.home.path, run.key, run.folder, spec.workspace)

    @property
    def is_traced(self) -> bool:
        return self._link is not None

    def check(self) -> None:
        """Fall back to the folder unless tracing works here."""
        try:
            if self._link:
                self._link.check()
        except CannotTrace as obstacle:
            self._link = None
            self._why_not = str(obstacle)

    def announce(self, log: LogTransaction) -> None:
        """Put in the log how the launch is watched. Call it before its first action begins."""
        self._launch = log.state.launch
        log.state.watch = "processes" if self._link else None
        if self._why_not:
            log.add("noticed", text=f"Only the folder is watched, and not the processes, because {self._why_not}.")

    def join(self) -> None:
        """Have this process, which is about to become the command, watched."""
        if self._link:
            self._link.join(self._launch)

    def read_notes(self) -> None:
        """Act on what the tracer has noted since the last call, so that `status` shows a push while it runs."""
        if self._link is None:
            return
        start, self._read = self._read, self._record.end()
        notes = self._record.read(start, self._read, TraceNote)
        topics = {note.topic for note in notes if isinstance(note, TraceNote)}
        self.has_met_untraceable |= untraceable.TOPIC in topics
        if topics & {outward_notes.OUTWARD, outward_notes.OUTWARD_END}:
            with suppress(OSError, TakebackError), self._run.log.transaction() as log:  # Or else at the action's end.
                outward_journal.catch_up(self._run, log)

    def kill_tracer_if_stuck(self, command: int) -> None:
        if self._link:
            self._link.kill_if_stuck(command)

    def catch_up(self) -> bool:
        """Wait until all up to the command's end is on record. False means that the tracer was killed."""
        return self._link is None or self._link.catch_up()

    def explain_kill(self, ending: Ending, status: int) -> Ending:
        if status != -signal.SIGKILL:
            self._notice_at_end = _KILLED
            return ending
        return replace(
            ending, how="failed", exit_code=None, message=_KILLED, trouble={"kind": "lost"}, outcome="unknown"
        )

    def before_recording(self, log: LogTransaction) -> None:
        if self._link:
            self._link.check_written()
        if self._notice_at_end:
            log.add("noticed", text=self._notice_at_end)

    def close(self) -> None:
        if self._link:
            self._link.close()
