"""What belongs to another worktree is left alone, also when it is done during the run's own call."""

import os
import signal

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs
from support.harness.mcp_client import serving
from support.harness.played_conversation import PlayedConversation, listener_of
from support.harness.project import Project
from support.in_process.checkout_run import OWN_STATE, Checkout
from takeback.store.system.process_id import own_id

pytest_plugins = ["support.in_process.file_run"]

WORKTREES = f"{REPOSITORY} git worktree add -q ../linked"
ON_TOP = "echo mine > mine.txt; git add mine.txt; git commit -qm mine"
PERSON = f"""
{ON_TOP}; git branch idea; git tag -am release v2; echo x >> a.txt; git stash -qm mine
git checkout -qb fix/it; git commit -q --allow-empty -m fix; git config branch.fix/it.remote origin
echo staged > staged.txt; git add staged.txt
"""
AGENT = f"{COMMIT}; git branch agents; git tag agents-tag; echo y >> b.txt; git stash -qm agent"


def meanwhile(folder, script):
    return f"(cd '{folder}'\n{script}\n)\n"


@pytest.mark.parametrize(
    ("run_in", "tracked", "then"),
    [("linked", False, "true"), ("linked", True, "git gc -q"), ("project", False, "git pack-refs --all")],
)
def test_a_persons_commits_branches_and_stashes_in_the_other_checkout_all_stand(file_run, run_in, tracked, then):
    file_run.sh(f"{WORKTREES}; git pack-refs --all")
    other = file_run.beside("project" if run_in == "linked" else "linked")
    run = Checkout(file_run, f"../{run_in}", [file_run / ".git"] * tracked)
    before, own = refs(file_run), run.sh("git rev-parse HEAD; git status --porcelain")
    changeset = run.act(f"{AGENT}; {meanwhile(other, PERSON)} {then}")
    theirs, after = file_run.sh(meanwhile(other, OWN_STATE)), refs(file_run)

    undone = file_run.undo_cleanly(changeset)
    moved = {ref for ref in refs(file_run) if refs(file_run)[ref] != before.get(ref)}
    branch = "refs/heads/main" if run_in == "linked" else "refs/heads/linked"
    assert moved == {branch, "refs/heads/idea", "refs/heads/fix/it", "refs/tags/v2", "refs/stash"}
    assert all(refs(file_run)[ref] == after[ref] for ref in moved)
    assert file_run.sh(meanwhile(other, OWN_STATE)) == theirs
    assert file_run.sh("git stash list --format=%s; git config branch.fix/it.remote").endswith(": mine\norigin")
    assert "agent" not in run.state() and run.sh("git rev-parse HEAD; git status --porcelain") == own
    assert "Changed from another worktree" in run.notices[0]
    file_run.redo(undone)
    assert refs(file_run) == after and len(file_run.sh("git stash list").splitlines()) == 2


@pytest.mark.parametrize("person", [PERSON, f"{ON_TOP}; git worktree add -q ../third; git worktree remove ../spare"])
def test_a_call_in_which_only_another_worktree_changes_records_nothing(file_run, person):
    file_run.sh(f"{WORKTREES}; git worktree add -q ../spare")
    assert Checkout(file_run, "../linked").act(meanwhile(file_run.path, person)) is None


@pytest.mark.parametrize(
    ("change", "ref"),
    [
        ("git branch -qD other", "refs/heads/other"),
        ("git tag -d v1", "refs/tags/v1"),
        ("git branch old HEAD~2", "refs/heads/old"),
        ("git config user.name Me", "config"),
    ],
)
def test_what_either_may_have_done_is_kept_and_named_and_the_rest_goes_back(file_run, change, ref):
    file_run.sh(f"{WORKTREES}; git pack-refs --all")
    run = Checkout(file_run, "../linked")
    before, changeset = refs(file_run), run.act(f"{COMMIT}; " + meanwhile(file_run.path, f"{ON_TOP}; {change}"))
    after = refs(file_run)
    undone = file_run.undo(changeset)
    assert f"{ref}: nothing shows that the run changed it" in file_run.problems(undone)
    assert refs(file_run) == {**after, "refs/heads/linked": before["refs/heads/linked"]}
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert refs(file_run) == {**before, "refs/heads/main": after["refs/heads/main"]}
    assert "name=Me" not in run.state()


def test_what_a_person_pulls_or_pops_in_the_other_checkout_is_theirs(file_run):
    file_run.sh(
        f"{WORKTREES}; git clone -q . ../origin; git remote add origin ../origin; echo x >> a.txt; git stash -q"
    )
    file_run.sh(meanwhile("../origin", f"{ON_TOP}; git tag -am release v2; git commit -q --allow-empty -m later"))
    person = meanwhile(file_run.path, "git fetch -q; git merge -q origin/main; git stash pop -q")
    changeset = Checkout(file_run, "../linked").act(f"{COMMIT}; {person}")
    after = refs(file_run)
    file_run.undo_cleanly(changeset)
    assert refs(file_run) == {**after, "refs/heads/linked": file_run.sh("git rev-parse main~2")}


