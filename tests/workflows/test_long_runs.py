"""Continue-as-new, and histories recorded by earlier code."""

import asyncio
import gzip
import sys

import pytest
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Replayer

from support.harness.plugin_worker import chain
from support.harness.project import kill, until
from support.paths import ROOT, TESTS
from takeback import Operator
from takeback.contract.rules import archiving
from takeback.store.home import Home
from takeback.store.runs.stored_run import runs_around
from takeback.store.system.file_locks import locked
from takeback.worker.workers import sandbox
from takeback.workflows import history_limits
from takeback.workflows.run import RunWorkflow

STEPS = archiving.EVENTS_PER_HISTORY // 2 + 50
# What `takeback checkpoint` does, without starting it hundreds of times.
AGENT = f"""
import os
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
run = StoredRun(Home.locate(), os.environ["TAKEBACK_LAUNCH"])
for step in range(1, {STEPS} + 1):
    with open("first" if step == 1 else "counter", "w") as file:
        file.write(str(step))
    with run.log.transaction() as log:
        Workspace(run).checkpoint(log, None)
"""
LONG = 2900
# The benchmark's, which sets no checkpoint. Its first action makes `first`, and the others change `counter`.
TIRELESS_AGENT = f"""
import os, sys, time, psutil
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
from long_run import Agent
agent = Agent(psutil.Process())
agent.work(2)
print(file=open("../ready", "w"), flush=True)
while not os.path.exists("../go"):
    time.sleep(0.05)
agent.hurry({LONG} - 2)
print(file=open("../done", "w"), flush=True)
time.sleep(1000)
"""


def contents(project):
    return {name: (project / name).read_text() for name in ("first", "counter") if (project / name).exists()}


def replayer():
    return Replayer(workflows=[RunWorkflow], workflow_runner=sandbox())


@pytest.mark.long
async def test_a_run_is_whole_across_continue_as_new(project, client):
    project.takeback("run", "--id", run_id := project.path.parent.name, "--", sys.executable, "-c", AGENT)
    handle = client.get_workflow_handle(run_id)
    status = project.status()
    assert (status["actionCount"], status["agent"]["status"]) == (STEPS + 1, "finished")

    assert project.json("undo", "--action", "a1")["reverted"] == ["a1"]
    project.takeback("rollback", "--yes", "--to", f"c{STEPS - 3}")
    assert [(path.name, path.read_text()) for path in project.path.iterdir()] == [("counter", str(STEPS - 3))]
    project.takeback("redo"), project.takeback("redo")
    assert ((project / "first").read_text(), (project / "counter").read_text()) == ("1", str(STEPS))

    ids = [event["id"] for event in project.events() if ":run:" in event["id"]]
    assert ids == [f"{run_id}:run:{number}" for number in range(1, len(ids) + 1)]
    assert len(await handle.query("recovery.events")) < len(ids) / 2
    assert len(project.json("log")["actions"]) == STEPS + 1
    assert len(until(lambda: project.json("ls", "--query", f"WorkflowId = '{run_id}'"))) == 1
    history = await handle.fetch_history()
    earlier = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    assert earlier
    await replayer().replay_workflow(history)
    await replayer().replay_workflow(await client.get_workflow_handle(run_id, run_id=earlier).fetch_history())


@pytest.mark.long
@pytest.mark.timeout(600)
async def test_thousands_of_actions_go_back_in_one_request_whatever_happens_to_the_worker(lone_project):
    project = lone_project
    run_id = project.json("run", "--detach", "--", sys.executable, "-c", TIRELESS_AGENT)["runId"]
    until(project.beside("ready").exists)
    kill(project.json("up")["pids"]["worker"])  # So the next one finds the whole log unread.
    project.beside("go").touch()
    until(project.beside("done").exists)
    whole = contents(project)
    services = project.json("up")
    project.takeback("rollback", "--yes", "--no-wait")
    until(lambda: contents(project).get("counter") != whole["counter"], timeout=200, pause=0.01)
    kill(services["pids"]["worker"])
    status = project.status_when(lambda status: not status["pending"])
    assert (status["state"], status["anythingInEffect"], contents(project)) == ("restored", False, {})
    events = [event["payload"] for event in project.events()]
    compensated = [event["actionId"] for event in events if event.get("kind") == "compensation" and event["ok"]]
    assert compensated == [f"a{number}" for number in range(LONG, 0, -1)]
    assert [event["phase"] for event in events if event.get("recovery") == "restore"] == ["requested", "confirmed"]

    redone = project.json("redo")
    assert (redone["redoneCount"], len(redone["actions"]), contents(project)) == (LONG, LONG, whole)
    assert [each["path"] for each in redone["paths"]] == ["counter", "first"]
    preview = project.json("rollback", "--dry-run")
    assert (len(preview["actions"]) + preview["more"], preview["actions"][0]["id"]) == (LONG, f"a{LONG}")
    assert project.refusal("undo", "--action", "a2") == "depended_on"
    assert project.json("undo", "first")["reverted"] == ["a1"]
    (project / "counter").write_text("a person's edit")
    told = project.takeback("rollback", "--yes", expect=3).stdout
    assert f"{LONG - 1:,} actions could not be taken back" in told
    assert (contents(project), project.status()["openItems"][0]) == ({"counter": "a person's edit"}, "older")

    histories = await chain(await Client.connect(services["address"]), run_id)
    assert max(event.ByteSize() for history in histories for event in history.events) < 1_000_000
    for history in histories[:3]:
        await replayer().replay_workflow(history)


@pytest.mark.long
async def test_a_run_that_is_never_quiet_moves_on_and_loses_no_request(project, client):
    run_id = project.json("checkpoint")["runId"]
    handle, operator = client.get_workflow_handle(run_id), Operator(client, patience=200)
    first = (await handle.describe()).run_id
    labels = [f"s{number}" for number in range(20)]
    with locked(next(runs_around(Home(project.home), str(project.path))).folder / "orders.lock"):  # All have to queue.
        await handle.signal("recovery.checkpoint", {"label": "first"})
        for _ in range(history_limits.REQUESTS_PER_HISTORY // 50):
            await asyncio.gather(*(handle.signal("recovery.handle") for _ in range(50)))
        for label in labels:
            await handle.signal("recovery.checkpoint", {"label": label})
        await handle.signal("recovery.rollback", "malformed")
        updates = [asyncio.create_task(operator.request(run_id, "checkpoint", {"label": f"u{n}"})) for n in range(15)]
    await asyncio.gather(*updates)
    assert (await handle.describe()).run_id != first
    set_ = [checkpoint["label"] for checkpoint in project.json("log")["checkpoints"]]
    assert (set_[:22], sorted(set_[22:])) == (["start", "first", *labels], sorted(f"u{n}" for n in range(15)))
    assert project.status()["refusals"][-1]["code"] == "malformed"
    for history in await chain(client, run_id):
        await replayer().replay_workflow(history)


@pytest.mark.parametrize("name", ["supervised", "attached", "cancelled", "agent", "effects", "selectors"])
async def test_a_recorded_history_replays(name):
    recorded = gzip.decompress((TESTS / "histories" / f"{name}.json.gz").read_bytes())
    result = await replayer().replay_workflow(WorkflowHistory.from_json(name, recorded.decode()))
    assert result.replay_failure is None
