"""A step keeps its own retry policy. A person hears of one that goes on failing, and can stop it."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.common import RetryPolicy
from temporalio.testing import ActivityEnvironment

from support.harness.plugin_worker import eventually, replay
from support.harness.two_workers import two_workers  # noqa: F401
from support.workflows import own_policies
from takeback import RecoveryPlugin
from takeback.contract.plugin.declared_steps import READ_ONLY, REVISION, UNDECLARED, DeclaredStep, RecoverableOptions
from takeback.contract.views.alert import alert_of
from takeback.interceptors.failing_attempts import is_reported, may_signal
from takeback.interceptors.frameworks import PLAIN
from takeback.interceptors.frameworks.pydantic_ai import PydanticAITools
from takeback.interceptors.steps import retries

SLOWLY = RetryPolicy(initial_interval=timedelta(minutes=1))
ONLY_NAMES_ERRORS = RetryPolicy(non_retryable_error_types=["UserError"])
UNSAFE = DeclaredStep("irreversible")


@pytest.mark.parametrize(
    ("policy", "tool", "on_failure", "framework", "attempts"),
    [
        (None, UNDECLARED, "escalate", PLAIN, 1),
        (None, UNDECLARED, "rollback", PLAIN, 1),
        (None, UNDECLARED, "raise", PLAIN, 0),
        (None, UNSAFE, "raise", PLAIN, 0),
        (None, READ_ONLY, "escalate", PLAIN, 3),
        (SLOWLY, UNDECLARED, "escalate", PLAIN, 0),
        (SLOWLY, UNDECLARED, "rollback", PLAIN, 0),
        (SLOWLY, UNSAFE, "escalate", PLAIN, 1),
        (RetryPolicy(maximum_attempts=7), UNSAFE, "escalate", PLAIN, 7),
        (ONLY_NAMES_ERRORS, UNDECLARED, "escalate", PLAIN, 0),
        (ONLY_NAMES_ERRORS, UNDECLARED, "escalate", PydanticAITools(), 1),
        (SLOWLY, UNDECLARED, "escalate", PydanticAITools(), 0),
    ],
)
def test_how_many_attempts_a_step_gets(policy, tool, on_failure, framework, attempts):
    kept = retries.keeps_policy(policy, tool, RecoverableOptions(on_failure=on_failure, revision=REVISION), framework)
    assert retries.attempts_of(retries.policy_for(policy, kept, tool.safe)) == attempts


def test_a_run_that_release_0_3_began_still_gives_an_undeclared_step_one_attempt():
    assert not retries.keeps_policy(SLOWLY, UNDECLARED, RecoverableOptions(), PLAIN)


def test_a_policy_that_is_kept_does_not_retry_what_the_code_is_to_get_at_once():
    policy = retries.policy_for(SLOWLY, kept=True, safe=False, final_errors=["SoldOut"])
    assert policy == RetryPolicy(initial_interval=timedelta(minutes=1), non_retryable_error_types=["SoldOut"])


def test_a_step_that_fails_for_ever_signals_ever_more_rarely():
    assert [attempt for attempt in range(100) if is_reported(attempt, False)] == [5, 10, 20, 40, 80]
    assert [attempt for attempt in range(10) if is_reported(attempt, True)] == [1, 5]


@pytest.mark.parametrize(
    ("policy", "seconds", "signals"),
    [(RetryPolicy(), 15, True), (own_policies.FOREVER, 1, False), (own_policies.FOREVER, 61, True)],
)
def test_a_local_activity_signals_only_before_a_long_pause_or_after_a_long_time(policy, seconds, signals):
    began = datetime.now(UTC) - timedelta(seconds=seconds)
    info = replace(ActivityEnvironment().info, is_local=True, attempt=5, retry_policy=policy, scheduled_time=began)
    assert may_signal(info) == signals


def attempts(service):
    return len((service / "attempts").read_text().splitlines()) if (service / "attempts").exists() else 0


async def is_retried_no_more(run):
    description = (await run.handle.describe()).raw_description
    return not description.pending_activities and not description.pending_children


@pytest.fixture
async def worker(unstarted_worker):
    unstarted_worker.told = []
    plugin = RecoveryPlugin(notify=unstarted_worker.told.append)
    async with unstarted_worker.replayed_afterwards(plugin, own_policies.WORKFLOWS, activities=own_policies.ACTIVITIES):
        yield unstarted_worker


async def test_a_step_that_goes_on_failing_is_reported_stopped_and_goes_on_on_another_worker(two_workers, tmp_path):  # noqa: F811
    pair = await two_workers("support.workflows.own_policies", start="a")
    run = await pair.begin("Syncs", str(tmp_path))
    status = await run.when(lambda status: status["needsPerson"])
    assert (status["failure"], status["inFlight"], attempts(tmp_path) >= 5) == (None, ["a1"], True)
    assert "Down: the service is down (still being retried)" in pair.cli.takeback("status", "--run", run.id).stdout
    only_this = ("--query", f"WorkflowId = '{run.id}'")  # Other runs on that cluster have a codec.
    await eventually(lambda: run.id in pair.cli.takeback("ls", "--needs-person", *only_this).stdout)

    await run.do("takeover")
    assert await is_retried_no_more(run)
    assert "The retries of a1 are stopped" in pair.cli.takeback("status", "--run", run.id).stdout
    assert "(its retries go on)" in pair.cli.takeback("hand-back", "--dry-run", "--run", run.id).stdout
    await pair.move_to(pair.b)
    (tmp_path / "up").touch()
    made = attempts(tmp_path)
    await run.do("hand_back")
    assert (await run.result(), attempts(tmp_path)) == ("synced", made + 1)
    await replay(await run.handle.fetch_history(), workflows=own_policies.WORKFLOWS)


async def test_a_person_is_told_once_and_is_not_needed_once_the_step_has_succeeded(worker, tmp_path):
    runs = [await worker.begin(name, str(tmp_path)) for name in ("SyncsPlainly", "SyncsByAChild")]
    await eventually(lambda: len(worker.told) == 2)
    assert all("the service is down" in alert_of(status, "1")["cause"] for status in worker.told)
    (tmp_path / "up").touch()
    for run in runs:
        assert await run.result() == "synced"
        assert ((status := await run.status())["needsPerson"], status["failing"]) == (False, [])
    assert sorted(status["runId"] for status in worker.told) == sorted(run.id for run in runs)


@pytest.mark.parametrize(
    ("name", "args", "command", "way_on"),
    [
        ("Syncs", [], "rollback", {"command": "resume"}),
        ("SyncsPlainly", [True], "cancel", {"command": "retry", "force": True, "reason": "it is up again"}),
        ("SyncsByAChild", [], "takeover", {"command": "hand_back"}),
    ],
)
async def test_a_request_first_stops_the_retries_and_they_go_on_when_the_run_does(
    worker, tmp_path, name, args, command, way_on
):
    run = await worker.begin(name, str(tmp_path), *args)
    await eventually(lambda: attempts(tmp_path) >= 2)
    await run.do(command)
    assert await is_retried_no_more(run)
    assert (await run.status())["retriesStopped"] == ["a1"]
    (tmp_path / "up").touch()
    await run.send(**way_on)
    assert await run.result() == "synced"


@pytest.mark.parametrize(
    ("decision", "result"), [({"result": "by hand"}, "by hand"), ({"raise": True}, "caught ApplicationError")]
)
async def test_a_hand_back_can_end_a_step_whose_retries_are_stopped(worker, tmp_path, decision, result):
    run = await worker.begin("SyncsPlainly", str(tmp_path))
    await eventually(lambda: attempts(tmp_path))
    await run.do("takeover")
    made = attempts(tmp_path)
    assert (await run.refusal("hand_back", result=7)).code == "bad_result"
    await run.do("hand_back", **decision)
    assert (await run.result(), attempts(tmp_path)) == (result, made)


async def test_a_takeover_lets_a_first_attempt_end_and_does_not_let_it_be_retried(worker, tmp_path):
    (tmp_path / "hangs").touch()
    runs = [await worker.begin("Syncs", str(tmp_path), heartbeats) for heartbeats in (True, False)]
    await eventually(lambda: attempts(tmp_path) == 2)
    for run in runs:
        await run.handle.signal("recovery.takeover")
        await run.when(lambda status: status["pending"] == "takeover")
    events = (await runs[0].handle.fetch_history()).events
    assert not any(event.HasField("activity_task_cancel_requested_event_attributes") for event in events)
    (tmp_path / "hangs").unlink()
    statuses = await asyncio.gather(*(run.when(lambda status: status["state"] == "taken-over") for run in runs))
    assert [(status["retriesStopped"], status["failure"]) for status in statuses] == [(["a1"], None)] * 2
    assert all([await is_retried_no_more(run) for run in runs])


async def test_observing_reports_no_limit_for_a_policy_that_would_be_kept(unstarted_worker):
    async with unstarted_worker.worker(RecoveryPlugin("observe")):
        kept = await unstarted_worker.start("Trip", "persistent stray x")
        bounded = await unstarted_worker.start("Trip", "stray x")
        await kept.result(), await bounded.result()
        assert [(await run.status())["observed"]["wouldBound"] for run in (kept, bounded)] == [[], ["stray: 1"]]


@pytest.mark.parametrize(("decision", "result"), [({}, "x"), ({"result": "by hand"}, "by hand")])
async def test_stopped_retries_and_a_persons_result_outlast_a_start_from_the_top(plugin_worker, decision, result):
    world = plugin_worker.world
    world.fail("stray x")
    run = await plugin_worker.start("Trip", "book a", "persistent stray x")
    await plugin_worker.called("stray x")
    await run.do("rollback")
    made = world.log.count("stray x")
    assert (world.booked, await is_retried_no_more(run)) == ([], True)
    world.fail("stray x", 0)
    rehearsed = await run.handle.query("recovery.status", {"rehearse": {"command": "hand_back", "fields": decision}})
    again = [(step["id"], "retriesStopped" in step) for step in rehearsed["runsAgain"]["steps"]]
    assert again == [("a1", False), *[("a2", True)] * (not decision)]
    await run.hand_back(**decision)
    assert (await run.result(), world.log.count("stray x")) == (["a#2", result], made + (not decision))


async def test_a_saga_that_fails_stops_the_retries_of_its_other_steps_and_then_compensates(plugin_worker):
    world = plugin_worker.world
    world.fail("stray x"), world.fail("mail y")
    gate = world.block("mail y")
    run = await plugin_worker.start("Saga", "book a", ["persistent stray x", "mail y"])
    await plugin_worker.called("stray x")
    gate.set()
    await run.failure()
    assert (world.booked, world.log[-1]) == ([], "release a")


@pytest.mark.long
async def test_attempts_that_time_out_are_reported_and_failures_that_are_expected_are_not(worker):
    hanging, polling = await worker.begin("Polls", "hangs"), await worker.begin("Polls", "is not ready")
    assert await polling.result() == 7
    await eventually(lambda: worker.told)
    assert [status["runId"] for status in worker.told] == [hanging.id]
    assert "timeout" in worker.told[0]["failing"][0]["message"]
    await hanging.handle.terminate()


@pytest.mark.long
@pytest.mark.parametrize("name", ["SyncsLocally", "SyncsByARun"])
async def test_a_takeover_also_stops_the_retries_of_a_local_activity_and_within_a_child(
    unstarted_worker, tmp_path, name
):
    options = {"activities": own_policies.ACTIVITIES, "max_cached_workflows": 10}
    async with unstarted_worker.worker(True, own_policies.WORKFLOWS, **options):
        run = await unstarted_worker.begin(name, str(tmp_path))
        await eventually(lambda: attempts(tmp_path))
        await run.handle.signal("recovery.takeover")
        await run.when(lambda status: status["state"] == "taken-over")
        retried = run if name == "SyncsLocally" else unstarted_worker.run(f"{run.id}-kid")
        assert (await retried.status())["retriesStopped"] == ["a1"]
        made = attempts(tmp_path)
        (tmp_path / "up").touch()
        await run.do("hand_back")
        assert (await run.result(), attempts(tmp_path)) == ("synced", made + 1)
