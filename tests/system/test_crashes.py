"""`kill -9` of the worker and of the server."""

import sys
import time

import pytest

from support.checks.trees import tree, write
from support.harness.project import kill, until
from support.servers.otlp_collector import over_http

ROUNDS, FILES = 12, 150
AGENT = f"""
import os, pathlib, subprocess, time
print("ran", file=open("../ran", "a"), flush=True)
while not os.path.exists("../go"):
    time.sleep(0.02)
for round in range({ROUNDS}):
    for path in pathlib.Path(str(round)).iterdir():
        path.write_text("damaged")
    subprocess.run(["takeback", "checkpoint"], check=True)
print("done", file=open("../done", "a"), flush=True)
"""


@pytest.mark.parametrize("victim", ["worker", pytest.param("server", marks=pytest.mark.long)])
def test_a_run_and_a_rollback_both_finish_after_a_kill(lone_project, victim):
    project = lone_project
    write(project, {f"{round}/{file}": f"{round} {file}" for round in range(ROUNDS) for file in range(FILES)})
    before = tree(project)
    project.beside("agent.py").write_text(AGENT)
    with over_http() as collector:
        project.env |= collector.env
        up = project.json("up")
        project.start(f"{sys.executable} ../agent.py")
        project.wait_for("../ran")
        kill(up["pids"][victim])
        project.beside("go").touch()
        project.wait_for("../done")

        restarted = project.json("up")
        assert restarted["address"] == up["address"]
        status = project.status_when(lambda status: status["agent"]["status"] == "finished")
        assert (status["actionCount"], project.beside("ran").read_text()) == (ROUNDS + 1, "ran\n")
        damaged = tree(project)

        rollback = project.spawn("rollback", "--to", "start", "--yes", "--no-wait")
        while (project / f"{ROUNDS - 2}/0").read_text() == "damaged":
            assert rollback.poll() in (None, 0)
            time.sleep(0.001)  # The scheduler is quicker to run a process that has slept.
        kill(restarted["pids"][victim])
        assert (project / "0/0").read_text() == "damaged", "the kill was meant for the middle of the rollback"
        rollback.kill()
        rollback.communicate()

        assert project.status_when(lambda status: status["state"] == "restored")["openItems"] == []
        assert tree(project) == before
        project.takeback("redo")
        assert tree(project) == damaged
        collector.one_span_for_each(project.events())


@pytest.mark.long
def test_redo_after_a_worker_died_in_mid_undo_gives_the_tree_before_the_first_attempt(lone_project):
    project = lone_project
    lines = [f"line {number}\n" for number in range(100)]
    write(project, {"0-merged": "".join(lines), **{f"{number:04}": "original" for number in range(1, 3000)}})
    project.run("sed -i.bak 5s/line/agent/ 0-merged; for name in [0-9][0-9]*; do echo damaged > $name; done")
    project.sh("sed -i.mine 90s/line/person/ 0-merged")
    before_undo, worker = tree(project), project.json("up")["pids"]["worker"]

    undo = project.spawn("undo")
    while (project / "0001").read_text() != "original":
        assert undo.poll() is None
        time.sleep(0.001)
    kill(worker)
    assert (project / "2999").read_text() != "original", "the kill was meant for the middle of the undo"
    output = undo.communicate()
    assert undo.returncode == 0, output

    lines[89] = "person 89\n"
    assert ((project / "0-merged").read_text(), (project / "2999").read_text()) == ("".join(lines), "original")
    project.takeback("redo")
    assert tree(project) == before_undo


@pytest.mark.long
def test_takeback_run_sees_its_command_through_the_death_of_both(lone_project):
    project = lone_project
    running = project.spawn(
        "run", "--", "sh", "-c", "echo x >> ../ran; until [ -e ../go ]; do sleep 0.05; done; exit 4"
    )
    project.wait_for("../ran")
    for pid in project.json("up")["pids"].values():
        kill(pid)
    project.beside("go").touch()
    assert "exited with status 4" in running.communicate()[1]
    assert (running.returncode, until(project.beside("ran").read_text)) == (4, "x\n")
