"""The processes under test, in a folder of their own, and a service manager that brings them back."""

import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig

import takeback
from chaos.disks import Disk
from chaos.relay import Relay
from support.checks.trees import write
from support.harness.project import environment_for
from support.harness.team import aws_environment
from support.servers.s3 import BUCKET, S3
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import identify, is_alive, own_id, pid_of
from takeback.supervision.process.process_tree import ProcessTree
from takeback.worker.daemons import Daemon
from takeback.worker.embedded import download
from takeback.worker.embedded.server import EmbeddedServer

SOURCES = os.pathsep.join([str(Path(takeback.__file__).parent.parent), str(Path(__file__).parent.parent)])
"""So that every process runs the takeback that this one does."""
PROGRAM = [sys.executable, "-m", "chaos.agent"]
_WARM = [
    "takeback.control.cli.main",
    "takeback.control.client.local",
    "takeback.control.runs.start",
    "takeback.control.runs.attach",
    "takeback.control.operations.revert",
    "takeback.effects.http.tracking",
    "takeback.effects.mail.sending",
    "takeback.effects.revert.travelling_recorder",
    "httpcore",
    "takeback.effects.sql.sqlite.connection.tracked",
    "takeback.worker.serve",
    "takeback.worker.observability.span_sender",
    "takeback.worker.plugin.plugin",
    "takeback.contract.policy.loading",
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "rich.progress",
    "botocore.session",
    "chaos.errand",
    "chaos.rig",
]
_POLICY = """
[http]
allow_hosts = ["127.0.0.1"]

[supervision]
restart_backoff = "100ms"

[agents.claude]
command = {program}
"""


_OWN_SETTINGS = """
[store]
retention = "1s"
"""
_TEAM_SETTINGS = """url = "s3://{bucket}/chaos"
region = "us-east-1"
endpoint = "{endpoint}"

[supervision]
lease = "{lease}s"
"""
LEASE = 8
PLUGIN = "plugin's worker"
PLUGIN_WORKERS = 3


def _cli(*arguments):
    from takeback.control.cli.main import main

    sys.argv = ["takeback", *arguments]
    main()


def _errands(*arguments):
    from chaos.errand import work

    work(*arguments)


def _become(function, arguments, env, cwd, outputs):
    """Forked from a process that has done the imports, which would take longer than many of these lives."""
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    function(*arguments)


class Machine:
    """A home, with a worker."""

    def __init__(self, name, folder, disk, env, settings=""):
        self.name, self.home, self.is_lost = name, Home(disk.path / name), False
        self.env = env | {"HOME": str(folder / f"user-{name}"), "TAKEBACK_HOME": str(self.home.path)}
        write(Path(self.env["HOME"]), {".config/takeback/takeback.toml": _OWN_SETTINGS + settings})

    @property
    def worker(self):
        """On record is also one that a command has started, having found none."""
        records = [Daemon(record).facts.get("process") for record in self.home.services.glob("worker*.json")]
        return next(filter(is_alive, records), None)

    def runs(self):
        return [StoredRun(self.home, each.name) for each in (self.home.path / "store" / "runs").glob("[0-9a-f]*")]

    def launches(self):
        """Each run whose launch has not ended, with the head of its log."""
        for run in self.runs():
            with suppress(TakebackError, OSError):
                if (state := run.log.state()).phase != "ended":
                    yield run.spec.run_id, run, state

    def die(self):
        send(self.worker, signal.SIGKILL)
        for _, run, state in self.launches():
            if is_alive(state.supervisor) or is_alive(state.process):
                members = [identify(each.pid) for each in ProcessTree(run.key, state).members() if self._owns(each)]
                for process in (state.supervisor, state.guard, *members):
                    send(process, signal.SIGKILL)

    def _owns(self, process):
        """A run that has moved has the same mark on both its machines."""
        with suppress(psutil.Error):
            return process.environ().get("TAKEBACK_HOME") == str(self.home.path)


class PluginMachine:
    """Where one of the plugin's workers runs. It shares no disk with the others, but for their store."""

    def __init__(self, name, disk, env):
        self.name, self.folder, self.is_lost = name, disk.path / name, False
        self.env = env | {"HOME": str(self.folder), "TAKEBACK_HOME": str(self.folder / "home")}


