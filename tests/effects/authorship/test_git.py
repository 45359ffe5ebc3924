"""A person uses git while a watched run does."""

import pytest

pytest_plugins = ["support.in_process.watched_run"]


@pytest.fixture
def repository(place):
    place.sh("git init -q -b main; echo a > a; echo b > b; git add .; git commit -qm first")
    return place


def state_of(repository):
    repository.sh("git fsck --no-dangling")
    subjects = repository.sh("git log --format=%s").split()
    return subjects, repository.sh("git branch --format='%(refname:short)'").split(), repository.sh("git status -s")


def test_a_persons_commit_stays(repository, watched):
    run = watched()
    run.shell("echo run >> a; git status")
    repository.sh("echo person >> b; git commit -qm person b")
    run.shell("git status")

    assert run.take_back() == {}
    assert state_of(repository) == (["person", "first"], ["main"], "")
    assert run.kept == {".git/": "modified", "b": "modified"}


@pytest.mark.parametrize("more", ["true", "git gc -q", "git switch -qc idea"])
def test_the_runs_commit_goes_back_to_a_persons_earlier_one(repository, watched, more):
    run = watched()
    repository.sh(f"echo person >> b; git commit -qam person; {more}")
    as_left = state_of(repository)
    run.shell("echo run >> a; git commit -qam run")

    assert run.take_back() == {}
    assert state_of(repository) == as_left


@pytest.mark.parametrize("more", ["git status", "git gc -q", "git branch idea HEAD~"])
def test_the_runs_commits_go_although_a_person_used_git_meanwhile(repository, watched, more):
    repository.sh("git pack-refs --all")
    run = watched()
    run.shell("echo run >> a; git commit -qam run; git branch own")
    repository.sh(f"touch b; {more}")
    if more != "git gc -q":
        run.shell("echo run >> a; git commit -qam again")

    assert run.take_back() == {}
    assert state_of(repository) == (["first"], ["idea"] * ("idea" in more) + ["main"], "")


@pytest.mark.parametrize("commits_again", [False, True])
def test_a_branch_on_which_a_person_has_built_is_stuck(repository, watched, commits_again):
    run = watched()
    run.shell("echo run >> a; git commit -qam run")
    repository.sh("echo person >> b; git commit -qam person")
    if commits_again:
        run.shell("git commit -qm again --allow-empty")

    assert ".git/refs/heads/main" in run.take_back()
    assert state_of(repository) == (["again"] * commits_again + ["person", "run", "first"], ["main"], "M  a")


def test_what_a_person_stages_between_the_runs_staging_stays_staged(repository, watched):
    run = watched()
    run.shell("echo run >> a; git add a")
    repository.sh("echo person >> b; git add b")
    run.shell("echo run > c; git add c")

    assert run.take_back() == {}
    assert state_of(repository)[2] == "M  b"


def test_what_the_run_does_from_another_worktree_is_its_own(repository, watched):
    repository.sh("git worktree add -q ../other")
    run = watched()
    run.shell("cd ../other; git branch own; git config own.key 1")
    repository.sh("git branch idea; git tag mine")

    assert run.take_back() == {}
    assert state_of(repository)[1] == ["idea", "main", "other"]
    assert repository.sh("git tag; git config own.key || true") == "mine"
