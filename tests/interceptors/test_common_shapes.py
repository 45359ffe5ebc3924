"""What people's workflows rely on keeps holding with the plugin, also when they start again."""

import asyncio

import pytest
from temporalio.client import WorkflowUpdateFailedError

from support.harness.plugin_worker import eventually
from support.workflows import common_shapes, trips
from support.workflows.common_shapes import Guest, guests, ledger


def worker_of(plugin_worker):
    ledger.clear()
    options = {
        "workflows": [*common_shapes.WORKFLOWS, trips.Trip],
        "activities": [*common_shapes.ACTIVITIES, *plugin_worker.world.activities],
    }
    return plugin_worker.worker(max_cached_workflows=20, **options)


@pytest.fixture
async def plugin_worker(unstarted_worker):
    worker = worker_of(unstarted_worker)
    running = asyncio.create_task(worker.run())
    await eventually(lambda: worker.is_running or running.done())
    yield unstarted_worker
    await worker.shutdown()


async def settled(run, actions):
    return await run.when(lambda status: status["actionCount"] == actions and not status["inFlight"])


async def test_no_signal_is_lost_as_a_workflow_ends_and_the_last_run_can_be_undone(plugin_worker):
    id, hotels = f"drain-{plugin_worker.queue}", [f"h{number:02}" for number in range(10)]
    for hotel in hotels:  # Each comes just as the run that took the last is about to end.
        await plugin_worker.client.start_workflow(
            "Drain", id=id, task_queue=plugin_worker.queue, start_signal="add", start_signal_args=[hotel]
        )
        await plugin_worker.called(f"book {hotel}")
    run = plugin_worker.run(id)
    await run.result()
    assert plugin_worker.world.booked == hotels
    await run.do("rollback")
    assert plugin_worker.world.booked == hotels[: -len(plugin_worker.world.calls)] and plugin_worker.world.calls


async def test_validators_and_queries_see_what_came_before_them_from_the_first_task(unstarted_worker):
    plugin_worker = unstarted_worker
    run = await plugin_worker.begin("Till")
    paying = asyncio.gather(*(run.handle.execute_update("pay") for _ in range(2)), return_exceptions=True)
    asking = asyncio.ensure_future(run.handle.query("opened"))
    async with worker_of(plugin_worker):
        assert await asking
        assert sorted(isinstance(outcome, WorkflowUpdateFailedError) for outcome in await paying) == [False, True]
    assert plugin_worker.world.booked == ["table"]


async def test_messages_come_again_typed_and_validated_and_the_constructor_draws_the_same_ids(plugin_worker):
    run = await plugin_worker.begin("Till")
    await settled(run, 1)
    await run.handle.signal("seat", Guest("ada"))
    await run.handle.execute_update("pay")
    await run.handle.execute_update("tip")
    await run.do("rollback")
    await run.do("resume")
    await run.handle.signal("end")
    assert (await run.result(), len(plugin_worker.world.mails), plugin_worker.world.booked) == (["ada"], 1, [])


async def test_a_signal_that_came_after_a_timer_comes_after_it_again(plugin_worker):
    run = await plugin_worker.begin("Approval")
    await settled(run, 2)
    await run.handle.signal("approve")
    await run.do("undo")
    await run.do("resume")
    await run.handle.signal("end")
    await run.result()
    assert (plugin_worker.world.mails, plugin_worker.world.booked) == ([], ["later", "refusal"])


async def test_code_that_takes_another_way_than_the_one_that_stands_is_held(plugin_worker):
    run = await plugin_worker.begin("Fickle")
    await settled(run, 2)
    await run.do("undo")
    await run.do("resume")
    assert ("another way" in (await run.held())["failure"]["message"], plugin_worker.world.mails) == (True, [])
    await run.do("retry", force=True, reason="it is right")
    await run.handle.signal("end")
    await run.result()
    assert plugin_worker.world.mails == ["second thoughts"]


async def test_a_new_call_in_a_loop_does_not_make_the_old_ones_repeat(plugin_worker):
    guests[:] = ["ann", "bob"]
    run = await plugin_worker.begin("Party")
    await settled(run, 4)
    await run.do("rollback")
    guests.insert(0, "new")
    await run.do("resume")
    await run.when(lambda status: status["failure"])
    await run.do("retry", force=True, reason="a new guest")
    await run.handle.signal("end")
    await run.result()
    assert ledger == ["invite ann", "invite bob", "invite new"]


async def test_a_compensation_called_for_another_purpose_keeps_its_arguments_and_defaults_reach_the_real_one(
    plugin_worker,
):
    run = await plugin_worker.begin("Discount")
    await run.result()
    assert (await run.actions())[0] == ("Charge in eu", "done")
    await run.do("rollback")
    assert ledger == ["charge o1", "refund o1 eu 5", "refund o1 eu None"]


@pytest.mark.parametrize("how", ["waits", "abandons"])
async def test_starting_again_leaves_a_running_child_alone(plugin_worker, how):
    run = await plugin_worker.begin("Parent", how)
    kid = plugin_worker.run(f"{run.id}-kid")
    await settled(kid, 1), await settled(run, 2)
    await run.do("undo")
    await run.do("resume")
    await run.handle.signal("end")
    if how == "waits":
        await run.when(lambda status: status["notices"])
        await kid.handle.signal("go", "go")
    await run.result(), await kid.result()
    assert (plugin_worker.world.booked, plugin_worker.world.log.count("book b")) == (["a", "b"], 1)


async def test_a_child_that_somebody_cancelled_is_not_held(plugin_worker):
    run = await plugin_worker.begin("Parent", "cancels")
    await run.handle.signal("end")
    assert await run.result() == "caught"


async def test_an_ending_does_not_wait_for_a_step_that_only_reads(plugin_worker):
    plugin_worker.world.block("look slow"), plugin_worker.world.fail("rebook a")
    assert (await (await plugin_worker.begin("Glance")).failure()).cause.message == "cannot rebook a"
