"""A failed step is held for an operator, and what they decide returns into the user's code."""

import pytest
from temporalio.exceptions import ActivityError, ApplicationError

from support.harness.plugin_worker import eventually
from takeback import RecoveryPlugin


async def test_a_retry_returns_into_the_code_as_if_nothing_had_happened(plugin_worker):
    plugin_worker.world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "book a", "book b", "mail hello")
    status = await run.held()
    assert (status["failure"]["message"], status["failure"]["retry"]) == ("book failed: cannot book b", "safe")
    assert (status["agent"]["status"], plugin_worker.world.mails) == ("held", [])
    assert (await run.do("retry"))["ok"]
    assert await run.result() == ["a#1", "b#2"]
    assert len(set(plugin_worker.world.keys["book b"])) == 1
    assert await run.actions() == [("Book a", "done"), ("Book b", "done"), ("Mail hello", "done")]


async def test_retries_are_bounded_and_then_need_force(plugin_worker):
    plugin_worker.world.fail("book a", 9)
    run = await plugin_worker.start("Trip", "book a")
    await run.held()
    assert [(await run.do("retry"))["attempt"] for _ in range(2)] == [1, 2]
    assert (await run.refusal("retry")).code == "retries_exhausted"
    await run.do("retry", force=True, reason="fixed")
    assert await run.result() == ["a#1"]


async def test_an_undeclared_step_gets_one_attempt_and_is_irreversible(plugin_worker):
    plugin_worker.world.fail("stray x")
    run = await plugin_worker.start("Trip", "stray x")
    status = await run.held()
    assert (plugin_worker.world.log, status["undeclared"], status["failure"]["retry"]) == (
        ["stray x"],
        ["stray"],
        "unsafe",
    )
    await run.do("rollback")
    assert await run.actions() == [("stray", "stuck")]
    assert "cannot be undone: a1" in (await run.refusal("rollback")).reason


async def test_a_result_at_hand_back_is_checked_against_the_steps_type(plugin_worker):
    plugin_worker.world.fail("book b")
    run = await plugin_worker.start("Trip", "book a", "book b")
    await run.held()
    await run.tick_all()
    for wrong in ({}, {"result": "b"}, {"result": {"hotel": "b"}}, {"result": {"hotel": "b", "number": "x"}}):
        refusal = await run.refusal("hand_back", **wrong)
        assert (refusal.code, "Booking" in refusal.reason) == ("bad_result", True)
    await run.do("hand_back", result={"hotel": "by-hand", "number": 7})
    assert await run.result() == ["a#1", "by-hand#7"]
    await run.do("rollback")
    assert (plugin_worker.world.calls[0].completed, plugin_worker.world.calls[0].result.number) == (True, 7)


async def test_raise_at_hand_back_reaches_the_codes_own_except(plugin_worker):
    plugin_worker.world.fail("mail x")
    run = await plugin_worker.start("Trip", "try mail x", "book a")
    await run.held()
    await run.hand_back(**{"raise": True})
    assert await run.result() == ["caught None", "a#1"]


async def test_a_failure_named_in_raises_is_not_held_or_tried_again(plugin_worker):
    run = await plugin_worker.start("Trip", "try book sold-out", "book a")
    assert await run.result() == ["caught SoldOut", "a#1"]
    assert plugin_worker.world.log == ["book sold-out", "book a"]


async def test_a_failure_that_ends_an_escalating_workflow_keeps_its_effects_for_a_person(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "book sold-out")
    assert isinstance(await run.failure(), ActivityError)
    status = await run.held()
    assert (plugin_worker.world.booked, status["workflowId"]) == (["a"], f"takeback/{run.id}")
    assert (await run.refusal("retry", force=True, reason="x")).code == "workflow_ended"
    await run.do("rollback")
    status = await run.status()
    assert (plugin_worker.world.booked, status["needsPerson"], bool(status["undoUntil"])) == ([], False, True)


async def test_hold_timeout_gives_the_error_to_the_code(plugin_worker):
    plugin_worker.world.fail("mail x")
    run = await plugin_worker.start("Impatient", "try mail x", "book a")
    assert await run.result() == ["caught None", "a#1"]
    assert "withdrawal" in [event["payload"].get("kind") for event in await run.events()]


