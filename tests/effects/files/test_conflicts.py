"""What a person changes after the agent is kept, or named; never lost."""

import pytest

from support.checks.trees import tree, write
from takeback.effects.files import writer

pytest_plugins = ["support.in_process.file_run"]


def text(**lines):
    """A hundred lines, with `at5="x"` replacing the fifth."""
    return "".join(f"{lines.get(f'at{number}', f'line {number}')}\n" for number in range(1, 101))


def agent_edits_line_5(project):
    write(project, {"a.txt": text(), "../edited": text(at5="agent")})
    project.run("cat ../edited > a.txt")


def test_undo_keeps_a_persons_new_file_and_their_edit_elsewhere_in_the_file(project):
    agent_edits_line_5(project)
    write(project, {"a.txt": text(at5="agent", at90="person"), "mine": "mine"})
    assert project.json("undo")["notes"] == ["a.txt: later edits are kept"]
    assert (project / "a.txt").read_text() == text(at90="person")
    assert (project / "mine").read_text() == "mine"


def test_an_edit_to_the_same_line_is_stuck_until_forced_and_redo_returns_it(project):
    agent_edits_line_5(project)
    write(project, {"a.txt": text(at5="person")})
    assert "a.txt" in project.json("undo", expect=3)["problems"][0]["problem"]
    assert (project / "a.txt").read_text() == text(at5="person")
    assert [action["status"] for action in project.status()["actions"]] == ["stuck"]
    project.takeback("undo", "--force")
    assert (project / "a.txt").read_text() == text()
    project.takeback("redo")
    assert (project / "a.txt").read_text() == text(at5="person")


def test_what_a_forced_redo_replaces_comes_back_with_the_next_undo(project):
    agent_edits_line_5(project)
    project.takeback("undo")
    write(project, {"a.txt": text(at5="person")})
    project.takeback("redo", expect=3)
    project.takeback("redo", "--force")
    assert (project / "a.txt").read_text() == text(at5="agent")
    project.takeback("undo")
    assert (project / "a.txt").read_text() == text(at5="person")


def test_a_folder_that_the_agent_made_stays_for_a_persons_file(project):
    project.run("mkdir -p made/deep made/other; echo a > made/a; echo b > made/deep/b")
    write(project, {"made/deep/mine": "mine"})
    assert project.json("undo")["notes"] == ["made/deep/ stays: it holds other files"]
    assert tree(project).keys() == {"", "made", "made/deep", "made/deep/mine"}


@pytest.mark.parametrize(
    ("agent", "person"),
    [
        ("echo agent > new", "echo person >> new"),
        ("echo agent > new", "chmod +x new"),
        ("rm a", "echo person > a"),
        ("rm a", "mkdir a; echo person > a/mine"),
        ("echo agent > a", "rm a"),
        ("echo agent > a", "rm a; ln -s elsewhere a"),
        ("chmod 600 a", "chmod 755 a"),
        ("chmod 700 d", "chmod 711 d"),
        ("ln -sf agent link", "ln -sf person link"),
        ("rm a; mkdir a", "echo person > a/mine"),
        ("rm -r d", "echo person > d"),
        ("rm d/b", "rmdir d"),
        ("printf 'x\\0\\n2\\n3\\n4\\n' > binary", "printf 'x\\0\\n2\\n3\\ny\\n' > binary"),
    ],
)
def test_a_conflict_is_left_alone_and_a_forced_undo_can_be_redone(file_run, agent, person):
    write(file_run, {"a": "a\n", "d/b": "b\n", "binary": "1\0\n2\n3\n4\n"})
    file_run.sh("ln -s old link")
    before, changeset = tree(file_run), file_run.act(agent)
    file_run.sh(person)
    theirs = tree(file_run)
    assert file_run.undo(changeset).stuck
    assert tree(file_run) == theirs
    forced = file_run.undo_cleanly(changeset, force=True)
    assert tree(file_run) == before
    file_run.redo(forced)
    assert tree(file_run) == theirs


def test_a_conflict_does_not_hold_up_the_other_files(file_run):
    write(file_run, {"a": "a", "b": "b"})
    changeset = file_run.act("echo agent | tee a b c")
    write(file_run, {"a": "person"})
    assert file_run.stuck(file_run.undo(changeset)) == {"a"}
    assert file_run.sh("cat *") == "personb"


def test_a_person_who_undid_it_by_hand_causes_no_conflict_and_no_write(file_run):
    write(file_run, {"a": "a\n", "d/b": "b\n"})
    changeset = file_run.act("echo agent > a; rm -r d; echo new > new")
    file_run.sh("echo a > a; mkdir d; echo b > d/b; rm new")
    assert file_run.undo_cleanly(changeset).receipt.changes == {}


@pytest.mark.parametrize(
    ("agent", "person", "expected"),
    [("echo agent > a", "chmod 700 a", ("a\n", 0o700)), ("chmod 700 a", "echo person > a", ("person\n", 0o640))],
)
def test_mode_and_contents_are_taken_back_apart(file_run, agent, person, expected):
    file_run.sh("echo a > a; chmod 640 a")
    changeset = file_run.act(agent)
    file_run.sh(person)
    file_run.undo_cleanly(changeset)
    assert ((file_run / "a").read_text(), (file_run / "a").stat().st_mode & 0o777) == expected


def test_redo_keeps_what_a_person_edited_after_the_undo(file_run):
    write(file_run, {"a": text()})
    undone = file_run.undo_cleanly(file_run.act(lambda: write(file_run, {"a": text(at5="agent")})))
    write(file_run, {"a": text(at90="person")})
    file_run.redo(undone)
    assert (file_run / "a").read_text() == text(at5="agent", at90="person")


def test_a_file_that_is_saved_in_the_middle_of_a_revert_is_not_replaced(file_run, monkeypatch):
    write(file_run, {"a": "old"})
    changeset, write_all = file_run.act("echo agent | tee a new"), writer.write_all

    def save_meanwhile(fd, data):
        write(file_run, {"a": "person", "new": "person too"})
        write_all(fd, data)

    monkeypatch.setattr(writer, "write_all", save_meanwhile)
    assert file_run.stuck(file_run.revert(changeset)) == {"a", "new"}
    assert {path.name: path.read_text() for path in file_run.path.iterdir()} == {"a": "person", "new": "person too"}
