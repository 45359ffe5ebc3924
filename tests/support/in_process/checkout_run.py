"""A real run's record of a workspace that is one checkout, or one folder, of a repository. No Temporal is needed."""

from dataclasses import replace

from takeback.contract.policy.settings import Policy
from takeback.control.runs import start
from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import no_progress

STATE = """
git for-each-ref --format='%(refname) %(objectname)'; git stash list --format='%H %gs'
git rev-parse HEAD --symbolic-full-name HEAD; git ls-files --stage :/; git status --porcelain; git config --local -l
ls "$(git rev-parse --git-dir)" | grep -E '^(MERGE_HEAD|rebase-)' || true
"""
OWN_STATE = "git rev-parse HEAD --symbolic-full-name HEAD; git ls-files --stage; git reflog --format='%H %gs'"


class Checkout:
    """The `FileRun` then reverts as this run would."""

    def __init__(self, file_run, folder, tracked=()):
        self.file_run, self.path = file_run, (file_run.path / folder).resolve()
        self.run = StoredRun.create(Home(file_run.home), start.attached_spec(str(self.path), Policy()))
        self.notices = start.take_first_snapshot(self.run, Policy(), no_progress)
        self.run.lock("launch").release()
        self.workspace = Workspace(self.run)
        with self.run.log.transaction() as log:
            self.workspace.track(log, [str(path) for path in tracked])

    def sh(self, script):
        return self.file_run.sh(f"cd '{self.path}'\n{script}")

    def state(self):
        self.sh("git fsck --full --no-dangling")
        return self.sh(STATE)

    def act(self, script, command=None):
        """The changes that the run records for a call. None if there are none. It sees only `command`."""
        self.run.spec = replace(self.run.spec, command=["sh", "-c", command] if command else [])
        with self.run.log.transaction() as log:
            self.workspace.start_counting(log)
        self.sh(script) if isinstance(script, str) else script()
        with self.run.log.transaction() as log:
            self.workspace.record_changes(log)
            entries = list(log.entries)
        self.notices += [entry["text"] for entry in entries if entry["type"] == "noticed"]
        self.file_run.scope = self.workspace.scope
        refs = [entry["effect"]["ref"] for entry in entries if entry.get("effect")]
        return Changeset.load(self.file_run.blobs, refs[0]) if refs else None


class TwoWorktrees:
    """Makes the run's folder a linked worktree. The agent may damage its `.git` file, so git is told where it is."""

    def __init__(self, file_run):
        self._bench, self._made = file_run, 0
        file_run.sh("""
            here=$PWD; git init -q -b person ../main; cd ../main; git commit -q --allow-empty -m first
            git worktree add -q ../agent; mv ../agent/.git "$here"; echo "$here/.git" > .git/worktrees/agent/gitdir
        """)
        self._start = self.branches()["refs/heads/agent"]

    def work_in_both(self, random):
        for who in random.choices(["agent", "person"], k=3):
            self._made += 1
            git = "git -C ../main" if who == "person" else "git --git-dir ../main/.git/worktrees/agent"
            branch = random.choice(["true", f"{git} branch {who}-{self._made}"])
            self._bench.sh(f"{git} commit -q --allow-empty -m {who}{self._made}; {branch}")

    def branches(self):
        return dict(line.split()[::-1] for line in self._bench.sh("git -C ../main show-ref").splitlines())

    @property
    def is_agents_work_gone(self):
        return {name: id for name, id in self.branches().items() if "agent" in name} == {
            "refs/heads/agent": self._start
        }
