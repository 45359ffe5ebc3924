"""gc, verify, backup and restore as a person uses them, with a real Temporal."""

import asyncio
import base64
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from conftest import a_home
from temporalio.client import Client

from support.harness.plugin_worker import PluginWorker, eventually
from support.harness.project import Project, until
from support.in_process.gc_runs import set_store
from support.paths import TESTS
from support.servers.smtp import make_smtp_server, smtp_server  # noqa: F401
from support.system.store_damage import damage
from support.workflows.journaling_activities import ACTIVITIES, JournalingSteps
from takeback.store.home import Home
from takeback.store.runs.stored_run import runs_around

# ruff: noqa: F811


def newest(project):
    return next(runs_around(Home(project.home), os.path.realpath(project.path)))


def beside(project, name):
    return Project(project.beside(name), project.env)


@contextmanager
def second_home(project, temporal_cli):
    (folder := project.beside("second")).mkdir()
    with a_home(folder, temporal_cli) as env:
        yield Project(project.path, env)


@pytest.mark.long
def test_a_home_is_collected_verified_backed_up_and_restored(lone_project, temporal_cli):
    project, other = lone_project, beside(lone_project, "other")
    (project / "note").write_text("as it was\n")
    project.run("echo changed > note")
    other.run("echo secret > file", "--id", "closed")
    other.takeback("close")
    set_store(project, 'retention = "1ms"')
    until(lambda: "Would drop closed (retention)" in project.takeback("gc", "--dry-run").stdout)
    report = project.json("gc")
    assert report["dropped"] == [{"runId": "closed", "why": "retention"}] and report["kept"]["open"] == 1
    assert "closed" in other.takeback("output", "--run", "closed", expect=1).stderr

    copy = project.beside("copy")
    assert project.json("backup", copy)["runs"] == 1
    assert project.refusal("restore", copy) == "home_not_empty"
    project.takeback("down")
    damage(project.home, b"as it was\n")
    shown = project.takeback("verify", expect=1).stdout
    assert newest(project).spec.run_id in shown and f"a stored version of {os.path.realpath(project / 'note')}" in shown

    with second_home(project, temporal_cli) as restored:
        assert restored.json("restore", copy)["inDoubt"] == []
        assert restored.json("verify")["ok"]
        restored.takeback("rollback", "--yes")
    assert (project / "note").read_text() == "as it was\n"


@pytest.mark.long
async def test_only_what_temporal_calls_closed_is_dropped(lone_project, shared_server):
    project = lone_project
    for name in ("open", "terminated", "completed", "reused"):
        beside(project, name).run(f"echo {name} > file", "--id", name)
    client = await Client.connect(project.json("up")["address"])
    for name in ("completed", "reused"):  # As if the store had missed their close.
        folder = newest(beside(project, name)).folder
        shutil.copy2(folder / "spec.json", project.beside("spec"))
        beside(project, name).takeback("close")
        (folder / "closed").unlink()
        shutil.copy2(project.beside("spec"), folder / "spec.json")
    beside(project, "again").run("echo again > file", "--id", "reused")
    await client.get_workflow_handle("terminated").terminate()
    set_store(project, 'retention = "1ms"\nmax_size = "1 kB"')

    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        away = project.json("gc", "--address", f"127.0.0.1:{nobody.getsockname()[1]}", expect=1)
    elsewhere = project.json("gc", "--address", shared_server["address"])
    assert (
        away["dropped"] == elsewhere["dropped"] == [] and away["kept"]["unknown"] == elsewhere["kept"]["unknown"] == 5
    )

    report = project.json("gc")
    assert [run["runId"] for run in report["dropped"]] == ["completed"] and report["overCap"]
    for name in ("open", "terminated", "again"):
        beside(project, name).takeback("rollback", "--yes")
        assert not (project.beside(name) / "file").exists()


@pytest.mark.long
def test_the_worker_collects_on_its_schedule_beside_a_running_command(lone_project):
    project, other = lone_project, beside(lone_project, "other")
    set_store(project, 'retention = "1ms"\ngc_interval = "1s"')
    os.mkfifo(pipe := project.beside("pipe"))
    (project / "note").write_text("as it was\n")
    project.start(f"echo changed > note; cat {pipe}")
    other.run("echo old > file")
    old = newest(other)
    other.takeback("close")
    until(lambda: not old.folder.exists())
    pipe.write_text("go on\n")
    project.takeback("rollback", "--yes")
    assert (project / "note").read_text() == "as it was\n"


