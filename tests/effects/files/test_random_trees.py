"""Random trees under random changes. `FileRun.undo` also checks every dry run against the real revert."""

import os
import shutil
import time
from random import Random

import pytest

from support.checks.trees import tree, whole_tree, write
from support.generators.random_trees import NAMES, RandomEditor, RandomMetadataEditor
from support.harness.project import until
from support.in_process.checkout_run import TwoWorktrees
from support.in_process.hosted_run import HostedRun
from support.system.killed_revert import revert_until_killed
from support.system.superuser import as_root
from takeback.contract.policy.settings import WorkspaceSettings
from takeback.contract.text import printable
from takeback.effects.files.disk import Disk
from takeback.effects.files.reversal import simulate
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun
from takeback.store.snapshots import stat_cache

pytest_plugins = ["support.in_process.file_run"]

SEEDS = range(int(os.environ.get("RANDOM_TREES", "15")))


@pytest.fixture(params=SEEDS)
def random(request, file_run):
    """With a random tree in the workspace. Links lead to a folder outside it, which must never change."""
    made, outside = Random(request.param), file_run.beside("outside")
    write(outside, {"a/b": "outside", "b": "outside"})
    before = tree(outside)
    RandomEditor(made, file_run, "start").change(20)
    yield made
    assert tree(outside) == before


@pytest.fixture
def agent(random, file_run):
    scribbler = RandomEditor(random, file_run, "agent")
    return lambda: scribbler.change(random.randrange(1, 16))


def lines_by(file_run, signature):
    files = [name for name, (mode, _) in tree(file_run).items() if mode.startswith("-")]
    return {(name, line) for name in files for line in (file_run / name).read_bytes().splitlines() if signature in line}


def test_actions_are_rolled_back_and_redone_through_each_tree_between(file_run, agent):
    trees, actions = [tree(file_run)], []
    for _ in range(3):
        actions.append(file_run.act(agent))
        trees.append(tree(file_run))
    undone = []
    for action, expected in zip(reversed(actions), reversed(trees[:-1]), strict=True):
        undone.append(file_run.undo_cleanly(action))
        assert tree(file_run) == expected
    for reversal, expected in zip(reversed(undone), trees[1:], strict=True):
        file_run.redo(reversal)
        assert tree(file_run) == expected


def test_the_dry_run_of_a_rollback_foretells_every_action(file_run, random, agent):
    actions = []
    for _ in range(3):
        actions.insert(0, file_run.act(agent))
        RandomEditor(random, file_run, "person").change(3)
    force, untouched = random.random() < 0.5, tree(file_run)
    disk = Disk(file_run.blobs, file_run.scope)
    foretold = [simulate(action, disk, force) for action in actions]
    assert tree(file_run) == untouched
    for action, expected in zip(actions, foretold, strict=True):
        done = file_run.revert(action, force)
        assert (done.stuck, done.receipt.changes) == (expected.stuck, expected.receipt.changes)


def test_a_persons_later_work_is_never_lost_and_what_is_reported_as_taken_is(file_run, random, agent):
    before, action = tree(file_run), file_run.act(agent)
    after = tree(file_run)
    RandomEditor(random, file_run, "person").change(random.randrange(1, 12))
    theirs, their_lines = tree(file_run), lines_by(file_run, b"person")
    reversal = file_run.undo(action)
    now, stuck = tree(file_run), file_run.stuck(reversal)

    assert lines_by(file_run, b"person") == their_lines
    for name in before.keys() | after.keys() | theirs.keys() | now.keys():
        was, became, found, is_now = (each.get(name) for each in (before, after, theirs, now))
        holds_something = any(other.startswith(name + "/") for other in now)
        if was == became or name in stuck:
            assert is_now == found
        elif found == became and not holds_something:
            assert is_now == was
        elif found and found != became and found[0][0] in "lp":
            assert is_now == found
    assert {name for name, _ in lines_by(file_run, b"agent")} <= stuck | {
        n for n in theirs if theirs[n] != after.get(n)
    }
    file_run.redo(reversal)
    assert tree(file_run) == theirs


def test_force_takes_everything_back_and_redo_returns_the_persons_work(file_run, random, agent):
    before, action = tree(file_run), file_run.act(agent)
    after = tree(file_run)
    RandomEditor(random, file_run, "person").change(random.randrange(1, 12))
    theirs = tree(file_run)
    forced = file_run.undo_cleanly(action, force=True)
    now = tree(file_run)
    for name in before.keys() | after.keys():
        stays_for_others = name not in before and any(other.startswith(name + "/") for other in now)
        if before.get(name) != after.get(name) and not stays_for_others:
            assert now.get(name) == before.get(name)
    file_run.redo(forced)
    assert tree(file_run) == theirs


