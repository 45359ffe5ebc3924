"""A workflow that continues as new for longer than its run can carry, with every size made small."""

import asyncio

import pytest
from temporalio.client import WorkflowExecutionStatus

from support.harness.plugin_worker import chain, eventually, replay
from support.workflows.recorded_histories import WORKFLOWS, Depot
from takeback.contract.plugin import carryover
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import stages
from takeback.workflows import history_limits
from takeback.workflows.hosts import step_archive

CRATES = [f"c{number}" for number in range(18)]
PLAN = [line for number, crate in enumerate(CRATES) for line in [f"load {crate}", "continue"][: 1 + number % 3 // 2]]


@pytest.fixture
async def plugin_worker(unstarted_worker, monkeypatch):
    sizes = {
        carryover: {"ACTIONS_CARRIED": 6},
        archiving: {"TAIL": 2, "SEGMENT_SIZE": 4, "SMALLEST_SEGMENT": 2},
        stages: {"STAGE_SIZE": 4},
        history_limits: {"SOFT_MAX_EVENTS": 40},
    }
    for module, values in sizes.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    unstarted_worker.world = Depot()
    async with unstarted_worker.worker(workflows=WORKFLOWS, max_cached_workflows=100):
        yield unstarted_worker


def unloaded(plugin_worker):
    return [
        call.removeprefix("unload").strip() or "broken" for call in plugin_worker.world.log if call.startswith("unload")
    ]


async def test_a_keeper_takes_back_every_step_in_one_request(plugin_worker):
    run = await plugin_worker.start("Freight", *PLAN)
    await run.result()
    assert (await run.do("undo", action="a2"))["reverted"] == ["a2"]
    plugin_worker.world.failing["unload c4"] = 1
    outcome = await run.do("rollback")
    assert (outcome["revertedCount"], outcome["failed"], plugin_worker.world.loaded) == (16, ["a5"], ["c4"])
    assert unloaded(plugin_worker) == ["c1", *(crate for crate in reversed(CRATES) if crate != "c1")]
    await run.do("rollback")
    status = await run.status()
    assert (plugin_worker.world.loaded, status["anythingInEffect"], status["actionCount"]) == ([], False, 18)
    histories = await chain(plugin_worker.client, status["workflowId"])
    assert len(histories) > 2
    for history in histories:
        await replay(history, workflows=WORKFLOWS)


async def test_what_a_failing_saga_cannot_reach_its_keeper_compensates(plugin_worker):
    run = await plugin_worker.start("FreightSaga", *PLAN, "load broken")
    await run.failure()
    await run.when(lambda status: not status["anythingInEffect"] and not status["pending"])
    assert (unloaded(plugin_worker), plugin_worker.world.loaded) == (["broken", *reversed(CRATES)], [])


@pytest.mark.long
async def test_shelved_steps_stay_while_the_code_runs_and_their_shelves_outlast_the_run(plugin_worker, monkeypatch):
    monkeypatch.setattr(step_archive, "_CHECK_INTERVAL", 1.0)
    run = await plugin_worker.start("Freight", *PLAN, "wait end")
    await plugin_worker.called("load c17")
    await run.when(lambda status: status["actions"][-1]["outcome"] == "ok")
    await run.do("rollback", to="start")
    status = await run.status()
    assert status["openItems"] == ["earlier"]
    assert "Once it has ended" in status["stuckSinceCheckpoint"][0]["problem"]
    await run.handle.terminate()
    assert (await run.status())["needsPerson"]
    await run.do("rollback", to="start")
    assert unloaded(plugin_worker) == CRATES[::-1]

    query = f"WorkflowId STARTS_WITH 'takeback/{run.id}/steps-'"
    [archive, *_] = [
        plugin_worker.client.get_workflow_handle(each.id) async for each in plugin_worker.client.list_workflows(query)
    ]

    async def has_looked():
        return (
            sum(event.HasField("timer_fired_event_attributes") for event in (await archive.fetch_history()).events) > 2
        )

    await eventually(has_looked)
    assert (await archive.describe()).status == WorkflowExecutionStatus.RUNNING
    await run.do("close")
    await archive.result()


async def numbered_checkpoints(run):
    events = await run.events()
    return [event["payload"]["checkpointLabel"] for event in events if "checkpointLabel" in event["payload"]]


@pytest.mark.long
async def test_no_request_is_lost_or_repeated_while_the_workflow_continues_as_new(plugin_worker):
    run = await plugin_worker.start(
        "Freight", *[line for crate in CRATES for line in (f"load {crate}", "continue")], "wait end"
    )
    signals, updates = [], []

    async def keep_sending(sent, send):
        while "load c17" not in plugin_worker.world.log:
            sent.append(label := f"{id(sent)}-{len(sent)}")
            await send(label)
            await asyncio.sleep(0.02)

    await asyncio.gather(
        keep_sending(signals, lambda label: run.handle.signal("recovery.checkpoint", {"label": label})),
        keep_sending(updates, lambda label: run.send("checkpoint", label=label)),
    )
    await run.do("checkpoint", label="last")
    labels = await numbered_checkpoints(run)
    for sent in (signals, updates):
        assert [label for label in labels if label.startswith(f"{id(sent)}-")] == sent


@pytest.mark.long
async def test_every_request_is_answered_while_a_keeper_crosses_in_a_rollback(plugin_worker):
    run = await plugin_worker.start("Freight", *PLAN)
    await run.result()
    keeper = plugin_worker.client.get_workflow_handle((await run.status())["workflowId"])
    reply, sent = await run.send("rollback"), []
    outcome = asyncio.create_task(run.operator.outcome(run.id, reply["eventId"]))

    async def signals():
        while not outcome.done():
            sent.append(f"s{len(sent)}")
            await keeper.signal("recovery.retry", {"requestId": sent[-1]})
            await asyncio.sleep(0.02)

    async def updates():
        while not outcome.done():
            assert (await run.refusal("retry")).code in ("in_progress", "workflow_ended")

    await asyncio.gather(signals(), updates(), updates())
    await run.do("checkpoint")
    answered = [id for id, _ in (await run.operator._state(run.id))["replies"] if id.startswith("s")]
    assert answered == sent[-len(answered) :]
    assert len(answered) >= min(len(sent), 100)
    assert unloaded(plugin_worker) == CRATES[::-1]
    assert len(await chain(plugin_worker.client, keeper.id)) > 2
