"""A worktree inside the workspace is another worktree, unless the run has made or removed it."""

import os
import signal

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs
from support.checks.trees import tree
from support.harness.played_conversation import PlayedConversation, listener_of
from support.harness.project import Project
from support.in_process.checkout_run import OWN_STATE, Checkout
from takeback.contract.errors import TakebackError
from takeback.effects.tracking import overlapping_runs
from takeback.store.runs.stored_run import runs_around
from takeback.store.system.process_id import own_id

pytest_plugins = ["support.in_process.file_run"]

X = ".claude/worktrees/x"
NESTED = f"{REPOSITORY} echo .claude >> .git/info/exclude; git worktree add -q {X}"
WORK = f"cd {X}; echo mine > mine.txt; git add mine.txt; git commit -qm mine; rm b.txt; mkdir d; echo draft > d/draft"


def state_of_x(file_run):
    return file_run.sh(f"cd {X}; {OWN_STATE}; git status --porcelain"), tree(file_run / X)


def start(run):
    run.run.register()
    run.run.lock("launch").acquire(run.workspace.roots(run.run.log.state()), [own_id()])
    return run


@pytest.mark.parametrize("folders", [(".", X), (X, ".")])
def test_runs_in_a_checkout_and_in_a_worktree_inside_it_each_take_back_their_own(file_run, folders):
    file_run.sh(NESTED)
    before = refs(file_run)
    runs = {folder: start(Checkout(file_run, folder)) for folder in folders}
    inner = []
    outer = runs["."].act(lambda: (file_run.sh(COMMIT), inner.append(runs[X].act(f"cd {file_run.path}; {WORK}"))))
    assert all(run.workspace.obstacle() is None and run.run.log.state().gate == "open" for run in runs.values())
    theirs = state_of_x(file_run)
    file_run.undo_cleanly(outer)
    assert state_of_x(file_run) == theirs and refs(file_run)["refs/heads/main"] == before["refs/heads/main"]
    file_run.scope = runs[X].workspace.scope
    file_run.undo_cleanly(inner[0])
    assert refs(file_run) == before and runs[X].sh("git status --porcelain") == ""


def test_a_folder_that_is_no_worktree_of_the_repository_still_waits(file_run):
    file_run.sh(f"{NESTED}; mkdir src; git init -q --separate-git-dir ../apart inner")
    start(Checkout(file_run, "."))
    for folder in ("src", "inner"):
        with pytest.raises(TakebackError, match="is working in"):
            Checkout(file_run, folder)


def test_a_request_in_a_nested_worktree_does_not_mean_the_outer_run(file_run):
    file_run.sh(f"{NESTED}; mkdir {X}/src")
    home = start(Checkout(file_run, ".")).run.home
    assert list(runs_around(home, str(file_run / ".claude"))) and not list(runs_around(home, str(file_run / X / "src")))


@pytest.mark.parametrize("work", [WORK, f"echo more >> {X}/a.txt"])
def test_what_anybody_may_have_done_in_it_is_kept_and_named_until_forced(file_run, work):
    file_run.sh(NESTED)
    before, files = refs(file_run), tree(file_run / X)
    changeset = Checkout(file_run, ".").act(f"{COMMIT}; {work}")
    theirs = state_of_x(file_run)
    undone = file_run.undo(changeset)
    assert f"{X}/" in file_run.problems(undone) and state_of_x(file_run) == theirs
    assert file_run.sh("git log -1 --format=%s; git status --porcelain") == "second"
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert (refs(file_run), tree(file_run / X)) == (before, files) and file_run.sh(
        f"git -C {X} status --porcelain"
    ) == ""


def test_an_editors_look_at_it_is_no_change(file_run):
    file_run.sh(f"{NESTED}; touch -d -1hour {X}/a.txt")
    file_run.undo_cleanly(Checkout(file_run, ".").act(f"{COMMIT}; git -C {X} status"))


@pytest.mark.parametrize(
    "agent",
    [
        "rm -rf .claude",
        "git clean -qffdx",
        "rm -rf .claude; git worktree prune",
        f"git worktree remove --force {X}; git branch -qD x",
        f"git worktree move {X} moved",
    ],
)
def test_one_that_the_agent_removes_comes_back_though_another_run_works_in_it(file_run, agent):
    file_run.sh(f"{NESTED}; {WORK}")
    before = state_of_x(file_run)
    start(Checkout(file_run, X))
    file_run.undo_cleanly(Checkout(file_run, ".").act(agent))
    assert state_of_x(file_run) == before and file_run.sh("git worktree list --porcelain").count(f"/{X}\n") == 1


@pytest.mark.parametrize("agent", ["rm -rf .claude", f"git worktree remove --force {X}"])
def test_a_commit_that_was_made_in_it_before_it_was_removed_stays(file_run, agent):
    file_run.sh(NESTED)
    undone = file_run.undo(Checkout(file_run, ".").act(f"({WORK}); {agent}"))
    assert "refs/heads/x" in file_run.problems(undone)
    assert file_run.sh(f"cd {X}; git log -1 --format=%s; cat a.txt").split() == ["mine", "one"]


def test_one_that_is_moved_out_of_the_workspace_is_named(file_run):
    file_run.sh(NESTED)
    undone = file_run.undo(Checkout(file_run, ".").act(f"git worktree move {X} ../moved"))
    assert "worktrees/x" in file_run.problems(undone) and (file_run / X / "a.txt").exists()


@pytest.mark.parametrize("started_in", [".", X])
def test_a_conversation_that_works_in_it_takes_its_commit_back(project, started_in):
    project.sh(NESTED)
    project.env["CLAUDE_CONFIG_DIR"] = str(project.beside("claude"))
    project.takeback("init", "--agent", "claude")
    project.env["CLAUDE_PROJECT_DIR"] = str(folder := (project / started_in).resolve())
    before, chat = refs(project), PlayedConversation(project, cwd=project / X)
    try:
        chat.turn(COMMIT)
        project.takeback("rollback", "--yes", cwd=folder)
    finally:
        chat.leave()
        os.kill(listener_of(Project(folder, project.env)), signal.SIGTERM)
    assert refs(project) == before and not (project / X / "agent.txt").exists()


def test_one_that_the_run_has_made_is_its_own_in_later_calls_too(file_run):
    file_run.sh(REPOSITORY)
    before, run = refs(file_run), Checkout(file_run, ".")
    for changeset in reversed([run.act(f"git worktree add -q {X}"), run.act(WORK)]):
        file_run.undo_cleanly(changeset)
    assert refs(file_run) == before and not (file_run / ".claude").exists()


def test_the_run_that_has_made_one_reverts_nothing_under_another_run(file_run):
    file_run.sh(REPOSITORY)
    outer = Checkout(file_run, ".")
    outer.act(f"git worktree add -q {X}")
    start(Checkout(file_run, X))
    with pytest.raises(TakebackError, match="is working in"), overlapping_runs.writing(outer.workspace):
        pass


def test_a_run_starts_in_it_during_the_outer_one_and_outlasts_its_rollback(project):
    project.sh(NESTED)
    project.run(f"set -e; {COMMIT}; cd {X}; env -u TAKEBACK_RUN takeback run -- sh -c '{COMMIT}'")
    project.takeback("rollback", "--yes")
    assert project.sh(f"git log -1 --format=%s; cat {X}/agent.txt").split() == ["second", "agent"]
    project.takeback("rollback", "--yes", cwd=project / X)
    assert project.sh(f"cd {X}; git log -1 --format=%s; git status --porcelain") == "second"
