"""Today's code opens the home that each release has recorded, with its open runs."""

import json
import sys
import tarfile

import psutil
import pytest
from temporalio.api.history.v1 import History
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from support.harness.project import Project, environment_for, until
from support.harness.releases import FOLDER, RECORDED, contents_of, place_of, recorded_worker
from support.system.other_user import as_other_user
from support.workflows import recorded_homes
from takeback import RecoveryPlugin
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.worker.embedded.ports import free_port
from takeback.worker.embedded.server import EmbeddedServer
from takeback.worker.workers import sandbox
from takeback.workflows.run import RunWorkflow


def test_the_first_release_is_among_them():
    assert "0.2.0" in RECORDED


@pytest.mark.parametrize("release", RECORDED)
async def test_its_histories_replay(release):
    histories = {"takeback.run": [], "plugin": []}
    with tarfile.open(FOLDER / f"{release}.tar.xz") as archive:
        for member in archive:
            if member.name.startswith("histories/"):
                kind, id, _ = member.name.removeprefix("histories/").split()
                events = History.FromString(archive.extractfile(member).read()).events
                histories.get(kind, histories["plugin"]).append(WorkflowHistory(id.replace("+", "/"), events))
    replayers = (
        Replayer(workflows=[RunWorkflow], workflow_runner=sandbox()),
        Replayer(
            workflows=[recorded_homes.Yard], plugins=[RecoveryPlugin()], workflow_runner=UnsandboxedWorkflowRunner()
        ),
    )

    async def each_of(recorded):
        for history in recorded:
            yield history

    for replayer, recorded in zip(replayers, histories.values(), strict=True):
        assert len(recorded) >= 6
        await replayer.replay_workflows(each_of(recorded))


@pytest.fixture(params=RECORDED)
def root(request):
    with place_of(request.param) as root:
        with tarfile.open(FOLDER / f"{request.param}.tar.xz") as archive:
            archive.extractall(root, filter="tar")
        # A folder is known by its inode, which no archive keeps. A user's folders are still the same ones.
        home = Home(root / "home")
        for folder in home.store_folder("runs").iterdir():
            run = StoredRun(home, folder.name)
            with run.log.transaction() as log:
                Workspace(run).note_identity(log)
        yield root


def start_server_as_it_did(home, temporal_cli):
    """Open to everyone, and still running after the upgrade."""
    server, port = EmbeddedServer(home), free_port(None)
    command = [temporal_cli, "server", "start-dev", "--headless", "-p", str(port), "-f", str(server.database)]
    server.daemon.start(command, {}, port=port, ready=True)
    until(lambda: psutil.Process(server.daemon.pid).net_connections())
    return port


@pytest.mark.long
@pytest.mark.timeout(600)
def test_its_store_is_sound_and_its_runs_go_back_and_are_private(root, temporal_cli):
    env = environment_for(root, temporal_cli)
    anywhere = Project(root / "anywhere", env)
    try:
        assert anywhere.json("verify")["ok"]
        port = start_server_as_it_did(Home(anywhere.home), temporal_cli)
        address = anywhere.json("up")["address"]
        assert address == f"127.0.0.1:{port}"
        assert as_other_user(ports=[port], run=anywhere.json("ls")[0]["runId"], disrupts=True) == {port: ""}
        with recorded_worker(anywhere, sys.executable, recorded_homes.__file__, address):
            anywhere.takeback("gc")
            for name, run in json.loads((root / "manifest.json").read_text())["runs"].items():
                project = Project(root / "work" / name / "project", env)
                for step in run["steps"]:
                    project.takeback(*step["command"], "--run", run["runId"], expect=step["exit"])
                    found = {folder: contents_of(project.beside(folder)) for folder in step["looks"]}
                    assert found == step["looks"], (name, step["command"])
        assert anywhere.json("verify")["ok"]
    finally:
        anywhere.takeback("down")
