"""Decide how a launch is watched, by its processes or by its folder, and do the supervisor's part of that."""

import signal
from dataclasses import replace

from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.supervision.process.launch import Ending
from takeback.supervision.tracer.link import CannotTrace, TracerLink

_KILLED = "The tracer, which watched the run's processes, was killed, and they were ended with it."


class LaunchWatch:
    def __init__(self, run: StoredRun) -> None:
        """Start the tracer, if one is wanted. This process must not be a reaper yet."""
        self._why_not: str | None = None
        self._link: TracerLink | None = None
        self._launch = 0
        self._notice_at_end: str | None = None
        if run.spec.settings.watch == "processes":
            self._link = TracerLink(run.home.path, run.key, run.folder, run.spec.workspace)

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
