"""A run that needs a person says so, by a real webhook and a real command."""

import asyncio
import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.harness.plugin_worker import eventually
from support.harness.project import until
from takeback import RecoveryPlugin, TakebackError
from takeback.contract.policy.loading import PolicyFile, combine
from takeback.contract.policy.settings import NotifySettings
from takeback.supervision import notifying


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.answers.pop(0) if server.answers else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/hush-hush"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def test_a_failed_command_is_told_once_on_each_channel_with_a_command_that_resolves_it(project, hook, client):
    paged, policy = project.beside("paged"), project.beside("policy.toml")
    policy.write_text(f'[notify]\nwebhook = "{hook.url}"\ncommand = ["sh", "-c", "cat >> $PAGED"]\n')
    hook.answers.append(500)
    project.run("test -e ../mended", "--policy", policy, "--retry-safe", env={"PAGED": str(paged)}, expect=1)
    until(lambda: len(hook.got) == 2)
    assert [json.loads(project.wait_for(paged))] * 2 == hook.got

    project.beside("mended").touch()
    project.takeback(*shlex.split(hook.got[0]["commands"][0])[1:], cwd="/")
    status = project.status()
    assert (status["agent"]["status"], status["notices"], len(hook.got)) == ("finished", [], 2)
    history = await client.get_workflow_handle(status["runId"]).fetch_history()
    assert not any(b"hush-hush" in event.SerializeToString() for event in history.events)


async def test_a_workflows_run_uses_the_same_table_and_an_agents_words_stay_text(unstarted_worker, hook, tmp_path):
    plugin_worker = unstarted_worker
    await asyncio.to_thread((tmp_path / "policy.toml").write_text, f'[notify]\nwebhook = "{hook.url}"\n')
    async with plugin_worker.worker(RecoveryPlugin(policy=tmp_path / "policy.toml")):
        clean = await plugin_worker.start("Saga", "book a", "fail cleanly")
        await clean.failure()
        run = await plugin_worker.start("Saga", "mail x", "fail <!channel>")
        [alert] = await eventually(lambda: hook.got)
    assert (alert["runId"], alert["cause"]) == (run.id, "The workflow failed: <!channel> Stuck: a1.")
    assert "<" not in alert["text"]


def test_a_channel_that_fails_says_why_and_names_no_secret(hook, monkeypatch):
    def reason(channel, **settings):
        with pytest.raises(TakebackError) as failed:
            notifying.send(NotifySettings(**settings), channel, {})
        return failed.value.reason

    hook.answers.append(307)
    assert (reason("webhook", webhook=hook.url), len(hook.got)) == ("The webhook answered 307.", 1)
    assert reason("command", command=["no-such-pager", "hush"]) == "The command was not found."
    assert reason("command", command=["sh", "-c", "exit 3"]) == "The command ended with status 3."
    monkeypatch.setattr(notifying, "TIMEOUT", 0.1)
    assert reason("command", command=["sleep", "600"]) == "The command did not end within 0.1 s."


def test_the_table_is_checked_and_a_later_file_can_switch_a_channel_off():
    def read(*texts):
        return combine([PolicyFile("p.toml", f"[notify]\n{text}".encode(), True) for text in texts]).notify

    both = 'webhook = " https://example.com/a "\ncommand = "page \'me now\'"'
    assert read(both) == NotifySettings("https://example.com/a", ["page", "me now"])
    assert read(both, 'webhook = ""').channels == ["command"]
    for wrong in ('webhook = "file:///hush"', 'webhook = "https://me:hush@example.com"', 'command = "page \'hush"'):
        with pytest.raises(TakebackError, match=r"notify\.") as refused:
            read(wrong)
        assert "hush" not in refused.value.reason
