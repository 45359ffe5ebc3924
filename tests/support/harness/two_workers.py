"""Two workers with the plugin, in processes that share no disk, on a cluster, and an operator with a third home.

    from support.harness.two_workers import two_workers  # noqa: F401

    async def test_a_charge_is_refunded_by_the_other_worker(two_workers, tmp_path):
        pair = await two_workers("support.workflows.orders", start="a", store=tmp_path / "store")
        run = await pair.begin("Order", 20)
        await run.result()
        await pair.move_to(pair.b)
        pair.cli.takeback("rollback", "--run", run.id)
        assert pair.ran(run.id) == [("a", "charge"), ("b", "refund")]

Workers import the module by its name, so it cannot be a test's own. They serve its `WORKFLOWS` and `ACTIVITIES`, or
else all that it holds. Its activities find their worker's name in the variable `WORKER_NAME`.
"""

import asyncio
import base64
import importlib
import json
import multiprocessing
import os
import pickle
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.converter import DataConverter
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from support.harness import warm_process
from support.harness.plugin_worker import Started, connect, eventually, sandbox
from support.harness.project import Project, environment_for
from support.servers.own_codec import CodecServer, Scrambling
from support.servers.temporal_cluster import TemporalCluster
from takeback import Operator, RecoveryPlugin
from takeback.worker.connection.encryption import encrypted
from takeback.worker.connection.keys import KEY_VARIABLE, Keys

_CLUSTER = pytest.StashKey[TemporalCluster]()


@pytest.fixture
def two_workers(request, tmp_path, tmp_path_factory, temporal_cli):
    """Await it with the workflows' module and `WorkerPair`'s options. `start` names the workers that start now.

    `retention=timedelta(…)` gives the pair a namespace of its own.
    """
    stash, pairs = request.config.stash, []
    if _CLUSTER not in stash:  # A session's fixture would be set up again for each file that imports it.
        stash[_CLUSTER] = TemporalCluster(temporal_cli, tmp_path_factory.mktemp("cluster"))
        request.config.add_cleanup(stash[_CLUSTER].close)

    async def make(module, *, start="ab", retention=None, **options):
        address, namespace = stash[_CLUSTER].address, await stash[_CLUSTER].namespace(retention)
        pair = WorkerPair(tmp_path / f"pair-{len(pairs)}", temporal_cli, address, namespace, module, **options)
        pair.cluster = stash[_CLUSTER]
        pairs.append(pair)
        await pair.connect()
        await asyncio.gather(*(getattr(pair, name).start() for name in start))
        return pair

    yield make
    for pair in pairs:
        pair.close()


