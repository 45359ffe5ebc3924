"""Whatever the agent does with git is taken back, and redo returns it."""

import os

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, UNSAVED_WORK, refs, repository_tree
from support.checks.trees import tree, write
from support.system.store_damage import damage
from takeback.effects.files.writer import temporary_for

pytest_plugins = ["support.in_process.file_run"]

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"
AGENTS = {
    "commit": COMMIT,
    "amend": "git commit -qa --amend -m changed",
    "switch": "git checkout -qf other",
    "new branch": f"git checkout -qb agent/work; {COMMIT}",
    "detach": f"git checkout -q --detach; {COMMIT}",
    "stash": "git stash -qu",
    "reset": "git reset -q --hard HEAD~1",
    "clean": "git clean -qfdx",
    "gc": "git gc -q",
    "prune history": f"git reset -q --hard HEAD~1; git tag -d v1; {PRUNE}",
    "delete branches": "git branch -qD other topic/deep",
    "branch for folder": "git branch -qD topic/deep; git branch topic",
    "folder for branch": "git branch -qD other; git branch other/sub",
    "rename branch": "git branch -m renamed",
    "unfinished merge": "git commit -qam x; git checkout -q other; echo c > b.txt; git commit -qam c; ! git merge main",
    "configure": "git remote add origin ../nowhere; echo exit > .git/hooks/pre-commit",
    "leave a lock": ": > .git/index.lock; : > .git/refs/heads/main.lock",
    "delete .git": "rm -rf .git",
    "start again": f"rm -rf .git; git init -q -b fresh .; {COMMIT}",
}


def test_rollback_returns_refs_head_index_and_files_and_redo_the_commit(project):
    project.sh(f"{REPOSITORY}{UNSAVED_WORK}")
    before = repository_tree(project)
    steps = ["git stash -q", "git checkout -q other", "git reset -q --hard main", "git clean -qfdx", COMMIT, PRUNE]
    project.run("; ".join(["set -e", *steps]))
    after, commit = repository_tree(project), project.sh("git rev-parse HEAD")
    project.takeback("rollback", "--yes")
    assert repository_tree(project) == before
    project.takeback("redo")
    assert repository_tree(project) == after
    assert project.sh("git log -1 --format='%H %s'") == f"{commit} agent"


@pytest.mark.parametrize("packed", [False, True], ids=["loose", "packed"])
@pytest.mark.parametrize("agent", AGENTS)
def test_any_git_command_is_undone_and_redone(file_run, agent, packed):
    file_run.sh(f"{REPOSITORY}{UNSAVED_WORK}" + ("; git gc -q" if packed else ""))
    file_run.round_trip(AGENTS[agent] + "; : > marker", repository_tree)


@pytest.mark.parametrize("part", ["HEAD", "objects", "refs", "index"])
def test_redoing_the_loss_of_one_part_of_a_repository_takes_nothing_else(file_run, part):
    file_run.sh(REPOSITORY)
    before, changeset = repository_tree(file_run), file_run.act(f"rm -rf .git/{part}")
    left = set(file_run.path.rglob("*"))
    undone = file_run.undo_cleanly(changeset)
    assert repository_tree(file_run) == before
    file_run.redo(undone)
    assert set(file_run.path.rglob("*")) >= left


def test_a_repository_that_the_agent_made_goes_whole_across_actions(file_run):
    before = repository_tree(file_run)
    actions = [file_run.act(script) for script in (REPOSITORY, COMMIT, "git gc -q")]
    after = repository_tree(file_run)
    undone = [file_run.undo_cleanly(action) for action in reversed(actions)]
    assert repository_tree(file_run) == before
    for reversal in reversed(undone):
        file_run.redo(reversal)
    assert repository_tree(file_run) == after


def test_a_repository_made_in_a_folder_does_not_take_the_folders_files_with_it(file_run):
    write(file_run, {"backup.git/notes": "mine"})
    file_run.round_trip("git init -q --bare backup.git", repository_tree)


def test_redo_returns_a_commit_that_was_pruned_after_the_undo(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act(COMMIT)
    after = refs(file_run)
    undone = file_run.undo_cleanly(changeset)
    file_run.sh(PRUNE)
    file_run.redo(undone)
    assert repository_tree(file_run) and refs(file_run) == after


@pytest.mark.parametrize("fault", ["damaged", "unwritable"])
def test_a_branch_is_not_pointed_at_history_that_could_not_be_brought_back(file_run, fault):
    file_run.sh(REPOSITORY)
    commit = refs(file_run)["refs/heads/main"]
    lost = file_run / ".git/objects" / commit[:2] / commit[2:]
    contents, changeset = lost.read_bytes(), file_run.act(f"git reset -q --hard HEAD~1; {PRUNE}")
    after = refs(file_run)
    if fault == "damaged":
        damage(file_run.home, contents)
        reversal = file_run.undo(changeset)
    else:
        lost.parent.mkdir(exist_ok=True)
        os.mkdir(temporary_for(str(lost)))
        reversal = file_run.revert(changeset)
    assert ".git/refs/heads/main" in file_run.stuck(reversal)
    assert repository_tree(file_run) and refs(file_run) == after


@pytest.mark.parametrize("agent", [COMMIT, f"git checkout -qb work; {COMMIT}", f"git reset -q --hard HEAD~1; {PRUNE}"])
def test_a_reflog_is_never_cut_and_ends_where_its_ref_is(file_run, agent):
    def reflog(ref):
        return file_run.sh(f"git reflog --format='%H %gs' {ref}").splitlines()

    file_run.sh(REPOSITORY)
    seen = {ref: reflog(ref) for ref in ("HEAD", "main")}
    step = file_run.act(agent)
    for _ in ("undo", "redo"):
        seen = {ref: [*lines, *reflog(ref)] for ref, lines in seen.items()}
        step = file_run.reload(file_run.undo_cleanly(step).receipt)
        for ref, lines in seen.items():
            assert set(lines) <= set(reflog(ref)) and reflog(ref)[0].startswith(file_run.sh(f"git rev-parse {ref}"))


def test_git_settings_neither_affect_a_snapshot_nor_run(project):
    project.sh(REPOSITORY)
    write(project, {"crlf.txt": "a\r\nb\n", "../trap": f"#!/bin/sh\n: > {project.beside('ran')}\ncat\n"})
    project.sh("""
        chmod +x ../trap; trap=$(cd ..; pwd)/trap; git init -q --bare ../elsewhere.git
        echo '* filter=trap text eol=crlf' > .gitattributes
        for hook in post-checkout post-index-change reference-transaction; do cp $trap .git/hooks/$hook; done
        for key in filter.trap.clean filter.trap.smudge core.fsmonitor; do git config $key $trap; done
        git config core.autocrlf true
    """)
    before = {name: it for name, it in tree(project.path.parent).items() if "/logs/" not in name}
    env = {"GIT_DIR": str(project.beside("elsewhere.git")), "GIT_INDEX_FILE": str(project.beside("index"))}
    project.run("echo agent > crlf.txt; rm a.txt .git/index .git/refs/heads/main", env=env)
    project.takeback("diff", env=env)
    project.takeback("rollback", "--yes", env=env)
    assert {name: it for name, it in tree(project.path.parent).items() if "/logs/" not in name} == before
