"""A step with `approve=` runs only after a person has approved that very call, and then once."""

import asyncio
from functools import partial

import pytest
from temporalio import activity
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowUpdateFailedError

from support.harness.plugin_worker import chain, eventually, replay, sandbox
from support.harness.two_workers import two_workers  # noqa: F401
from support.workflows.approvals import WORKFLOWS, Errands, Office, shred
from takeback import RecoveryPlugin, Rejected, TakebackError, irreversible
from takeback.contract import names
from takeback.testing import check_recovery


@pytest.fixture
async def office(unstarted_worker):
    unstarted_worker.world, unstarted_worker.alerts = Office(), []
    plugin = RecoveryPlugin(notify=unstarted_worker.alerts.append)
    async with unstarted_worker.worker(plugin, WORKFLOWS, max_cached_workflows=10):
        yield unstarted_worker


async def asks(run, *ids):
    return await run.when(lambda status: [each["id"] for each in status["approvals"]] == list(ids))


async def check_replays(office, run):
    for history in await chain(office.client, run.id):
        await replay(history, workflows=WORKFLOWS)


async def test_a_step_waits_notifies_and_runs_once_however_many_decide_at_once(office):
    run = await office.start("Errands", "wait now", "maybe wire rent", "wait end")
    await run.handle.signal("recovery.approve")
    await run.handle.signal("recovery.approve", {"action": "a1"})
    await run.handle.signal("go", "now")
    status = await asks(run, "a1")
    assert [refused["code"] for refused in status["refusals"]] == ["not_waiting"] * 2
    assert (status["needsPerson"], status["approvals"][0]["arguments"]) == (True, {"text": "rent"})
    [alert] = await eventually(lambda: office.alerts)
    assert [(each["label"], "arguments" in each) for each in alert["approvals"]] == [("Wire rent", False)]
    assert office.world.log == []

    racing = [run.send(command, by=command, action="a1") for command in ("approve", "reject") * 3]
    [winner] = [each for each in await asyncio.gather(*racing, return_exceptions=True) if isinstance(each, dict)]
    approved = (await run.operator.outcome(run.id, winner["eventId"]))["payload"]["kind"] == "approve"
    await run.handle.signal("go", "end")
    assert await run.result() == ["wired rent" if approved else "no from reject: None"]
    assert office.world.log == ["wire rent"] * approved
    await check_replays(office, run)


async def test_several_steps_are_decided_one_by_one_and_are_compensated_in_the_order_in_which_they_ran(office):
    run = await office.start("Errands", ["rent flat", "maybe wire x", "book inn"])
    await asks(run, "a1", "a2")
    await run.when(lambda status: status["actions"][-1]["outcome"] == "ok")
    assert (await run.refusal("approve")).code == "action_required"
    await run.do("reject", action="a2", by="ada", reason="too much")
    await run.do("approve")
    assert await run.result() == ["rented flat", "no from ada: too much", "inn#1"]
    assert (await run.do("rollback"))["failed"] == []
    assert office.world.log == ["book inn", "rent flat", "release flat", "release inn"]


async def refusals(run, number):
    status = await run.when(lambda status: len(status["refusals"]) == number or status["workflowEnded"])
    return [refused["code"] for refused in status["refusals"]]


async def test_a_repeated_signal_that_temporal_holds_back_during_a_task_does_not_decide_the_next_step(office):
    looking = office.world.block("look x")
    run = await office.start("Errands", "wire x", "local look x", "wire y")
    await asks(run, "a1")
    await run.handle.signal("recovery.approve")
    await office.called("look x")
    await run.handle.signal("recovery.approve")
    looking.set()
    assert (await refusals(run, 1), office.world.log) == (["not_waiting"], ["wire x", "look x"])
    await asks(run, "a3")
    await run.handle.signal("recovery.approve")
    await run.result()
    await check_replays(office, run)


async def test_a_signal_that_a_notification_sets_off_counts(unstarted_worker):
    office, unstarted_worker.world = unstarted_worker, Office()

    async def approve(status):
        await office.run(status["runId"]).handle.signal("recovery.approve")

    async with office.worker(RecoveryPlugin(notify=approve), WORKFLOWS, max_cached_workflows=10):
        assert await (await office.start("Errands", "wire x")).result() == ["wired x"]