@pytest.mark.long
def test_a_restored_home_starts_no_worker_without_its_payload_key(lone_project, temporal_cli):
    project, copy = lone_project, lone_project.beside("copy")
    key = {"TAKEBACK_ENCRYPTION_KEY": base64.b64encode(os.urandom(32)).decode()}
    project.run("echo new > note", env=key)
    project.takeback("backup", copy)
    project.takeback("down")
    with second_home(project, temporal_cli) as restored:
        restored.takeback("restore", copy)
        assert restored.refusal("up") == "missing_key"
        restored.takeback("rollback", "--yes", env=key)
    assert not (project / "note").exists()


def test_a_setting_that_cannot_be_read_drops_nothing(lone_project):
    set_store(lone_project, "retention = 400")
    refused = lone_project.json("gc", expect=1)
    assert refused["code"] == "bad_policy" and "store.retention: it needs a number and a unit" in refused["reason"]


PROGRAM = """
import sys
from support.servers.smtp import new_mail
from takeback.effects import commands, mail

outside, pipe = sys.argv[1:]
open("note", "w").write("changed")
mail.send(new_mail("Once"), hold="1h")
commands.run(["sh", "-c", f"echo done >> {outside}"], undo=["sh", "-c", f"echo undone >> {outside}"])
open(pipe).read()
open(outside, "a").write("after the backup\\n")
"""


@pytest.mark.long
def test_a_restored_run_repeats_nothing_and_calls_nothing_undone_that_is_not(lone_project, temporal_cli, smtp_server):
    project, outside, copy = lone_project, lone_project.beside("outside"), lone_project.beside("copy")
    os.mkfifo(pipe := project.beside("pipe"))
    (policy := project.beside("policy.toml")).write_text(smtp_server.table() + '[supervision]\nrestart_backoff = "1ms"')
    env = {"PYTHONPATH": str(TESTS)}
    command = ("--", sys.executable, "-c", PROGRAM, outside, pipe)
    project.takeback("run", "--detach", "--retry-safe", "--id", "job", "--policy", policy, *command, env=env)
    with second_home(project, temporal_cli) as restored:
        with pipe.open("w"):
            project.takeback("backup", copy)
            assert restored.refusal("restore", copy) == "run_is_alive"
        project.status_when(lambda status: status["agent"]["status"] == "finished")
        project.takeback("undo", "--kind", "command")
        project.takeback("close")
        project.takeback("down")
        happened = (outside.read_text(), list(smtp_server.subjects))
        assert happened == ("done\nafter the backup\nundone\n", ["Once"])

        assert restored.json("restore", copy)["inDoubt"] == ["job"]
        failure = restored.status_when(lambda status: status["needsPerson"])["failure"]
        assert "restored from a backup" in failure["message"]
        problems = [each["problem"] for each in restored.json("rollback", "--yes", expect=3)["problems"]]
        for words in ("no record of anything later", "may have been taken back already", "Whether it was sent"):
            assert any(words in problem for problem in problems), problems
        restored.takeback("close", expect=None)
        assert (outside.read_text(), smtp_server.subjects) == happened


@pytest.mark.long
async def test_a_workflows_steps_are_restored_taken_over_and_dropped_once_it_has_closed(
    lone_project, temporal_cli, monkeypatch
):
    project, copy = lone_project, lone_project.beside("copy")

    async def serving(home):
        monkeypatch.setenv("TAKEBACK_HOME", str(home.home))
        plugin_worker = PluginWorker(await Client.connect((await asyncio.to_thread(home.json, "up"))["address"]))
        plugin_worker.queue = "errands"
        return plugin_worker, plugin_worker.worker(
            workflows=[JournalingSteps], activities=ACTIVITIES, activity_executor=threads
        )

    with ThreadPoolExecutor(2) as threads, second_home(project, temporal_cli) as restored:
        plugin_worker, worker = await serving(project)
        async with worker:
            run = await plugin_worker.begin("JournalingSteps", str(project.path), ["plain: mark a", "plain: fail go"])
            await run.held()
        project.takeback("backup", copy)
        project.takeback("down")

        assert restored.refusal("restore", copy, env={"TAKEBACK_TEMPORAL_CLI": "/none"}) == "server_program"
        assert restored.json("restore", copy)["takenOver"] == [run.id]
        set_store(restored, 'retention = "1ms"')
        assert restored.json("gc")["keptSteps"] == 1
        plugin_worker, worker = await serving(restored)
        async with worker:
            run = plugin_worker.run(run.id)
            await run.when(lambda status: status["state"] == "taken-over")
            await run.send("cancel")
            assert (await run.do("rollback", force=True))["reverted"] and not (project / "a").exists()
            await run.do("close")
            await eventually(lambda: any((restored.home / "store" / "steps").glob("*/closed")))
        assert restored.json("gc")["droppedSteps"] == 1
