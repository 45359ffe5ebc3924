import asyncio
import gc
import json
import os
import signal
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from temporalio.client import Client

from support.coding_agents.agent_project import AgentProject
from support.harness.plugin_worker import PluginWorker, eventually
from support.harness.project import Project, environment_for
from support.servers import postgres_versions
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.process.process_tree import ProcessTree
from takeback.worker.embedded import download

SERVER_FIXTURES = {"temporal_cli", "postgres", "own_server", "s3", "aws", "open_post", "shops", "endless"}
"""A test that uses one of these, also through another fixture, is marked `server`."""


def pytest_configure():
    gc.set_threshold(50_000)
    postgres_versions.put_on_path()


def pytest_generate_tests(metafunc):
    """The tests of the PostgreSQL engine run on the oldest version too."""
    if "postgres" in metafunc.fixturenames and metafunc.definition.path.parent.name == "postgres":
        first, *others = postgres_versions.TESTED
        versions = [first, *(pytest.param(each, marks=pytest.mark.long) for each in others)]
        metafunc.parametrize("postgres", versions, indirect=True, ids="pg{}".format)


def pytest_collection_modifyitems(items):
    def applies(item):
        since = item.get_closest_marker("postgres_since")
        return not since or since.args[0] <= item.callspec.params["postgres"]

    items[:] = filter(applies, items)
    for item in items:
        if not SERVER_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("server")


def pytest_collection_finish():
    """Every agent framework has been imported by now, and no collection need walk through them again."""
    gc.freeze()


@pytest.fixture(scope="session")
def temporal_cli():
    return download.obtain(print)


@contextmanager
def a_home(folder, temporal_cli):
    """Whatever the tests started in it is ended afterwards."""
    env = environment_for(folder, temporal_cli)
    try:
        yield env
    finally:
        Project(folder / "anywhere", env).takeback("down")
        home = Home(Path(env["TAKEBACK_HOME"]))
        for run in [StoredRun(home, each.name) for each in (home.path / "store" / "runs").glob("*")]:
            state = run.log.state()
            if is_alive(state.supervisor) or state.phase != "ended":
                ProcessTree(run.key, state).end(signal.SIGKILL)
                with suppress(ProcessLookupError):
                    if is_alive(state.supervisor):
                        os.kill(pid_of(state.supervisor), signal.SIGKILL)


@pytest.fixture(scope="session")
def shared_env(tmp_path_factory, temporal_cli):
    with a_home(tmp_path_factory.mktemp("shared"), temporal_cli) as env:
        yield env


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, shared_env):
    """What `takeback up --json` says of the server that most tests share."""
    return json.loads(Project(tmp_path_factory.mktemp("up"), shared_env).takeback("up", "--json").stdout)


@pytest.fixture
async def client(shared_server):
    return await Client.connect(shared_server["address"])


@pytest.fixture
def unstarted_worker(client):
    """With no worker yet."""
    return PluginWorker(client)


@pytest.fixture
async def plugin_worker(unstarted_worker):
    worker = unstarted_worker.worker()
    running = asyncio.create_task(worker.run())
    await eventually(lambda: worker.is_running or running.done())
    yield unstarted_worker
    await worker.shutdown()
    await running


@pytest.fixture
def project(tmp_path, shared_env):
    return Project(tmp_path / "project", shared_env)


@pytest.fixture
def lone_project(tmp_path, temporal_cli):
    """With a store, a server and a worker of its own, for tests that damage or kill them."""
    with a_home(tmp_path, temporal_cli) as env:
        yield Project(tmp_path / "project", env)


@pytest.fixture
def agent_project(tmp_path, shared_env):
    with closing(AgentProject(tmp_path / "project", shared_env)) as made:
        yield made


@pytest.fixture
def lone_agent_project(tmp_path, temporal_cli):
    with a_home(tmp_path, temporal_cli) as env, closing(AgentProject(tmp_path / "project", env)) as made:
        yield made
