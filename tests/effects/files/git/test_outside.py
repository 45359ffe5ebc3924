"""A workspace whose git folder lies outside it: a linked worktree, a sub-folder, a submodule, a separate git folder."""

import pytest

from support.checks.repositories import COMMIT, REPOSITORY
from support.in_process.checkout_run import Checkout
from takeback.effects.files.git import layout as git_layout
from takeback.store.snapshots.watcher import Watcher

pytest_plugins = ["support.in_process.file_run"]

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"
SUBFOLDER = "mkdir part; echo one > part/a.txt; git add part; git commit -qm part"
LAYOUTS = {
    "worktree": ("git worktree add -q ../part", "../part"),
    "sub-folder": (SUBFOLDER, "part"),
    "submodule": ("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add $PWD/../lib a/b", "a/b"),
    "separate": ("git init -q --separate-git-dir ../history", "."),
    "in a bare one": ("git clone -q --bare . ../bare; git -C ../bare worktree add -q main", "../bare/main"),
}
UNMERGED = "git checkout -qb side; echo s > side.txt; git add .; git commit -qm side; git checkout -q -"
STASHES = "for n in 1 2; do echo $n >> a.txt; git stash -qm saved$n; done"
EVERYTHING = f"""
git stash pop -q; git stash drop -q; {COMMIT}; git branch -qD side; git tag -d v1; git tag v2; git config user.name X
git checkout -qb work; echo x > a.txt; git commit -qam x; git checkout -q -; echo y > a.txt; git commit -qam y
git merge -q work || true
"""


def checkout(file_run, layout, setup="true"):
    script, folder = LAYOUTS[layout]
    file_run.sh(f"{REPOSITORY}{script}; cd {folder}; {setup}")
    return Checkout(file_run, folder)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_that_git_commands_change_is_protected_with_no_track(file_run, layout, request):
    part = checkout(file_run, layout, f"{UNMERGED}; {STASHES}")
    if layout in ("worktree", "in a bare one"):
        part.workspace.watcher = Watcher(part.workspace.scope)
        request.addfinalizer(part.workspace.watcher.close)
    before, changeset = part.state(), part.act(EVERYTHING, EVERYTHING)
    after = part.state()
    undone = file_run.undo_cleanly(changeset)
    assert (part.state(), part.notices) == (before, [])
    file_run.redo(undone)
    assert part.state() == after


@pytest.mark.parametrize("agent", [f"git branch -qD side; git stash clear; {PRUNE}", "rm -rf ../project/.git"])
def test_a_small_repository_comes_back_after_a_prune_or_its_loss(file_run, agent):
    part = checkout(file_run, "worktree", f"{UNMERGED}; {STASHES}")
    before = part.state(), file_run.sh("git status --porcelain --branch")
    file_run.undo_cleanly(part.act(agent))
    assert (part.state(), file_run.sh("git status --porcelain --branch")) == before


@pytest.fixture
def large(file_run, monkeypatch):
    monkeypatch.setattr(git_layout, "MOST_OBJECT_FILES", 3)
    return checkout(file_run, "worktree", f"{UNMERGED}; {STASHES}; echo only > staged.txt; git add staged.txt")


def test_a_large_store_of_objects_is_not_read_and_refs_still_return(file_run, large):
    before, changeset = large.state(), large.act(f"git stash drop -q; git branch -qD side; {COMMIT}; git gc -q")
    assert not list(changeset.before.walk(str(file_run / ".git/objects")))
    file_run.undo_cleanly(changeset)
    assert large.state() == before


@pytest.mark.parametrize("force", [False, True])
def test_nothing_is_pointed_at_what_was_pruned_from_a_large_store(file_run, large, force):
    changeset = large.act(f"git reset -q --hard; git stash clear; git branch -qD side other; {PRUNE}")
    problems = file_run.problems(file_run.undo(changeset, force))
    assert all(name in problems for name in ("refs/heads/side", "refs/stash", "staged.txt", "git has pruned"))
    state = large.state()
    assert "refs/heads/other" in state and "refs/heads/side" not in state


def test_tracking_a_large_store_protects_its_objects_too(file_run, large):
    with large.run.log.transaction() as log:
        large.workspace.track(log, [str(file_run / ".git")])
    before = large.state()
    file_run.undo_cleanly(large.act(f"git reset -q --hard; git stash clear; git branch -qD side; {PRUNE}"))
    assert large.state() == before


