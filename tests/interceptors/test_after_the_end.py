"""A workflow that has ended, or was cut off, can still be rolled back."""

import base64
import random
from contextlib import suppress
from datetime import timedelta

import pytest

from support.harness.plugin_worker import eventually
from takeback import TakebackError


async def test_a_finished_workflow_is_operated_by_a_plain_signal_to_its_keeper(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "book b")
    assert await run.result() == ["a#1", "b#2"]
    assert (await run.status())["workflowId"] == f"takeback/{run.id}"
    await plugin_worker.client.get_workflow_handle(f"takeback/{run.id}").signal("recovery.undo")
    await run.when(lambda status: status["actions"][1]["status"] == "reverted")
    assert (plugin_worker.world.booked, (await run.refusal("redo")).code) == (["a"], "nothing_to_do")

    async def listed():
        return [
            (each["runId"], each["closed"]) for each in await plugin_worker.operator.runs(f"WorkflowId = '{run.id}'")
        ]

    await eventually(lambda: equals(listed(), [(run.id, False)]))


async def equals(found, expected):
    return await found == expected


async def test_the_undo_window_ends_the_right_to_undo(plugin_worker):
    run = await plugin_worker.start("Impatient", "book a")
    await run.when(lambda status: status["closed"])
    assert ((await run.refusal("rollback")).code, plugin_worker.world.booked) == ("closed", ["a"])


async def test_a_workflow_with_nothing_in_effect_leaves_no_keeper(plugin_worker):
    run = await plugin_worker.start("Trip", "look x")
    await run.result()
    status = await run.status()
    assert (status["closed"], status["workflowId"]) == (True, run.id)


TWO_STEPS = ("book a", "continue", "book b", "wait never")


def has_taken_both(status):
    return [action["outcome"] for action in status["actions"]] == ["ok", "ok"]


async def terminated(plugin_worker):
    run = await plugin_worker.start("Trip", *TWO_STEPS)
    await run.when(has_taken_both)
    await run.handle.terminate()
    return run


async def timed_out(plugin_worker, seconds=2):
    """On a machine that was too slow for the steps, it tries again with more time."""
    run = await plugin_worker.start("Trip", *TWO_STEPS, execution_timeout=timedelta(seconds=seconds))
    await run.failure()
    with suppress(TakebackError):
        if has_taken_both(await run.status()):
            return run
    return await timed_out(plugin_worker, seconds * 3)


@pytest.mark.parametrize(("how", "cut_off"), [("terminated", terminated), ("timed out", timed_out)])
async def test_a_workflow_that_was_cut_off_is_rolled_back_from_its_history_once(plugin_worker, how, cut_off):
    run = await cut_off(plugin_worker)
    status = await run.when(lambda status: status["workflowEnded"])
    assert (how in status["failure"]["message"], "rollback" in status["can"], status["closed"]) == (True, True, False)
    assert (await run.do("rollback"))["reverted"] == ["a2", "a1"]
    await run.do("close")
    assert (await run.refusal("rollback")).code == "closed"
    assert [call.args["hotel"] for call in plugin_worker.world.calls] == ["b", "a"]


async def test_a_step_in_flight_at_a_terminate_is_compensated_but_not_called_gone(plugin_worker):
    gate = plugin_worker.world.block("book b")
    run = await plugin_worker.start("Trip", "book a", "book b")
    await plugin_worker.called("book b")
    await run.handle.terminate()
    outcome = await run.do("rollback")
    assert (outcome["reverted"], outcome["failed"], plugin_worker.world.calls[0].completed) == (["a1"], ["a2"], False)
    gate.set()


@pytest.mark.parametrize("end", ["finish", "terminate"])
@pytest.mark.long
async def test_a_journal_larger_than_a_payload_crosses_whole(unstarted_worker, end):
    plugin_worker, noise = unstarted_worker, random.Random(1)
    hotels = [base64.b64encode(noise.randbytes(250_000)).decode() for _ in range(3)]
    async with plugin_worker.worker(max_cached_workflows=10):
        run = await plugin_worker.start("Trip", "wait one", "continue", "wait two")
        for hotel in hotels:
            await run.handle.execute_update("turn", [f"book {hotel}"])
        await run.handle.signal("go", "one")
        await eventually(lambda: equals(run.handle.query("so_far"), []))
        await (run.handle.signal("go", "two") if end == "finish" else run.handle.terminate())
        await run.when(lambda status: status["workflowEnded"])
        await run.do("rollback", to="start")
    assert [call.result.hotel for call in plugin_worker.world.calls] == hotels[::-1]