async def test_no_decision_that_has_waited_for_a_worker_decides_a_step_that_began_to_wait_later(unstarted_worker):
    office, unstarted_worker.world = unstarted_worker, Office()
    run = await office.start("Errands", "wire x")
    through_keeper = partial(
        office.client.start_workflow,
        names.KEEPER_WORKFLOW,
        id=names.keeper_id(run.id),
        task_queue=office.queue,
        start_signal="recovery.approve",
    )
    await run.handle.signal("recovery.approve")
    keeper = await through_keeper()
    calling = asyncio.create_task(run.refusal("approve"))
    async with office.worker(workflows=WORKFLOWS, max_cached_workflows=10):
        assert (await calling).code == "not_waiting"
        assert (await refusals(run, 3), office.world.log) == (["not_waiting"] * 3, [])
        await keeper.result()
        await asks(run, "a1")
        await through_keeper()
        assert await run.result() == ["wired x"]


async def test_a_function_with_approve_runs_neither_within_another_step_nor_in_workflow_code(office):
    run = await office.start("Errands", "chore x")
    failure = (await run.when(lambda status: status["failure"] or status["workflowEnded"]))["failure"]
    assert "shred was not run" in failure["message"] and "Declare chore with approve=" in failure["message"]
    assert (failure["retry"], office.world.log) == ("unsafe", ["chore x"])
    assert await (await office.start("Errands", "chore draft")).result() == ["shredded draft"]
    assert (await (await office.start("Errands", "inline x")).failure()).type == names.NEEDS_APPROVAL
    assert shred("x") == "shredded x"


async def test_a_function_decides_on_typed_arguments_and_one_that_raises_asks(office):
    run = await office.start("Errands", "pay 5", "pay 500", "maybe pay 0")
    [waiting] = (await asks(run, "a2"))["approvals"]
    assert waiting["arguments"] == {"payment": {"amount": 500, "to": ["ada"]}, "api_key": "[redacted]"}
    await run.do("approve")
    await asks(run, "a3")
    await run.do("reject")
    assert await run.result() == ["paid 5", "paid 500", "no from None: None"]
    assert office.world.log == ["pay 5 ada", "pay 500 ada"]
    await check_replays(office, run)


async def test_a_child_starts_with_the_arguments_that_were_approved(office):
    run = await office.start("Errands", "post ada")
    await asks(run, "a1")
    await run.handle.signal("go", "change")
    await run.do("approve")
    assert await run.result() == ["posted to ada"]


async def test_with_no_decision_within_hold_timeout_it_is_rejected_and_a_saga_compensates(office):
    run = await office.start("HastyErrands", "book inn", "maybe wire x", "wire y")
    error = await run.failure()
    assert isinstance(error, Rejected) and (error.type, error.details[0]["expired"]) == ("takeback.Rejected", True)
    assert await run.handle.query("so_far") == ["inn#1", "expired"]
    assert office.world.log == ["book inn", "release inn"]


async def test_a_second_pass_asks_again_for_what_runs_again_and_keeps_what_was_decided_before(office):
    run = await office.start("Errands", "maybe wire x", "wire y", "checkpoint here", "rent flat", "wire {last}")
    for id, command in (("a1", "reject"), ("a2", "approve"), ("a3", "approve")):
        await asks(run, id)
        await run.do(command, by="ada")
    await asks(run, "a4")
    assert (await run.do("rollback"))["failed"] == []
    await asks(run)
    assert (await run.refusal("approve", action="a4")).reason == "a4 no longer waits for approval."
    assert (await run.status())["runsAgain"]["steps"] == [{"id": "a3", "label": "Rent flat", "needsApproval": True}]
    await run.do("resume")
    await asks(run, "a5")
    assert (await run.refusal("approve", action="a3")).reason == "ada has already approved a3. Waiting now: a5."
    assert office.world.log == ["wire y", "rent flat", "release flat"]
    await run.do("approve")
    status = await asks(run, "a6")
    assert [each["id"] for each in status["actions"] if each["outcome"] == "running"] == ["a6"]
    await run.do("approve")
    assert await run.result() == ["no from ada: None", "wired y", "rented flat", "wired rented flat"]
    await check_replays(office, run)


async def test_a_takeover_bars_a_decision_and_a_cancel_withdraws_an_approval_that_is_not_yet_used(office):
    office.world.fail("mail x", 1)
    run = await office.start("Errands", ["wire x", "mail x"])
    await run.held()
    await run.do("takeover")
    assert (await run.refusal("approve")).code == "taken_over"
    await run.do("cancel")
    await asks(run)
    await run.do("retry", force=True, reason="go on")
    await asks(run, "a1")
    assert "wire x" not in office.world.log
    await run.do("approve")
    assert await run.result() == ["wired x", None]


async def test_a_retry_keeps_the_approval_unless_the_step_was_undone(office):
    office.world.fail("rent flat", 2)
    run = await office.start("Errands", "rent flat")
    await asks(run, "a1")
    await run.do("approve")
    await run.held()
    await run.do("retry", force=True, reason="once more")
    await run.do("rollback")
    await run.send("retry", force=True, reason="and again")
    assert (await asks(run, "a2"))["needsPerson"]
    await run.hand_back(result="by hand")
    assert await run.result() == ["by hand"]
    assert office.world.log == ["rent flat", "rent flat", "release flat"]


