"""A revert does not reach a remote, so remote-tracking refs stay as the remote is."""

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs, repository_tree

pytest_plugins = ["support.in_process.file_run"]

CLONE = f"(mkdir ../work; cd ../work; {REPOSITORY} git clone -q --bare . ../origin); git clone -q ../origin ."
UPSTREAM = "(cd ../work; for n in 1 2 3; do git commit -q --allow-empty -m $n; done; git push -q ../origin main:new)"


@pytest.mark.parametrize(
    "agent",
    [
        f"{COMMIT}; git push -q",
        "git commit -q --amend -m changed; git push -qf; git gc -q",
        f"git checkout -qb work; {COMMIT}; git push -qu origin work",
        "git push -q origin :other",
        f"{UPSTREAM}; git pull -q; git merge -q origin/new",
        f"{UPSTREAM}; git fetch -q --depth 1 file://$PWD/../origin new:refs/remotes/origin/new",
    ],
    ids=["push", "force push", "new branch", "delete", "pull", "shallow fetch"],
)
def test_remote_tracking_refs_stay_as_the_remote_is(file_run, agent):
    file_run.sh(CLONE)
    before = file_run.sh("git rev-parse HEAD; git branch")
    file_run.undo_cleanly(file_run.act(agent))
    assert repository_tree(file_run) and file_run.sh("git rev-parse HEAD; git branch") == before
    tracking = "git for-each-ref --format='%(objectname) %(refname:lstrip=3)' refs/remotes | grep -v HEAD"
    assert file_run.sh(tracking) == file_run.sh("git ls-remote --heads | sed 's|\trefs/heads/| |'")


@pytest.mark.parametrize(
    "actions",
    [
        ["git remote add second ../work", "git fetch -q second; git pack-refs --all"],
        ["git remote remove origin"],
        ["git remote rename origin renamed"],
        [f"{UPSTREAM}; git remote set-url origin ../work; git fetch -q"],
        ["git update-ref refs/remotes/origin/main HEAD~1"],
        ["rm .git/packed-refs"],
        ["git fetch -q --depth 1 file://$PWD/../origin"],
    ],
    ids=["added", "removed", "renamed", "other address", "by hand", "deleted by hand", "made shallow"],
)
def test_they_go_back_with_their_remote_or_if_no_remote_was_asked(file_run, actions):
    file_run.sh(CLONE)
    before = refs(file_run), file_run.sh("git remote -v; git log --format=%s")
    for changeset in reversed([file_run.act(script) for script in actions]):
        file_run.undo_cleanly(changeset)
    assert repository_tree(file_run) and (refs(file_run), file_run.sh("git remote -v; git log --format=%s")) == before
