"""A traced run with a scratch home folder around it, whose actions and reverts need no Temporal."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from support.checks.trees import next_tick
from support.in_process.revertible_run import RevertibleRun
from support.in_process.traced_command import TracedCommand
from takeback.contract.policy.settings import WorkspaceSettings
from takeback.effects.files import writer
from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun

_GIT = {f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


class OutsideRun(RevertibleRun):
    """Commands run in `workspace`, with `home` as HOME and `temporary` as TMPDIR."""

    def __init__(self, folder, workspace="project", store="store"):
        folder = Path(os.path.realpath(folder))
        self.home, self.temporary, self.store = folder / "home", folder / "tmp", folder / store
        self.workspace = folder / workspace
        for each in (self.home, self.temporary, self.workspace):
            each.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.temporary), **_GIT}
        self.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "maintenance.auto", "GIT_CONFIG_VALUE_0": "false"}
        self.run, self.actions, self.notices = None, [], []

    def by_hand(self, script):
        done = subprocess.run(["sh", "-ec", script], cwd=self.workspace, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, **settings):
        next_tick()
        spec = RunSpec("run", "run", str(self.workspace), WorkspaceSettings(watch="processes", **settings), ["true"])
        spec = replace(spec, environment=self.env)
        self.run = StoredRun.create(Home(self.store), spec)
        self.run.register()
        with self.run.log.transaction() as log:
            Workspace(self.run).take_first_snapshot(log)
        return self

    def begin(self, command, **options):
        """Start a launch with an action, and return its `TracedCommand`."""
        if self.run is None:
            self.start()
        with self.run.log.transaction() as log:
            log.state.launch += 1
            log.state.watch = "processes"
            Workspace(self.run).begin_action(log, "change")
        return TracedCommand(self.run, command, log.state.launch, **{"env": self.env, **options})

    def end(self, goes_on=False):
        """End the action, and return it. If the command `goes_on`, the next one begins."""
        workspace = Workspace(self.run)
        with self.run.log.transaction() as log:
            workspace.record_changes(log, keep_counting=goes_on)
            self.notices += [entry["text"] for entry in log.entries if entry["type"] == "noticed"]
            ended = [entry for entry in log.entries if entry["type"] == "ended"]
            if goes_on:
                workspace.begin_action(log, "change")
        self._add_actions(ended)
        return next(each for each in self.actions[-len(ended) :] if not each.is_outside)

    def act(self, command, status=0, **options):
        self.output = self.begin(command, **options).wait(status).output
        return self.end()

    def changed(self, action):
        """The paths of an action, from the home folder."""
        if action.effect is None:
            return set()
        with Blobs(self.run.home) as blobs:
            return {os.path.relpath(path, self.home) for path in Changeset.load(blobs, action.effect.ref).changes}

    def undo_cleanly(self, action, **how):
        report = self.move(action, **how)
        assert not report.failed, report.problem
        return report

    def rollback(self):
        """Returns the problems."""
        return [each.problem for each in super().rollback() if each.failed]

    def _workspace(self):
        return Workspace(self.run)


@pytest.fixture
def outside(tmp_path, monkeypatch):
    # Flushing the whole file system would make each test wait for every other program's writes.
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    return OutsideRun(tmp_path)
