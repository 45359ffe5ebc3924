"""Runs that meet each other, a busy command, or a workspace that is not where it was."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.checks.trees import tree, write
from support.harness.project import is_running

WAIT_FOR_GO = "echo $$ > ../pid; until [ -e ../go ]; do sleep 0.05; done"


def test_only_one_run_writes_in_or_under_a_workspace(project):
    write(project, {"sub/keep": "keep"})
    project.run("echo old > old", "--id", older := f"older-{project.path.parent.name}")
    working = project.start(f"echo first > first; {WAIT_FOR_GO}")
    project.wait_for("../pid")
    for folder in (project.path, project / "sub", project.path.parent):
        refused = project.run("touch second", cwd=folder, expect=125)
        assert f"Run {working} is working in" in refused.stderr
        assert not (folder / "second").exists()
    assert project.refusal("undo", "--run", older) == "workspace_busy"
    project.beside("go").touch()
    project.status_when(lambda status: status["agent"]["status"] == "finished")
    project.takeback("undo", "--run", older)
    assert sorted(path.name for path in project.path.iterdir()) == ["first", "sub"]
    assert [file["path"] for file in project.json("diff")["files"]] == ["first"]


def test_takeback_in_the_workspaces_own_environment_warns(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (site,) = (project / ".venv/lib").glob("python*/site-packages")
    (ours,) = Path(sys.prefix, "lib").glob("python*/site-packages")
    (site / "ours.pth").write_text(f"import site; site.addsitedir({str(ours)!r})\n")
    project.takeback("up")
    said = project.sh(".venv/bin/python -m takeback.control.cli run -- true 2>&1")
    assert "takeback is installed inside this workspace (.venv)" in said
    assert "Install it outside" in said


def test_a_rollback_stops_the_command_and_all_its_children_first(project):
    before = tree(project)
    writer = "import os, sys\nos.setsid()\nprint(os.getpid(), file=open('../daemon', 'w'), flush=True)\n"
    project.beside("writer.py").write_text(writer + "while True: open('from-daemon', 'w').write('x\\n')")
    project.start(f"(env -i {sys.executable} ../writer.py &); echo $$ > ../pid; while :; do date >> log; done")
    pids = [int(project.wait_for(name)) for name in ("../pid", "../daemon")]
    project.wait_for("log"), project.wait_for("from-daemon")
    assert project.json("rollback", "--dry-run")["stopsAgent"]
    assert all(map(is_running, pids))
    project.takeback("rollback", "--yes")
    assert not any(map(is_running, pids))
    assert tree(project) == before
    assert project.refusal("resume") == "unsafe"


def test_two_rollbacks_at_once_happen_once(project):
    project.run("echo x > made")
    clients = [project.spawn("rollback", "--yes", "--json") for _ in range(2)]
    replies = [json.loads(client.communicate()[0]) for client in clients]
    assert sorted(reply["accepted"] for reply in replies) == [False, True]
    assert "Nothing to do" in project.takeback("rollback", "--yes", expect=1).stderr
    phases = [event["payload"]["phase"] for event in project.events() if "recovery" in event["payload"]]
    assert phases == ["requested", "confirmed"]


def test_a_child_left_holding_the_output_is_named_and_ended_by_a_revert(project):
    done = project.run("echo x > made; sleep 1000 & echo $! > ../pid")
    child = int(project.wait_for("../pid"))
    assert f"(pid {child})" in done.stderr
    assert (project.status()["agent"]["status"], is_running(child)) == ("finished", True)
    project.takeback("undo")
    assert not is_running(child)
    assert project.status()["agent"]["leftovers"] == []


@pytest.mark.parametrize("fate", ["moved", "deleted", "replaced", "replaced by a link"])
def test_a_workspace_that_is_not_where_it_was_is_a_clear_error(project, fate):
    write(project, {"file": "old"})
    run_id = json.loads(project.run("echo new > file", "--json").stderr)["runId"]
    moved = project.beside("moved")
    if fate in ("deleted", "replaced"):
        shutil.rmtree(project.path)
    else:
        project.path.rename(moved)
    if fate == "replaced":
        write(project, {"file": "new\n"})
    if fate == "replaced by a link":
        project.path.symlink_to(moved)
    around = tree(project.path.parent)
    refused = project.json("rollback", "--yes", "--force", "--run", run_id, cwd="/", expect=1)
    assert (refused["code"], str(project.path) in refused["reason"]) == ("workspace_missing", True)
    assert tree(project.path.parent) == around
    if fate == "moved":
        moved.rename(project.path)
        project.takeback("rollback", "--yes")
        assert (project / "file").read_text() == "old"


def test_a_workspace_that_the_command_itself_deleted_comes_back(project):
    write(project, {"src/file": "precious"})
    before = tree(project)
    run_id = json.loads(project.run('rm -r "$PWD"', "--json").stderr)["runId"]
    project.takeback("rollback", "--yes", "--run", run_id, cwd="/")
    assert tree(project) == before


def test_the_policy_can_roll_back_on_failure_and_end_the_undo_window(project):
    write(project, {"takeback.toml": '[recovery]\non_failure = "rollback"\nundo_window = "1s"\n'})
    before = tree(project)
    done = project.run("echo x > made; echo >> takeback.toml; exit 3", expect=3)
    assert tree(project) == before
    assert "This run changed takeback.toml" in done.stderr
    project.run("echo x > kept")
    project.status_when(lambda status: status["closed"])
    assert project.refusal("undo") == "closed"
    assert (project / "kept").exists()
