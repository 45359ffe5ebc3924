"""The manual's table of what a run costs on Temporal Cloud is what real histories hold."""

import re
from pathlib import Path

from support.harness.plugin_worker import eventually
from takeback.activities import plugin_activities
from takeback.contract import names

MANUAL = Path(__file__).parents[2] / "docs" / "finished-runs.md"
PRICES = {
    "activity_task_scheduled": 1,
    "timer_started": 1,
    "workflow_execution_signaled": 1,
    "workflow_execution_update_accepted": 1,
    "start_child_workflow_execution_initiated": 2,
}


def billed_in(history):
    """By Temporal Cloud's rules. Queries and heartbeats leave no event."""
    total, tasks_with_markers = 0, set()
    for event in history.events:
        kind = event.WhichOneof("attributes")
        fields = getattr(event, kind)
        kind = kind.removesuffix("_event_attributes")
        if kind == "workflow_execution_started":
            total += not fields.HasField("parent_workflow_execution")
        elif kind == "marker_recorded":
            tasks_with_markers.add(fields.workflow_task_completed_event_id)
        elif kind == "upsert_workflow_search_attributes":
            total += list(fields.search_attributes.indexed_fields) != ["TemporalChangeVersion"]
        total += PRICES.get(kind, 0)
    return total + len(tasks_with_markers)


async def test_the_manual_says_what_a_run_is_billed(unstarted_worker, monkeypatch):
    monkeypatch.setattr(plugin_activities, "_LOCAL_WAIT", 60)  # A slow machine would be billed for asking again.
    served, client, counted = unstarted_worker, unstarted_worker.client, {}

    async def billed(*ids):
        return sum([billed_in(await client.get_workflow_handle(id).fetch_history()) for id in ids])

    async def finished(*plan):
        run = await served.start("Trip", *plan)
        await run.result()
        return run

    async with served.worker(plugin=None, max_cached_workflows=10):
        bare = await billed((await finished("book a")).id)
    async with served.worker(max_cached_workflows=10):
        run = await finished("book a")
        counted["a workflow that finishes"] = await billed(run.id) - bare
        counted["each declared step"] = await billed((await finished("book b", "book c")).id) - await billed(run.id) - 1
        await run.status()
        keeper, claim = names.keeper_id(run.id), names.claim_id((await run.handle.describe()).run_id)

        async def has_its_timer():
            events = (await client.get_workflow_handle(keeper).fetch_history()).events
            return any(event.HasField("timer_started_event_attributes") for event in events)

        await eventually(has_its_timer)
        counted["the first request, which starts the keeper"] = started = await billed(keeper, claim)
        await run.do("rollback")
        counted["a rollback, besides one for each compensation"] = await billed(keeper, claim) - started - 1
    rows = dict(re.findall(r"(?m)^\| (.+?) \| (\d+) \|", MANUAL.read_text()))
    assert {what: int(number) for what, number in rows.items()} == counted
