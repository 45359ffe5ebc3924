"""A stash or a branch that comes and goes within one call is in neither snapshot."""

import pytest

from support.checkouts import Checkout
from support.repositories import COMMIT, REPOSITORY, refs
from takeback.effects.files.git import layout

pytest_plugins = ["support.bench"]

WORKTREES = f"{REPOSITORY} git worktree add -q ../linked; echo old >> b.txt; git stash -qm old"
STASHES = "git stash list --format=%s | cut -d' ' -f3"


@pytest.mark.parametrize(
    ("stash", "agent", "is_large"),
    [
        ("-u", "git stash pop -q", False),
        ("-u", "git stash pop -q; git add .; git commit -qm agent", True),
        ("-u -- a.txt new.txt", "git stash drop -q", False),
    ],
)
def test_a_persons_stash_that_the_agent_takes_in_the_same_call_returns(bench, monkeypatch, stash, agent, is_large):
    if is_large:
        monkeypatch.setattr(layout, "MOST_OBJECT_FILES", 0)
    bench.sh(f"{WORKTREES}; echo mine >> a.txt; echo new > new.txt")
    run = Checkout(bench, "../linked")
    changeset = run.act(f"git -C ../project stash push -qm mine {stash}; {agent}")
    undone = bench.undo_cleanly(changeset)
    assert "A revert returns it" in run.notices[-1] and run.sh("git status --porcelain") == ""
    assert bench.sh(STASHES).split() == ["mine", "old"]
    bench.undo_cleanly(bench.reload(bench.redo(undone).receipt))
    assert bench.sh(f"git stash pop -q; cat a.txt new.txt; {STASHES}").split() == ["one", "mine", "new", "old"]


@pytest.mark.parametrize(
    "person",
    [
        "git stash -q; git stash pop -q; echo more >> a.txt",
        "git stash -q; git stash pop -q; git commit -qam mine",
        "git rebase -q --autostash other",
        "git checkout -qb idea; git commit -qam idea; git checkout -q main; git merge -q idea; git branch -qd idea",
    ],
)
def test_what_a_person_has_put_aside_and_taken_back_is_not_returned(bench, person):
    bench.sh(f"{WORKTREES}; echo mine >> a.txt")
    run = Checkout(bench, "../linked")
    bench.undo_cleanly(run.act(f"{COMMIT}; cd ../project; {person}"))
    assert bench.sh(STASHES) == "old" and "refs/heads/idea" not in refs(bench)


def test_edits_outside_a_subfolder_that_the_agent_stashes_and_drops_return_to_the_stash(bench):
    bench.sh(f"{REPOSITORY} mkdir app; echo app > app/c.txt; git add .; git commit -qm app; echo mine >> a.txt")
    bench.undo(Checkout(bench, "app").act("git stash -q; git stash drop -q"))
    assert bench.sh("git stash pop -q; cat a.txt").split() == ["one", "mine"]


def test_a_persons_branch_that_the_agent_merges_and_deletes_in_the_same_call_returns(bench):
    bench.sh(WORKTREES)
    person = "cd ../project; git checkout -qb idea; git commit -q --allow-empty -m idea; git checkout -q main"
    bench.undo_cleanly(Checkout(bench, "../linked").act(f"({person}); git merge -q idea; git branch -qd idea"))
    assert bench.sh("git log -1 --format=%s idea; git log -1 --format=%s linked").split() == ["idea", "second"]
