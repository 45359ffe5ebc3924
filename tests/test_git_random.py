"""Random git commands by an agent and then by a person: the repository stays sound, and no ref of theirs is lost."""

import os
from random import Random

import pytest

from support.checkouts import OWN_STATE, Checkout
from support.killing import revert_until_killed
from support.repositories import REPOSITORY, refs, repository_tree

pytest_plugins = ["support.bench"]

SEEDS = range(int(os.environ.get("RANDOM_TREES", "8")))
BRANCHES = ["main", "other", "topic", "topic/deep", "topic/new"]
HEAD_AND_INDEX = "git branch --show-current; git ls-files --stage"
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


def shared(bench):
    """Each ref, and each entry of the stash."""
    found = bench.sh("git for-each-ref --format='%(refname) %(objectname)'; git stash list --format='stash-%H %H'")
    return {name: id for name, id in map(str.split, found.splitlines()) if name != "refs/stash"}


@pytest.mark.parametrize("seed", SEEDS)
def test_what_another_worktree_does_during_a_call_stays_and_a_whole_revert_returns_the_rest(bench, seed):
    random = Random(seed)
    bench.sh(f"{REPOSITORY}{script(random, 'start', 3)}; git worktree add -q ../linked")
    own, other = random.sample([bench.path, bench.beside("linked")], 2)
    run = Checkout(bench, own, [bench / ".git"] * random.randrange(2))
    steps = [("agent", own)] * 4 + [("person", other)] * 3
    random.shuffle(steps)
    before, own_before, moved = shared(bench), run.sh(HEAD_AND_INDEX), {"agent": set(), "person": set()}

    def call():
        # With no sign that anybody else is at work, a change during a call counts as the run's.
        scripts = [("person", other, "git commit --allow-empty -m at-work")]
        scripts += [(who, folder, script(random, f"{who}{n}-", 1)) for n, (who, folder) in enumerate(steps)]
        earlier = before
        for who, folder, commands in scripts:
            bench.sh(f"cd '{folder}'; {commands}")
            later = shared(bench)
            moved[who] |= {name for name, _ in earlier.items() ^ later.items()}
            earlier = later

    action = run.act(call)
    after, theirs = shared(bench), bench.sh(f"cd '{other}'; {OWN_STATE}")
    undone = action and bench.undo(action)
    now = shared(bench)
    assert run.state() and bench.sh(f"cd '{other}'; {OWN_STATE}") == theirs
    undid = {name for name in moved["person"] - moved["agent"] if now.get(name) != after.get(name)}
    # All that may come back is the run's own branch, or a stash that was made on it.
    branch = own_before.split()[0]
    stashed = bench.sh(f"git stash list --format='stash-%H %gs' | grep -F ' {branch}:' || true").split()
    assert undid <= {f"refs/heads/{branch}", *stashed} - after.keys()
    if not (undone and undone.stuck):
        assert not {name for name in moved["agent"] - moved["person"] if now.get(name) != before.get(name)}
        assert run.sh(HEAD_AND_INDEX) == own_before
    if undone:
        bench.redo(undone)
        assert run.state() and shared(bench) == after
