"""A real run's record of a workspace that is one checkout, or one folder, of a repository. No Temporal is needed."""

from takeback.contract.settings import Policy
from takeback.control import starting
from takeback.effects.changeset import Changeset
from takeback.effects.workspace import Workspace
from takeback.store.capture import no_progress
from takeback.store.home import Home
from takeback.store.runs import StoredRun

STATE = """
git for-each-ref --format='%(refname) %(objectname)'; git stash list --format='%H %gs'
git rev-parse HEAD --symbolic-full-name HEAD; git ls-files --stage :/; git status --porcelain; git config --local -l
ls "$(git rev-parse --git-dir)" | grep -E '^(MERGE_HEAD|rebase-)' || true
"""
OWN_STATE = "git rev-parse HEAD --symbolic-full-name HEAD; git ls-files --stage; git reflog --format='%H %gs'"


class Checkout:
    """The bench then reverts as this run would."""

    def __init__(self, bench, folder, tracked=()):
        self.bench, self.path = bench, (bench.path / folder).resolve()
        self.run = StoredRun.create(Home(bench.home), starting.attached_spec(str(self.path), Policy()))
        self.notices = starting.take_first_snapshot(self.run, Policy(), no_progress)
        self.run.lock("launch").release()
        self.workspace = Workspace(self.run)
        with self.run.recorder.transaction() as log:
            self.workspace.track(log, [str(path) for path in tracked])

    def sh(self, script):
        return self.bench.sh(f"cd '{self.path}'\n{script}")

    def state(self):
        self.sh("git fsck --full --no-dangling")
        return self.sh(STATE)

    def act(self, script):
        """The changes that the run records for a call. None if there are none."""
        with self.run.recorder.transaction() as log:
            self.workspace.start_counting(log)
        self.sh(script) if isinstance(script, str) else script()
        with self.run.recorder.transaction() as log:
            self.workspace.cut(log)
            entries = list(log.entries)
        self.notices += [entry["text"] for entry in entries if entry["type"] == "noticed"]
        self.bench.scope = self.workspace.scope
        refs = [entry["effect"]["ref"] for entry in entries if entry.get("effect")]
        return Changeset.load(self.bench.blobs, refs[0]) if refs else None
