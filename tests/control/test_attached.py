"""Checkpoint, edit by any means, roll back."""

from support.checks.trees import tree, write
from support.harness.project import TAKEBACK
from support.system.terminal import Terminal


def test_checkpoint_edit_rollback_and_again(project):
    write(project, {"file": "one"})
    first = tree(project)
    assert project.json("checkpoint", "clean")["checkpoint"] == {"id": "start", "label": "clean"}
    write(project, {"file": "two", "new/file": "x"})
    second = tree(project)
    assert project.json("checkpoint", "better")["checkpoint"] == {"id": "c1", "label": "better"}
    write(project, {"file": "three"})

    assert "-two\n\\ No newline at end of file\n+three" in project.takeback("diff", "--action", "a2").stdout
    assert project.json("rollback", "--dry-run")["actions"][0]["paths"] == [{"path": "file", "will": "restore"}]
    assert project.status()["actionCount"] == 1, "looking must not cut an action"
    project.takeback("rollback", "--yes")
    assert tree(project) == second
    assert project.refusal("rollback", "--yes") == "nothing_to_do"

    (project / "file").unlink()
    project.takeback("rollback", "--yes")
    assert tree(project) == second
    project.takeback("rollback", "--yes", "--to", "clean")
    assert tree(project) == first
    project.takeback("redo")
    assert tree(project) == second


def test_a_command_and_the_edits_around_it_are_not_credited_to_each_other(project):
    attached = project.json("checkpoint")["runId"]
    write(project, {"before": "x"})
    project.run("echo x > command")
    write(project, {"after": "x"})
    project.takeback("rollback", "--yes", "--run", attached)
    assert [path.name for path in project.path.iterdir()] == ["command"]
    project.takeback("undo")
    assert project.refusal("rollback", "--yes", "--run", attached) == "nothing_to_do"
    assert list(project.path.iterdir()) == []


def test_a_checkpoint_after_a_finished_command_protects_what_follows(project):
    project.run("echo x > command")
    project.takeback("checkpoint")
    write(project, {"edit": "x"})
    project.takeback("rollback", "--yes")
    assert [path.name for path in project.path.iterdir()] == ["command"]


def test_a_takeover_says_that_there_is_no_gate_and_keeps_the_persons_edits(project):
    project.takeback("checkpoint")
    write(project, {"agents": "x"})
    assert "Nothing stops other programs" in project.takeback("takeover").stdout
    write(project, {"persons": "x"})
    project.takeback("hand-back")
    project.takeback("rollback", "--yes")
    assert [path.name for path in project.path.iterdir()] == ["persons"]


def test_track_protects_paths_outside_from_a_command_or_ahead_of_one(project):
    outside = project.beside("outside")
    write(outside, {"settings/a": "a", "dotfile": "original", "untracked": "old"})
    (outside / "link").symlink_to("dotfile")
    before = tree(outside, skip=["untracked"])
    project.takeback("track", outside / "link", outside / "not-yet")
    assert project.refusal("track", "mysql:///shop") == "unsupported"
    project.run("cd ../outside; takeback track settings; rm -r settings; echo x | tee link not-yet untracked")
    project.takeback("rollback", "--yes")
    assert tree(outside, skip=["untracked"]) == before
    assert (outside / "untracked").read_text() == "x\n"


def test_a_run_in_a_subfolder_borrows_only_that_folder(project):
    write(project, {"file": "original", "sub/file": "original"})
    attached = project.json("checkpoint")["runId"]
    project.run("rm ../file; echo command > file", cwd=project / "sub")
    project.takeback("rollback", "--yes", "--run", attached)
    assert ((project / "file").read_text(), (project / "sub/file").read_text()) == ("original", "command\n")


def test_what_a_forced_redo_replaced_comes_back_with_undo(project):
    write(project, {"file": "original"})
    project.takeback("checkpoint")
    write(project, {"file": "second"})
    project.takeback("rollback", "--yes")
    write(project, {"file": "precious"})
    for command, text in ((["redo", "--force"], "second"), (["undo"], "precious"), (["undo"], "original")):
        project.takeback(*command)
        assert (project / "file").read_text() == text


def test_rollback_asks_again_when_its_preview_no_longer_holds(project):
    project.takeback("checkpoint")
    terminal = Terminal(project, TAKEBACK, "rollback")
    terminal.expect("Go ahead?")
    write(project, {"written-meanwhile": "x"})
    terminal.screen = ""
    terminal.type("y\r")
    terminal.expect("written-meanwhile")
    terminal.expect("Go ahead?")
    terminal.type("\x03")
    assert (terminal.wait(), (project / "written-meanwhile").exists()) == (130, True)
