"""Faults that sagas are known for, each on a real server with the workflow cache off."""

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import CancelledError

from support.harness.plugin_worker import eventually
from support.workflows.trips import Booking, World
from takeback import Call, CompensationFailed


@pytest.fixture
async def plugin_worker(unstarted_worker):
    async with unstarted_worker.worker():
        yield unstarted_worker


def releases(world):
    return [call for call in world.log if call.startswith("release")]


@pytest.mark.parametrize("name", ["Trip", "Saga"])
async def test_temporals_cancel_compensates_all_once_also_under_a_second_cancel(plugin_worker, name):
    gate = plugin_worker.world.block("release c")
    run = await plugin_worker.start(name, "book a", "book b", "book c", "wait never")
    await run.when(lambda status: len(status["actions"]) == 3 and not status["inFlight"])
    await run.handle.cancel()
    await plugin_worker.called("release c")
    await run.handle.cancel()
    gate.set()
    assert isinstance(await run.failure(), CancelledError)
    assert (releases(plugin_worker.world), plugin_worker.world.booked) == (["release c", "release b", "release a"], [])
    assert (await run.handle.describe()).status == WorkflowExecutionStatus.CANCELED
    assert (await run.status())["closed"]


async def test_a_cancel_during_a_step_waits_for_it_before_compensating(plugin_worker):
    gate = plugin_worker.world.block("book b")
    run = await plugin_worker.start("Saga", "book a", "book b", "book c")
    await plugin_worker.called("book b")
    await run.handle.cancel()
    await eventually(lambda: has_event(run, "execution.cancelled"))
    assert releases(plugin_worker.world) == []
    gate.set()
    assert isinstance(await run.failure(), CancelledError)
    assert (plugin_worker.world.log, plugin_worker.world.booked) == (["book a", "book b", "release b", "release a"], [])


async def has_event(run, type):
    return any(event["type"] == type for event in await run.events())


@pytest.mark.parametrize("taken_over", [False, True])
async def test_a_cancel_while_held_compensates(plugin_worker, taken_over):
    plugin_worker.world.fail("book b")
    run = await plugin_worker.start("Trip", "book a", "book b")
    await run.held()
    if taken_over:
        await run.do("takeover")
    await run.handle.cancel()
    assert isinstance(await run.failure(), CancelledError)
    assert releases(plugin_worker.world) == ["release b", "release a"]


async def test_a_failing_branch_waits_for_the_other_before_compensating(plugin_worker):
    gate = plugin_worker.world.block("book slow")
    plugin_worker.world.fail("book b")
    run = await plugin_worker.start("Saga", "book a", ["book slow", "book b"])
    await run.when(lambda status: [action["outcome"] for action in status["actions"]] == ["ok", "running", "failed"])
    gate.set()
    assert (await run.failure()).cause.message == "cannot book b"
    assert (releases(plugin_worker.world), plugin_worker.world.booked) == (
        ["release b", "release slow", "release a"],
        [],
    )
    assert [event["actor"] for event in await run.events() if "recovery" in event["payload"]] == ["system"] * 2


async def test_a_step_that_timed_out_after_its_effect_is_compensated_with_completed_false(plugin_worker):
    gate = plugin_worker.world.block("booked a")
    run = await plugin_worker.start("Saga", "hasty book a")
    await run.failure()
    [call] = plugin_worker.world.calls
    assert (call.completed, call.result, call.args, plugin_worker.world.booked) == (False, None, {"hotel": "a"}, [])
    [action] = (await run.status())["actions"]
    assert (action["status"], action["outcome"]) == ("stuck", "unknown")
    assert (await run.do("rollback", force=True))["reverted"] == ["a1"]
    gate.set()


async def test_a_step_that_lands_after_its_compensation_is_never_a_clean_rollback_and_is_removed(plugin_worker):
    gate = plugin_worker.world.block("book a")
    run = await plugin_worker.start("Saga", "hasty book a")
    await run.failure()
    confirmed = [event["payload"] for event in await run.events() if event["payload"].get("phase") == "confirmed"]
    assert [(payload["reverted"], payload["failed"]) for payload in confirmed] == [([], ["a1"])]
    assert (await run.status())["needsPerson"]
    gate.set()
    await run.when(lambda status: status["actions"][0]["status"] == "reverted" and not status["needsPerson"])
    assert (plugin_worker.world.bookings, plugin_worker.world.booked, releases(plugin_worker.world)) == (
        1,
        [],
        ["release a"] * 2,
    )


async def test_an_earlier_attempt_that_lands_after_the_compensation_is_removed_too(plugin_worker):
    world = plugin_worker.world
    gate = world.block("book a")
    run = await plugin_worker.start("Saga", "eager book a", "fail now")
    await plugin_worker.called("book a")
    del world.gates["book a"]
    await run.failure()
    assert (world.log, world.booked) == (["book a", "book a", "release a"], [])
    gate.set()
    await plugin_worker.called("release a", 2)
    await run.when(lambda status: not status["anythingInEffect"])
    assert (world.bookings, world.booked) == (2, [])


async def test_a_compensation_that_is_given_up_is_stuck_across_a_restart_and_only_it_is_tried_again(unstarted_worker):
    plugin_worker = unstarted_worker
    plugin_worker.world.fail("release b")
    async with plugin_worker.worker():
        run = await plugin_worker.start("Saga", "book a", "book b", "book c", "fail no luck")
        failure = await run.failure()
    assert isinstance(failure, CompensationFailed) and failure.cause.message == "no luck"
    assert [(step["actionId"], step["owed"]) for step in failure.details[0]] == [("a2", False)]
    assert releases(plugin_worker.world) == ["release c", "release b", "release b", "release a"]
    plugin_worker.world.fail("release b", 0)
    async with plugin_worker.worker():
        status = await run.status()
        assert (status["openItems"], "cannot release b" in status["actions"][1]["problem"]) == (["failure", "a2"], True)
        assert (await run.do("rollback"))["reverted"] == ["a2"]
    assert (releases(plugin_worker.world)[4:], plugin_worker.world.booked) == (["release b"], [])


