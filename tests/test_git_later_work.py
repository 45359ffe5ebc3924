"""What a person does with git after the agent is kept, and git's own housekeeping is no conflict."""

import pytest

from support.repositories import COMMIT, REPOSITORY, refs, repository_tree
from support.trees import tree

pytest_plugins = ["support.bench"]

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
def test_a_commit_on_top_stays_checked_out_until_forced_and_redo_returns_it(bench, start, afterwards):
    bench.sh(REPOSITORY)
    before, changeset = refs(bench), bench.act(f"{start}; {COMMIT}")
    bench.sh(f"{ON_TOP}; {afterwards}")
    head = "git rev-parse HEAD --symbolic-full-name HEAD"
    theirs = bench.sh(head)
    stuck = bench.undo(changeset).stuck
    assert stuck and repository_tree(bench) and bench.sh(head) == theirs
    forced = bench.undo_cleanly(changeset.only(stuck), force=True)
    assert repository_tree(bench) and refs(bench) == before
    bench.redo(forced)
    assert repository_tree(bench) and bench.sh(head) == theirs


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


def test_git_status_and_fetch_afterwards_are_no_conflict(bench):
    bench.sh(CLONE)
    before = bench.sh("git rev-parse HEAD")
    changeset = bench.act(f"{FETCH}; {COMMIT}")
    bench.sh(f"touch -t 200101010000 a.txt; git status; {FETCH}")
    fetched = bench.sh("git rev-parse origin/main")
    bench.undo_cleanly(changeset)
    assert repository_tree(bench)
    assert bench.sh("git status --porcelain; git rev-parse HEAD origin/main").split() == [before, fetched]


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
def test_a_later_gc_is_no_conflict(bench, agent, packed):
    bench.sh(REPOSITORY + ("git gc -q" if packed else ""))
    before, changeset = refs(bench), bench.act(agent)
    after = refs(bench)
    bench.sh("git reflog expire --expire=now HEAD main; git gc -q --prune=now")
    undone = bench.undo_cleanly(changeset)
    assert repository_tree(bench) and refs(bench) == before
    assert bench.sh("git status --porcelain --branch") == "## main"
    bench.redo(undone)
    assert repository_tree(bench) and refs(bench) == after


def test_a_file_that_a_person_staged_is_still_staged_after_undo(bench):
    bench.sh(REPOSITORY)
    changeset = bench.act(COMMIT)
    bench.sh(STAGE)
    bench.undo_cleanly(changeset)
    assert bench.sh("git status --porcelain; git log -1 --format=%s") == "A  mine.txt\nsecond"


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
def test_staging_is_kept_in_each_form_of_the_index(bench, setup):
    bench.sh(setup)
    changeset = bench.act("git rm -q a.txt; echo x >> b.txt; echo y > 日本; git add .")
    bench.sh(STAGE)
    theirs = bench.sh("git status --porcelain")
    undone = bench.undo_cleanly(changeset)
    assert repository_tree(bench) and bench.sh("git status --porcelain") == "A  mine.txt"
    bench.redo(undone)
    assert bench.sh("git status --porcelain") == theirs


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
def test_an_index_that_cannot_be_merged_is_stuck_and_still_works(bench, agent, person):
    bench.sh(REPOSITORY)
    changeset = bench.act(agent)
    bench.sh(person)
    theirs = bench.sh("git ls-files --stage")
    assert ".git/index" in bench.stuck(bench.undo(changeset))
    assert bench.sh("git ls-files --stage") == theirs


def test_force_takes_only_the_conflicting_path_out_of_the_index(bench):
    bench.sh(REPOSITORY)
    changeset = bench.act("echo x > a.txt; git add a.txt")
    bench.sh(f"echo y > a.txt; git add a.txt; {STAGE}")
    bench.undo_cleanly(changeset, force=True)
    assert bench.sh("git status --porcelain") == "A  mine.txt"


def test_a_persons_branches_and_tags_outlive_the_undo_of_a_gc(bench):
    bench.sh(REPOSITORY)
    changeset = bench.act("git gc -q")
    bench.sh(f"git branch -qD other; git tag mine; git branch topic/mine; {ON_TOP}")
    theirs = refs(bench)
    bench.undo_cleanly(changeset)
    assert repository_tree(bench) and refs(bench) == theirs


