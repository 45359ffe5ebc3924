"""Repositories inside the workspace, around it and beside it."""

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, repository_tree

pytest_plugins = ["support.in_process.file_run"]

LIBRARY = f"(mkdir ../library; cd ../library; {REPOSITORY})"
GIT = "git -c protocol.file.allow=always"
SUBMODULE = f"{GIT} submodule -q add $PWD/../library libs/sub; git commit -qm submodule"


def test_submodules_and_inner_clones_are_each_restored(project):
    project.sh(f"{REPOSITORY}{LIBRARY}; {SUBMODULE}; git clone -q ../library clone")
    project.sh("git init -q unborn; echo draft > unborn/a.txt")
    before = repository_tree(project)
    ran = project.run(f"set -e; for d in libs/sub clone unborn; do (cd $d; rm a.txt; {COMMIT}); done")
    after = repository_tree(project)
    assert "Not protected" not in ran.stderr
    project.takeback("rollback", "--yes")
    assert repository_tree(project) == before
    project.takeback("redo")
    assert repository_tree(project) == after


@pytest.mark.parametrize(
    ("setup", "agent"),
    [
        ("true", SUBMODULE),
        (SUBMODULE, "git rm -qf libs/sub; rm -rf .git/modules"),
        (SUBMODULE, "git submodule -q deinit -f libs/sub"),
        (SUBMODULE, f"{GIT} clone -q --recurse-submodules . copy"),
        (SUBMODULE, "rm -rf .git libs"),
        ("true", f"git worktree add -q linked; cd linked; {COMMIT}"),
        ("git worktree add -q linked", "git worktree remove linked"),
        ("git clone -q ../library inner", "mv inner moved"),
        ("git clone -q ../library inner", "rm -rf inner; echo file > inner"),
        ("git clone -q ../library inner", "cd inner; git init -q --separate-git-dir ../history"),
        ("true", "git init -q unborn"),
    ],
)
def test_adding_moving_and_removing_inner_repositories_is_undone_and_redone(file_run, setup, agent):
    file_run.sh(f"{REPOSITORY}{LIBRARY}; {setup}")
    file_run.round_trip(agent, repository_tree)


def test_a_persons_commit_in_a_submodule_keeps_the_clone_that_holds_it(file_run):
    file_run.sh(f"{REPOSITORY}{LIBRARY}; {SUBMODULE}")
    changeset = file_run.act(f"{GIT} clone -q --recurse-submodules . copy")
    commit = file_run.sh("cd copy/libs/sub; git commit -q --allow-empty -m mine; git rev-parse HEAD")
    assert "worked in since" in file_run.problems(file_run.undo(changeset))
    assert repository_tree(file_run)
    assert file_run.sh("git -C copy/libs/sub rev-parse HEAD") == commit
