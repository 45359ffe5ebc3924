import gc
import json
import os
import re
import shutil
import signal
import sys
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import pytest

from support.coding_agents.agent_project import AgentProject
from support.harness.plugin_worker import PluginWorker, connect
from support.harness.project import Project, environment_for
from support.servers import postgres_versions
from support.servers.temporal_program import through_loader
from support.system import memory_folders
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.process.process_tree import ProcessTree
from takeback.worker.embedded import download

SERVER_FIXTURES = {"temporal_cli", "postgres", "own_server", "s3", "aws", "make_smtp_server", "shops", "endless"}
"""A test that uses one of these, also through another fixture, is marked `server`."""


def pytest_configure():
    gc.set_threshold(50_000)
    # A shell's background job ignores Ctrl-C, and so would each program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    postgres_versions.put_on_path()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the tests' bytecode in spite of PYTHONDONTWRITEBYTECODE, or each worker compiles them all each time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", "-B" in sys.orig_argv)
        return (yield)


def pytest_ignore_collect(collection_path, config):
    """Do not even import a file whose `pytestmark` is left out by `-m "not a and not b"`: some take seconds."""
    terms = config.getoption("markexpr").split(" and ")
    if collection_path.match("test_*.py") and all(re.fullmatch(r"not \w+", term) for term in terms):
        marks = re.findall(r"(?m)^pytestmark = \[?\s*pytest\.mark\.(\w+)", collection_path.read_text())
        if any(f"not {mark}" in terms for mark in marks):
            return True
    return None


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


@pytest.fixture(autouse=True)
def homes_in_memory(request):
    with nullcontext() if request.node.get_closest_marker("on_disk") else memory_folders.during_a_test():
        yield


@pytest.fixture(scope="session")
def temporal_cli(tmp_path_factory):
    return through_loader(download.obtain(print), tmp_path_factory.mktemp("program"))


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
    folder = tmp_path_factory.mktemp("shared")
    with memory_folders.linked_to_memory(folder / "home"), a_home(folder, temporal_cli) as env:
        yield env
        for log in folder.glob("home/services/*.log"):
            shutil.copy(log, folder)  # For a look after a failure.


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, shared_env):
    """What `takeback up --json` says of the server that most tests share."""
    return json.loads(Project(tmp_path_factory.mktemp("up"), shared_env).takeback("up", "--json").stdout)


@pytest.fixture
async def client(shared_server):
    return await connect(shared_server["address"])


@pytest.fixture
def unstarted_worker(client):
    """With no worker yet."""
    return PluginWorker(client)


@pytest.fixture
async def plugin_worker(unstarted_worker, monkeypatch):
    """It asks for `monkeypatch` so that a test's patches still hold in the replay."""
    async with unstarted_worker.replayed_afterwards():
        yield unstarted_worker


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