@pytest.mark.parametrize("end", ["drop", "cancel", "terminate"])
async def test_nothing_waits_once_the_code_does_not(office, end):
    run = await office.start("Errands", "book inn", "until drop wire x", "wait never")
    await asks(run, "a2")
    await (run.handle.signal("go", "drop") if end == "drop" else getattr(run.handle, end)())
    status = await run.when(lambda status: status["actions"][-1]["outcome"] == "failed")
    assert (status["approvals"], status["actions"][-1]["approval"]["status"]) == ([], "withdrawn")
    assert (await run.refusal("approve")).code in ("not_waiting", "closed", "in_progress")
    assert "wire x" not in office.world.log


async def test_an_update_waits_with_its_step_and_gets_the_rejection_also_where_failures_are_raised(office):
    run = await office.start("RaisingErrands", "wait never")
    turn = asyncio.create_task(run.handle.execute_update("turn", ["wire x", "wire y"]))
    for id, command in (("a1", "approve"), ("a2", "reject")):
        await asks(run, id)
        await run.do(command)
    with pytest.raises(WorkflowUpdateFailedError) as failed:
        await turn
    assert (failed.value.cause.type, office.world.log) == ("takeback.Rejected", ["wire x"])


async def test_the_wait_outlasts_its_worker_and_a_reset_does_not_use_an_approval_again(two_workers):  # noqa: F811
    pair = await two_workers("support.workflows.approvals", start="a")
    run = await pair.begin("Errands", ["wire x", "wire y"])
    await asks(run, "a1")
    await pair.move_to(pair.b)
    assert (await asks(run, "a1"))["approvals"][0]["arguments"] == {"text": "x"}
    await run.handle.signal("recovery.approve")
    await asks(run, "a2")
    events = (await run.handle.fetch_history()).events
    signal = next(each for each in events if each.HasField("workflow_execution_signaled_event_attributes"))
    before = [each for each in events[: signal.event_id] if each.HasField("workflow_task_completed_event_attributes")]
    await pair.client.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=pair.client.namespace,
            workflow_execution={"workflow_id": run.id},
            workflow_task_finish_event_id=before[-1].event_id,
            request_id=run.id,
        )
    )
    assert (await run.held())["approvals"] == []
    await run.send("retry")
    assert (await asks(run, "a3"))["approvals"][0]["arguments"] == {"text": "y"}
    assert [ran for ran in pair.ran(run.id) if ran[1] == "wire"] == [("b", "wire")]
    await run.do("approve")
    assert await run.result() == ["wired x", "wired y"]


async def test_a_check_of_compensations_approves_what_waits(client):
    world = Office()
    options = {"snapshot": lambda: world.booked, "activities": world.activities, "workflow_runner": sandbox()}
    report = await check_recovery(client, Errands, ["rent flat"], **options)
    assert report.failed == [("Rent flat", "before"), ("Rent flat", "after")]


async def test_a_run_that_began_before_the_declaration_asks_all_the_same(unstarted_worker):
    done = []

    @activity.defn(name="wire")
    async def wire(text: str) -> None:
        done.append(text)

    options = {"workflows": WORKFLOWS, "activities": [wire]}
    async with unstarted_worker.worker(**options):
        run = await unstarted_worker.start("Errands", "wire x", "wait now", "wire y")
        await run.when(lambda status: [each["outcome"] for each in status["actions"]] == ["ok"])
    async with unstarted_worker.worker(RecoveryPlugin(tools={"wire": irreversible(approve=True)}), **options):
        await run.handle.signal("go", "now")
        assert not (await asks(run, "a2"))["failure"]
        assert done == ["x"]
        await run.do("approve")
        await run.result()
    assert done == ["x", "y"]


async def test_a_workflow_that_cannot_ask_does_not_run_the_step(office):
    run = await office.start("PlainErrands", "pay 5", "pay 500")
    assert "Only a @recoverable workflow" in (await run.failure()).cause.message
    assert office.world.log == ["pay 5 ada"]


async def wrong_kind(call):
    return True


@pytest.mark.parametrize("approve", ["yes", 1, None, wrong_kind, lambda: True])
async def test_a_wrong_approve_stops_the_worker(unstarted_worker, approve):
    with pytest.raises(TakebackError, match="mail is wrong: approve must be True, False, or a function"):
        unstarted_worker.worker(RecoveryPlugin(tools={"mail": irreversible(approve=approve)}))
