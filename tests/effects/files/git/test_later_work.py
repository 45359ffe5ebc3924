"""What a person does with git after the agent is kept, and git's own housekeeping is no conflict."""

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs, repository_tree
from support.checks.trees import tree

pytest_plugins = ["support.in_process.file_run"]

STAGE = "echo mine > mine.txt; git add mine.txt"
ON_TOP = f"{STAGE}; git commit -qm mine"
CLONE = f"mkdir ../origin; cd ../origin; {REPOSITORY} cd ../project; git clone -q ../origin ."
FETCH = "git -C ../origin commit -q --allow-empty -m upstream; git fetch -q"


def test_a_persons_commit_on_top_stays_with_its_ancestors(project):
    project.sh(REPOSITORY)
    project.run(COMMIT)
    project.sh(ON_TOP)
    objects = tree(project / ".git/objects")
    assert "refs/heads/main" in project.json("rollback", "--yes", expect=3)["problems"][0]["problem"]
    assert project.sh("git log --format=%s main").split() == ["mine", "agent", "second", "first"]
    assert tree(project / ".git/objects") == objects
    assert repository_tree(project).keys() & {"mine.txt", "agent.txt"} == {"mine.txt"}


@pytest.mark.parametrize("afterwards", ["true", "git gc -q --prune=now"])
@pytest.mark.parametrize("start", ["true", "git checkout -qb agent/work", "git checkout -q --detach", "git gc -q"])
def test_a_commit_on_top_stays_checked_out_until_forced_and_redo_returns_it(file_run, start, afterwards):
    file_run.sh(REPOSITORY)
    before, changeset = refs(file_run), file_run.act(f"{start}; {COMMIT}")
    file_run.sh(f"{ON_TOP}; {afterwards}")
    head = "git rev-parse HEAD --symbolic-full-name HEAD"
    theirs = file_run.sh(head)
    stuck = file_run.undo(changeset).stuck
    assert stuck and repository_tree(file_run) and file_run.sh(head) == theirs
    forced = file_run.undo_cleanly(changeset.only(stuck), force=True)
    assert repository_tree(file_run) and refs(file_run) == before
    file_run.redo(forced)
    assert repository_tree(file_run) and file_run.sh(head) == theirs


def test_a_commit_that_a_forced_redo_displaces_comes_back_with_the_next_undo(project):
    project.sh(REPOSITORY)
    project.run(COMMIT)
    project.takeback("undo")
    project.sh(f"{ON_TOP}; git gc -q")
    theirs = refs(project)
    project.takeback("redo", "--force")
    assert project.sh("git log -1 --format=%s") == "agent"
    project.takeback("undo")
    assert repository_tree(project) and refs(project) == theirs
    assert project.sh("git status --porcelain") == ""


def test_git_status_and_fetch_afterwards_are_no_conflict(file_run):
    file_run.sh(CLONE)
    before = file_run.sh("git rev-parse HEAD")
    changeset = file_run.act(f"{FETCH}; {COMMIT}")
    file_run.sh(f"touch -t 200101010000 a.txt; git status; {FETCH}")
    fetched = file_run.sh("git rev-parse origin/main")
    file_run.undo_cleanly(changeset)
    assert repository_tree(file_run)
    assert file_run.sh("git status --porcelain; git rev-parse HEAD origin/main").split() == [before, fetched]


@pytest.mark.parametrize("packed", [False, True], ids=["loose", "packed"])
@pytest.mark.parametrize(
    "agent",
    [
        COMMIT,
        f"git checkout -q topic/deep; {COMMIT}",
        f"git checkout -qb agent/work; {COMMIT}",
        "git branch -qD topic/deep; git tag -d v1",
        "git reset -q --hard HEAD~1",
        "echo x >> a.txt; git stash -q",
        "git branch topic/more; git gc -q",
    ],
)
def test_a_later_gc_is_no_conflict(file_run, agent, packed):
    file_run.sh(REPOSITORY + ("git gc -q" if packed else ""))
    before, changeset = refs(file_run), file_run.act(agent)
    after = refs(file_run)
    file_run.sh("git reflog expire --expire=now HEAD main; git gc -q --prune=now")
    undone = file_run.undo_cleanly(changeset)
    assert repository_tree(file_run) and refs(file_run) == before
    assert file_run.sh("git status --porcelain --branch") == "## main"
    file_run.redo(undone)
    assert repository_tree(file_run) and refs(file_run) == after


