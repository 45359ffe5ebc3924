"""Compensations that keep failing: they back off, are shown as owed, and end by themselves."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowUpdateFailedError
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner

from support.harness.plugin_worker import chain, eventually, replay
from takeback import CompensationFailed, RecoveryPlugin, reversible
from takeback.activities.finished_runs import describe
from takeback.contract import names
from takeback.workflows.hosts import owed

OFTEN = RetryPolicy(timedelta(milliseconds=100), maximum_interval=timedelta(milliseconds=400))
NEVER_BY_ITSELF = RetryPolicy(timedelta(hours=1))


@pytest.fixture
def serve(unstarted_worker, monkeypatch):
    monkeypatch.setattr(owed, "OWED_AFTER", 0.2)

    def serve(policy):
        declared = reversible(
            undo=unstarted_worker.world.release, retry="safe", label="Book {hotel}", undo_retry=policy
        )
        options = {"max_cached_workflows": 20, "workflow_runner": UnsandboxedWorkflowRunner()}
        return unstarted_worker.worker(RecoveryPlugin(tools={"book": declared}), **options)

    return serve


def owed_in(status):
    return [each["actionId"] for each in status["owed"]]


async def booked(worker, name, *plan):
    run = await worker.start(name, *plan, "wait end")
    await run.when(lambda status: [action["outcome"] for action in status["actions"]] == ["ok"] * len(plan))
    return run


async def test_the_code_waits_for_what_is_owed_and_then_does_the_step_again(serve, unstarted_worker):
    world = unstarted_worker.world
    world.fail("release b")
    async with serve(OFTEN):
        run = await booked(unstarted_worker, "Trip", "book a", "book b")
        outcome = await run.do("rollback")
        assert (outcome["reverted"], outcome["failed"], world.booked) == (["a1"], ["a2"], ["b"])
        await run.do("resume")
        await unstarted_worker.called("release b", world.log.count("release b") + 2)
        status = await run.status()
        assert (status["waitsForOwed"], status["agent"]["status"], world.booked) == (True, "held", ["b"])

        # A request that comes while an attempt runs starts no other.
        gate, before = world.block("release b"), world.log.count("release b")
        await unstarted_worker.called("release b", before + 1)
        assert (await run.do("rollback"))["failed"] == ["a2"] and world.log.count("release b") == before + 1
        await run.do("resume")
        world.fail("release b", 0)
        gate.set()
        await eventually(lambda: world.log.count("book b") == 2)
        await run.handle.signal("go", "end")
        assert await run.result() == ["a#3", "b#4"] and world.log.count("release b") == before + 1
    for history in await chain(unstarted_worker.client, run.id):
        await replay(history)


async def test_a_retry_that_waits_ends_when_the_compensation_is_given_up(serve, unstarted_worker):
    world = unstarted_worker.world
    world.fail("release a")
    world.fail("book b", 3)
    async with serve(RetryPolicy(timedelta(milliseconds=10), maximum_attempts=3)):
        run = await unstarted_worker.start("Trip", "book a", "book b")
        await run.held()
        first = world.block("release a")
        reply = await run.send("undo", action="a1")
        await unstarted_worker.called("release a")
        second = world.block("release a")
        first.set()
        await run.operator.outcome(run.id, reply["eventId"])
        await run.send("retry")
        second.set()
        status = await run.when(lambda status: not status["owed"])
    assert (status["state"], status["agent"]["status"], world.log.count("book b")) == ("escalated", "held", 3)
    assert "given up after 3 attempts. release failed: cannot release a" in status["actions"][0]["problem"]


async def test_a_request_tries_at_once_and_a_hand_back_or_a_close_ends_what_is_owed(serve, unstarted_worker, project):
    world = unstarted_worker.world
    for hotel in "abc":
        world.fail(f"release {hotel}")
    async with serve(NEVER_BY_ITSELF):
        run = await booked(unstarted_worker, "Trip", "book a", "book b", "book c")
        await run.do("undo")
        assert (await run.status())["runsAgain"]["count"] == 1
        await run.do("takeover")
        assert (await run.status())["runsAgain"]["count"] == 0
        await run.do("handle", id="a3")
        await run.do("hand_back")
        await run.handle.signal("go", "end")
        assert await run.result() == ["a#1", "b#2", "c#3"]

        await run.do("undo", action=["a1", "a2"])
        assert owed_in(await run.status()) == ["a1", "a2"]
        world.fail("release a", 0)
        assert (await run.do("undo", action="a1"))["reverted"] == ["a1"]
        closed = await asyncio.to_thread(project.takeback, "close", "--run", run.id, expect=3)
        assert "It gives up 1 owed compensation:\n  a2  Book b" in closed.stdout
        assert not (await run.status())["owed"]
    assert world.log[3:] == ["release c", "release b", "release a", "release a"]


async def test_a_chat_goes_on_and_takes_what_it_owes_across_continue_as_new(serve, unstarted_worker):
    world = unstarted_worker.world
    world.fail("release a")
    async with serve(OFTEN):
        run = await unstarted_worker.start("Chat", "wait next", "continue", "wait end")
        with pytest.raises(WorkflowUpdateFailedError) as failed:
            await run.handle.execute_update("turn", ["book a", "fail no luck"])
        error = failed.value.cause
        assert isinstance(error, CompensationFailed) and error.cause.message == "no luck"
        assert not isinstance(error.cause, CompensationFailed)
        await run.handle.signal("go", "next")

        async def has_continued():
            return len(await chain(unstarted_worker.client, run.id)) == 2

        await eventually(has_continued)
        assert await run.handle.execute_update("turn", ["book b"]) == ["b#2"]
        assert owed_in(await run.status()) == ["a1"]
        world.fail("release a", 0)
        await run.when(lambda status: not status["owed"])
        await run.handle.signal("go", "end")
        assert await run.result() == ["b#2"] and world.booked == ["b"]


async def test_a_parent_owes_what_its_child_owes(serve, unstarted_worker):
    world = unstarted_worker.world
    world.fail("release b")
    async with serve(OFTEN):
        run = await unstarted_worker.start("Saga", "book a", "child Saga,kid,book b", "fail no luck")
        error = await run.failure()
        assert [(step["actionId"], step["owed"]) for step in error.details[0]] == [("a2", True)]
        assert world.booked == ["b"]
        world.fail("release b", 0)
        status = await run.when(lambda status: not status["anythingInEffect"])
    assert (world.booked, status["needsPerson"]) == ([], False)


async def test_a_saga_that_is_reset_while_it_owes_builds_nothing_on_that_step(serve, unstarted_worker):
    world, client = unstarted_worker.world, unstarted_worker.client
    world.fail("release a")
    world.fail("book b", 3)
    async with serve(OFTEN):
        run = await unstarted_worker.start("Saga", "book a", "book b")
        await run.failure()
        scheduled = (e.activity_task_scheduled_event_attributes for e in (await run.handle.fetch_history()).events)
        _, point = (each.workflow_task_completed_event_id for each in scheduled if each.activity_type.name == "book")
        execution = {"workflow_id": run.id, "run_id": (await run.handle.describe()).run_id}
        await client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=client.namespace,
                workflow_execution=execution,
                workflow_task_finish_event_id=point,
                request_id=run.id,
            )
        )
        await run.when(lambda status: (status["failure"] or {}).get("cause") == "reset")
        await run.send("retry")
        await run.when(lambda status: status["waitsForOwed"])
        world.fail("release a", 0)
        assert await run.result() == ["a#2", "b#3"] and world.booked == ["a", "b"]


async def test_what_a_terminated_workflow_owes_is_tried_again_with_no_request(serve, unstarted_worker):
    world = unstarted_worker.world
    world.fail("release a")
    async with serve(OFTEN):
        run = await booked(unstarted_worker, "Trip", "book a")
        assert (await run.do("rollback"))["failed"] == ["a1"]
        await run.handle.terminate()
        await eventually(lambda: describe(unstarted_worker.client, names.keeper_id(run.id)))
        world.fail("release a", 0)
        await eventually(lambda: not world.booked)
        await run.when(lambda status: status["actions"][0]["status"] == "reverted")
