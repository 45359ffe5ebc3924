"""Actions and reverts in this process, with no Temporal, so that many cases cost little time."""

import itertools
import os
import re
from pathlib import Path

import pytest

from support.privileges import ordinary_permissions
from support.project import Project, environment_for
from support.trees import next_tick, tree
from takeback.contract.settings import WorkspaceSettings
from takeback.effects import arrivals, describe, git_ownership, writer
from takeback.effects.changeset import Changeset
from takeback.effects.disk import Disk
from takeback.effects.git_nested import Circumstances
from takeback.effects.git_reftable import as_loose
from takeback.effects.ignored_files import list_ignored
from takeback.effects.reversal import rehearse, revert
from takeback.store import mounts
from takeback.store.blobs import Blobs
from takeback.store.capture import capture
from takeback.store.home import Home
from takeback.store.scope import Scope


class Bench(Project):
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
        self.scope = Scope(str(self.path), WorkspaceSettings(**settings), str(self.home), mounts=known)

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
        found = self.capture(within_room=True)
        changeset = Changeset.between(self.blobs, before, found.snapshot)
        changeset = arrivals.completed(changeset, found, self.scope, since, since, ignored)
        return self.reload(git_ownership.own_changes(changeset, str(self.path), Circumstances(since))[0])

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
        foretold = rehearse(changeset, Disk(self.blobs, self.scope), force)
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
def bench(tmp_path, monkeypatch):
    # Flushing the whole file system would make each test wait for every other program's writes.
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    made = Bench(tmp_path)
    with made.blobs, ordinary_permissions():
        yield made
