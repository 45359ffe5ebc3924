"""A stash or a branch that comes and goes within one call is in neither snapshot."""

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs
from support.in_process.checkout_run import Checkout
from takeback.effects.files.git import layout

pytest_plugins = ["support.in_process.file_run"]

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
def test_a_persons_stash_that_the_agent_takes_in_the_same_call_returns(file_run, monkeypatch, stash, agent, is_large):
    if is_large:
        monkeypatch.setattr(layout, "MOST_OBJECT_FILES", 0)
    file_run.sh(f"{WORKTREES}; echo mine >> a.txt; echo new > new.txt")
    run = Checkout(file_run, "../linked")
    changeset = run.act(f"git -C ../project stash push -qm mine {stash}; {agent}")
    undone = file_run.undo_cleanly(changeset)
    assert "A revert returns it" in run.notices[-1] and run.sh("git status --porcelain") == ""
    assert file_run.sh(STASHES).split() == ["mine", "old"]
    file_run.undo_cleanly(file_run.reload(file_run.redo(undone).receipt))
    assert file_run.sh(f"git stash pop -q; cat a.txt new.txt; {STASHES}").split() == ["one", "mine", "new", "old"]


@pytest.mark.parametrize(
    "person",
    [
        "git stash -q; git stash pop -q; echo more >> a.txt",
        "git stash -q; git stash pop -q; git commit -qam mine",
        "git rebase -q --autostash other",
        "git checkout -qb idea; git commit -qam idea; git checkout -q main; git merge -q idea; git branch -qd idea",
    ],
)
def test_what_a_person_has_put_aside_and_taken_back_is_not_returned(file_run, person):
    file_run.sh(f"{WORKTREES}; echo mine >> a.txt")
    run = Checkout(file_run, "../linked")
    file_run.undo_cleanly(run.act(f"{COMMIT}; cd ../project; {person}"))
    assert file_run.sh(STASHES) == "old" and "refs/heads/idea" not in refs(file_run)


def test_edits_outside_a_subfolder_that_the_agent_stashes_and_drops_return_to_the_stash(file_run):
    file_run.sh(f"{REPOSITORY} mkdir app; echo app > app/c.txt; git add .; git commit -qm app; echo mine >> a.txt")
    file_run.undo(Checkout(file_run, "app").act("git stash -q; git stash drop -q"))
    assert file_run.sh("git stash pop -q; cat a.txt").split() == ["one", "mine"]


def test_a_persons_branch_that_the_agent_merges_and_deletes_in_the_same_call_returns(file_run):
    file_run.sh(WORKTREES)
    person = "cd ../project; git checkout -qb idea; git commit -q --allow-empty -m idea; git checkout -q main"
    file_run.undo_cleanly(Checkout(file_run, "../linked").act(f"({person}); git merge -q idea; git branch -qd idea"))
    assert file_run.sh("git log -1 --format=%s idea; git log -1 --format=%s linked").split() == ["idea", "second"]
