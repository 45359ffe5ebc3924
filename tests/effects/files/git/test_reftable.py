"""Refs in a reftable follow the rules of loose refs."""

import os

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs
from support.in_process.checkout_run import OWN_STATE, STATE, Checkout
from support.system.build_tools import git_for_reftables
from takeback.effects.files.git import reftable, reftable_conversion
from takeback.effects.files.git.ref_changes import git_lines

pytest_plugins = ["support.in_process.file_run"]

REFTABLE = REPOSITORY.replace("git init", "git init --ref-format=reftable")
ON_TOP = "echo mine > mine.txt; git add mine.txt; git commit -qm mine"


@pytest.fixture
def repo(file_run, monkeypatch):
    for environment in (file_run.env, os.environ):
        monkeypatch.setitem(environment, "PATH", f"{git_for_reftables()}:{environment['PATH']}")
    file_run.sh(REFTABLE)
    return file_run


def state(project):
    return project.sh(f"git fsck --full --no-dangling; git refs verify; git worktree list; {STATE}")


@pytest.mark.parametrize(
    "agent",
    [
        f"{COMMIT}; git checkout -qb new; git tag -am new v2; git branch -qD other; git tag -d v1; git gc -q",
        "git branch -m new; git branch -qD topic/deep; git branch topic",
        "git stash drop -q 'stash@{1}'; git checkout -q --detach",
        f"git worktree add -q inner; cd inner; {COMMIT}",
        "rm -rf .git",
    ],
)
def test_an_action_is_undone_and_redone(repo, agent):
    repo.sh("for n in 1 2; do echo $n >> a.txt; git stash -qm $n; done")
    repo.round_trip(agent, lambda it: (it / ".git").exists() and state(it))


def test_a_repository_of_sha256_that_the_run_made_goes_after_its_commits(repo):
    made = repo.act("git init -q --ref-format=reftable --object-format=sha256 new")
    repo.undo_cleanly(repo.act(f"cd new; {COMMIT}"))
    repo.undo_cleanly(made)
    assert not (repo / "new").exists()


def test_logs_grow_pushed_refs_stay_each_move_is_named_and_no_hook_runs(repo):
    repo.sh("git init -q --bare ../origin; git remote add origin ../origin; git push -q origin main")
    changeset = repo.act(f"{COMMIT}; git push -q origin main; git branch -qD other")
    repo.sh("git branch mine; h=.git/hooks/reference-transaction; echo 'touch ran' > $h; chmod +x $h")
    log, pushed = repo.sh("git reflog --format=%gs main"), refs(repo)["refs/heads/main"]
    undone = repo.undo_cleanly(changeset)
    assert repo.sh("git reflog --format=%gs main") == f"takeback: reverted\n{log}" and not (repo / "ran").exists()
    assert refs(repo)["refs/remotes/origin/main"] == refs(repo)["refs/heads/mine"] == pushed
    assert repo.sh("git reflog --format=%gs other") == "branch: Created from main"
    lines = "\n".join(git_lines(repo.reload(undone.receipt), str(repo.path)))
    assert 'loses "agent"' in lines and "refs/heads/other (none) ->" in lines and "origin" not in lines


def test_a_rename_cuts_no_log(repo):
    repo.sh("git branch -m trunk")
    changeset = repo.act(COMMIT)
    logs = [repo.sh(f"git reflog --format='%H %gs %gn %gd' --date=raw {ref}") for ref in ("HEAD", "trunk")]
    repo.undo_cleanly(changeset)
    assert logs == [
        repo.sh(f"git reflog --format='%H %gs %gn %gd' --date=raw --skip=1 {ref}") for ref in ("HEAD", "trunk")
    ]


def test_a_branch_that_has_moved_since_stays_alone_until_it_is_forced(repo):
    before, changeset = refs(repo), repo.act(f"{COMMIT}; git tag agents")
    repo.sh(f"{ON_TOP}; git branch mine")
    mine = refs(repo)["refs/heads/main"]
    undone = repo.undo(changeset)
    assert "refs/heads/main has moved since" in repo.problems(undone)
    assert refs(repo) == {**before, "refs/heads/main": mine, "refs/heads/mine": mine}
    repo.undo_cleanly(repo.reload(changeset.only(undone.stuck)), force=True)
    assert refs(repo) == {**before, "refs/heads/mine": mine}


@pytest.mark.parametrize(("run_in", "other"), [("linked", "project"), ("project", "linked")])
def test_even_force_leaves_what_another_worktree_did_during_the_call(repo, run_in, other):
    repo.sh("git worktree add -q ../linked")
    run, theirs = (
        Checkout(repo, f"../{run_in}"),
        f"cd ../{other}; {OWN_STATE}; git stash list; git rev-parse idea third",
    )
    own = run.sh("git rev-parse HEAD --symbolic-full-name HEAD")
    person = f"{ON_TOP}; git branch idea; echo x >> a.txt; git stash -qm mine; git worktree add -q ../third"
    changeset = run.act(f"{COMMIT}; git checkout -qb agents; cd ../{other}; {person}")
    before = repo.sh(theirs)
    repo.undo_cleanly(changeset, force=True)
    assert run.sh("git rev-parse HEAD --symbolic-full-name HEAD; git status --porcelain") == own
    assert repo.sh(theirs) == before and "refs/heads/agents" not in refs(repo)


def test_a_tag_that_may_have_been_made_in_another_worktree_is_kept(repo):
    repo.sh("git worktree add -q ../linked")
    changeset = Checkout(repo, "../linked").act(f"{COMMIT}; git -C ../project tag mine")
    assert "refs/tags/mine" in repo.problems(repo.undo(changeset)) and "refs/tags/mine" in refs(repo)


def test_a_revert_that_is_carried_out_again_after_a_crash_can_still_be_redone(repo):
    before, changeset, after, attempt = state(repo), repo.act(COMMIT), state(repo), repo.new_attempt()
    repo.revert(changeset, attempt=attempt)
    again = repo.revert(changeset, attempt=attempt)
    assert not again.stuck and state(repo) == before
    repo.redo(again)
    assert state(repo) == after


def test_while_git_has_the_tables_locked_they_stay(repo):
    changeset = repo.act(COMMIT)
    repo.sh("touch .git/reftable/tables.list.lock")
    assert "git is using it" in repo.problems(repo.undo(changeset))
    assert repo.sh("git log -1 --format=%s") == "agent"


def test_with_no_able_git_the_refs_stay_until_they_are_forced(repo, monkeypatch):
    monkeypatch.setattr(reftable_conversion, "OLDEST_GIT", (99, 0))
    monkeypatch.setattr(reftable, "_remembered", {})
    before, changeset = state(repo), repo.act(COMMIT)
    undone = repo.undo(changeset)
    assert "needs git 99.0 or later" in repo.problems(undone) and repo.sh("git log -1 --format=%s") == "agent"
    repo.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert state(repo) == before


def test_a_rollback_and_a_redo_name_the_branch(lone_project):
    project = lone_project  # A worker keeps the PATH that it was started with.
    project.env["PATH"] = f"{git_for_reftables()}:{project.env['PATH']}"
    project.sh(REFTABLE)
    before = state(project)
    project.run(f"set -e; {COMMIT}; takeback checkpoint; git checkout -qb new; {ON_TOP}")
    after = state(project)
    assert 'gains "agent"' in project.takeback("diff").stdout
    assert 'loses "agent"' in project.takeback("rollback", "--to", "start", "--dry-run").stdout
    project.takeback("rollback", "--to", "start", "--yes")
    assert state(project) == before
    project.takeback("redo")
    assert state(project) == after
