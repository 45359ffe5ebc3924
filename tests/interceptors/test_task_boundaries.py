"""A request is decided alike by a worker that meets the run for the first time, and by each that replays it later."""

from support.harness.plugin_worker import eventually, replay
from support.harness.two_workers import two_workers  # noqa: F401
from support.workflows import planned_orders
from support.workflows.planned_orders import Ledger


async def test_a_request_is_not_taken_for_earlier_than_the_end_of_a_step(two_workers, tmp_path):  # noqa: F811
    ledger = Ledger(tmp_path)
    pair = await two_workers(planned_orders, start="a", env={"LEDGER": tmp_path})
    ledger.set("slow")
    run = await pair.begin("Order", ["charge 1", "wait", "sleep 1"])

    async def has_taken(attributes):
        kinds = [event.WhichOneof("attributes") for event in (await run.handle.fetch_history()).events]
        return attributes in kinds and "workflow_task_completed_event_attributes" in kinds[kinds.index(attributes) :]

    # Two workflow tasks in a row in which the code has nothing to say.
    await eventually(lambda: pair.ran())
    await run.handle.signal("nudge")
    await eventually(lambda: has_taken("workflow_execution_signaled_event_attributes"))
    ledger.set("slow", False)
    await eventually(lambda: has_taken("activity_task_completed_event_attributes"))
    await pair.move_to(pair.b)

    for command in ("takeover", "hand_back"):  # Not by the operator, whose query would have the worker load the run.
        assert (await run.handle.execute_update(f"recovery.{command}", {}))["accepted"]
    await run.handle.signal("go")
    await run.result()
    await replay(await run.handle.fetch_history(), workflows=planned_orders.WORKFLOWS)