async def test_a_compensation_gets_the_result_with_its_type_on_another_worker(unstarted_worker):
    plugin_worker = unstarted_worker
    async with plugin_worker.worker():
        run = await plugin_worker.start("Trip", "book a")
        await run.result()
    key, plugin_worker.world = plugin_worker.world.keys["book a"][0], World()
    async with plugin_worker.worker():
        await run.do("undo")
    assert plugin_worker.world.calls == [Call({"hotel": "a"}, Booking("a", 1), True, key, name="book", label="Book a")]


async def test_a_compensation_whose_reply_is_lost_is_repeated_with_the_same_key(plugin_worker):
    plugin_worker.world.fail("release a", 1)
    run = await plugin_worker.start("Saga", "book a", "fail now")
    await run.failure()
    assert plugin_worker.world.keys["release a"] == plugin_worker.world.keys["book a"] * 2


async def test_a_retry_of_an_unsafe_step_is_refused_with_the_reason(plugin_worker):
    plugin_worker.world.fail("rebook a", 1)
    run = await plugin_worker.start("Trip", "rebook a")
    assert "retry" not in (await run.held())["can"]
    refusal = await run.refusal("retry")
    assert (refusal.code, "repeat a side effect" in refusal.reason, plugin_worker.world.log) == (
        "unsafe",
        True,
        ["rebook a"],
    )


async def test_what_a_step_remembered_first_reaches_its_compensation_though_it_failed(plugin_worker):
    plugin_worker.world.fail("rebook b")
    run = await plugin_worker.start("Trip", "book a", "rebook b")
    await run.held()
    plugin_worker.world.rooms.clear()
    await run.do("retry", force=True, reason="once more")
    await run.do("undo")
    assert plugin_worker.world.calls[0].saved == {"attempt": 1, "before": ["a"]}


async def test_rollback_then_retry_runs_undone_steps_under_new_keys_and_sends_no_mail_twice(plugin_worker):
    world = plugin_worker.world
    world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "book a", "mail hello", "book b")
    await run.held()
    await run.do("rollback")
    assert await run.actions() == [("Book a", "reverted"), ("Mail hello", "stuck"), ("Book b", "reverted")]
    assert (await run.do("retry"))["ok"]
    assert (await run.result(), world.booked, world.mails) == (["a#2", "b#3"], ["a", "b"], ["hello"])
    assert len(set(world.keys["book a"])) == len(set(world.keys["book b"])) == 2
    assert (await run.status())["openItems"] == []


@pytest.mark.parametrize("way", ["retry", "hand_back"])
async def test_a_mail_whose_words_now_differ_is_held_for_a_person(plugin_worker, way):
    world = plugin_worker.world
    world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "book a", "mail {last}", "book b")
    await run.held()
    await run.do("rollback")
    outcome = await run.do("retry")
    assert (outcome["retry"], "with other arguments" in outcome["message"], world.mails) == ("unsafe", True, ["a#1"])
    await (run.do("retry", force=True, reason="send it") if way == "retry" else run.hand_back())
    assert await run.result() == ["a#2", "b#3"]
    assert world.mails == (["a#1", "a#2"] if way == "retry" else ["a#1"])


@pytest.mark.parametrize("how", ["by args", "by result"])
async def test_an_undo_that_the_users_old_except_block_calls_runs_once(plugin_worker, how):
    plugin_worker.world.fail("mail x")
    run = await plugin_worker.start("WrittenByHand", how)
    await run.failure()
    assert (await run.actions())[:2] == [("Book a", "reverted"), ("Book b", "reverted")]
    assert (releases(plugin_worker.world), plugin_worker.world.booked) == (["release b", "release a"], [])


async def test_a_workflow_id_used_again_has_new_keys_and_its_own_keeper(plugin_worker):
    first = await plugin_worker.start("Trip", "book a")
    await first.result()
    second = await plugin_worker.start("Trip", "book a", id=first.id)
    await second.result()
    old_key, new_key = plugin_worker.world.keys["book a"]
    assert (old_key != new_key, (await second.status())["workflowId"]) == (True, f"takeback/{first.id}")
    await second.do("rollback")
    assert list(plugin_worker.world.rooms) == [old_key]

    async def moved_aside():
        listed = await plugin_worker.operator.runs(f"WorkflowId STARTS_WITH '{first.id}'")
        return len(listed) == 2 and [run["runId"] for run in listed if run["runId"] != first.id]

    [older] = await eventually(moved_aside)
    await plugin_worker.run(older).do("rollback")
    assert plugin_worker.world.rooms == {}


@pytest.mark.parametrize("name", ["Trip", "Saga"])
async def test_a_bug_in_workflow_code_fails_only_the_task_and_compensates_nothing(plugin_worker, name):
    run = await plugin_worker.start(name, "book a", "bug oops")

    async def task_failure():
        events = (await run.handle.fetch_history()).events
        return [event for event in events if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED]

    [failed] = await eventually(task_failure)
    assert "oops" in failed.workflow_task_failed_event_attributes.failure.message
    assert ((await run.handle.describe()).status, plugin_worker.world.log) == (
        WorkflowExecutionStatus.RUNNING,
        ["book a"],
    )
    await run.handle.terminate()