def test_a_persons_stash_on_top_of_the_agents_stays(bench):
    bench.sh(REPOSITORY)
    changeset = bench.act("echo x >> a.txt; git stash push -qm agent")
    bench.sh("echo y >> b.txt; git stash push -qm mine")
    undone = bench.undo_cleanly(changeset)
    assert bench.sh("git stash list --format=%s; git log -1 --format=%s stash") == "On main: mine\nOn main: mine"
    bench.redo(undone)
    assert bench.sh("git stash list --format=%s") == "On main: mine\nOn main: agent"


def test_a_branch_that_a_person_has_checked_out_since_is_not_deleted_under_them(bench):
    bench.sh(REPOSITORY)
    changeset = bench.act("git branch agent")
    bench.sh("git checkout -q agent")
    assert "refs/heads/agent" in bench.problems(bench.undo(changeset))
    assert bench.sh("git status --porcelain --branch") == "## agent"


@pytest.mark.parametrize("person", [ON_TOP, STAGE, "git branch mine", "git config user.name Me", "git tag mine"])
def test_a_repository_that_the_agent_made_stays_whole_once_it_is_worked_in(bench, person):
    changeset = bench.act(REPOSITORY)
    bench.sh(person)
    theirs = tree(bench / ".git")
    assert "worked in since" in bench.problems(bench.undo(changeset))
    assert tree(bench / ".git") == theirs


@pytest.mark.parametrize("person", ["touch -t 200101010000 a.txt; git status", FETCH, "git gc -q"])
def test_a_clone_that_was_only_looked_at_goes_whole(bench, person):
    changeset = bench.act(CLONE)
    bench.sh(person)
    bench.undo_cleanly(changeset)
    assert tree(bench).keys() == {""}


def test_a_bare_repository_with_any_name_keeps_its_objects(bench):
    bench.sh(f"{REPOSITORY} git clone -q --bare --no-hardlinks . remote")
    changeset = bench.act(f"{COMMIT}; git push -q ./remote main")
    bench.sh(f"{ON_TOP}; git push -q ./remote main")
    assert "remote/refs/heads/main" in bench.stuck(bench.undo(changeset))
    assert repository_tree(bench)
    assert bench.sh("git -C remote log --format=%s").split() == ["mine", "agent", "second", "first"]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("then", ["true", "git pack-refs --all"])
@pytest.mark.parametrize(("deleted", "made"), [("other", "other/mine"), ("topic/deep", "topic")])
def test_a_branch_does_not_return_while_a_later_one_has_its_name_as_a_folder(bench, deleted, made, then, force):
    bench.sh(f"{REPOSITORY} git checkout -q {deleted}")
    before, changeset = refs(bench), bench.act(f"git checkout -q --detach; git branch -qD {deleted}")
    bench.sh(f"git branch {made} main; {then}")
    theirs, undone = refs(bench), bench.undo(changeset, force)
    assert f"cannot exist beside refs/heads/{made}" in bench.problems(undone)
    assert repository_tree(bench) and refs(bench) == theirs and bench.sh("git log -1 --format=%s") == "first"
    bench.sh(f"git branch -qD {made}")
    bench.undo_cleanly(changeset.only(undone.stuck))
    assert refs(bench) == before and bench.sh("git branch --show-current") == deleted


def test_a_lock_on_a_branch_is_named(bench):
    bench.sh(REPOSITORY)
    changeset = bench.act(COMMIT)
    bench.sh("touch .git/refs/heads/main.lock")
    assert "refs/heads/main.lock exists" in bench.problems(bench.undo(changeset))


def test_settings_go_back_key_by_key(bench):
    bench.sh(f"{REPOSITORY} git config a.gone 1; git config --add a.many 1; git config --add a.many 2")
    before = bench.sh("git config --local -l").split()
    changeset = bench.act("git config --remove-section a; git remote add o /x; git config user.name Agent")
    bench.sh("git config user.email me@x; git config user.name Me")
    undone = bench.undo(changeset)
    assert bench.problems(undone) == ".git/config: user.name has been changed since"
    assert sorted(bench.sh("git config --local -l").split()) == sorted([*before, "user.email=me@x", "user.name=Me"])
    bench.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert sorted(bench.sh("git config --local -l").split()) == sorted([*before, "user.email=me@x"])
    assert "remote" not in (bench / ".git/config").read_text()
