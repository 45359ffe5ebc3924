"""A run that starts as any does, and whose calls the test makes. No Temporal is needed."""

from contextlib import contextmanager
from dataclasses import replace

from support.in_process.effect_run import EffectRun
from support.system.memory_folders import home_in
from takeback.contract.policy.settings import Policy
from takeback.control.runs import start
from takeback.control.runs import track as tracking
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import no_progress


def project_tracking(folder, below=""):
    (workspace := folder / "workspace" / below).mkdir(parents=True, exist_ok=True)
    return tracking.ProjectTracking(Home(home_in(folder)), str(workspace))


def track(folder, *targets, below=""):
    return project_tracking(folder, below).track(tracking.read_targets(tuple(map(str, targets)), list))


class AgentCalls(EffectRun):
    def __init__(self, folder, below="", policy=None, **environment):
        self.workspace = (folder / "workspace" / below).resolve()
        self.workspace.mkdir(parents=True, exist_ok=True)
        spec = start.attached_spec(str(self.workspace), policy or Policy())
        spec = replace(spec, command=["agent"], environment={"HOME": str(folder), **environment})
        self._open(StoredRun.create(Home(home_in(folder)), spec))
        self.notices = start.take_first_snapshot(self.run, Policy(), no_progress)
        self.run.register()
        self.protected = start.protected_by(self.run)

    @property
    def state(self):
        return self.run.log.state()

    @contextmanager
    def call(self):
        with self.run.log.transaction() as log:
            log.state.phase = "running"
            Workspace(self.run).begin_action(log, "a call")
        with self.recording():
            yield
        with self.run.log.transaction() as log:
            Workspace(self.run).record_changes(log, keep_counting=False)

    def rollback(self, force=False):
        with self.run.log.transaction() as log:
            Workspace(self.run).databases.close_outages(log)
        return super().rollback(force)
