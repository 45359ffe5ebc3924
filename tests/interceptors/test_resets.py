"""Temporal resets a run's workflow, and another worker, with an empty disk, meets it."""

import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from support.harness.plugin_worker import eventually, replay
from support.harness.two_workers import two_workers  # noqa: F401
from support.workflows import planned_orders
from support.workflows.planned_orders import ChangedOrder, LaterChangedOrder, Ledger
from takeback.activities.abandoned_branches import may_still_answer
from takeback.activities.branch_commands import is_reset
from takeback.activities.step_reports import signal_run
from takeback.contract import names


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


@pytest.fixture
async def pair(two_workers, ledger):  # noqa: F811
    return await two_workers(planned_orders, start="a", env={"LEDGER": ledger.folder})


async def point_before(pair, run, name, nth=0, execution=None):
    """The execution, and the end of the workflow task that has scheduled this activity."""
    execution = execution or (await run.handle.describe()).run_id
    history = await pair.client.get_workflow_handle(run.id, run_id=execution).fetch_history()
    scheduled = (event.activity_task_scheduled_event_attributes for event in history.events)
    found = [each.workflow_task_completed_event_id for each in scheduled if each.activity_type.name == name]
    return execution, found[nth]


async def reset(pair, run, point, **options):
    request = ResetWorkflowExecutionRequest(
        namespace=pair.client.namespace,
        workflow_execution={"workflow_id": run.id, "run_id": point[0]},
        workflow_task_finish_event_id=point[1],
        request_id=uuid.uuid4().hex,
        **options,
    )
    await pair.client.workflow_service.reset_workflow_execution(request)


async def held(run):
    return await run.when(lambda status: (status["failure"] or {}).get("cause") == "reset" and status["needsPerson"])


async def has_done(run, count):
    await run.when(lambda status: [each["outcome"] for each in status["actions"]].count("ok") >= count)


async def all_replay(pair, run):
    async for each in pair.client.list_workflows(f"WorkflowId = '{run.id}'"):
        history = await pair.client.get_workflow_handle(run.id, run_id=each.run_id).fetch_history()
        await replay(history, workflows=planned_orders.WORKFLOWS)


async def test_a_saga_that_has_refunded_does_not_ship_for_nothing(pair, ledger):
    ledger.set("strike")
    run = await pair.begin("Order", ["charge 20", "sleep 7", "ship"])
    await run.failure()
    point = await point_before(pair, run, "ship")
    ledger.set("strike", False)
    await pair.move_to(pair.b)

    await reset(pair, run, point)
    status = await held(run)
    assert "ran a2 (ship); compensated a1 (Charge 20)" in status["failure"]["message"]
    assert dict(await run.actions())["Charge 20"] == "reverted" and ledger.standing() == []
    assert "compensated a1 (Charge 20)" in pair.cli.takeback("status", "--run", run.id).stdout
    assert "Charge 20" in pair.cli.takeback("retry", "--dry-run", "--run", run.id).stdout
    [refused] = pair.cli.json("retry", "--dry-run", "--replay", "m9", "--run", run.id, expect=1)["runs"]
    assert refused["code"] == (await run.refusal("retry", replay=["m9"])).code

    await run.do("retry")
    await run.result()
    assert ledger.standing() == ["charge:20", "ship"]
    assert pair.ran(run.id)[-2:] == [("b", "charge"), ("b", "ship")]
    timers = (event.timer_started_event_attributes for event in (await run.handle.fetch_history()).events)
    assert 7 not in [timer.start_to_fire_timeout.ToMilliseconds() for timer in timers]
    await all_replay(pair, run)


