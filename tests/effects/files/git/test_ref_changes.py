"""Diffs and previews name each ref that moves, with the subjects of its commits."""

import re

import pytest

from support.checks.repositories import COMMIT, REPOSITORY
from takeback.effects.files.disk import Disk
from takeback.effects.files.git import objects
from takeback.effects.files.git.ref_changes import LONGEST_SUBJECT, git_lines, ref_moves
from takeback.effects.files.reversal import simulate

pytest_plugins = ["support.in_process.file_run"]

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def described(changeset):
    return [re.sub(r"\b[0-9a-f]{7,8}\b", "ID", move.description) for move in ref_moves(changeset)]


def previewed(file_run, changeset):
    return described(simulate(changeset, Disk(file_run.blobs, file_run.scope), False).receipt)


@pytest.mark.parametrize(
    ("agent", "did", "will"),
    [
        (COMMIT, ['refs/heads/main ID -> ID: gains "agent"'], ['refs/heads/main ID -> ID: loses "agent"']),
        (
            f"git commit -q --amend -m changed; {PRUNE}",
            ['refs/heads/main ID -> ID: loses "second"; gains "changed"'],
            ['refs/heads/main ID -> ID: loses "changed"; gains "second"'],
        ),
        (
            f"git checkout -qb work; {COMMIT}",
            ["HEAD refs/heads/main -> refs/heads/work", 'refs/heads/work (none) -> ID: gains "agent"'],
            ["HEAD refs/heads/work -> refs/heads/main", 'refs/heads/work ID -> (none): loses "agent"'],
        ),
        (
            "echo x >> a.txt; git stash -qm saved",
            ['refs/stash (none) -> ID: gains "On main: saved"'],
            ['refs/stash ID -> (none): loses "On main: saved"'],
        ),
        ("git tag -d v1; git pack-refs --all", ["refs/tags/v1 ID -> (none)"], ["refs/tags/v1 (none) -> ID"]),
    ],
    ids=["commit", "amend and prune", "new branch", "stash", "tag"],
)
def test_a_diff_and_a_preview_name_the_commits(file_run, agent, did, will):
    file_run.sh(REPOSITORY)
    changeset = file_run.act(agent)
    assert (described(changeset), previewed(file_run, changeset)) == (did, will)


def test_the_commits_of_a_deleted_repository_are_named_from_the_store(file_run):
    file_run.sh(REPOSITORY.replace("init -q", "init -q --object-format=sha256"))
    assert 'refs/heads/main (none) -> ID: gains "second", "first"' in previewed(file_run, file_run.act("rm -rf .git"))


def test_subjects_and_refs_are_bounded_and_stay_text(file_run):
    file_run.sh(REPOSITORY)
    changeset = file_run.act("""
        for n in $(seq 7); do git commit -q --allow-empty -m "$(printf 'x\\033[2J\\r%09000d' $n)"; done
        seq 25 | sed 's|.*|create refs/tags/t& HEAD~7|' | git update-ref --stdin
    """)
    gains = ref_moves(changeset)[0].gains
    assert (gains.total, len(gains.newest)) == (7, 5)
    assert all(each.subject.isprintable() and len(each.subject) <= LONGEST_SUBJECT for each in gains.newest)
    lines = git_lines(changeset, str(file_run.path))
    assert lines[0].endswith(" and 2 more") and lines[20] == ".git: 6 more refs besides"


def test_without_git_the_refs_are_still_named(file_run, monkeypatch):
    file_run.sh(REPOSITORY)
    changeset = file_run.act(COMMIT)
    monkeypatch.setattr(objects.shutil, "which", lambda *_, **__: None)
    assert described(changeset) == ["refs/heads/main ID -> ID"]