def test_a_revert_that_is_killed_again_and_again_ends_as_one_that_was_not(file_run, random, agent):
    action = file_run.act(agent)
    RandomEditor(random, file_run, "person").change(random.randrange(6))
    theirs, force = tree(file_run), random.random() < 0.5
    whole = file_run.undo(action, force)
    expected = tree(file_run)
    file_run.redo(whole)

    attempt = file_run.new_attempt()
    for _ in range(3):
        revert_until_killed(file_run, action, force, attempt, random.randrange(2 * len(whole.receipt.changes) + 2))
    finished = file_run.revert(action, force, attempt)
    assert (tree(file_run), finished.stuck) == (expected, whole.stuck)
    file_run.redo(finished)
    assert tree(file_run) == theirs


def test_a_snapshot_through_the_stat_cache_equals_one_without(file_run, agent):
    for _ in range(3):
        # Only what is older than a tick of the clock gets into the cache.
        newest = os.lstat(
            max((file_run / name for name in tree(file_run)), key=lambda path: os.lstat(path).st_ctime_ns)
        )
        until(lambda newest=newest: stat_cache.trusted_stamp(newest, time.time_ns()))
        file_run.capture()
        agent()
    cached = file_run.capture().snapshot
    shutil.rmtree(file_run.home / "store" / "cache")
    assert cached.roots == file_run.capture().snapshot.roots


def test_a_revert_of_whole_files_that_is_killed_again_and_again_ends_with_the_same_tree(file_run, random):
    RandomMetadataEditor(random, file_run, "start").change(15)
    before, action = (
        whole_tree(file_run),
        file_run.act(lambda: RandomMetadataEditor(random, file_run, "agent").change(15)),
    )
    after, attempt = whole_tree(file_run), file_run.new_attempt()
    for _ in range(3):
        revert_until_killed(file_run, action, False, attempt, random.randrange(2 * len(action.changes) + 2))
    finished = file_run.revert(action, False, attempt)
    assert (whole_tree(file_run), finished.stuck) == (before, set())
    file_run.redo(finished)
    assert whole_tree(file_run) == after


class RandomRun:
    """A run as a command has it, whose results are checked against the disk."""

    def __init__(self, file_run, random, ignored, worktrees):
        self._bench, self._random, self._ignored = file_run, random, ignored
        spec = RunSpec("r", "r", str(file_run.path), WorkspaceSettings(ignore=ignored), command=["agent"])
        self._run = HostedRun(StoredRun.create(Home(file_run.home), spec))
        self._worktrees = worktrees
        if worktrees:
            with self._run.workspace.run.log.transaction() as log:
                self._run.workspace.take_first_snapshot(log)

    def act(self, scribbler):
        self._run.records(lambda: scribbler.change(self._random.randrange(1, 12)))

    def protected(self):
        left_out = [name for name in tree(self._bench) if os.path.basename(name) in self._ignored]
        return whole_tree(self._bench, skip=left_out)

    def ask(self, command):
        """Whether it would exit with 0. Whatever it does, it lists each path that it has changed."""
        earlier, branches = self.protected(), self._worktrees and self._worktrees.branches()
        if self._run.ask(command) != "ok":
            return None
        now, result = self.protected(), self._run.result()
        listed = {printable(each.path.removesuffix("/")) for each in result.paths}
        for name in earlier.keys() | now.keys():
            was, is_now = earlier.get(name), now.get(name)
            if (was and was[:-1]) != (is_now and is_now[:-1]):
                assert printable(name or ".") in listed
            elif was != is_now:  # It has gained or lost a hard link, which may be told under the other name.
                assert listed & set(map(printable, {*was[-1], *is_now[-1]}))
        if self._worktrees:
            moved = {name for name, _ in branches.items() ^ self._worktrees.branches().items()}
            assert moved == {each["ref"] for each in result.refs} and not any("person" in name for name in moved)
        assert result.complete == (not result.stays) and all(stuck.paths for stuck in result.stays)
        return result.complete


@pytest.mark.parametrize("seed", SEEDS)
@as_root
def test_the_result_of_a_rollback_is_what_the_disk_shows(file_run, seed):
    random = Random(seed)
    ignored = random.sample([name for name in NAMES if name[0].isalpha() and name.isprintable()], seed % 3)
    RandomMetadataEditor(random, file_run, "start", owners=True).change(30)
    worktrees = TwoWorktrees(file_run) if seed % 2 else None
    run, agent = (
        RandomRun(file_run, random, ignored, worktrees),
        RandomMetadataEditor(random, file_run, "agent", True, ignored),
    )
    before = run.protected()
    stored = {line for name, line in lines_by(file_run, b"start") if name in before}
    unstored = {line for _, line in lines_by(file_run, b"start") if line not in stored}
    for _ in range(3):
        run.act(agent)
    after, had = run.protected(), unstored & {line for _, line in lines_by(file_run, b"start")}

    complete = run.ask("rollback")
    assert had <= {line for _, line in lines_by(file_run, b"start")}, "it has deleted the only copy"
    assert complete is not False or ignored, "it has cried wolf"
    if complete:
        now = run.protected()
        for name in now.keys() - before.keys():  # What the agent made under an ignored name keeps its folder.
            assert any(inner.startswith(name + "/") for inner in tree(file_run).keys() - now.keys())
        assert {name: now.get(name) for name in before} == before
        assert not worktrees or worktrees.is_agents_work_gone
        assert not run.ask("redo") or run.protected() == after
