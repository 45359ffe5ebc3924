"""Random git commands by an agent and then by a person: the repository stays sound, and no ref of theirs is lost."""

import os
from random import Random

import pytest

from support.checks.repositories import REPOSITORY, refs, repository_tree
from support.in_process.checkout_run import OWN_STATE, Checkout
from support.system.killed_revert import revert_until_killed

pytest_plugins = ["support.in_process.file_run"]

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


def state(file_run):
    repository_tree(file_run)
    return refs(file_run), file_run.sh("cat .git/HEAD; git ls-files --stage; git stash list")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_persons_refs_are_kept_and_redo_returns_all_that_undo_or_force_took(file_run, seed):
    random = Random(seed)
    file_run.sh(REPOSITORY + script(random, "start", 3))
    before, action = refs(file_run), file_run.act(script(random, "agent", 5))
    after = refs(file_run)
    file_run.sh(script(random, "person", 3))
    theirs = state(file_run)

    undone = file_run.undo(action)
    now = state(file_run)[0]
    for ref in {*before, *after, *theirs[0], *now}:
        if theirs[0].get(ref) != after.get(ref):
            assert now.get(ref) == theirs[0].get(ref)
        elif not undone.stuck:
            assert now.get(ref) == before.get(ref)
    file_run.redo(undone)
    assert state(file_run) == theirs

    forced = file_run.undo(action, force=True)
    now = state(file_run)[0]
    for ref in {*before, *after}:
        assert forced.stuck or before.get(ref) == after.get(ref) or now.get(ref) == before.get(ref)
    file_run.redo(forced)
    assert state(file_run) == theirs


@pytest.mark.parametrize("seed", SEEDS)
def test_housekeeping_after_any_actions_is_never_a_conflict(file_run, seed):
    random = Random(seed)
    file_run.sh(REPOSITORY + script(random, "start", 3))
    before = state(file_run)
    actions = [file_run.act(script(random, f"agent{number}-", 4)) for number in range(2)]
    file_run.sh("touch -t 200101010000 .gitignore; git status; " + random.choice(["true", "git gc -q --prune=now"]))
    after = state(file_run)
    undone = [file_run.undo_cleanly(action) for action in reversed(actions)]
    assert state(file_run) == before
    for reversal in reversed(undone):
        file_run.redo(reversal)
    assert state(file_run) == after


@pytest.mark.parametrize("seed", SEEDS)
def test_a_revert_that_is_killed_ends_as_one_that_was_not(file_run, seed):
    random = Random(seed)
    file_run.sh(REPOSITORY)
    action = file_run.act(
        script(random, "agent", 5) + random.choice(["", "", "; git clone -q . copy", "; rm -rf .git"])
    )
    after, attempt = repository_tree(file_run), file_run.new_attempt()
    whole = file_run.undo_cleanly(action)
    before = repository_tree(file_run)
    file_run.redo(whole)
    revert_until_killed(file_run, action, False, attempt, random.randrange(2 * len(whole.receipt.changes) + 1))
    finished = file_run.revert(action, False, attempt)
    assert (repository_tree(file_run), finished.stuck) == (before, set())
    file_run.redo(finished)
    assert repository_tree(file_run) == after


def shared(file_run):
    """Each ref, and each entry of the stash."""
    found = file_run.sh("git for-each-ref --format='%(refname) %(objectname)'; git stash list --format='stash-%H %H'")
    return {name: id for name, id in map(str.split, found.splitlines()) if name != "refs/stash"}


@pytest.mark.parametrize("seed", SEEDS)
def test_what_another_worktree_does_during_a_call_stays_and_a_whole_revert_returns_the_rest(file_run, seed):
    random = Random(seed)
    file_run.sh(f"{REPOSITORY}{script(random, 'start', 3)}; git worktree add -q ../linked")
    own, other = random.sample([file_run.path, file_run.beside("linked")], 2)
    run = Checkout(file_run, own, [file_run / ".git"] * random.randrange(2))
    steps = [("agent", own)] * 4 + [("person", other)] * 3
    random.shuffle(steps)
    before, own_before, moved = shared(file_run), run.sh(HEAD_AND_INDEX), {"agent": set(), "person": set()}

    def call():
        # With no sign that anybody else is at work, a change during a call counts as the run's.
        scripts = [("person", other, "git commit --allow-empty -m at-work")]
        scripts += [(who, folder, script(random, f"{who}{n}-", 1)) for n, (who, folder) in enumerate(steps)]
        earlier = before
        for who, folder, commands in scripts:
            file_run.sh(f"cd '{folder}'; {commands}")
            later = shared(file_run)
            moved[who] |= {name for name, _ in earlier.items() ^ later.items()}
            earlier = later

    action = run.act(call)
    after, theirs = shared(file_run), file_run.sh(f"cd '{other}'; {OWN_STATE}")
    undone = action and file_run.undo(action)
    now = shared(file_run)
    assert run.state() and file_run.sh(f"cd '{other}'; {OWN_STATE}") == theirs
    undid = {name for name in moved["person"] - moved["agent"] if now.get(name) != after.get(name)}
    # All that may come back is the run's own branch, or a stash that was made on it.
    branch = own_before.split()[0]
    stashed = file_run.sh(f"git stash list --format='stash-%H %gs' | grep -F ' {branch}:' || true").split()
    assert undid <= {f"refs/heads/{branch}", *stashed} - after.keys()
    if not (undone and undone.stuck):
        assert not {name for name in moved["agent"] - moved["person"] if now.get(name) != before.get(name)}
        assert run.sh(HEAD_AND_INDEX) == own_before
    if undone:
        file_run.redo(undone)
        assert run.state() and shared(file_run) == after
