"""Random git commands by an agent and then by a person: the repository stays sound, and no ref of theirs is lost."""

import os
from random import Random

import pytest

from support.killing import revert_until_killed
from support.repositories import REPOSITORY, refs, repository_tree

pytest_plugins = ["support.bench"]

SEEDS = range(int(os.environ.get("RANDOM_TREES", "8")))
BRANCHES = ["main", "other", "topic", "topic/deep", "topic/new"]
COMMANDS = [
    "echo {mark} > {mark}; git add {mark}; git commit -m {mark}",
    "echo {mark} >> a.txt; git commit -am {mark}",
    "echo {mark} > {mark}; git add {mark}",
    "echo {mark} >> b.txt; git stash",
    "git stash drop",
    "git checkout {branch}",
    "git checkout -b {branch}",
    "git checkout --detach",
    "git branch -f {branch}",
    "git branch -D {branch}",
    "git branch -m {branch}",
    "git tag -fam {mark} v1",
    "git tag -d v1",
    "git reset --hard HEAD~1",
    "git pack-refs --all",
    "git gc --prune=now",
    "git status",
]


def script(random, who, most):
    """A command that does not apply just fails."""
    marks = (f"{who}{number}" for number in range(random.randint(1, most)))
    steps = (random.choice(COMMANDS).format(mark=mark, branch=random.choice(BRANCHES)) for mark in marks)
    return "; ".join(["set +e", *steps, "true"])


def state(bench):
    repository_tree(bench)
    return refs(bench), bench.sh("cat .git/HEAD; git ls-files --stage; git stash list")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_persons_refs_are_kept_and_redo_returns_all_that_undo_or_force_took(bench, seed):
    random = Random(seed)
    bench.sh(REPOSITORY + script(random, "start", 3))
    before, action = refs(bench), bench.act(script(random, "agent", 5))
    after = refs(bench)
    bench.sh(script(random, "person", 3))
    theirs = state(bench)

    undone = bench.undo(action)
    now = state(bench)[0]
    for ref in {*before, *after, *theirs[0], *now}:
        if theirs[0].get(ref) != after.get(ref):
            assert now.get(ref) == theirs[0].get(ref)
        elif not undone.stuck:
            assert now.get(ref) == before.get(ref)
    bench.redo(undone)
    assert state(bench) == theirs

    forced = bench.undo(action, force=True)
    now = state(bench)[0]
    for ref in {*before, *after}:
        assert forced.stuck or before.get(ref) == after.get(ref) or now.get(ref) == before.get(ref)
    bench.redo(forced)
    assert state(bench) == theirs


@pytest.mark.parametrize("seed", SEEDS)
def test_housekeeping_after_any_actions_is_never_a_conflict(bench, seed):
    random = Random(seed)
    bench.sh(REPOSITORY + script(random, "start", 3))
    before = state(bench)
    actions = [bench.act(script(random, f"agent{number}-", 4)) for number in range(2)]
    bench.sh("touch -t 200101010000 .gitignore; git status; " + random.choice(["true", "git gc -q --prune=now"]))
    after = state(bench)
    undone = [bench.undo_cleanly(action) for action in reversed(actions)]
    assert state(bench) == before
    for reversal in reversed(undone):
        bench.redo(reversal)
    assert state(bench) == after


@pytest.mark.parametrize("seed", SEEDS)
def test_a_revert_that_is_killed_ends_as_one_that_was_not(bench, seed):
    random = Random(seed)
    bench.sh(REPOSITORY)
    action = bench.act(script(random, "agent", 5) + random.choice(["", "", "; git clone -q . copy", "; rm -rf .git"]))
    after, attempt = repository_tree(bench), bench.new_attempt()
    whole = bench.undo_cleanly(action)
    before = repository_tree(bench)
    bench.redo(whole)
    revert_until_killed(bench, action, False, attempt, random.randrange(2 * len(whole.receipt.changes) + 1))
    finished = bench.revert(action, False, attempt)
    assert (repository_tree(bench), finished.stuck) == (before, set())
    bench.redo(finished)
    assert repository_tree(bench) == after
