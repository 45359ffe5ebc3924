"""What people's workflows rely on keeps holding with the plugin, also when they start again."""

import asyncio

import pytest
from temporalio.client import WorkflowUpdateFailedError

from support import habits, trips
from support.habits import Guest, guests, ledger
from support.plugged import eventually


def worker_of(desk):
    ledger.clear()
    options = {"workflows": [*habits.WORKFLOWS, trips.Trip], "activities": [*habits.ACTIVITIES, *desk.world.activities]}
    return desk.worker(max_cached_workflows=20, **options)


@pytest.fixture
async def desk(bare_desk):
    worker = worker_of(bare_desk)
    running = asyncio.create_task(worker.run())
    await eventually(lambda: worker.is_running or running.done())
    yield bare_desk
    await worker.shutdown()


async def settled(run, actions):
    return await run.when(lambda status: status["actionCount"] == actions and not status["inFlight"])


async def test_no_signal_is_lost_as_a_workflow_ends_and_the_last_run_can_be_undone(desk):
    id, hotels = f"drain-{desk.queue}", [f"h{number:02}" for number in range(10)]
    for hotel in hotels:  # Each comes just as the run that took the last is about to end.
        await desk.client.start_workflow(
            "Drain", id=id, task_queue=desk.queue, start_signal="add", start_signal_args=[hotel]
        )
        await desk.called(f"book {hotel}")
    run = desk.run(id)
    await run.result()
    assert desk.world.booked == hotels
    await run.do("rollback")
    assert desk.world.booked == hotels[: -len(desk.world.calls)] and desk.world.calls


async def test_validators_and_queries_see_what_came_before_them_from_the_first_task(bare_desk):
    desk = bare_desk
    run = await desk.begin("Till")
    paying = asyncio.gather(*(run.handle.execute_update("pay") for _ in range(2)), return_exceptions=True)
    asking = asyncio.ensure_future(run.handle.query("opened"))
    async with worker_of(desk):
        assert await asking
        assert sorted(isinstance(outcome, WorkflowUpdateFailedError) for outcome in await paying) == [False, True]
    assert desk.world.booked == ["table"]


async def test_messages_come_again_typed_and_validated_and_the_constructor_draws_the_same_ids(desk):
    run = await desk.begin("Till")
    await settled(run, 1)
    await run.handle.signal("seat", Guest("ada"))
    await run.handle.execute_update("pay")
    await run.handle.execute_update("tip")
    await run.do("rollback")
    await run.do("resume")
    await run.handle.signal("end")
    assert (await run.result(), len(desk.world.mails), desk.world.booked) == (["ada"], 1, [])


async def test_a_signal_that_came_after_a_timer_comes_after_it_again(desk):
    run = await desk.begin("Approval")
    await settled(run, 2)
    await run.handle.signal("approve")
    await run.do("undo")
    await run.do("resume")
    await run.handle.signal("end")
    await run.result()
    assert (desk.world.mails, desk.world.booked) == ([], ["later", "refusal"])


async def test_code_that_takes_another_way_than_the_one_that_stands_is_held(desk):
    run = await desk.begin("Fickle")
    await settled(run, 2)
    await run.do("undo")
    await run.do("resume")
    assert ("another way" in (await run.held())["failure"]["message"], desk.world.mails) == (True, [])
    await run.do("retry", force=True, reason="it is right")
    await run.handle.signal("end")
    await run.result()
    assert desk.world.mails == ["second thoughts"]


async def test_a_new_call_in_a_loop_does_not_make_the_old_ones_repeat(desk):
    guests[:] = ["ann", "bob"]
    run = await desk.begin("Party")
    await settled(run, 4)
    await run.do("rollback")
    guests.insert(0, "new")
    await run.do("resume")
    await run.when(lambda status: status["failure"])
    await run.do("retry", force=True, reason="a new guest")
    await run.handle.signal("end")
    await run.result()
    assert ledger == ["invite ann", "invite bob", "invite new"]


async def test_a_compensation_called_for_another_purpose_keeps_its_arguments_and_defaults_reach_the_real_one(desk):
    run = await desk.begin("Discount")
    await run.result()
    assert (await run.actions())[0] == ("Charge in eu", "done")
    await run.do("rollback")
    assert ledger == ["charge o1", "refund o1 eu 5", "refund o1 eu None"]


@pytest.mark.parametrize("how", ["waits", "abandons"])
async def test_starting_again_leaves_a_running_child_alone(desk, how):
    run = await desk.begin("Parent", how)
    kid = desk.run(f"{run.id}-kid")
    await settled(kid, 1), await settled(run, 2)
    await run.do("undo")
    await run.do("resume")
    await run.handle.signal("end")
    if how == "waits":
        await run.when(lambda status: status["notices"])
        await kid.handle.signal("go", "go")
    await run.result(), await kid.result()
    assert (desk.world.booked, desk.world.log.count("book b")) == (["a", "b"], 1)


async def test_a_child_that_somebody_cancelled_is_not_held(desk):
    run = await desk.begin("Parent", "cancels")
    await run.handle.signal("end")
    assert await run.result() == "caught"


async def test_an_ending_does_not_wait_for_a_step_that_only_reads(desk):
    desk.world.block("look slow"), desk.world.fail("rebook a")
    assert (await (await desk.begin("Glance")).failure()).cause.message == "cannot rebook a"
