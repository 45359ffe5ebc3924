"""Chat workflows, whose agent works in update handlers."""

import asyncio

import pytest
from temporalio.client import WorkflowUpdateFailedError


def turn(run, *plan):
    return asyncio.ensure_future(run.handle.execute_update("turn", list(plan)))


async def test_a_bare_rollback_takes_the_last_turn_and_the_hook_corrects_the_state(plugin_worker):
    run = await plugin_worker.start("Chat", "wait bye")
    await turn(run, "book a")
    await turn(run, "book b", "book c")
    await run.do("rollback")
    status = await run.status()
    assert (plugin_worker.world.booked, await run.handle.query("so_far")) == (["a"], ["a#1"])
    assert (status["agent"]["status"], status["needsPerson"]) == ("running", False)
    assert await turn(run, "book d") == ["d#4"]


@pytest.mark.parametrize("name", ["Chat", "Saga"])
async def test_a_handlers_failure_compensates_its_own_actions_alone_and_reaches_its_caller(plugin_worker, name):
    gate = plugin_worker.world.block("book slow")
    run = await plugin_worker.start(name, "book main", "wait bye")
    await run.when(lambda status: status["actions"] and not status["inFlight"])
    other = turn(run, "book slow")
    await plugin_worker.called("book slow")
    with pytest.raises(WorkflowUpdateFailedError) as failed:
        await turn(run, "book a", "mail x", "fail no way")
    assert (failed.value.cause.message, plugin_worker.world.booked) == ("no way", ["main"])
    gate.set()
    assert await other == ["slow#3"]
    assert ("Mail x", "stuck") in await run.actions()
    await run.handle.signal("go", "bye")
    assert [result for result in await run.result() if result] == ["main#1", "slow#3"]


async def test_a_failed_tool_is_held_with_its_update_and_a_retry_answers_the_caller(plugin_worker):
    plugin_worker.world.fail("book b", 3)
    run = await plugin_worker.start("Chat", "wait bye")
    pending = turn(run, "book a", "book b")
    await run.held()
    await run.do("retry")
    assert await pending == ["a#1", "b#2"]


async def test_a_handler_whose_steps_are_undone_runs_again_for_the_same_caller(plugin_worker):
    plugin_worker.world.fail("book c", 3)
    run = await plugin_worker.start("Chat", "wait bye")
    await turn(run, "book a")
    pending = turn(run, "book b", "mail x", "book c")
    await run.held()
    await run.do("rollback")
    assert (plugin_worker.world.booked, "b#2" in await run.handle.query("so_far")) == (["a"], False)
    assert (await run.do("retry"))["ok"]
    assert (await pending, plugin_worker.world.mails) == (["b#3", None, "c#4"], ["x"])


async def test_with_no_hook_the_chat_starts_again_without_the_undone_turn(plugin_worker):
    run = await plugin_worker.start("Trip", "wait bye")
    for hotel in "abc":
        await turn(run, f"book {hotel}")
    await run.do("undo", action="a2")
    assert (await run.status())["agent"]["status"] == "held"
    await run.do("resume")
    assert await turn(run, "book d") == ["d#4"]
    assert await run.handle.query("so_far") == ["a#1", "c#3", "d#4"]
    assert plugin_worker.world.log == ["book a", "book b", "book c", "release b", "book d"]


async def test_an_update_that_cannot_cross_tells_its_caller_and_goes_on(plugin_worker):
    plugin_worker.world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "wait bye")
    pending = turn(run, "book a", "book b")
    await run.held()
    await run.do("rollback")
    assert (await run.do("retry"))["ok"]
    with pytest.raises(WorkflowUpdateFailedError) as failed:
        await pending
    assert failed.value.cause.type == "takeback.StartedAgain"
    await run.handle.signal("go", "bye")
    assert await run.result() == ["a#2", "b#3"]
