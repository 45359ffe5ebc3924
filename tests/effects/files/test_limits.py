"""Files that an agent has written to be costly: texts to merge or compare, and git's own."""

import difflib
from random import Random

import pytest

from support.checks.repositories import COMMIT, REPOSITORY, refs
from support.system.limited_process import capped
from takeback.effects.files import line_matching
from takeback.effects.files.git import index, ref_changes
from takeback.effects.files.git import refs as git_refs

pytest_plugins = ["support.in_process.file_run"]


def test_texts_that_are_costly_to_compare_are_merged_rightly_or_not_at_all():
    code = """
        from takeback.effects.files.line_matching import unified_hunks
        from takeback.effects.files.merge import merge_text

        def text(lines):
            return "".join(f"{line}\\n" for line in lines).encode()

        # Each match that difflib finds is one line long, and it then searches all the rest again.
        base = list(range(40_000))
        ours = [f"new {line}" if line % 4 == 0 else line for line in base]
        theirs = [*base[:2002], "theirs", *base[2003:]]
        report(merge_text(text(base), text(ours), text(theirs)) == text([*ours[:2002], "theirs", *ours[2003:]]))
        report(merge_text(text("a" * 4000), text("ba" * 2000), text("a" * 2000 + "c" + "a" * 1999)))
        old = [f"{number % 150}\\n" for number in range(200_000)]
        new = [f"{number * 7 % 150}\\n" for number in range(200_000)]
        hunks = list(unified_hunks(old, new))
        report(sum(line[0] == "+" for line in hunks) == sum(line[0] == "-" for line in hunks) > 100_000)
    """
    assert capped(code) == [True, None, True]


@pytest.mark.parametrize("steps", [0, 30, line_matching.MOST_STEPS])
def test_however_few_the_steps_the_edits_turn_one_text_into_the_other(monkeypatch, steps):
    monkeypatch.setattr(line_matching, "MOST_STEPS", steps)
    random = Random(steps)
    for _ in range(300):
        old, new = (random.choices("aaabbcdefghijk", k=random.randrange(20)) for _ in range(2))
        edits = line_matching.LineMatcher(old, new).get_opcodes()
        assert [line for _, start, end, _, _ in edits for line in old[start:end]] == old
        sides = (old[start:end] if tag == "equal" else new[at:to] for tag, start, end, at, to in edits)
        assert [line for side in sides for line in side] == new


@pytest.mark.parametrize(("old", "new"), [("", "a"), ("a", ""), ("ab", "ab"), ("abcdefghijklmn", "aXcdefghijkmnY")])
def test_hunks_are_written_as_difflib_writes_them(old, new):
    assert list(line_matching.unified_hunks(list(old), list(new))) == list(difflib.unified_diff(old, new))[2:]


def test_an_index_that_unpacks_to_gigabytes_is_not_read():
    code = """
        import struct
        from takeback.effects.files.git import index as git_index

        def index(entries):
            body = b"".join(bytes(60) + struct.pack(">H", 0xFFF) + entry + b"\\0" for entry in entries)
            return struct.pack(">4sII", b"DIRC", 4, len(entries)) + body + bytes(20)

        for entries in ([b"\\0" + b"a" * 5000] + [b"\\0a"] * 100_000, [b"\\xff" * 2_000_000]):
            try:
                git_index.parse(index(entries))
            except git_index.UnreadableIndex:
                report("unreadable")
        deep, _ = git_index.parse(index([b"\\0" + b"a/" * 500_000 + b"b"]))
        report(git_index.take_back({}, deep, {**deep, b"a/a": []}, False)[1])
        report([path.decode() for path in git_index.take_back({}, {}, {**deep, b"a/a": []}, False)[1]])
    """
    assert capped(code) == ["unreadable", "unreadable", [], ["a/a"]]


@pytest.mark.long
def test_huge_files_in_a_repository_are_reverted_and_described_without_being_read(tmp_path):
    code = """
        import os
        from pathlib import Path
        from support.in_process.file_run import FileRun
        from support.checks.repositories import REPOSITORY, refs
        from takeback.effects.files import writer
        from takeback.effects.files.git import ref_changes

        writer.sync_roots = lambda roots: None
        file_run = FileRun(Path.cwd())
        file_run.sh(REPOSITORY)
        before = refs(file_run)
        changeset = file_run.act("truncate -s 350M .git/HEAD; yes a | head -c 60000000 > .git/packed-refs")
        report(ref_changes.git_lines(changeset, str(file_run.path)))
        file_run.undo_cleanly(changeset)
        report(refs(file_run) == before)
    """
    assert capped(code, tmp_path) == [[".git: packed-refs has more than 500,000 lines"], True]


def test_beyond_their_limits_refs_and_the_index_stay_if_they_have_changed_since(file_run, monkeypatch):
    monkeypatch.setattr(git_refs, "MOST_PACKED_LINES", 2)
    monkeypatch.setattr(index, "LARGEST", 10)
    file_run.sh(f"{REPOSITORY} git pack-refs --all")
    before = refs(file_run)
    changeset = file_run.act(COMMIT)
    assert "more than 2 lines" in ref_changes.git_lines(changeset, str(file_run.path))[0]
    file_run.sh("touch mine; git add mine; git commit -qm mine")
    theirs = refs(file_run)
    undone = file_run.undo(changeset)
    assert file_run.stuck(undone) >= {".git/index", ".git/refs/heads/main"} and refs(file_run) == theirs
    assert "packed-refs has more than 2 lines" in file_run.problems(undone)
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert refs(file_run) == before


def test_many_packed_refs_are_taken_out_in_one_pass_and_none_names_a_path_outside(file_run, monkeypatch):
    file_run.sh(f"{REPOSITORY} git pack-refs --all; echo 1234 refs/../../../escaped >> .git/packed-refs")
    many = "seq 300 | sed 's|.*|create refs/tags/t& HEAD|' | git update-ref --stdin; git pack-refs --all"
    changeset = file_run.act(f"sed -i /escaped/d .git/packed-refs; {many}")
    file_run.sh("git tag mine; git pack-refs --all")
    passes = []
    without = git_refs._without
    monkeypatch.setattr(git_refs, "_without", lambda *given: passes.append(1) or without(*given))
    assert not file_run.revert(changeset).stuck
    assert file_run.sh("git tag").split() == ["mine", "v1"] and len(passes) == 1
    assert not file_run.beside("escaped").exists()


def test_a_deep_folder_that_passes_for_a_running_database_is_named(file_run):
    deep = "/".join("a" * 1200)
    file_run.sh(f"mkdir -p data/{deep}; touch data/postmaster.pid data/PG_VERSION")
    try:
        assert list(file_run.capture().unprotected) == [f"{file_run.path}/data"]
    finally:
        file_run.sh("rm -r data")  # Too deep for pytest's own cleanup.
