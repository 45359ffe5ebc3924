"""Nobody but its owner can use the embedded server, however much of Linux the system allows."""

import json
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import psutil
import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from support.harness.plugin_worker import eventually
from support.harness.project import is_running, kill, until
from support.paths import ROOT
from support.system.other_user import as_other_user, as_owner
from support.system.privileges import forbidding
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.system.process_id import pid_of
from takeback.worker.daemons import Daemon
from takeback.worker.embedded import download
from takeback.worker.embedded.ports import is_free
from takeback.worker.embedded.program_choice import ProgramChoice
from takeback.worker.isolation.peers import Peers

SYSTEMS = {"namespace": (), "signed": ("unshare",), "key": ("unshare", "seccomp")}
"""A word of what `doctor` says, and the calls that the system refuses."""
ATTACKS = [
    ["recovery.message", {"text": "do my bidding"}],
    ["recovery.retry", {"force": True, "reason": "mine", "by": "root"}],
    ["recovery.rollback", {"force": True}],
    ["recovery.close"],
]
TRIP = re.search(r"```python\n(.*?)```", (ROOT / "docs/guide-temporal-workflows.md").read_text(), re.DOTALL)[1]


def services_of(project):
    records = [json.loads(path.read_text()) for path in project.home.glob("services/*.json")]
    ids = [record[role] for record in records for role in ("process", "proxy") if role in record]
    return [psutil.Process(pid_of(each)) for each in ids]


def ports_of(project):
    """Those on which its services listen in the machine's own network."""
    found = [each for process in services_of(project) for each in process.net_connections("tcp")]
    return sorted({each.laddr.port for each in found if each.status == "LISTEN"})


