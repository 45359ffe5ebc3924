"""With on_failure="raise" a workflow does what it does with no plugin, and is a run all the same."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError

from support.harness.plugin_worker import PluginWorker, eventually
from support.workflows.plain_habits import Habits, Outside, causes
from takeback import RecoveryPlugin

BRIEF = timedelta(milliseconds=500)


class Stage(PluginWorker):
    def __init__(self, client, plugin=True):
        super().__init__(client)
        self.world, self._plugin = Outside(), plugin

    def serving(self):
        return self.worker(
            self._plugin, [Habits], max_cached_workflows=10, sticky_queue_schedule_to_start_timeout=BRIEF
        )

    async def is_slow(self):
        await eventually(lambda: self.world.calls["slow"])


async def leave(stage, run):
    return None


async def nudge(stage, run):
    await stage.is_slow()
    await run.handle.signal("nudge")


async def cancel(stage, run):
    await stage.is_slow()
    await run.handle.cancel()


async def cancel_and_release(stage, run):
    async def is_requested():
        pending = (await run.handle.describe()).raw_description.pending_activities
        return pending[0].state == PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED

    await cancel(stage, run)
    await eventually(is_requested)
    stage.world.released.set()


async def update(stage, run):
    with pytest.raises(WorkflowUpdateFailedError):
        await run.handle.execute_update("reserve_and_fail")
    await run.handle.signal("nudge")


async def ending_of(run):
    try:
        return await run.result()
    except WorkflowFailureError as error:
        return causes(error.cause)


@pytest.mark.parametrize(
    ("habit", "meanwhile", "ending"),
    [
        ("retries_with_no_policy", leave, [2, False]),
        ("retries_with_no_maximum", leave, [2, False]),
        ("keeps_a_local_activity_local", leave, [1, True]),
        ("catches_a_failure", leave, ["ActivityError", "Busy"]),
        ("fails_while_a_step_runs", nudge, ["Mine"]),
        ("retries_a_child", leave, 3),
        ("catches_a_childs_failure", leave, ["ChildWorkflowError", "ApplicationError"]),
        ("cancels_a_child_as_it_starts", leave, ["ChildWorkflowError", "CancelledError"]),
        ("tells_a_child_why_it_is_cancelled", nudge, "no longer needed"),
        ("returns_as_it_starts_a_step", leave, None),
        ("cancels_a_step", nudge, ["ActivityError", "CancelledError"]),
        ("is_cancelled", cancel, ["CancelledError"]),
        ("is_cancelled_and_cleans_up", cancel, [["ActivityError", "CancelledError"], [1, False]]),
        ("is_cancelled_and_waits_for_its_step", cancel_and_release, "finished"),
        ("is_cancelled_and_continues", cancel, "continued"),
        ("outlives_an_update", update, [["reserved"], None]),
    ],
)
async def test_it_ends_as_it_does_with_no_plugin_and_after_the_same_calls(client, habit, meanwhile, ending):
    async def play(plugin):
        stage = Stage(client, plugin)
        async with stage.serving():
            run = await stage.begin("Habits", habit)
            await meanwhile(stage, run)
            return await ending_of(run), stage.world.calls

    plain, protected = await asyncio.gather(play(False), play(True))
    assert protected == plain
    assert plain[0] == ending


@pytest.mark.parametrize("plugin", [False, True])
async def test_a_cancel_that_comes_as_the_code_returns_is_too_late(client, plugin):
    stage = Stage(client, plugin)
    async with stage.serving():
        run = await stage.begin("Habits", "outlives_an_update")
        await run.handle.query("is_up")
    await run.handle.signal("nudge")
    await run.handle.cancel()
    async with stage.serving():
        assert await run.result() == [[], None]


async def test_a_workflow_that_has_failed_needs_nobody_and_can_be_undone(client):
    told = []
    stage = Stage(client, RecoveryPlugin(notify=told.append))
    async with stage.serving():
        run = await stage.begin("Habits", "fails_while_a_step_runs")
        await nudge(stage, run)
        await run.failure()
        status = await run.status()
        assert (status["needsPerson"], bool(status["undoUntil"]), told) == (False, True, [])
        assert stage.world.calls["release"] == 0
        await run.do("rollback")
        assert await run.actions() == [("reserve", "reverted"), ("slow", "stuck")]
        assert (stage.world.calls["release"], (await run.status())["needsPerson"]) == (1, True)


async def test_a_rollback_takes_back_every_attempt_of_a_child(client):
    stage = Stage(client)
    async with stage.serving():
        run = await stage.begin("Habits", "retries_a_child")
        await run.result()
        await run.do("rollback")
        assert (await run.actions(), stage.world.calls) == ([("Habits", "reverted")], {"reserve": 3, "release": 3})


async def test_a_workflow_that_was_cancelled_keeps_its_effects_until_a_person_takes_them_back(client):
    stage = Stage(client)
    async with stage.serving():
        run = await stage.begin("Habits", "is_cancelled")
        await cancel(stage, run)
        await run.failure()
        assert ((await run.status())["needsPerson"], stage.world.calls["release"]) == (False, 0)
        await run.do("undo", action="a1")
        assert stage.world.calls["release"] == 1
