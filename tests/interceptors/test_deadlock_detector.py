"""Temporal discards a workflow task that has stalled, and so the run must not take the interruption for its end."""

from support.workflows import stalling
from takeback.interceptors.telemetry.tracing import EventTracing


async def test_an_interrupted_task_exports_no_failure(unstarted_worker):
    exported = []
    tracing = EventTracing(lambda key, event, link: exported.append(event.type))
    stalling.stalls.clear()
    async with unstarted_worker.worker(workflows=[stalling.Stalling], interceptors=[tracing], max_cached_workflows=9):
        run = await unstarted_worker.begin("Stalling")
        assert await run.result() == "done"
    assert len(stalling.stalls) > 1 and "execution.started" in exported and "execution.failed" not in exported
