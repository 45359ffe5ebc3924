"""Random git commands by an agent and then by a person: the repository stays sound, and no ref of theirs is lost."""

import os
from random import Random

import pytest

from support.repositories import REPOSITORY, refs, repository_tree

pytest_plugins = ["support.bench"]

SEEDS = range(int(os.environ.get("RANDOM_TREES", "10")))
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
