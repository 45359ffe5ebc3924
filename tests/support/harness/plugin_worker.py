"""A user's worker with the plugin, in the test's own process, and an operator beside it."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager

import pytest
from temporalio.client import Client, WorkflowFailureError, WorkflowHistory
from temporalio.service import GrpcCompression
from temporalio.worker import Interceptor, Replayer, Worker, WorkflowInboundInterceptor
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from support.workflows.trips import WORKFLOWS, World
from takeback import Operator, RecoveryPlugin, TakebackError


async def eventually(condition, timeout=60, pause=0.03):
    """Wait for a condition, async or not, and return its value."""
    started = time.monotonic()
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        waited = time.monotonic() - started
        assert waited < timeout, "the condition never came true"
        await asyncio.sleep(min(0.3, pause + waited / 4))  # Asking takes CPU from what is waited for.


async def connect(address, **options):
    """A client that does not compress: on loopback that only takes CPU."""
    return await Client.connect(address, grpc_compression=GrpcCompression.NONE, **options)


def sandbox():
    """Still a sandbox, but one that does not import the tests' modules again for each replay."""
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("support"))


class Started:
    def __init__(self, plugin_worker, id):
        self.id, self.operator, self.handle = id, plugin_worker.operator, plugin_worker.client.get_workflow_handle(id)
        self.first = self.handle

    async def status(self):
        return await self.operator.status(self.id)

    async def when(self, condition):
        async def check():
            try:
                return condition(status := await self.status()) and status
            except TakebackError as error:
                assert error.code == "unknown_run", error

        return await eventually(check, pause=0.06)

    async def held(self):
        return await self.when(lambda status: status["needsPerson"] and status["state"] == "escalated")

    async def send(self, command, **fields):
        return await self.operator.request(self.id, command, fields)

    async def do(self, command, **fields):
        """Returns the payload of the confirmation."""
        reply = await self.send(command, **fields)
        return (await self.operator.outcome(self.id, reply["eventId"]))["payload"]

    async def refusal(self, command, **fields):
        with pytest.raises(TakebackError) as refused:
            await self.send(command, **fields)
        return refused.value

    async def tick_all(self):
        await self.do("takeover")
        for item in (await self.status())["openItems"]:
            await self.send("handle", id=item)

    async def hand_back(self, **fields):
        await self.tick_all()
        return await self.do("hand_back", **fields)

    async def actions(self):
        return [(action["label"], action["status"]) for action in (await self.status())["actions"]]

    async def events(self):
        return await self.operator.events(self.id)

    async def result(self):
        return await asyncio.wait_for(self.handle.result(), 60)

    async def failure(self):
        with pytest.raises(WorkflowFailureError) as failed:
            await self.result()
        return failed.value.cause


class PluginWorker:
    def __init__(self, client):
        self.client, self.operator, self.world = client, Operator(client), World()
        self.queue = f"queue-{uuid.uuid4().hex}"

    def worker(self, plugin=True, workflows=WORKFLOWS, **options):
        """The workflow cache is off, so that every task replays the history."""
        options = {
            "max_cached_workflows": 0,
            "workflow_runner": sandbox(),
            "activities": self.world.activities,
            **options,
        }
        plugins = [RecoveryPlugin() if plugin is True else plugin] if plugin else []
        return Worker(self.client, task_queue=self.queue, workflows=workflows, plugins=plugins, **options)

    @asynccontextmanager
    async def replayed_afterwards(self, plugin=True, workflows=WORKFLOWS, **options):
        """A running worker with the cache on, which takes half the CPU. In the end, all that it has run must replay."""
        served = _Served()
        worker = self.worker(plugin, workflows, max_cached_workflows=100, interceptors=[served], **options)
        running = asyncio.create_task(worker.run())
        await eventually(lambda: worker.is_running or running.done())
        try:
            yield
        finally:
            await worker.shutdown()
            await running
        await _replayer(plugin, workflows).replay_workflows(served.histories(self.client))

    async def start(self, name, *plan, id=None, **options):
        id = id or f"run-{uuid.uuid4().hex[:12]}"
        await self.client.start_workflow(name, list(plan), id=id, task_queue=self.queue, **options)
        return Started(self, id)

    async def begin(self, name, *args, **options):
        """For a workflow that takes no plan."""
        id = f"run-{uuid.uuid4().hex[:12]}"
        await self.client.start_workflow(name, args=args, id=id, task_queue=self.queue, **options)
        return Started(self, id)

    def run(self, id):
        return Started(self, id)

    async def called(self, call, times=1):
        await eventually(lambda: self.world.log.count(call) >= times)


class _Served(Interceptor):
    """Notes each execution that a worker runs."""

    def __init__(self):
        self._executions = set()

    def workflow_interceptor_class(self, input):
        executions = self._executions

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                executions.add((outbound.info().workflow_id, outbound.info().run_id))
                super().init(outbound)

        return Inbound

    async def histories(self, client):
        """Each as far as its workflow tasks have been completed."""
        for id, run_id in self._executions:
            events = (await client.get_workflow_handle(id, run_id=run_id).fetch_history()).events
            kinds = [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in events]
            if done := [at for at, kind in enumerate(kinds) if kind == "workflow_task_completed"]:
                next_task = [*kinds, "workflow_task_scheduled"].index("workflow_task_scheduled", done[-1])
                yield WorkflowHistory(id, events[:next_task])


def _replayer(plugin, workflows):
    plugins = [RecoveryPlugin() if plugin is True else plugin] if plugin else []
    return Replayer(workflows=workflows, plugins=plugins, workflow_runner=sandbox())


async def replay(history, plugin=True, workflows=WORKFLOWS):
    await _replayer(plugin, workflows).replay_workflow(history)


async def chain(client, id):
    """The histories of a workflow id, newest first."""
    histories, run_id = [], None
    while run_id != "":
        histories.append(await client.get_workflow_handle(id, run_id=run_id).fetch_history())
        run_id = histories[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return histories


def history_bytes(address, run):
    async def read():
        histories = await chain(await connect(address), run)
        return b"".join(event.SerializeToString() for history in histories for event in history.events)

    return asyncio.run(read()).decode("latin-1")