@pytest.mark.parametrize(("change", "name"), [("add -q ../third", "third"), ("remove ../spare", "spare")])
def test_a_worktree_that_nobody_else_is_seen_to_have_added_or_removed_is_left_so_and_named(file_run, change, name):
    file_run.sh(f"{WORKTREES}; git worktree add -q ../spare")
    changeset = Checkout(file_run, "../linked").act(f"{COMMIT}; git worktree {change}")
    listed = file_run.sh("git worktree list | grep -v linked")
    assert f".git/worktrees/{name}: nothing shows" in file_run.problems(file_run.undo(changeset))
    assert file_run.sh("git worktree list | grep -v linked") == listed
    assert file_run.sh("git log -1 --format=%s linked") == "second"


def test_a_tag_where_only_another_worktree_still_stands_is_kept(file_run):
    file_run.sh(WORKTREES)
    person = meanwhile(file_run.path, "git tag mine; touch -d +1sec .git/refs/tags/mine")  # Past the clock's tick.
    changeset = Checkout(file_run, "../linked").act(f"{COMMIT}; {person}")
    assert "refs/tags/mine" in file_run.problems(file_run.undo(changeset)) and "refs/tags/mine" in refs(file_run)


def test_a_worktree_in_an_ignored_folder_of_the_workspace_is_anothers(file_run):
    file_run.sh(f"{REPOSITORY} git worktree add -q .worktrees/mine")
    file_run.configure(ignore=[".worktrees/"])
    file_run.undo_cleanly(file_run.act(f"{COMMIT}; " + meanwhile(".worktrees/mine", ON_TOP)))
    assert file_run.sh("git log -1 --format=%s main; git log -1 --format=%s mine").split() == ["second", "mine"]


def test_another_worktrees_branch_that_was_moved_from_elsewhere_is_not_called_its_own(file_run):
    file_run.sh(WORKTREES)
    changeset = Checkout(file_run, "../linked").act("git update-ref refs/heads/main HEAD~1")
    assert "refs/heads/main" in file_run.problems(file_run.undo(changeset))


def test_a_stash_that_the_agent_popped_returns_under_those_that_a_person_has_made_since(file_run):
    file_run.sh(f"{WORKTREES}; echo x >> a.txt; git stash -qm old")
    run = Checkout(file_run, "../linked")
    changeset = run.act("git stash pop -q; " + meanwhile(file_run.path, "echo y >> a.txt; git stash -qm during"))
    file_run.sh("echo z >> a.txt; git stash -qm later")
    file_run.undo_cleanly(changeset)
    assert run.state() and file_run.sh("git stash list --format=%s | cut -d' ' -f3").split() == [
        "later",
        "during",
        "old",
    ]


@pytest.mark.parametrize("agent", [f"{COMMIT}; git checkout -q --detach", "git checkout -q other"])
def test_a_branch_that_another_worktree_has_taken_since_is_neither_moved_nor_shared(file_run, agent):
    file_run.sh(WORKTREES)
    run = Checkout(file_run, "../linked")
    changeset = run.act(agent)
    theirs = file_run.sh(f"git checkout -q linked; {OWN_STATE}")
    assert "checked out" in file_run.problems(file_run.undo(changeset))
    assert file_run.sh(OWN_STATE) == theirs and run.sh("git branch --show-current") != "linked"


@pytest.mark.parametrize("first", ["project", "spare"])
def test_runs_in_two_worktrees_hold_their_locks_together_even_with_the_git_folder_tracked(file_run, first):
    file_run.sh(f"{WORKTREES}; git worktree add -q ../spare")
    one = Checkout(file_run, f"../{first}", [file_run / ".git"])
    one.run.lock("launch").acquire(one.workspace.roots(one.run.log.state()), [own_id()])
    two = Checkout(file_run, "../linked", [file_run / ".git"])
    assert two.workspace.obstacle() is None and one.run.log.state().gate == "open"


def test_two_runs_commit_at_once_and_a_rollback_of_one_leaves_the_others(project):
    project.sh(WORKTREES)
    linked = project.beside("linked")
    inner = f"cd '{linked}'; env -u TAKEBACK_RUN takeback run -- sh -c '{ON_TOP}'"
    project.run(f"set -e; {COMMIT}; {inner}")
    assert "refs/heads/linked" in (preview := project.takeback("diff", cwd=linked).stdout) and '"mine"' in preview
    project.takeback("rollback", "--yes")
    assert project.sh("git log -1 --format=%s main; git log -1 --format=%s linked").split() == ["second", "mine"]
    project.takeback("rollback", "--yes", cwd=linked)
    assert project.sh("git log -1 --format=%s linked; git -C ../linked status --porcelain") == "second"


