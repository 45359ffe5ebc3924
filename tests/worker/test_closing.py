"""Closing a run removes its credentials from the store, however it comes to close."""

import json
import sys
import time
from dataclasses import replace

import pytest
from temporalio.client import Client

from support.harness.project import until
from support.in_process.gc_runs import gc_home  # noqa: F401
from support.servers.http_shop import Shop
from takeback.activities import closing
from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import AgentSettings
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.store.runs import saved_state
from takeback.store.runs.closed_marker import closed_at, note_closed
from takeback.store.runs.stored_run import AgentJob
from takeback.store.secrets import credential_files
from takeback.store.system.atomic_files import write_file

AGENT = """
import os, sys
from email.message import EmailMessage
import httpx
from takeback.effects import commands, http, mail

shop = http.track(httpx.Client(base_url=os.environ["SHOP"], headers={"X-Shop": "hush-" + "header"}, trust_env=False))
shop.post("/charges", json={"amount": 1}, extensions={"undo": http.Undo("POST", "/refunds")})
commands.run(["true"], undo=["true"], env={**os.environ, "OWN": "hush-" + "undo"})
letter = EmailMessage()
letter["To"] = "ann@example.com"
letter.set_content("Hello")
mail.send(letter, hold="1h")
sys.exit(1)
"""
POLICY = """
[recovery]
on_failure = "rollback"
undo_window = "1s"
[supervision]
max_restarts = 0
[notify]
command = ["sh", "-c", "cat > {told}; : hush-notify"]
[http]
allow_hosts = ["127.0.0.1"]
[[http.rules]]
method = "POST"
url = "/items"
undo = {{ method = "DELETE", url = "/items", headers = {{ Authorization = "hush-rule" }} }}
[mail]
host = "127.0.0.1"
port = {port}
username = "shop"
password = "hush-mail"
sender = "shop@example.com"
[agents.mine]
command = ["{python}", "{program}", "{{prompt_file}}"]
env = {{ MINE = "hush-agent" }}
[agents.mine.providers.other]
env = {{ OTHER = "hush-provider" }}
"""


def secrets_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in files if b"hush-" in path.read_bytes())


def with_secrets(run):
    """As an agent's run has them after a launch, and a crash in the middle of a write."""
    job = AgentJob("mine", "Log in with hush-task", ["--key=hush-flag"], {"mine": AgentSettings(env={"A": "hush-env"})})
    run.replace_spec(replace(run.spec, environment={"TOKEN": "hush-variable"}, job=job))
    files = ("secrets.json", "launches/1.input", "agents/61/claude-settings.json", "messages/m1", ".abc.tmp")
    for name in files:
        write_file(run.folder / name, b'{"a": "hush-file"}')
    return run


def test_a_failed_agent_that_the_policy_rolls_back_is_told_of_and_closes_with_no_secret_left(project):
    program, policy, told = (project.beside(name) for name in ("agent.py", "policy.toml", "told"))
    program.write_text(AGENT)
    with Shop() as shop:
        shop.script["POST /refunds"] = [(200, {}, b"{}")]
        policy.write_text(POLICY.format(python=sys.executable, program=program, told=told, port=shop.server_port))
        task = f"{'Charge them. ' * 30} Log in with password=hush-task"
        environment = {"SHOP": shop.url, "PLAIN": "hush-variable"}
        flags = ("--policy", policy, "--agent", "mine", task, "--", "--key=hush-flag")
        project.takeback("run", *flags, env=environment, expect=1)
        status = project.status_when(lambda status: status["closed"])
        shop.shutdown()
    assert (shop.changes, status["anythingInEffect"]) == (["POST /charges", "POST /refunds"], False)
    assert shop.seen[-1].headers["x-shop"] == "hush-header"
    assert "failed, and was rolled back" in json.loads(project.wait_for(told))["text"]
    folder = project.home / "store" / "runs"
    [own] = [spec.parent for spec in folder.glob("*/spec.json") if status["runId"] in spec.read_text()]
    until((own / "closed").exists)
    assert secrets_under(own) == []


def test_a_damaged_log_keeps_no_credential(gc_home):  # noqa: F811
    run = with_secrets(gc_home.start("project").run)
    run.log.path.write_bytes(b"00000000 damaged\n")
    with pytest.raises(TakebackError, match="damaged"):
        closing.close(run)
    assert secrets_under(gc_home.home.path) == [] and closed_at(run.folder)


def test_what_an_earlier_release_left_in_a_closed_run_or_step_goes_and_their_age_stays(gc_home):  # noqa: F811
    closed, still_open = (with_secrets(gc_home.start(name).run) for name in ("closed", "open"))
    step = StepRecorder(gc_home.home, "a" * 32, {})
    step.vault.conceal("hush-step")
    long_ago = int(time.time()) - 1000
    for folder in (closed.folder, step.folder):
        note_closed(folder, long_ago)
    before = secrets_under(still_open.folder)

    assert closing.clean_up_closed(gc_home.home) == []
    assert secrets_under(closed.folder) == secrets_under(step.folder) == []
    assert closed_at(closed.folder) == closed_at(step.folder) == long_ago
    assert secrets_under(still_open.folder) == before != []


def test_an_agents_conversations_and_what_its_links_lead_to_stay(tmp_path):
    users, run = tmp_path / "user", tmp_path / "run"
    write_file(users / "tmp" / "chat", b"the user's")
    own, linked = run / "agents/61/home/.gemini", run / "agents/62/home/.gemini"
    for folder in (own, linked):
        write_file(folder / "settings.json", b"hush-key")
        (folder / "extensions").symlink_to(users)
    write_file(own / "tmp" / "chat", b"the run's")
    (linked / "tmp").symlink_to(users / "tmp")

    credential_files.remove_from(run)
    assert secrets_under(run) == credential_files.files_in(run) == []
    assert ((own / "tmp/chat").read_text(), (users / "tmp/chat").read_text()) == ("the run's", "the user's")


@pytest.mark.long
async def test_a_worker_makes_up_for_a_close_that_was_lost_and_upgrades_a_run_that_waits_after_its_rollback(
    lone_project,
):
    project = lone_project
    project.run("true", "--id", "closed", env={"TOKEN": "hush-variable"})
    [folder] = (project.home / "store" / "runs").iterdir()
    spec = (folder / "spec.json").read_bytes()
    project.takeback("close")
    (folder / "closed").unlink()
    (folder / "spec.json").write_bytes(spec)

    project.run("echo x > made; exit 1", "--id", "old", expect=1)
    project.takeback("rollback", "--yes")
    [old] = set(folder.parent.iterdir()) - {folder}
    client = await Client.connect(project.json("up")["address"])
    state = {**saved_state.read(old)["state"], "waitsAfterRollback": True}
    queue = (await client.get_workflow_handle("old").describe()).task_queue
    await client.get_workflow_handle("old").terminate()
    await client.start_workflow("takeback.run", {"state": state}, id="old", task_queue=queue)
    assert project.status()["needsPerson"]
    project.takeback("down")
    saved_state.discard(old)

    status = project.status_when(lambda status: not status["needsPerson"])
    assert status["undoUntil"] and saved_state.read(old)["state"]["version"] == status["version"]
    until((folder / "closed").exists)
    assert secrets_under(folder) == []
