"""A query that waits for a worker while its workflow moves on."""

import asyncio
import os
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.api.enums.v1 import EventType, TaskQueueKind
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, RespondWorkflowTaskCompletedRequest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from takeback import RecoveryPlugin, recoverable
from takeback.worker.patches.early_queries import guard_against_early_queries

NAP = 1.5


@recoverable()
@workflow.defn
class Napper:
    replays = 0

    @workflow.run
    async def run(self) -> float:
        Napper.replays += workflow.unsafe.is_replaying()
        await workflow.wait_condition(lambda: hasattr(self, "since"))
        await workflow.sleep(NAP)
        return workflow.time() - self.since

    @workflow.signal
    def nap(self) -> None:
        self.since = workflow.time()

    @workflow.query
    def ping(self) -> None:
        return None


@workflow.defn
class Counter:
    pokes = 0

    @workflow.run
    async def run(self) -> int:
        await workflow.wait_condition(lambda: self.pokes)
        in_the_first_task = self.pokes
        await workflow.wait_condition(lambda: self.pokes == 2)
        return in_the_first_task

    @workflow.signal
    def poke(self) -> None:
        self.pokes += 1

    @workflow.query
    def count(self) -> int:
        return self.pokes


def a_worker(client, queue, way):
    options = {"task_queue": queue, "workflows": [Napper, Counter], "workflow_runner": UnsandboxedWorkflowRunner()}
    options["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)
    if way in ("plugin", "off"):
        return Worker(client, plugins=[RecoveryPlugin("off" if way == "off" else "on")], **options)
    return guard_against_early_queries(Worker(client, **options))


@pytest.mark.parametrize("way", ["home", "plugin", "off"])
async def test_the_workflow_goes_on_by_the_clock_of_its_real_task(client, way):
    """A run that began protected is guarded also by a worker whose plugin is off."""
    id = os.urandom(8).hex()
    async with a_worker(client, id, "plugin" if way == "off" else way):
        run = await client.start_workflow(Napper.run, id=id, task_queue=id, start_signal="nap")
        await run.query(Napper.ping)
    query = asyncio.create_task(run.query(Napper.ping))
    async for event in run.fetch_history_events(wait_new_event=True):
        if event.event_type == EventType.EVENT_TYPE_TIMER_FIRED:
            break
    async with a_worker(client, id, way):
        assert await run.result() >= NAP
        query.cancel()


@pytest.mark.long
async def test_a_task_that_a_frozen_worker_took_leaves_no_trace_in_the_next_worker(client):
    id, service, namespace = os.urandom(8).hex(), client.workflow_service, client.namespace
    sticky = TaskQueue(name=f"{id}-sticky", kind=TaskQueueKind.TASK_QUEUE_KIND_STICKY, normal_name=id)

    def take_a_task(queue):
        poll = PollWorkflowTaskQueueRequest(namespace=namespace, task_queue=queue, identity="frozen")
        return service.poll_workflow_task_queue(poll)

    taking = asyncio.create_task(take_a_task(sticky))
    run = await client.start_workflow(Counter.run, id=id, task_queue=id, task_timeout=timedelta(seconds=8))
    done = RespondWorkflowTaskCompletedRequest(
        namespace=namespace,
        task_token=(await take_a_task(TaskQueue(name=id))).task_token,
        sticky_attributes={"worker_task_queue": sticky, "schedule_to_start_timeout": {"seconds": 3}},
    )
    await service.respond_workflow_task_completed(done)
    query = asyncio.create_task(run.query(Counter.count))
    assert (await taking).HasField("query")
    await run.signal(Counter.poke)
    assert (await take_a_task(sticky)).started_event_id
    await run.signal(Counter.poke)
    async with a_worker(client, id, "home"):
        await query
        assert await run.result() == 2


@pytest.mark.parametrize("way", ["home", "plugin"])
async def test_an_idle_workflow_stays_cached_for_its_queries(client, way):
    id = os.urandom(8).hex()
    async with a_worker(client, id, way):
        run = await client.start_workflow(Napper.run, id=id, task_queue=id)
        await run.query(Napper.ping)
    Napper.replays = 0
    async with a_worker(client, id, way):
        for _ in range(4):
            await run.query(Napper.ping)
    # The query that turns the plugin's guard on has come unseen, and that one run is replayed to be safe.
    assert 1 <= Napper.replays <= (1 if way == "home" else 2)
    await run.terminate()