class WorkerPair:
    """The workers `a` and `b`, the operator's `cli` and `operator`, and a `client`.

    `codec` is "own" for a codec of the team's, which commands reach through a codec server, or "key" for takeback's
    encryption. `env` is for the workers alone, and `worker` has options for `Worker`. The rest is for the plugin.
    """

    def __init__(
        self, folder, temporal_cli, address, namespace, module, *, codec=None, env=None, worker=None, **plugin
    ):
        assert codec in (None, "own", "key")
        self.folder, self.queue = folder, f"queue-{uuid.uuid4().hex}"
        self.module, self.codec = getattr(module, "__name__", module), codec
        self.plugin_options, self.worker_options = plugin, worker or {}
        self._temporal_cli = temporal_cli
        self._common = {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": namespace}
        if codec == "key":
            self._common[KEY_VARIABLE] = base64.b64encode(os.urandom(32)).decode()
        self.a, self.b = (WorkerProcess(self, name, env or {}) for name in "ab")
        self.cli = Project(folder / "operator" / "work", self.environment("operator"))
        self._codec_server = CodecServer(Scrambling()) if codec == "own" else None
        if self._codec_server:
            self.cli.env["TEMPORAL_CODEC_ENDPOINT"] = self._codec_server.url
        self.steps_file = folder / "steps"
        self.steps_file.touch()

    def environment(self, name):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        env = environment_for(self.folder / name, self._temporal_cli)
        env = {key: it for key, it in env.items() if not key.startswith("AWS_") and not key.lower().endswith("_proxy")}
        return env | self._common | {"AWS_EC2_METADATA_DISABLED": "true"}

    async def connect(self):
        converter = _converter(self.codec)
        if self.codec == "key":
            converter = encrypted(converter, Keys.configured(self._common))
        self.client = await _connect(self._common, data_converter=converter)
        self.operator = Operator(self.client, home=self.cli.home)

    async def begin(self, name, *args, id=None, **options):
        id = id or f"run-{uuid.uuid4().hex[:12]}"
        await self.client.start_workflow(name, args=args, id=id, task_queue=self.queue, **options)
        return self.run(id)

    def run(self, id):
        return Started(self, id)

    async def move_to(self, worker):
        """Only this worker runs from now on, and the other's disk is gone."""
        (self.b if worker is self.a else self.a).wipe()
        await worker.start()

    def ran(self, id=None):
        """The worker and the name of each attempt that has begun, of the module's activities and compensations."""
        attempts = map(json.loads, self.steps_file.read_text().split("\n")[:-1])
        return [(worker, name) for worker, name, workflow in attempts if id is None or id in workflow.split("/", 1)]

    def close(self):
        for worker in (self.a, self.b):
            worker.stop()
            print(f"--- worker {worker.name}\n{worker.log()}")  # Shown if the test has failed.
        self.cli.takeback("down")
        if self._codec_server:
            self._codec_server.close()


class WorkerProcess:
    """Its `disk` holds its TAKEBACK_HOME (`home`), its HOME and its working folder."""

    def __init__(self, pair, name, env):
        self.name, self.disk, self._pair, self._process = name, pair.folder / name, pair, None
        self.env = pair.environment(name) | {"WORKER_NAME": name} | {key: str(it) for key, it in env.items()}
        self.home, self._log = Path(self.env["TAKEBACK_HOME"]), pair.folder / f"{name}.log"
        self._log.touch()

    @property
    def pid(self):
        """None unless it runs."""
        return self._process.pid if self._process and self._process.is_alive() else None

    def log(self):
        """What it and those that it has replaced have printed."""
        return self._log.read_text()

    async def start(self):
        """With the pair's module and options as they are now, and `env`. Nothing happens if it runs."""
        if self.pid:
            return
        pair, ready = self._pair, self._log.with_suffix(".ready")
        ready.unlink(missing_ok=True)
        for name in ("user", "work"):
            (self.disk / name).mkdir(parents=True, exist_ok=True)
        options = pair.plugin_options, {"task_queue": pair.queue, **pair.worker_options}
        orders = pickle.dumps((pair.module, pair.codec, *options, pair.steps_file, ready))
        self._process = warm_process.start(_become, self.env, self.disk / "work", self._log, orders)
        await eventually(lambda: ready.exists() or not self.pid)
        assert self.pid, self.log()

    def stop(self):
        """With SIGKILL. Its disk stays."""
        if self._process:
            self._process.kill()
            self._process.join()

    def wipe(self):
        """Stop it, and lose its disk."""
        self.stop()
        if self.disk.exists():
            shutil.rmtree(self.disk)

    async def replace(self):
        """By an empty one of the same name."""
        self.wipe()
        await self.start()


def _converter(codec):
    return replace(DataConverter.default, payload_codec=Scrambling() if codec == "own" else None)


async def _connect(env, **options):
    return await connect(env["TEMPORAL_ADDRESS"], namespace=env["TEMPORAL_NAMESPACE"], **options)


def _become(env, cwd, log, orders):
    for number in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    asyncio.run(_serve(*pickle.loads(orders)))  # Unpickled only now, since that imports what may read the variables.


async def _serve(module, codec, plugin_options, worker_options, steps_file, ready):
    held = vars(importlib.import_module(module))

    def listed(name, mark):
        return held[name] if name in held else list({each: None for each in held.values() if _has(each, mark)})

    client = await _connect(os.environ, data_converter=_converter(codec), plugins=[RecoveryPlugin(**plugin_options)])
    defaults = {
        "workflows": listed("WORKFLOWS", "__temporal_workflow_definition"),
        "activities": listed("ACTIVITIES", "__temporal_activity_definition"),
        "activity_executor": ThreadPoolExecutor(100),
        "workflow_runner": sandbox(),
        "identity": os.environ["WORKER_NAME"],
        "sticky_queue_schedule_to_start_timeout": timedelta(seconds=1),
        # Or a heartbeat is held back for four fifths of its timeout, and a busy machine misses the rest.
        "max_heartbeat_throttle_interval": timedelta(seconds=0.5),
    }
    interceptors = [_Witnessing(steps_file), *worker_options.pop("interceptors", ())]
    worker = Worker(client, interceptors=interceptors, **defaults | worker_options)
    running = asyncio.create_task(worker.run())
    await eventually(lambda: worker.is_running or running.done())
    if not running.done():
        ready.touch()
    while multiprocessing.parent_process().is_alive():  # It must not outlive tests that were killed.
        if (await asyncio.wait([running], timeout=1))[0]:
            return running.result()
    os._exit(1)


def _has(value, mark):
    return callable(value) and mark in getattr(value, "__dict__", ())


class _Witnessing(Interceptor):
    def __init__(self, steps_file):
        self._steps_file = steps_file

    def intercept_activity(self, next):
        steps_file = self._steps_file

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                info = activity.info()
                if not info.activity_type.startswith("takeback."):
                    with steps_file.open("a") as file:
                        file.write(json.dumps([os.environ["WORKER_NAME"], info.activity_type, info.workflow_id]) + "\n")
                return await self.next.execute_activity(input)

        return Inbound(next)
