"""Actions and reverts in this process, with no Temporal, so that many cases cost little time."""

import itertools
import os
import re
from pathlib import Path

import pytest

from support.checks.trees import next_tick, tree
from support.harness.project import Project, environment_for
from support.system.memory_folders import home_in
from support.system.privileges import ordinary_permissions
from takeback.contract.policy.settings import WorkspaceSettings
from takeback.effects.files import describe, ignored_moves, writer
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.git import ownership
from takeback.effects.files.git.nested_worktrees import CallFacts
from takeback.effects.files.git.reftable import as_loose
from takeback.effects.files.ignored_copies import list_ignored
from takeback.effects.files.reversal import revert, simulate
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.snapshots.capture import capture
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.system import mounts


class FileRun(Project):
    def __init__(self, folder):
        folder = Path(os.path.realpath(folder))
        super().__init__(folder / "project", environment_for(folder, "unused"))
        self.env.update(GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="maintenance.auto", GIT_CONFIG_VALUE_0="false")
        self.blobs = Blobs(Home(self.home))
        self.roots = [str(self.path)]
        self._attempts = (folder / f"attempt-{number}" for number in itertools.count())
        self.configure()

    def configure(self, **settings):
        """As a run begins: with the mounts that there are now."""
        known = mounts.at_start(str(self.path))
        self.scope = SnapshotScope(str(self.path), WorkspaceSettings(**settings), str(self.home), mounts=known)

    def capture(self, **options):
        return capture(self.blobs, self.scope, self.roots, **options)

    def act(self, agent, timed=False):
        """The changes of a shell script or a function, as they come back from the store.

        With `timed`, or if anything is ignored, it can tell which files are older than the action.
        """
        snapshot = self.capture().snapshot
        before, ignored = snapshot.save(), list_ignored(snapshot, self.scope)
        since = next_tick() if timed or self.scope.settings.ignore else 0
        self.sh(agent) if isinstance(agent, str) else agent()
        found = self.capture(only_what_fits=True)
        changeset = Changeset.between(self.blobs, before, found.snapshot)
        changeset = ignored_moves.completed(changeset, found, self.scope, since, since, ignored)
        return self.reload(ownership.own_changes(changeset, str(self.path), CallFacts(since))[0])

    def reload(self, changeset):
        ref = changeset.save()
        self.blobs.commit()
        return Changeset.load(self.blobs, ref)

    def new_attempt(self):
        return next(self._attempts)

    def revert(self, changeset, force=False, attempt=None):
        return revert(changeset, self.scope, force, attempt or self.new_attempt())

    def undo(self, changeset, force=False):
        """Revert, and check on the way that a dry run foretells it."""
        foretold = simulate(changeset, Disk(self.blobs, self.scope), force)
        done = self.revert(changeset, force)
        assert self.problems(done) == self.problems(foretold)
        assert (done.stuck, _timeless(done.receipt)) == (foretold.stuck, _timeless(foretold.receipt))
        return done

    def undo_cleanly(self, changeset, force=False):
        done = self.undo(changeset, force)
        assert not done.stuck, self.problems(done)
        return done

    def redo(self, reversal):
        return self.undo_cleanly(self.reload(reversal.receipt))

    def problems(self, reversal):
        return "\n".join(describe.problems(reversal.plan, str(self.path)))

    def stuck(self, reversal):
        return {os.path.relpath(path, self.path) for path in reversal.stuck}

    def round_trip(self, agent, judge=tree):
        """Undo gives the tree from before, and redo the one from after."""
        before = judge(self)
        changeset = self.act(agent)
        after = judge(self)
        assert after != before, "the agent changed nothing"
        reversal = self.undo_cleanly(changeset)
        assert judge(self) == before
        self.redo(reversal)
        assert judge(self) == after


def _timeless(receipt):
    """A line that is added to a reflog holds the time, and git gives each reftable a random name."""
    return {
        path: change.before if re.search(r"/logs/(HEAD$|refs/)", path) else change
        for path, change in as_loose(receipt).changes.items()
    }


@pytest.fixture
def file_run(tmp_path, monkeypatch):
    # Flushing the whole file system would make each test wait for every other program's writes.
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    home_in(tmp_path)
    made = FileRun(tmp_path)
    with made.blobs, ordinary_permissions():
        yield made