async def test_what_the_branch_did_is_not_done_again_and_can_be_rolled_back(pair, ledger):
    run = await pair.begin("Order", ["charge 1", "wait", "charge 2", "continue", "charge 3", "wait"])
    await has_done(run, 1)
    first = (await run.handle.describe()).run_id
    await run.handle.signal("go")
    await has_done(run, 3)

    # The signal comes again with the reset, and a second reset abandons the first one's hold.
    await reset(pair, run, await point_before(pair, run, "charge", 1, first))
    assert "ran a2 (Charge 2), a3 (Charge 3)" in (await held(run))["failure"]["message"]
    await run.do("retry")
    await run.handle.signal("go")
    assert await run.result() == 0
    await run.do("undo")
    assert ledger.standing() == ["charge:1", "charge:2"]

    await reset(pair, run, await point_before(pair, run, "charge", 0, first))
    message = (await held(run))["failure"]["message"]
    assert "ran a1 (Charge 1), a2 (Charge 2), a3 (Charge 3); compensated a3 (Charge 3)" in message
    pair.cli.takeback("rollback", "--run", run.id, "--yes")
    assert ledger.standing() == [] and [name for _, name in pair.ran()].count("charge") == 3
    await all_replay(pair, run)


async def test_a_run_that_was_reset_while_its_keeper_started_can_be_reset_again(two_workers, ledger):  # noqa: F811
    pair = await two_workers(planned_orders, start="a", retention=timedelta(days=1), env={"LEDGER": ledger.folder})
    run = await pair.begin("Order", ["charge 1"])
    await run.result()
    first, before_charge = await point_before(pair, run, "charge")
    events = (await run.handle.fetch_history()).events
    assert any(event.HasField("child_workflow_execution_started_event_attributes") for event in events)
    last_task = max(event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes"))
    await reset(pair, run, (first, last_task))
    await held(run)

    await reset(pair, run, (first, before_charge))
    await run.when(lambda status: "ran a1 (Charge 1)" in (status["failure"] or {}).get("message", ""))
    await run.do("rollback")
    assert ledger.standing() == []


async def test_a_harmless_reset_goes_on(pair, ledger):
    run = await pair.begin("Order", ["charge 1", "quote", "wait", "ship"])
    await has_done(run, 2)
    await reset(pair, run, await point_before(pair, run, "quote"))
    await run.handle.signal("go")
    await run.result()
    assert [name for _, name in pair.ran()] == ["charge", "quote", "quote", "ship"]
    assert not any(event["type"] == "execution.failed" for event in await run.events())
    await all_replay(pair, run)


async def test_a_step_in_flight_at_the_reset_point_is_not_started_again(pair, ledger):
    pair.worker_options["no_remote_activities"] = True
    await pair.move_to(pair.b)
    run = await pair.begin("Order", ["charge 1", "wait"])
    await run.when(lambda status: status["inFlight"])
    await run.handle.signal("go")

    async def signal_event():
        events = (await run.handle.fetch_history()).events
        return next((each for each in events if each.HasField("workflow_execution_signaled_event_attributes")), None)

    signal = await eventually(signal_event)  # The reset leaves out the signals after its point.
    ends = await eventually(lambda: task_ends(run, after=signal.event_id))
    point = (await run.handle.describe()).run_id, ends[-1]
    del pair.worker_options["no_remote_activities"]
    await pair.move_to(pair.a)
    await run.result()

    await reset(
        pair, run, point, reset_reapply_exclude_types=[ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL]
    )
    assert "ran a1 (Charge 1)" in (await held(run))["failure"]["message"]
    await run.do("retry")
    await run.result()
    assert ledger.standing() == ["charge:1"]


async def task_ends(run, after=0):
    events = (await run.handle.fetch_history()).events
    ends = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
    return [end for end in ends if end > after]


async def test_a_branch_that_does_not_replay_is_read_from_its_history(two_workers, ledger):  # noqa: F811
    options = {"env": {"LEDGER": ledger.folder}, "worker": {"workflows": [ChangedOrder]}, "codec": "own"}
    pair = await two_workers(planned_orders, start="a", **options)
    run = await pair.begin("Order", ["charge 1", "charge 2", "wait", "ship"])
    await has_done(run, 3)
    await run.do("undo", action="a1")
    point = await point_before(pair, run, "quote")
    pair.worker_options.clear()
    await pair.move_to(pair.b)

    await reset(pair, run, point)
    status = await held(run)
    assert "ran a3 (Charge 2); compensated a1 (Charge 1)" in status["failure"]["message"]
    assert (await run.refusal("retry")).code == "unsafe" and ledger.standing() == ["charge:2"]
    await run.do("retry", force=True, reason="Checked.")
    await run.handle.signal("go")
    await run.result()
    assert sorted(ledger.standing()) == ["charge:1", "charge:2", "ship"]
    await run.do("rollback")
    assert ledger.standing() == ["ship"]


async def test_a_journal_from_the_history_knows_which_tracked_effects_were_reverted(two_workers, ledger):  # noqa: F811
    def books(statement):
        with closing(sqlite3.connect(ledger.folder / "books.db")) as connection, connection:
            return connection.execute(statement).fetchall()

    books("CREATE TABLE entries (id INTEGER PRIMARY KEY, amount)")
    options = {"env": {"LEDGER": ledger.folder}, "worker": {"workflows": [LaterChangedOrder]}}
    pair = await two_workers(planned_orders, start="a", store=ledger.folder / "store", **options)
    run = await pair.begin("Order", ["enter 1", "enter 2", "wait"])
    await has_done(run, 3)
    await run.do("undo", action="a2")
    point = await point_before(pair, run, "quote")
    pair.worker_options.clear()
    await pair.move_to(pair.b)

    await reset(pair, run, point)
    assert "cannot be read whole" in (await held(run))["failure"]["message"]
    assert await run.actions() == [("Enter 1", "done"), ("Enter 2", "reverted")]
    await run.do("rollback")
    assert books("SELECT amount FROM entries") == []


async def test_two_resets_with_no_worker_in_between_forget_no_step(pair, ledger):
    run = await pair.begin("Order", ["charge 1", "charge 2", "charge 3", "wait"])
    await has_done(run, 3)
    first = (await run.handle.describe()).run_id
    pair.a.wipe()
    await reset(pair, run, await point_before(pair, run, "charge", 2, first))
    await reset(pair, run, await point_before(pair, run, "charge", 1))
    await pair.b.start()

    await held(run)
    await run.do("rollback")
    assert ledger.standing() == []


async def test_a_step_that_a_reset_has_cut_off_reports_only_to_an_execution_that_has_claimed_its_run(pair, ledger):
    """It reports before it acts. What an earlier execution had accepted, the next reset would lose."""
    ledger.set("slow")
    run = await pair.begin("Order", ["charge 1"])
    await eventually(pair.ran)
    point = await point_before(pair, run, "charge")
    attempt = SimpleNamespace(workflow_id=run.id, workflow_run_id=point[0])
    report = partial(signal_run, pair.client, attempt, names.SAVED_SIGNAL, {"run": "", "id": "a1"})
    pair.a.wipe()
    await reset(pair, run, point)
    with pytest.raises(RPCError, match="has ended, or was reset"):
        await report()

    await pair.b.start()
    await held(run)
    await report()
    signals = [each.workflow_execution_signaled_event_attributes for each in (await run.handle.fetch_history()).events]
    assert [each.signal_name for each in signals].count(names.SAVED_SIGNAL) == 1


async def test_a_reset_into_the_middle_of_an_earlier_one_forgets_no_step(two_workers, ledger):  # noqa: F811
    # With no cache, the plugin's own jobs are regular activities, so that taking a journal over spans several tasks.
    options = {"env": {"LEDGER": ledger.folder}, "worker": {"max_cached_workflows": 0}}
    pair = await two_workers(planned_orders, start="a", **options)
    run = await pair.begin("Order", ["charge 1", "wait", "charge 2", "wait"])
    await has_done(run, 1)
    await reset(pair, run, await point_before(pair, run, "charge"))
    await held(run)
    history = await run.handle.fetch_history()
    adopter = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    await run.do("retry")
    await run.handle.signal("go")
    await has_done(run, 2)

    events = (await pair.client.get_workflow_handle(run.id, run_id=adopter).fetch_history()).events
    since = max(event.event_id for event in events if is_reset(event))
    ends = [event.event_id for event in events[since:] if event.HasField("workflow_task_completed_event_attributes")]
    assert len(ends) > 1
    for end in ends:
        await reset(pair, run, (adopter, end))
        await held(run)
        assert await run.actions() == [("Charge 1", "done"), ("Charge 2", "done")]
    await run.do("rollback")
    assert ledger.standing() == []


@pytest.mark.long
async def test_a_keeper_that_is_reset_still_knows_what_it_has_undone(pair, ledger):
    run = await pair.begin("Order", ["charge 1", "charge 2"])
    await run.result()
    await run.do("undo")
    keeper = pair.run(f"takeback/{run.id}")
    await reset(pair, keeper, await point_before(pair, keeper, "refund"))
    assert await run.actions() == [("Charge 1", "done"), ("Charge 2", "reverted")]
    assert ledger.standing() == ["charge:1"] and pair.ran().count(("a", "refund")) == 1


@pytest.mark.long
async def test_a_reset_to_the_first_task_replays_with_updates_and_signals_in_it(pair, ledger):
    run = await pair.begin("Order", ["charge 1", "wait", "wait"])
    await has_done(run, 1)
    await run.do("checkpoint")
    await run.handle.signal("go")
    await reset(pair, run, ((await run.handle.describe()).run_id, (await task_ends(run))[0]))
    assert "ran a1 (Charge 1); received checkpoint" in (await held(run))["failure"]["message"]
    await run.do("retry")
    await run.handle.signal("go")
    assert await run.result() == 0 and ledger.standing() == ["charge:1"]
    await all_replay(pair, run)


@pytest.mark.long
async def test_a_child_is_not_started_twice_and_a_person_can_end_the_run_by_hand(pair, ledger):
    run = await pair.begin("Order", ["charge 1", "child 2", "wait", "charge 3"])
    await has_done(run, 2)
    await run.handle.signal("go")
    await run.result()
    point = await point_before(pair, run, "charge")
    await reset(pair, run, point)
    await held(run)
    await run.do("retry")
    await run.result()
    await reset(pair, run, point)
    await held(run)
    await run.hand_back(result=7)
    assert await run.result() == 7 and ledger.standing() == ["charge:1", "charge:2", "charge:3"]
    assert (await run.status())["unhandled"]["count"] == 0
    await run.do("rollback")
    assert ledger.standing() == []


async def test_a_step_that_a_reset_has_cut_off_is_not_run_again_unforced(pair, ledger):
    ledger.set("slow")
    run = await pair.begin("Order", ["charge 1"])
    await eventually(pair.ran)
    await reset(pair, run, await point_before(pair, run, "charge"))
    await held(run)
    await run.do("rollback")
    assert await run.actions() == [("Charge 1", "stuck")]
    assert "a1 may have taken effect after its revert" in (await run.refusal("retry")).reason
    assert pair.ran() == [("a", "charge"), ("a", "refund")]


@pytest.mark.parametrize(
    ("status", "seconds", "asks_again"),
    [
        (RPCStatusCode.DEADLINE_EXCEEDED, 120, True),
        (RPCStatusCode.DEADLINE_EXCEEDED, 600, False),
        (RPCStatusCode.UNAVAILABLE, 600, True),
        (RPCStatusCode.FAILED_PRECONDITION, 60, False),
    ],
)
def test_a_branchs_journal_is_not_given_up_while_workers_restart(status, seconds, asks_again):
    assert may_still_answer(RPCError("no answer", status, b""), timedelta(seconds=seconds)) is asks_again
