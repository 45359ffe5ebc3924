"""A run's workflow ends while an activity of its own is still out."""

import asyncio
import os

from temporalio import activity
from temporalio.api.enums.v1 import EventType
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from takeback.contract import names
from takeback.worker.workers import sandbox
from takeback.workflows.run import RunWorkflow


async def test_a_close_that_cannot_be_stored_does_not_wait_for_the_log_to_grow(client):
    watching, over = asyncio.Event(), asyncio.Event()

    @activity.defn(name=names.WATCH_ACTIVITY)
    async def watch(request: dict) -> dict:
        watching.set()
        while not over.is_set():
            activity.heartbeat()
            await asyncio.sleep(0.05)
        return {"batches": []}

    @activity.defn(name=names.STOP_ACTIVITY)
    async def stop(request: dict) -> dict:
        return {"batches": []}

    @activity.defn(name=names.CLOSE_ACTIVITY)
    async def close(request: dict) -> dict:
        raise ApplicationError("The disk is full.", type="disk_full", non_retryable=True)

    id, activities = os.urandom(16).hex(), [watch, stop, close]
    async with Worker(client, task_queue=id, workflows=[RunWorkflow], activities=activities, workflow_runner=sandbox()):
        start = {"setup": {"runId": id, "key": id, "label": "idle"}}
        run = await client.start_workflow(names.RUN_WORKFLOW, start, id=id, task_queue=id)
        await watching.wait()
        try:
            await run.execute_update(names.handler("cancel"))
            await run.signal(names.handler("close"))
            async for event in run.fetch_history_events(wait_new_event=True):
                assert event.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED
        finally:
            over.set()
    assert (await run.result())["closed"]
