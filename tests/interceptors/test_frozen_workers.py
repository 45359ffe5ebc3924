"""A worker goes on after a pause in which Temporal has given up on what it was doing."""

import asyncio

from support.harness.plugin_worker import eventually
from support.workflows import stalling
from takeback.interceptors.activity import ActivityInbound
from takeback.interceptors.telemetry.tracing import EventTracing


async def test_an_interrupted_task_exports_no_failure(unstarted_worker):
    exported = []
    tracing = EventTracing(lambda key, event, link: exported.append(event.type))
    stalling.stalls.clear()
    async with unstarted_worker.worker(workflows=[stalling.Stalling], interceptors=[tracing], max_cached_workflows=9):
        run = await unstarted_worker.begin("Stalling")
        assert await run.result() == "done"
    assert len(stalling.stalls) > 1 and "execution.started" in exported and "execution.failed" not in exported


async def test_a_step_that_has_timed_out_meanwhile_does_not_begin_in_a_takeover(unstarted_worker, monkeypatch):
    frozen, thawed, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
    execute = ActivityInbound.execute_activity

    async def after_a_pause(self, input):
        if input.fn is not stalling.send:
            return await execute(self, input)
        frozen.set()
        await thawed.wait()
        try:
            return await execute(self, input)
        finally:
            ended.set()

    monkeypatch.setattr(ActivityInbound, "execute_activity", after_a_pause)
    async with unstarted_worker.worker(workflows=[stalling.Sending], activities=[stalling.send]):
        run = await unstarted_worker.begin("Sending")
        await run.held()
        await run.do("takeover")
        thawed.set()
        await eventually(lambda: ended.is_set() or not frozen.is_set())  # A busy worker may never have got it.
    assert not stalling.sent