async def test_a_conversation_and_the_mcp_server_protect_a_linked_worktrees_history(project):
    project.sh(WORKTREES)
    linked, before = project.beside("linked"), refs(project)
    project.env["CLAUDE_CONFIG_DIR"] = str(project.beside("claude"))
    project.takeback("init", "--agent", "claude", cwd=linked)
    chat = PlayedConversation(Project(linked, project.env))
    try:
        chat.turn(f"{COMMIT}; git branch -qD other")
        project.sh(ON_TOP)
        async with serving(project, cwd=linked) as agent:
            assert '"agent"' in str(await agent.call("rollback", dry_run=True))
            assert (await agent.call("rollback", reason="wrong turn"))["complete"]
    finally:
        chat.leave()
        os.kill(listener_of(chat.project), signal.SIGTERM)
    assert refs(project) == {**before, "refs/heads/main": project.sh("git rev-parse main")}
    assert project.sh("git log -1 --format=%s main") == "mine"


def test_force_does_not_cut_off_a_worktree_outside_the_workspace(file_run):
    file_run.sh(REPOSITORY)
    before, changeset = refs(file_run), Checkout(file_run, ".").act("git worktree add -q ../x")
    file_run.sh("cd ../x; echo mine > new; git add new")
    undone = file_run.undo(changeset, force=True)
    assert f"the worktree {file_run.beside('x')} needs it" in file_run.problems(undone)
    assert file_run.sh("git -C ../x status --porcelain --branch") == "## x\nA  new"
    file_run.sh("git worktree remove --force ../x")
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert refs(file_run) == before


def test_force_names_the_folder_of_a_removed_worktree_that_it_cannot_return(file_run):
    file_run.sh(WORKTREES)
    before, changeset = (
        refs(file_run),
        Checkout(file_run, ".").act("git worktree remove ../linked; git branch -qD linked"),
    )
    assert "linked is not protected, and is still missing" in file_run.problems(file_run.undo(changeset, force=True))
    assert refs(file_run) == before


@pytest.mark.parametrize(
    ("person", "named"),
    [
        (
            "git notes add -m x; git branch -f other; git tag -am v2 v2 main~; touch -d +1sec .git/refs/tags/v2",
            "refs/tags/v2",
        ),
        ("git config user.email me@x", "user.email"),
        ("git branch keep linked; git fetch -q . main:other", "refs/heads/keep"),
    ],
    ids=["refs", "setting", "fetch"],
)
def test_what_nothing_ties_to_the_run_stays_though_the_other_worktree_shows_no_commit(file_run, person, named):
    file_run.sh(f"{WORKTREES}; git commit -q --allow-empty -m third")
    run = Checkout(file_run, "../linked")
    changeset = run.act(f"{COMMIT}; {meanwhile(file_run.path, person)}", COMMIT)
    theirs = "git show-ref | grep -v linked; git config --local -l"
    after = file_run.sh(theirs)
    problems = file_run.problems(file_run.undo(changeset))
    assert problems and named in problems + "".join(run.notices)
    assert file_run.sh(theirs) == after and run.sh("git log -1 --format=%s") == "second"


@pytest.mark.parametrize(
    ("agent", "is_known"),
    [
        ("git branch x; git tag v2; git branch -qD other; git stash drop -q; git checkout -qb y", False),
        (f"git checkout -qb x; {COMMIT}; git branch -m linked old", False),
        (
            "git tag -am old v0 HEAD~; git branch x main~; git notes add -m n; git remote add o /x; git config a.b c",
            True,
        ),
    ],
    ids=["at its HEAD", "renamed", "on its command line"],
)
def test_what_is_tied_to_the_run_goes_back_beside_an_idle_worktree(file_run, agent, is_known):
    file_run.sh(f"{WORKTREES}; echo x >> a.txt; git stash -q")
    run = Checkout(file_run, "../linked")
    before = run.state()
    file_run.undo_cleanly(run.act(agent, agent if is_known else None))
    assert run.state() == before


def test_the_head_of_a_bare_repository_is_no_worktree(file_run):
    file_run.sh(f"{REPOSITORY} git clone -q --bare . ../bare; cd ../bare; git worktree add -q ../w main")
    file_run.sh("git -C ../bare worktree add -q ../idle other")
    run = Checkout(file_run, "../w")
    before = run.state()
    file_run.undo_cleanly(run.act(f"git checkout -q --detach; {COMMIT}; git branch -m main trunk"))
    assert run.state() == before and file_run.sh("git -C ../bare symbolic-ref HEAD") == "refs/heads/main"
