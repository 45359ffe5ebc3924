"""The embedded server, the worker, and a cluster of the user's own."""

import json
import os
import signal
import stat
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.client import Client

from support.harness.project import Project, is_running, until


def servers_of(project):
    database = str(project.home / "services" / "temporal.db")
    return [each for each in psutil.process_iter(["cmdline"]) if database in (each.info["cmdline"] or [])]


@pytest.mark.long
def test_two_first_runs_at_once_bring_up_one_server_on_loopback(lone_project, shared_server):
    projects = [lone_project, Project(lone_project.beside("other"), lone_project.env)]
    assert lone_project.json("ls") == []
    assert servers_of(lone_project) == []
    for running in [project.spawn("run", "--", "touch", "made") for project in projects]:
        output = running.communicate()
        assert running.returncode == 0, output
    up = lone_project.json("up")
    (server,) = servers_of(lone_project)
    assert up.keys() == {"address", "namespace", "temporalUi", "console", "pids"}
    assert (up["pids"]["server"], up["address"] != shared_server["address"]) == (server.pid, True)
    assert {each.laddr.ip for each in server.parent().net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    private = [path for path in (lone_project.home, *lone_project.home.rglob("*")) if path.stat().st_mode & 0o077]
    assert (private, stat.S_IMODE(lone_project.home.stat().st_mode)) == ([], 0o700)

    assert lone_project.json("down")["stopped"] == up["pids"]
    assert not any(map(is_running, up["pids"].values()))
    assert len(until(lambda: lone_project.json("ls"))) == 2
    assert "not running" in lone_project.takeback("doctor").stdout, "a list needs no worker"

    worker = lone_project.spawn("worker", "--json")
    assert json.loads(worker.stdout.readline())["pid"] == lone_project.json("up")["pids"]["worker"] == worker.pid
    lone_project.takeback("undo")
    worker.send_signal(signal.SIGINT)
    assert (worker.communicate()[1], worker.returncode, os.listdir(lone_project)) == ("", 0, [])


def test_a_server_program_that_does_not_work_is_named(lone_project):
    broken = lone_project.beside("broken")
    assert (
        "TAKEBACK_TEMPORAL_CLI"
        in lone_project.takeback("up", env={"TAKEBACK_TEMPORAL_CLI": str(broken)}, expect=1).stderr
    )
    broken.write_text("#!/bin/sh\necho 'Error: unknown flag' >&2; exit 1\n")
    broken.chmod(0o755)
    said = lone_project.run("touch ran", env={"TAKEBACK_TEMPORAL_CLI": str(broken)}, expect=125).stderr
    assert ("unknown flag" in said, os.listdir(lone_project)) == (True, [])


class ReversingCodec(BaseHTTPRequestHandler):
    def do_POST(self):
        payloads = json_format.Parse(self.rfile.read(int(self.headers["Content-Length"])), Payloads()).payloads
        if self.path == "/encode":
            payloads = [Payload(metadata={"encoding": b"reversed"}, data=p.SerializeToString()[::-1]) for p in payloads]
        else:
            payloads = [
                Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"reversed" else p for p in payloads
            ]
        body = json_format.MessageToJson(Payloads(payloads=payloads)).encode()
        self.send_response(200 if self.headers["Authorization"] == "dummy" else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def codec_endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), ReversingCodec) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_a_cluster_of_ones_own_with_a_codec_and_no_search_attributes(
    lone_project, shared_server, temporal_cli, codec_endpoint
):
    project, address = lone_project, shared_server["address"]
    project.sh(f"{temporal_cli} operator namespace create --address {address} --namespace team")
    project.env |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "team"}
    until(lambda: project.takeback("ls", expect=None).returncode == 0)
    project.env |= {"TEMPORAL_CODEC_ENDPOINT": codec_endpoint, "TEMPORAL_CODEC_AUTH": "dummy"}
    project.run("echo x > telltale; exit 1", "--id", "theirs", expect=1)
    assert until(lambda: project.json("ls", "--needs-person"))[0]["state"] == "escalated"
    project.takeback("rollback", "--yes")
    assert (os.listdir(project), servers_of(project), project.json("up")["pids"]["server"]) == ([], [], None)
    history = await (await Client.connect(address, namespace="team")).get_workflow_handle("theirs").fetch_history()
    assert not any(b"telltale" in event.SerializeToString() for event in history.events)
    assert "namespace absent" in project.takeback("ls", "--namespace", "absent", expect=1).stderr
