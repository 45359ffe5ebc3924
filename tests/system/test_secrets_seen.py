"""A run keeps hidden the secrets that it was not started with, and its folder holds none once it has closed."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from support.generators.secrets import leaked, secret
from support.in_process.gc_runs import GcRun
from takeback.contract.policy.settings import AgentSettings
from takeback.control.console.redactor import RunRedactor
from takeback.control.interactive.secrets import SecretNotes
from takeback.control.runs.track import append_to
from takeback.store.closing import close_in_store
from takeback.store.home import Home
from takeback.store.runs.stored_run import AgentJob, StoredRun
from takeback.store.secrets.run_secrets import batches_for_history
from takeback.supervision.hooks.interactive_calls import tracking_calls
from takeback.supervision.hooks.payloads import HookEvent
from takeback.supervision.process.agent_launch import AgentLaunch, save_plan
from takeback.supervision.session.event_handler import AgentEventHandler


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "home"))
    return GcRun(Home.locate(), tmp_path / "work", {".env": f"ANYTHING={secret('file')}\n".encode()})


def assert_hidden_before_and_after_closing(run, text):
    assert leaked(RunRedactor.of(run).text(text)) == []
    close_in_store(run)
    assert leaked(RunRedactor.of(StoredRun(run.home, run.key)).text(text)) == []
    files = (path for path in run.folder.rglob("*") if path.is_file())
    assert leaked("".join(path.read_text("latin-1") for path in files)) == []


def test_the_variables_of_a_checkpoint_stay_hidden(work, monkeypatch):
    with monkeypatch.context() as shell:
        shell.setenv("X_TOKEN", secret("variable"))
        append_to(work.run, lambda workspace, log: workspace.checkpoint(log, "a"))
    assert_hidden_before_and_after_closing(work.run, secret("variable"))


def test_what_a_conversation_was_given_reaches_no_label(work):
    bare = " ".join(map(secret, ("hook", "prompt", "file")))
    heard = {
        "UserPromptSubmit": {"prompt": f"Log in with password={secret('prompt')} please"},
        "PreToolUse": {"tool_name": "Bash", "tool_use_id": "1", "tool_input": {"command": f"git push {bare}"}},
    }
    notes, variables = SecretNotes(), {**os.environ, "X_TOKEN": secret("hook")}
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, env=variables) as hook:
        for name, payload in heard.items():
            event = HookEvent("claude", name, {"session_id": "s", **payload}, str(work.path))
            notes.note_hook(work.run, event, hook.pid, None)
            with tracking_calls(work.workspace) as tracker:
                tracker.handle(event, None)
        hook.communicate(b"\n")
    assert "git push [redacted] [redacted] [redacted]" in str(batches_for_history(work.run, 0))
    assert_hidden_before_and_after_closing(work.run, bare)


def test_what_an_agent_was_given_stays_in_no_label_and_no_last_words(work):
    run, bare = work.run, " ".join(map(secret, ("policy", "task", "file")))
    agent = AgentSettings(command=["true"], env={"GATEWAY": secret("policy")})
    run.replace_spec(replace(run.spec, job=AgentJob("mine", f"Use password={secret('task')}", [], {"mine": agent})))
    save_plan(run, 1, {"target": {"agent": "mine"}})
    launch = AgentLaunch(run, 1)
    with run.log.transaction() as log:
        listener = AgentEventHandler(launch, work.workspace, log, None, lambda log: True)
    assert listener.clean(f"echo {bare}") == "echo [redacted] [redacted] [redacted]"
    launch.note_last_words(bare)
    assert_hidden_before_and_after_closing(run, bare)