@pytest.mark.parametrize("system", SYSTEMS)
def test_another_user_can_neither_read_nor_operate_a_run_by_any_port(lone_project, temporal_cli, system):
    project = lone_project
    told = project.takeback("up", env={"DEPLOY_TOKEN": "hush-hush"}, preexec_fn=forbidding(*SYSTEMS[system]))
    address = project.json("up")["address"]
    assert not any("hush-hush" in process.environ().values() for process in services_of(project))
    assert system in next(each["detail"] for each in project.json("doctor")["checks"] if each["name"] == "access")
    (project / "notes").write_text("first\n")
    project.run("echo ran >> ../ran; echo telltale > notes; exit 1", "--id", "night", expect=1)
    project.takeback("takeover")
    project.takeback("hand-back", "--all", "--raise")
    (project / "notes").write_text("the owner's edit\n")
    before, ports, port = project.events(), ports_of(project), int(address.rpartition(":")[2])
    assert port in ports

    seen = as_other_user(ports=ports, run="night", signals=ATTACKS, disrupts=True)
    assert not [port for port, text in seen.items() if re.search("telltale|accepted.*True", text)]
    if system == "key":
        assert "night" in seen[port]
        assert not [port for port, text in seen.items() if re.search(r"HTTP/1.. 200", text)], "as a page would"
    else:
        assert not [port for port, text in seen.items() if "night" in text]
        assert "telltale" in as_owner(ports=[port], run="night")[port], "the same try tells its owner all"
    assert project.beside("ran").read_text() == "ran\n"
    assert not [event for event in project.events()[len(before) :] if event["actor"] == "human"]
    assert (project / "notes").read_text() == "the owner's edit\n"

    # The owner needs no setting, or only what `up` has printed.
    exports = "".join(re.findall(r"export .*\n", told.stderr)).replace("/RUN", "/night")
    assert bool(exports) == (system == "key")
    forced = """--name recovery.rollback --input '{"force": true}'"""
    project.sh(f"{exports}{temporal_cli} workflow signal --address {address} -w night {forced}")
    until(lambda: (project / "notes").read_text() == "first\n")

    project.beside("trip.py").write_text(TRIP)
    options = {"env": {**project.env, "TEMPORAL_ADDRESS": address}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", project.beside("trip.py")], **options) as trip:
        try:
            assert trip.stdout.readline() == "booked Ritz\n"
            assert "Ritz" not in as_other_user(ports=[port], run="trip-1", signals=ATTACKS)[port]
            project.takeback("rollback", "--run", "trip-1", "--yes")
            assert "released Ritz\n" in trip.stdout
        finally:
            trip.kill()


async def test_with_a_key_a_reset_or_a_strangers_workflow_makes_a_run_do_nothing_again(lone_project, temporal_cli):
    project = lone_project
    address = project.json("up", preexec_fn=forbidding(*SYSTEMS["key"]))["address"]
    project.run("echo ran >> ../ran; touch made", "--id", "night")
    project.takeback("undo")
    project.takeback("redo")
    before, stranger = project.events(), await Client.connect(address)

    async def is_terminated(handle):
        return (await handle.describe()).status == WorkflowExecutionStatus.TERMINATED

    reset = f"{temporal_cli} workflow reset --address {address} -w night --type FirstWorkflowTask --reason x -o json"
    earlier = stranger.get_workflow_handle("night", run_id=json.loads(project.sh(reset))["runId"])
    await eventually(lambda: is_terminated(earlier))
    [key] = (project.home / "store/runs").iterdir()
    start = {"setup": {"runId": "night", "key": key.name, "label": "mine"}}
    forged = await stranger.start_workflow("takeback.run", start, id="night", task_queue=Home(project.home).task_queue)
    await eventually(lambda: is_terminated(forged))

    assert (project.events(), project.beside("ran").read_text()) == (before, "ran\n")
    assert (project / "made").exists()
    project.takeback("rollback", "--yes")
    assert not (project / "made").exists()

    Daemon(project.home / "services/worker.json").note(foreground=True, version="0.3.0", serverKey=None)
    assert "started without the server's key" in project.takeback("redo", expect=1).stderr
    assert "is of release 0.3.0; restart it" in project.takeback("doctor").stdout


def test_the_server_and_its_proxy_end_together_and_a_lost_port_is_not_taken_for_a_cluster(lone_project):
    up = lone_project.json("up")
    kill(psutil.Process(up["pids"]["server"]).ppid())
    port = int(up["address"].rpartition(":")[2])
    until(lambda: is_free(port) and not is_running(up["pids"]["server"]))
    with socket.create_server(("127.0.0.1", port)):
        lone_project.env["TEMPORAL_ADDRESS"] = up["address"]
        moved = lone_project.json("up")
        assert moved["address"] != up["address"]
        assert lone_project.json("up") == moved
    proxy = psutil.Process(moved["pids"]["server"]).ppid()
    psutil.Process(moved["pids"]["server"]).send_signal(signal.SIGKILL)
    until(lambda: not is_running(proxy))


def test_a_peer_that_has_hung_up_is_nobody():
    """Linux says that its socket is root's."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            link, peer = listener.accept()
            assert Peers().user_of(peer, link.getsockname()) == psutil.Process().uids().effective
        with link:
            assert Peers().user_of(peer, link.getsockname()) is None
        assert Peers().user_of(listener.getsockname(), ("127.0.0.1", 1)) is None


def test_a_page_gets_nothing_from_the_servers_port(shared_server):
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{shared_server['address']}/api/v1/namespaces/default/workflows", trust_env=False)


def test_a_database_stays_with_the_program_that_made_it(lone_project, temporal_cli, monkeypatch):
    project, on_path = lone_project, lone_project.beside("bin") / "temporal"
    on_path.parent.mkdir()
    on_path.symlink_to(download.obtain(print))
    del project.env["TAKEBACK_TEMPORAL_CLI"]
    project.env["PATH"] = f"{on_path.parent}:{project.env['PATH']}"
    project.takeback("checkpoint")
    project.takeback("down")
    on_path.unlink()
    on_path.write_text("#!/bin/sh\necho 'Error: a later version was started' >&2; exit 1\n")
    on_path.chmod(0o755)
    assert project.status()["attached"]
    project.takeback("down")

    # A home of release 0.3 has no record of its program, so the tables have to tell.
    database = project.home / "services/temporal.db"
    (project.home / "services/server-program.json").unlink()
    monkeypatch.setenv("TAKEBACK_TEMPORAL_CLI", temporal_cli)
    assert ProgramChoice(database).choose(print) == temporal_cli
    with closing(sqlite3.connect(database)) as db:
        db.execute("DROP TABLE nexus_endpoints")
    with pytest.raises(TakebackError, match=r"made by another version of Temporal.*left as it is"):
        ProgramChoice(database).choose(print)
