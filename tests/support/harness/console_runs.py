"""Real runs for the console's page to show, staged without an event loop of the test's own."""

import json
import uuid
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from temporalio.worker import UnsandboxedWorkflowRunner

from support.harness.console_api import Api
from support.harness.plugin_worker import PluginWorker, connect
from support.harness.project import until
from support.workflows.trips import Trip
from takeback.control.console.tokens import ConsoleUsers
from takeback.store.home import Home

_AGENT = """
echo "$2" >> ../prompts
echo launch >> ../launches
launch=$(grep -c . ../launches)
step() {
  steps=$((steps + 1))
  printf '{"id": "%s", "label": "%s"}' "$$-$steps" "$1" | "$TAKEBACK_HOOK" before || exit 1
  sh -c "$2"
  echo "{\\"id\\": \\"$$-$steps\\"}" | "$TAKEBACK_HOOK" after
}
await() { until [ -e "../$1" ]; do sleep 0.1; done; }
"""
LIMIT, QUESTION = 75, 10


def new_id():
    return f"run-{uuid.uuid4().hex[:12]}"


def start_agent(project, script, prompt="Tidy the notes", program="sh", **supervision):
    """A described agent. Its script has `step LABEL COMMAND`, `await FILE`, and its number in `$launch`."""
    project.beside("agent.sh").write_text(_AGENT + script)
    command = [str(program), str(project.beside("agent.sh")), "{conversation}", "{prompt}"]
    agent = {"command": command, "resume": command, "exitCodes": {"limit": LIMIT, "question": QUESTION}}
    policy = {"agents": {"coder": agent}, "supervision": {"maxRestarts": 0, **supervision}}
    project.beside("policy.json").write_text(json.dumps(policy))
    flags = ["--detach", "--id", run := new_id(), "--policy", project.beside("policy.json")]
    project.takeback("run", *flags, "--agent", "coder", prompt, expect=None)
    return run


def link_for(name, project, api, role="operator"):
    return f"{api.address}#token={ConsoleUsers(Home(project.home)).add(name, role)}"


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def api(shared_server):
    return Api(shared_server["console"])


class Trips:
    """Plugin runs, on a worker in another thread. `support.workflows.trips` has their plans and their world."""

    def __init__(self, portal, plugin_worker, api):
        self._portal, self._desk, self._api, self.world = portal, plugin_worker, api, plugin_worker.world

    def start(self, *plan, id=None):
        run = self._portal.call(partial(self._desk.start, "Trip", *plan, id=id)).id
        until(lambda: self._api.send("api/run", run=run).is_success)
        return run

    def failed(self, *plan, id=None):
        run = self.start(*plan, id=id)
        self._api.view_when(run, lambda view: view["card"])
        return run

    def block(self, call):
        """Returns what lets it go on."""
        return partial(self._portal.call, self.world.block(call).set)

    def signal(self, run, word):
        self._portal.call(self._desk.run(run).handle.signal, "go", word)

    def query(self, run, name):
        return self._portal.call(self._desk.run(run).handle.query, name)

    def result(self, run):
        return self._portal.call(self._desk.run(run).result)

    def terminate(self, run):
        self._portal.call(self._desk.run(run).handle.terminate)

    def events(self, run):
        return self._portal.call(self._desk.run(run).events)


@pytest.fixture
def trips(shared_server, api):
    with start_blocking_portal() as portal:
        plugin_worker = PluginWorker(portal.call(connect, shared_server["address"]))
        options = {"workflows": [Trip], "max_cached_workflows": 100, "workflow_runner": UnsandboxedWorkflowRunner()}
        with portal.wrap_async_context_manager(portal.call(partial(plugin_worker.worker, **options))):
            yield Trips(portal, plugin_worker, api)
            for gate in plugin_worker.world.gates.values():
                portal.call(gate.set)
