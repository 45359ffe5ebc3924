"""Tracking and untracking for a project, and for the runs of it that are open."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean
from takeback.control.runs import attach, start
from takeback.effects.agent_calls.authors import is_an_agents_process
from takeback.effects.sql.engines import engine_of
from takeback.effects.tracking import overlapping_runs, protection
from takeback.effects.tracking.protection import ProtectionTarget
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.path_locks import keys_at_work
from takeback.store.policy_files import load_policy
from takeback.store.projects import ProjectTargets
from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun, open_attached_runs
from takeback.store.secrets.run_secrets import note_own_variables
from takeback.store.snapshots.capture import Progress, no_progress
from takeback.store.system.process_id import identify
from takeback.supervision.process.launch import hold_workspace

Targets = dict[str, str | None]
"""Paths, and the names of databases with their URLs."""
Write = Callable[[Workspace, LogTransaction], None]

_KEYWORDS = re.compile(r"\s*(host|hostaddr|dbname|user|service|port|password)\s*=")
_URL = re.compile(r"(?i)[a-z][a-z0-9+.-]*://")


def read_targets(given: tuple[str, ...], absolute: Callable[[tuple[str, ...]], list[str]]) -> Targets:
    if any(_KEYWORDS.match(each) and not os.path.lexists(each) for each in given):
        raise TakebackError("unsupported", "Give a database as a URL, such as postgresql://USER@HOST/NAME.")
    paths = absolute(tuple(each for each in given if not _URL.match(each)))
    # A link is protected, and so is what it leads to.
    targets: Targets = dict.fromkeys(sorted({place for path in paths for place in (path, os.path.realpath(path))}))
    for each in filter(_URL.match, given):
        url = engine_of(each).absolute(each)
        targets[engine_of(url).name_of(url)] = url
    return targets


def append_to(run: StoredRun, write: Write, progress: Progress = no_progress) -> list[str]:
    """Write straight to a run's log, so that no Temporal is needed. Returns the notices."""
    note_own_variables(run)
    with run.log.transaction() as log:
        if log.state.gate == "closed":
            raise TakebackError("closed", f"Run {run.spec.run_id} records nothing more.")
        workspace = Workspace(run, progress)
        tracked = log.state.tracked
        write(workspace, log)
        is_launch_recording = not run.attached and log.state.snapshot
        if is_launch_recording and log.state.tracked != tracked:
            hold_workspace(run, log)
            overlapping_runs.stop_counting_elsewhere(workspace, log.state)
        return [entry["text"] for entry in log.entries if entry["type"] == "noticed"]


@dataclass
class ProjectTracking:
    home: Home
    folder: str
    run: StoredRun | None = None
    """The one that was named, or that has called."""
    progress: Progress = no_progress
    check_gate: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        around = self.run or attach.attached_run_at(self.home, self.folder)
        self.folder = around.spec.workspace if around else start.workspace_at(self.folder)
        self.project: ProjectTargets = protection.project_at(self.home, self.folder)

    def open_runs(self) -> list[StoredRun]:
        """Return the project's open runs.

        Attached ones come first, since a command's run borrows its paths from them.
        """
        runs = [*open_attached_runs(self.home), *_writing_runs(self.home)]
        near = {each.key: each for each in runs if self.project.reaches(each.spec.workspace)}
        near = {key: each for key, each in near.items() if each.log.state().gate != "closed"}
        return sorted({**near, **({self.run.key: self.run} if self.run else {})}.values(), key=lambda r: not r.attached)

    def track(self, targets: Targets) -> list[str]:
        """Track targets, and return the warnings. It refuses what could not be protected as it is now."""
        if self.run and self.run.log.state().gate == "closed":
            raise TakebackError("closed", f"Run {self.run.spec.run_id} records nothing more.")
        notices: list[str] = []

        def write(workspace: Workspace, log: LogTransaction) -> None:
            self.check_gate()  # Under the log's lock, so that no takeover can come in between.
            workspace.track(log, [name for name, url in targets.items() if not url])
            for url in filter(None, targets.values()):
                workspace.track_database(log, url)

        for name, url in targets.items():
            if url and not os.path.isabs(name):  # First, since it may download `pg_dump`, and needs no lock.
                notices += engine_of(url).unrestorable(url)
        runs = self.open_runs()
        for run in runs:
            try:
                notices += append_to(run, write, self.progress)
            except (OSError, TakebackError) as error:
                if run in (runs[0], self.run):
                    raise
                notices.append(clean(f"Run {run.spec.run_id} does not protect it: {explain(error).reason}"))
            self.project.track(targets)
        if not runs:
            notices += self._check_on_temporary_run(write)
            self.project.track(targets)
        return list(dict.fromkeys(notices))

    def untrack(self, names: list[str]) -> list[str]:
        """Untrack targets, and return the warnings."""
        if _is_inside_a_run(self.home):
            raise TakebackError("person_only", "Only a person may untrack, from outside the run and the agent.")
        self.project.untrack(names)
        notices = []
        for run in self.open_runs():
            with suppress(TakebackError):  # It has just closed.
                append_to(run, lambda workspace, log: protection.drop_untracked(workspace, log, self.project))
            if kept := [each.name for each in protection.targets_of(run.log.state()) if not each.why]:
                still = (name for name in names if name in kept)
                notices += [clean(f"Run {run.spec.run_id} protects {name} until it closes.") for name in still]
        return notices

    def targets(self) -> list[ProtectionTarget]:
        """Return what the named run protects, or else what a run that started now would."""
        if self.run:
            return protection.targets_of(self.run.log.state())
        return protection.planned_targets(self.project, os.environ)

    def _check_on_temporary_run(self, write: Write) -> list[str]:
        """Check that targets can be tracked, on a run that is then discarded."""
        trial = StoredRun.create(self.home, start.attached_spec(self.folder, load_policy(self.folder, None)))
        try:
            Workspace(trial).refuse_too_wide(self.folder)
            return append_to(trial, write, self.progress)
        finally:
            trial.discard()


def _is_inside_a_run(home: Home) -> bool:
    """Whether a run's command or an agent has started this process.

    A command may have cleared its environment, but its supervisor is still an ancestor.
    """
    import psutil

    ancestors = {identify(parent.pid) for parent in psutil.Process().parents()} - {None}
    is_supervised = any(run.log.state().supervisor in ancestors for run in _writing_runs(home))
    return is_supervised or attach.enclosing_run(home) is not None or is_an_agents_process(home)


def _writing_runs(home: Home) -> list[StoredRun]:
    runs = (StoredRun(home, key) for key in keys_at_work(home, "launch"))
    return [run for run in runs if run.log.state().phase != "ended"]