class Rig:
    def __init__(self, folder, world, plugin_only):
        self._plugin_only = plugin_only
        self.folder, self.relay, self._world = folder, Relay(), world
        self.store, self.workspaces = Disk(folder / "homes"), Disk(folder / "workspaces")
        self.policy = folder / "policy.toml"
        self.policy.write_text(_POLICY.format(program=json.dumps(PROGRAM)) + world.post.table())
        self.machines, self.team, self.plugin_machines = [], [], []
        self._server = EmbeddedServer(Home(folder / "temporal"))
        self._forks = multiprocessing.get_context("forkserver")
        self._children, self._keepers, self._s3 = {}, [], None

    async def start(self):
        await self.relay.listen()
        env = environment_for(self.folder, download.obtain(print)) | self._world.collector.env
        env = {name: it for name, it in env.items() if not (name.startswith("AWS_") or name.lower().endswith("_proxy"))}
        env |= {**aws_environment(self.folder), "PYTHONPATH": SOURCES}
        os.environ.clear()
        os.environ.update(env)
        self._forks.set_forkserver_preload(_WARM)

        on_cluster = env | {"TEMPORAL_ADDRESS": self.relay.address}
        self.plugin_machines = [
            PluginMachine(f"plugin-{each}", self.store, on_cluster) for each in range(PLUGIN_WORKERS)
        ]
        (self.store.path / "steps").mkdir()
        if not self._plugin_only:
            await self._add_homes(env, on_cluster)

        await self._revive_server()
        quiet = Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)
        self.client = await Client.connect(self.relay.address, runtime=quiet)
        revivers = [self._revive_server, *(partial(self._revive, each) for each in self.machines)]
        revivers += [partial(self._revive_plugin, each) for each in self.plugin_machines]
        self._keepers = [asyncio.create_task(self._keep(revive)) for revive in revivers]

    async def _add_homes(self, env, on_cluster):
        self._s3 = await asyncio.to_thread(S3, self.folder / "s3")
        self.alone = Machine("alone", self.folder, self.store, env)
        # It takes the relay for its embedded server, so that its connection can be cut too.
        port = int(self.relay.address.rpartition(":")[2])
        EmbeddedServer(self.alone.home).daemon.note(process=own_id(), ready=True, port=port, protection="namespace")
        EmbeddedServer(self.alone.home).database.touch()
        shared = _TEAM_SETTINGS.format(bucket=BUCKET, endpoint=self._s3.endpoint, lease=LEASE)
        self.team = [Machine(name, self.folder, self.store, on_cluster, shared) for name in ("east", "west")]
        self.machines = [self.alone, *self.team]

    @property
    def server(self):
        return self._server.daemon.facts["process"] if self._server.is_ready else None

    def worker_of(self, plugin_machine):
        return self._child(plugin_machine.name)

    async def replace(self, plugin_machine):
        """Kill its worker, and take away its disk before the next one starts."""
        plugin_machine.is_lost = True
        try:
            while send(self.worker_of(plugin_machine), signal.SIGKILL):
                await asyncio.sleep(0.02)
            shutil.rmtree(plugin_machine.folder, ignore_errors=True)
        finally:
            plugin_machine.is_lost = False

    def _child(self, name):
        return (
            identify(self._children[name].pid) if name in self._children and self._children[name].is_alive() else None
        )

    async def takeback(self, machine, *arguments, cwd=None, env=None):
        """Its exit status, its output and its errors."""
        with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as errors:
            process = self._fork(_cli, arguments, machine.env | (env or {}), cwd, (output.name, errors.name))
            try:
                while process.is_alive():
                    await asyncio.sleep(0.05)
            finally:
                process.kill()
            return process.exitcode, output.read(), errors.read()

    def _fork(self, function, arguments, env, cwd, outputs):
        orders = (function, [*map(str, arguments)], env, cwd or self.folder, outputs)
        process = self._forks.Process(target=_become, args=orders)
        process.start()
        return process

    async def _keep(self, revive):
        while True:
            with suppress(TakebackError, OSError):
                await revive()
            await asyncio.sleep(0.25)

    async def _revive_server(self):
        if not self.server:
            self._server.spawn(print)
            self.relay.target = self._server.daemon.facts["port"]
            await self._server.wait_until_ready()

    async def _revive(self, machine):
        if not (machine.is_lost or self._child(machine.name) or machine.worker) and self.server:
            log = self.folder / f"worker-{machine.name}.log"
            self._children[machine.name] = self._fork(_cli, ["worker"], machine.env, None, (log, log))
            await asyncio.sleep(0.5)

    async def _revive_plugin(self, machine):
        if not (machine.is_lost or self.worker_of(machine)) and self.server:
            machine.folder.mkdir(exist_ok=True)
            log, arguments = self.folder / f"worker-{machine.name}.log", (self.policy, self.store.path / "steps")
            self._children[machine.name] = self._fork(
                _errands, (self.relay.address, *arguments), machine.env, machine.folder, (log, log)
            )
            await asyncio.sleep(0.5)

    def close(self):
        """Ends all that it has started, and all that those have."""
        for keeper in self._keepers:
            keeper.cancel()
        for process in (*map(self._child, self._children), self._server.daemon.facts.get("process")):
            send(process, signal.SIGKILL)
        for machine in self.machines:
            machine.die()
        if self._s3:
            self._s3.close()
        self.relay.close()
        self.store.close()
        self.workspaces.close()


def send(process, number):
    """Whether it was there to get the signal. A process is its pid with its start time, so no stranger can."""
    with suppress(ProcessLookupError):
        if is_alive(process):
            os.kill(pid_of(process), number)
            return True
    return False