def test_the_loss_of_a_large_store_is_not_called_undone(file_run, large):
    assert "too large to be stored" in file_run.problems(file_run.undo(large.act("rm -rf ../project/.git/objects")))


@pytest.mark.parametrize("agent", [COMMIT, "git reset -q", "echo x > a.txt; git commit -qam all", "git checkout -qb x"])
def test_what_a_person_had_staged_outside_a_subfolder_is_staged_again(file_run, agent):
    part = checkout(file_run, "sub-folder", "echo staged >> ../a.txt; git add ..; echo unsaved >> ../b.txt")
    before = part.state()
    file_run.undo_cleanly(part.act(agent))
    assert part.state() == before


def test_what_a_person_stages_outside_a_subfolder_during_a_call_stays_staged(file_run):
    part = checkout(file_run, "sub-folder")
    file_run.undo_cleanly(part.act(f"{COMMIT}; echo mine >> ../a.txt; git add ../a.txt"))
    assert file_run.sh("git status --porcelain; git log -1 --format=%s") == "M  a.txt\npart"
    assert str(file_run / "a.txt") in part.notices[0]


@pytest.mark.parametrize("person", ["git add -A", "git commit -qm mine ../a.txt"])
def test_what_may_be_a_persons_outside_a_subfolder_stays_until_forced(file_run, person):
    part = checkout(file_run, "sub-folder", "echo mine >> ../a.txt")
    before, changeset = part.state(), part.act(f"echo x > new.txt; {person}")
    theirs = file_run.sh("git log --format=%s; git ls-files --stage a.txt")
    undone = file_run.undo(changeset)
    assert "may be yours" in file_run.problems(undone) and not (part.path / "new.txt").exists()
    assert file_run.sh("git log --format=%s; git ls-files --stage a.txt") == theirs
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert part.state() == before


def test_a_stash_that_holds_edits_outside_a_subfolder_is_never_dropped(file_run):
    part = checkout(file_run, "sub-folder", "echo mine >> ../a.txt; echo inside >> a.txt")
    assert "holds edits outside the workspace" in file_run.problems(file_run.undo(part.act("git stash -q"), force=True))
    assert file_run.sh("git show stash:a.txt; cat part/a.txt").split() == ["one", "mine", "one", "inside"]


@pytest.mark.parametrize("agent", ["git reset -q --hard HEAD~2", "git checkout -q other", "git reset -q --hard"])
def test_files_that_git_rewrote_outside_a_subfolder_are_named_until_they_are_put_right(file_run, agent):
    part = checkout(file_run, "sub-folder", "echo mine >> ../b.txt" if agent.endswith("hard") else "true")
    changeset = part.act(f"echo x > keep.txt; {agent}")
    undone = file_run.undo(changeset)
    assert f"outside the workspace, which stay as they are: {file_run / 'b.txt'}" in file_run.problems(undone)
    file_run.sh("git restore b.txt; touch -t 200101010000 b.txt")
    file_run.undo_cleanly(changeset.only(undone.stuck))
    assert file_run.sh("git status --porcelain --branch; git log -1 --format=%s") == "## main\npart"


@pytest.mark.parametrize(
    ("setup", "agent"),
    [
        ("git stash -q", "git stash pop -q"),
        ("git stash -q", "git stash apply -q"),
        ("true", "git restore :/"),
        ("git add ..", "git restore --staged --worktree :/"),
    ],
)
def test_files_that_git_rewrote_outside_a_subfolder_without_moving_head_are_named(file_run, setup, agent):
    part = checkout(
        file_run, "sub-folder", f"touch -t 200101010000 ../b.txt; git add ..; echo mine >> ../b.txt; {setup}"
    )
    changeset = part.act(agent)
    undone = file_run.undo(changeset)
    assert file_run.problems(undone).endswith(f"outside the workspace, which stay as they are: {file_run / 'b.txt'}")
    file_run.sh("git restore b.txt; touch -t 200101010000 b.txt")
    file_run.undo_cleanly(changeset.only(undone.stuck))


def test_a_dropped_stash_and_a_refreshed_index_rewrite_nothing_outside_a_subfolder(file_run):
    setup = "echo mine >> ../b.txt; git stash -q; echo other >> ../b.txt; touch -t 200101010000 ../a.txt"
    part = checkout(file_run, "sub-folder", setup)
    file_run.undo_cleanly(part.act(f"git status; git stash drop -q; {COMMIT}"))
    assert file_run.sh("git stash list")