async def test_several_failures_at_once_wait_in_a_queue_each_with_its_own_safety(plugin_worker):
    world = plugin_worker.world
    world.fail("book a", 3), world.fail("mail x", 1)
    gate = world.block("mail x")
    run = await plugin_worker.start("Trip", ["book a", "mail x", "book b"], "book c")
    assert (await run.held())["failure"]["retry"] == "safe"
    gate.set()
    await run.when(lambda status: not status["inFlight"])
    await run.do("retry")
    assert (await run.held())["failure"]["retry"] == "unsafe"
    assert "book c" not in world.log
    await run.hand_back()
    assert [result and result[0] for result in await run.result()] == ["a", None, "b", "c"]
    assert world.log.count("mail x") == 1


async def test_a_takeover_waits_for_the_step_in_flight_and_then_nothing_starts(plugin_worker):
    gate = plugin_worker.world.block("book a")
    run = await plugin_worker.start("Trip", "book a", "book b")
    await plugin_worker.called("book a")
    await run.handle.signal("recovery.takeover")
    await run.when(lambda status: status["pending"] == "takeover")
    gate.set()
    status = await run.when(lambda status: status["state"] == "taken-over")
    assert ([action["outcome"] for action in status["actions"]], plugin_worker.world.log) == (["ok"], ["book a"])
    assert await run.handle.query("so_far") == []
    await run.do("hand_back")
    assert await run.result() == ["a#1", "b#2"]


async def test_cancel_keeps_the_effects_and_close_then_ends_the_workflow(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "wait go", "book b")
    await run.when(lambda status: status["actions"] and not status["inFlight"])
    await run.do("cancel")
    await run.handle.signal("go", "go")
    assert ((await run.status())["agent"]["status"], plugin_worker.world.log) == ("stopped", ["book a"])
    await run.do("close")
    assert (await run.failure()).type == "takeback.Cancelled"
    assert plugin_worker.world.booked == ["a"]


async def test_a_retry_that_was_cancelled_can_be_retried(plugin_worker):
    plugin_worker.world.fail("look a")
    run = await plugin_worker.start("Trip", "look a", "book b")
    await run.held()
    await run.send("retry")
    await run.do("cancel")  # Between two of the retry's attempts.
    await run.when(lambda status: status["agent"]["status"] == "stopped" and not status["inFlight"])
    plugin_worker.world.failing.clear()
    await run.send("retry", force=True, reason="by mistake")
    assert (await run.result())[1] == "b#1"


@pytest.mark.parametrize("way", ["retry", "hand_back"])
async def test_a_cancelled_run_can_go_on_or_be_finished_by_hand(plugin_worker, way):
    run = await plugin_worker.start("Trip", "book a", "wait go", "book b")
    await run.when(lambda status: status["actions"] and not status["inFlight"])
    await run.do("cancel")
    await run.handle.signal("go", "go")
    if way == "retry":
        await run.do("retry", force=True, reason="by mistake")
        assert await run.result() == ["a#1", "b#2"]
    else:
        await run.hand_back(result=["by hand"])
        assert (await run.result(), plugin_worker.world.booked) == (["by hand"], ["a"])


async def test_escalation_notifies_and_shows_in_temporals_lists(unstarted_worker):
    plugin_worker, told = unstarted_worker, []

    async def notify(status):
        told.append(status)
        if len(told) > 1:
            raise ApplicationError("the pager is down", non_retryable=True)

    plugin_worker.world.fail("book a")
    async with plugin_worker.worker(RecoveryPlugin(notify=notify)):
        run = await plugin_worker.start("Trip", "book a")
        await eventually(lambda: told)
        assert (told[0]["runId"], "retry" in told[0]["can"]) == (run.id, True)
        query = f"WorkflowId = '{run.id}' AND TakebackNeedsPerson = true AND TakebackState = 'escalated'"
        [listed] = await eventually(lambda: plugin_worker.operator.runs(query, needs_person=True))
        assert (listed["runId"], listed["label"]) == (run.id, "Trip")
        await run.do("retry")
        status = await run.when(lambda status: status["notices"])
        assert (status["state"], "the pager is down" in status["notices"][0]) == ("escalated", True)


async def test_a_retry_ends_also_after_a_rollback_has_interrupted_the_one_before(plugin_worker):
    gate = plugin_worker.world.block("book a")
    run = await plugin_worker.start("Trip", "hasty book a", "wait never")
    await run.held()
    await run.do("rollback")
    await run.send("retry", force=True, reason="again")
    await plugin_worker.called("book a", 2)
    await run.do("rollback")
    await run.send("retry", force=True, reason="once more")
    status = await run.when(lambda status: len(status["actions"]) > 2 and status["state"] != "retrying")
    gate.set()
    assert status["needsPerson"] and status["failure"]["actionId"] == status["actions"][-1]["id"]
