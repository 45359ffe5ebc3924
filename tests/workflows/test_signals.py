"""Operating a run with Temporal's own tools alone."""

import json
import subprocess

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from support.harness.project import is_running, until


@pytest.fixture
def temporal(project, shared_server, temporal_cli):
    def run(*arguments):
        command = [temporal_cli, "workflow", *arguments, "--address", shared_server["address"], "-o", "json"]
        return subprocess.run(command, env=project.env, capture_output=True, text=True, check=True).stdout

    return run


class Signals:
    def __init__(self, temporal, run_id):
        self.temporal, self.run_id = temporal, run_id

    def send(self, name, *payloads):
        inputs = [word for payload in payloads for word in ("--input", json.dumps(payload))]
        self.temporal("signal", "-w", self.run_id, "--name", f"recovery.{name}", *inputs)

    def query(self, name):
        return json.loads(self.temporal("query", "-w", self.run_id, "--name", f"recovery.{name}"))["queryResult"][0]

    def when(self, **expected):
        return until(lambda: (status := self.query("status")).items() >= expected.items() and status)


def test_fail_retry_to_the_bound_take_over_handle_and_hand_back(project, temporal):
    run = Signals(temporal, project.start("echo x >> ../tries; echo x > made; exit 1", "--retry-safe"))
    run.when(state="escalated")
    for attempt in (1, 2):
        run.send("retry")
        run.when(state="escalated", attempts=attempt)
    run.send("retry")
    assert until(lambda: run.query("status")["refusals"])[-1]["code"] == "retries_exhausted"
    assert project.beside("tries").read_text() == "x\n" * 3
    waiting = f"WorkflowId = '{run.run_id}' AND TakebackState = 'escalated' AND TakebackNeedsPerson = true"
    until(lambda: json.loads(temporal("list", "--query", waiting)))

    run.send("takeover", {"by": "ada", "reason": "my turn"})
    run.send("handle", {"id": "failure", "handled": True})
    run.send("hand_back")
    assert run.when(state="handed-back", pending=None)["agent"]["status"] == "finished"
    run.send("rollback")
    run.when(state="restored")
    assert not (project / "made").exists()
    events = [event for event in run.query("events") if ":recovery:" in event["id"]]
    types = ["failed", "retried", "failed", "retried", "failed", "paused", "resumed", "progress", "progress"]
    assert [event["type"] for event in events] == [f"execution.{type}" for type in types]
    assert events[5]["payload"] == {"takeover": True, "open": ["failure"], "by": "ada", "reason": "my turn"}


def test_cancel_and_close(project, temporal):
    run = Signals(temporal, project.start("echo x > made; echo $$ > ../pid; sleep 1000"))
    pid = int(project.wait_for("../pid"))
    run.send("cancel")
    assert run.when(state="escalated")["failure"]["retry"] == "unsafe"
    assert (is_running(pid), (project / "made").exists()) == (False, True)
    run.send("close")
    assert not run.when(closed=True)["can"]


async def test_repeated_untimely_and_malformed_signals_change_nothing(project, temporal, client):
    project.run("echo x > one; takeback checkpoint; echo x > two", "--id", run_id := project.path.parent.name)
    run, handle = Signals(temporal, run_id), client.get_workflow_handle(run_id)
    for _ in range(2):
        run.send("undo", {"requestId": "same"})
    version = until(lambda: not (project / "two").exists() and run.when(state="acted"))["version"]
    run.send("hand_back")
    run.send("undo", {"requestId": "same"})
    run.send("undo", "all of it")
    run.send("undo", {}, {})
    for encoding, data in (("json/plain", b"{not json"), ("binary/unknown", b"\xff")):
        await handle.signal("recovery.rollback", RawValue(Payload(metadata={"encoding": encoding.encode()}, data=data)))
    reply = await handle.execute_update("recovery.undo", {"ifVersion": version - 1})
    assert (reply["accepted"], reply["code"], reply["eventId"]) == (False, "stale_version", None)
    status = run.query("status")
    assert [refusal["code"] for refusal in status["refusals"]] == ["malformed"] * 4 + ["stale_version"]
    assert (status["version"], (project / "one").exists()) == (version, True)
    history = await handle.fetch_history()
    assert not any(event.HasField("workflow_task_failed_event_attributes") for event in history.events)


async def test_a_history_holds_no_contents_environment_or_secrets(project, client):
    script = 'echo "$DEPLOY_TOKEN"; printf "%s%s" file- contents > made # s3cr3t-value --password=hunter2hunter2'
    project.run(script, env={"DEPLOY_TOKEN": "s3cr3t-value", "PLAIN": "plain-value"})
    project.takeback("undo")
    history = await client.get_workflow_handle(project.status()["runId"]).fetch_history()
    recorded = b"".join(event.SerializeToString() for event in history.events)
    assert b"DEPLOY_TOKEN" in recorded
    assert not [word for word in (b"s3cr3t-value", b"plain-value", b"file-contents", b"hunter2") if word in recorded]
    project.takeback("close")
    specs = [spec.read_text() for spec in project.home.glob("store/runs/*/spec.json")]
    assert not any("plain-value" in spec for spec in specs), "a closed run keeps no environment"