def test_a_file_that_a_person_staged_is_still_staged_after_undo(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act(COMMIT)
    file_run.sh(STAGE)
    file_run.undo_cleanly(changeset)
    assert file_run.sh("git status --porcelain; git log -1 --format=%s") == "A  mine.txt\nsecond"


@pytest.mark.parametrize(
    "setup",
    [
        REPOSITORY + "git update-index --index-version 4",
        REPOSITORY + "git update-index --skip-worktree .gitignore",
        REPOSITORY + "git config core.untrackedCache true; git status",
        REPOSITORY.replace("init -q", "init -q --object-format=sha256"),
    ],
    ids=["version 4", "extended flags", "untracked cache", "sha256"],
)
def test_staging_is_kept_in_each_form_of_the_index(file_run, setup):
    file_run.sh(setup)
    changeset = file_run.act("git rm -q a.txt; echo x >> b.txt; echo y > 日本; git add .")
    file_run.sh(STAGE)
    theirs = file_run.sh("git status --porcelain")
    undone = file_run.undo_cleanly(changeset)
    assert repository_tree(file_run) and file_run.sh("git status --porcelain") == "A  mine.txt"
    file_run.redo(undone)
    assert file_run.sh("git status --porcelain") == theirs


@pytest.mark.parametrize(
    ("agent", "person"),
    [
        ("echo x > a.txt; git add a.txt", "echo y > a.txt; git add a.txt"),
        ("git rm -q a.txt", "mkdir a.txt; echo y > a.txt/in; git add a.txt"),
        ("echo x > a.txt; git add a.txt", ": > .git/index.lock"),
        ("echo x > a.txt; git add a.txt; git update-index --split-index", STAGE),
    ],
    ids=["same path", "folder for file", "git at work", "split index"],
)
def test_an_index_that_cannot_be_merged_is_stuck_and_still_works(file_run, agent, person):
    file_run.sh(REPOSITORY)
    changeset = file_run.act(agent)
    file_run.sh(person)
    theirs = file_run.sh("git ls-files --stage")
    assert ".git/index" in file_run.stuck(file_run.undo(changeset))
    assert file_run.sh("git ls-files --stage") == theirs


def test_force_takes_only_the_conflicting_path_out_of_the_index(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act("echo x > a.txt; git add a.txt")
    file_run.sh(f"echo y > a.txt; git add a.txt; {STAGE}")
    file_run.undo_cleanly(changeset, force=True)
    assert file_run.sh("git status --porcelain") == "A  mine.txt"


def test_a_persons_branches_and_tags_outlive_the_undo_of_a_gc(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act("git gc -q")
    file_run.sh(f"git branch -qD other; git tag mine; git branch topic/mine; {ON_TOP}")
    theirs = refs(file_run)
    file_run.undo_cleanly(changeset)
    assert repository_tree(file_run) and refs(file_run) == theirs


def test_a_persons_stash_on_top_of_the_agents_stays(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act("echo x >> a.txt; git stash push -qm agent")
    file_run.sh("echo y >> b.txt; git stash push -qm mine")
    undone = file_run.undo_cleanly(changeset)
    assert file_run.sh("git stash list --format=%s; git log -1 --format=%s stash") == "On main: mine\nOn main: mine"
    file_run.redo(undone)
    assert file_run.sh("git stash list --format=%s") == "On main: mine\nOn main: agent"


def test_a_branch_that_a_person_has_checked_out_since_is_not_deleted_under_them(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act("git branch agent")
    file_run.sh("git checkout -q agent")
    assert "refs/heads/agent" in file_run.problems(file_run.undo(changeset))
    assert file_run.sh("git status --porcelain --branch") == "## agent"


@pytest.mark.parametrize("person", [ON_TOP, STAGE, "git branch mine", "git config user.name Me", "git tag mine"])
def test_a_repository_that_the_agent_made_stays_whole_once_it_is_worked_in(file_run, person):
    changeset = file_run.act(REPOSITORY)
    file_run.sh(person)
    theirs = tree(file_run / ".git")
    assert "worked in since" in file_run.problems(file_run.undo(changeset))
    assert tree(file_run / ".git") == theirs


@pytest.mark.parametrize("person", ["touch -t 200101010000 a.txt; git status", FETCH, "git gc -q"])
def test_a_clone_that_was_only_looked_at_goes_whole(file_run, person):
    changeset = file_run.act(CLONE)
    file_run.sh(person)
    file_run.undo_cleanly(changeset)
    assert tree(file_run).keys() == {""}


def test_a_bare_repository_with_any_name_keeps_its_objects(file_run):
    file_run.sh(f"{REPOSITORY} git clone -q --bare --no-hardlinks . remote")
    changeset = file_run.act(f"{COMMIT}; git push -q ./remote main")
    file_run.sh(f"{ON_TOP}; git push -q ./remote main")
    assert "remote/refs/heads/main" in file_run.stuck(file_run.undo(changeset))
    assert repository_tree(file_run)
    assert file_run.sh("git -C remote log --format=%s").split() == ["mine", "agent", "second", "first"]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("then", ["true", "git pack-refs --all"])
@pytest.mark.parametrize(("deleted", "made"), [("other", "other/mine"), ("topic/deep", "topic")])
def test_a_branch_does_not_return_while_a_later_one_has_its_name_as_a_folder(file_run, deleted, made, then, force):
    file_run.sh(f"{REPOSITORY} git checkout -q {deleted}")
    before, changeset = refs(file_run), file_run.act(f"git checkout -q --detach; git branch -qD {deleted}")
    file_run.sh(f"git branch {made} main; {then}")
    theirs, undone = refs(file_run), file_run.undo(changeset, force)
    assert f"cannot exist beside refs/heads/{made}" in file_run.problems(undone)
    assert repository_tree(file_run) and refs(file_run) == theirs and file_run.sh("git log -1 --format=%s") == "first"
    file_run.sh(f"git branch -qD {made}")
    file_run.undo_cleanly(changeset.only(undone.stuck))
    assert refs(file_run) == before and file_run.sh("git branch --show-current") == deleted


def test_a_lock_on_a_branch_is_named(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act(COMMIT)
    file_run.sh("touch .git/refs/heads/main.lock")
    assert "refs/heads/main.lock exists" in file_run.problems(file_run.undo(changeset))


def test_settings_go_back_key_by_key(file_run):
    file_run.sh(f"{REPOSITORY} git config a.gone 1; git config --add a.many 1; git config --add a.many 2")
    before = file_run.sh("git config --local -l").split()
    changeset = file_run.act("git config --remove-section a; git remote add o /x; git config user.name Agent")
    file_run.sh("git config user.email me@x; git config user.name Me")
    undone = file_run.undo(changeset)
    assert file_run.problems(undone) == ".git/config: user.name has been changed since"
    assert sorted(file_run.sh("git config --local -l").split()) == sorted([*before, "user.email=me@x", "user.name=Me"])
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert sorted(file_run.sh("git config --local -l").split()) == sorted([*before, "user.email=me@x"])
    assert "remote" not in (file_run / ".git/config").read_text()
