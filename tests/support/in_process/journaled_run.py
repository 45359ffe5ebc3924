"""A stored run whose actions and reverts happen in this process, with no Temporal."""

import pytest

from support.in_process.revertible_run import RevertibleRun
from takeback.contract.policy.settings import WorkspaceSettings
from takeback.effects.rebuild import writer
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun


class JournaledRun(RevertibleRun):
    def __init__(self, file_run, run_id="run", tracked=(), **settings):
        spec = RunSpec(run_id, run_id, str(file_run.path), WorkspaceSettings(**settings), command=["true"])
        self.file_run, self.run, self.actions = file_run, StoredRun.create(Home(file_run.home), spec), []
        self.workspace = Workspace(self.run)
        self.run.register()
        with self.run.log.transaction() as log:
            log.state.tracked = [str(path) for path in tracked]
            self.workspace.take_first_snapshot(log)

    def act(self, change):
        """A shell script or a function. Returns its file action."""
        with self.run.log.transaction() as log:
            self.workspace.begin_action(log, "change")
        self.file_run.sh(change) if isinstance(change, str) else change()
        with self.run.log.transaction() as log:
            self.workspace.record_changes(log, keep_counting=False)
            ended = [entry for entry in log.entries if entry["type"] == "ended"]
        self._add_actions(ended)
        return self.actions[-len(ended)]

    def checkpoint(self, label):
        with self.run.log.transaction() as log:
            self.workspace.checkpoint(log, label)

    def _workspace(self):
        return self.workspace


@pytest.fixture
def journaled(file_run, monkeypatch):
    """Call it to start a run, once the project has its first files."""
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    return lambda *arguments, **settings: JournaledRun(file_run, *arguments, **settings)
