"""What a workflow does with its timers and signals when it goes on after a revert, on two workers."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.client import WorkflowUpdateFailedError

from support.harness.plugin_worker import chain, eventually, replay
from support.harness.two_workers import two_workers  # noqa: F401
from support.workflows import waiting

DAY = 86400


@pytest.fixture
async def shop(two_workers, tmp_path):  # noqa: F811
    ledger = tmp_path / "ledger"
    ledger.touch()
    options = {"sticky_queue_schedule_to_start_timeout": timedelta(seconds=1)}
    pair = await two_workers(waiting, start="a", env={"LEDGER": ledger}, worker=options)
    pair.ledger = lambda: ledger.read_text().splitlines()
    return pair


async def settled(run, actions):
    return await run.when(lambda status: status["actionCount"] == actions and not status["inFlight"])


async def has_seen(run, *seen):
    async def matches():
        return await run.handle.query("so_far") == list(seen)

    await eventually(matches)


async def started_again(run):
    return await run.when(lambda status: not status["startsAgain"])


async def timers_of(run):
    """The start and the length, in seconds, of each timer in the newest history."""
    events = (await run.handle.fetch_history()).events
    started = (event for event in events if event.HasField("timer_started_event_attributes"))
    lengths = ((e.event_time, e.timer_started_event_attributes.start_to_fire_timeout) for e in started)
    return [(at.ToMilliseconds() / 1000, length.ToMilliseconds() / 1000) for at, length in lengths]


async def all_replay(shop, run):
    for history in await chain(shop.client, run.id):
        await replay(history, workflows=waiting.WORKFLOWS)


def names(listed):
    return [each["name"] for each in listed["signals"]]


async def test_elapsed_timers_stay_elapsed_and_a_running_one_keeps_its_end(shop):
    plan = ("sleep 0.5", "wait early 0.6", "checkpoint due", "within 50 charge rent", "cool-off")
    run = await shop.begin("Shop", *plan)
    await settled(run, 1)
    await run.do("rollback")
    preview = shop.cli.json("resume", "--dry-run", "--run", run.id)
    [cool_off] = preview["waits"]["timers"]
    assert (preview["waits"]["elapsed"], cool_off["summary"]) == (2, "Cool-off")
    words = shop.cli.takeback("resume", "--dry-run", "--run", run.id).stdout
    assert "a1  Charge rent" in words and "Cool-off, a timer of 30 days: until" in words and "2 elapsed timers" in words
    assert (await run.status())["agent"]["status"] == "held"

    await shop.move_to(shop.b)
    for actions in (2, 3):
        await run.do("resume")
        await settled(run, actions)
        (_, limit), (_, left) = await timers_of(run)
        assert (limit, 29 * DAY < left < 30 * DAY) == (50, True)
        await has_seen(run, "no early")
        await run.do("rollback")
        assert (await run.status())["waits"]["timers"][0]["until"][:19] == cool_off["until"][:19]
    assert shop.ledger() == ["charge rent", "refund rent"] * 3
    await run.do("resume", replay=["timers"])
    await settled(run, 4)
    assert [length for _, length in await timers_of(run)] == [50, 30 * DAY]
    await all_replay(shop, run)


async def test_a_deadline_that_the_code_takes_from_the_clock_stays_passed(shop):
    run = await shop.begin(
        "Shop", "time", "charge fee", "time", "until 3", "checkpoint due", "time", "charge rent", "wait end"
    )
    await settled(run, 2)
    before = await run.handle.query("so_far")
    for actions in (3, 4):
        await run.do("rollback")
        await run.do("resume")
        await settled(run, actions)
        after = await run.handle.query("so_far")
        assert (after[:2], after[2] >= before[2], await timers_of(run)) == (before[:2], True, [])
    await all_replay(shop, run)


async def test_an_approval_from_after_the_checkpoint_is_dropped_unless_it_is_asked_for(shop):
    run = await shop.begin("Shop", "wait yes", "charge card", "wait end")
    await run.handle.signal("say", "yes")
    await settled(run, 1)
    await run.do("rollback", to="start")
    preview = shop.cli.json("resume", "--dry-run", "--run", run.id)
    assert (names(preview["dropped"]), preview["runsAgain"]["steps"][0]["afterDropped"]) == (["say"], "m1")
    await run.handle.signal("say", "meanwhile")

    await shop.move_to(shop.b)
    assert "m1  signal say" in shop.cli.takeback("resume", "--run", run.id).stdout
    status = await started_again(run)
    await run.handle.execute_update("confirm", "nothing")  # It is answered only after the signals before it.
    assert (await run.handle.query("so_far"), shop.ledger()) == ([], ["charge card", "refund card"])
    assert [each["id"] for each in status["droppedEarlier"]] == ["m1"]

    await run.handle.execute_update("confirm", "yes")
    await settled(run, 2)
    await run.do("rollback", to="start")
    assert shop.cli.refusal("resume", "--run", run.id, "--replay", "m1") == "unknown_item"
    preview = shop.cli.json("resume", "--dry-run", "--run", run.id, "--replay", "m4")
    assert (names(preview["deliveredAgain"]), names(preview["dropped"])) == (["confirm"], ["say", "confirm"])
    shop.cli.takeback("resume", "--run", run.id, "--replay", "m4")
    await run.handle.signal("say", "end")
    assert await run.result() == ["heard yes", "heard end"]
    assert shop.ledger() == ["charge card", "refund card"] * 2 + ["charge card"]
    await all_replay(shop, run)


async def test_a_signal_whose_handler_charged_is_named_before_and_after(shop):
    run = await shop.begin("Shop", "wait end")
    await run.handle.signal("order", "charge book")
    await settled(run, 1)
    await run.handle.signal("order", args=["charge lamp", "wait never"])
    await settled(run, 2)
    await run.do("rollback")
    words = shop.cli.takeback("resume", "--dry-run", "--run", run.id).stdout
    assert "Dropped:" in words and "Charge book" in words and "Charge lamp" in words
    await shop.move_to(shop.b)
    await run.do("resume", replay=["m2"])
    status = await settled(run, 3)
    assert [(each["id"], each["step"]) for each in status["droppedEarlier"]] == [("m1", "Charge book")]
    assert [event["payload"]["count"] for event in await run.events() if event["payload"].get("kind") == "drop"] == [1]
    assert "order (m1)" in shop.cli.takeback("status", "--run", run.id).stdout
    assert shop.ledger()[2:] == ["refund lamp", "refund book", "charge lamp"]


async def test_a_signal_that_comes_after_the_code_has_returned_needs_a_person(shop):
    run = await shop.begin("Shop", "wait end")
    await run.when(lambda status: status["agent"]["status"] == "running")
    await run.do("takeover")
    await run.handle.signal("order", args=["charge early", "charge on"])  # It waits at the gate.
    await run.handle.signal("say", "end")
    await has_seen(run, "heard end")
    await shop.move_to(shop.b)
    await shop.begin("Shop", "wait end", id=run.id, start_signal="order", start_signal_args=["charge late"])
    with pytest.raises(WorkflowUpdateFailedError) as refused:
        await run.handle.execute_update("confirm", "late")
    assert refused.value.cause.type == "takeback.NotHandled"
    await run.do("hand_back")
    await run.result()
    status = await run.when(lambda status: status["workflowId"] != run.id)
    unhandled = [each["id"] for each in status["unhandled"]["signals"]]
    assert (status["needsPerson"], status["undoUntil"], unhandled) == (True, None, ["m3"])
    assert "order (m3)" in shop.cli.takeback("status", "--run", run.id).stdout
    assert shop.ledger() == ["charge early", "charge on"]
    await eventually(lambda: shop.operator.runs(f"WorkflowId = '{run.id}'", needs_person=True))
    await run.hand_back()
    assert not (await run.status())["needsPerson"]
    await all_replay(shop, run)


async def test_a_signal_that_comes_while_a_saga_compensates_needs_a_person(plugin_worker):
    gate = plugin_worker.world.block("release a")
    run = await plugin_worker.start("Saga", "book a", "fail no way")
    await plugin_worker.called("release a")
    await run.handle.signal("go", "late")
    gate.set()
    await run.failure()
    status = await run.when(lambda status: status["workflowId"] != run.id)
    assert (status["needsPerson"], names(status["unhandled"]), plugin_worker.world.booked) == (True, ["go"], [])


async def test_a_step_that_is_handed_back_as_failed_leaves_nothing_booked(shop):
    plans = {
        "plain": ("charge plain", "charge declined"),
        "parallel": ("both charge parallel,charge declined",),
        "tidy": ("charge tidy", "finally charge declined,charge tidy-up"),
        "copes": ("charge copes", "else charge declined,charge copes-otherwise"),
    }
    runs = {name: await shop.begin("Shop", *plan) for name, plan in plans.items()}
    for run in runs.values():
        await run.held()
        await run.do("rollback")
        await run.do("takeover")
    words = shop.cli.takeback("hand-back", "--all", "--raise", "--dry-run", "--run", runs["copes"].id).stdout
    assert "If the code handles the error" in words and "Charge copes" in words
    await shop.move_to(shop.b)
    for name, run in runs.items():
        await run.send("handle", id="failure")
        await run.send("hand_back", **{"raise": True})
        assert name == "copes" or (await run.failure()).cause.message == "declined"
    await runs["copes"].result()

    def lines(name):
        return [line.replace(f" {name}", "") for line in shop.ledger() if name in line]

    assert lines("plain") == lines("parallel") == ["charge", "refund"]
    assert lines("tidy") == ["charge", "refund", "charge", "charge-up", "refund-up", "refund"]
    assert lines("copes") == ["charge", "refund", "charge", "charge-otherwise"]
    await asyncio.gather(*(all_replay(shop, run) for run in runs.values()))


@pytest.mark.long
async def test_a_retry_that_needs_a_dropped_signal_ends_and_the_code_waits_for_a_new_one(shop):
    run = await shop.begin("Shop", "wait yes", "continue", "charge declined")
    await run.handle.signal("say", "yes")
    await run.held()
    await run.do("rollback")
    assert (await run.do("retry", force=True, reason="mended"))["ok"]
    assert (await run.status())["actionCount"] == 1
    await run.handle.signal("say", "yes")
    assert (await run.held())["actionCount"] == 2


@pytest.mark.long
async def test_replayed_signals_and_elapsed_timers_keep_their_order_across_a_continue_as_new(shop):
    first = ("wait a 0.3", "wait b 500", "wait c 0.3", "wait on")
    run = await shop.begin("Shop", *first, "continue", "sleep 0.4", "charge x", "wait end")
    await has_seen(run, "no a")
    for word in ("a", "b"):
        await run.handle.signal("say", word)
    await has_seen(run, "no a", "heard b", "no c")
    await run.handle.signal("say", "on")
    await settled(run, 1)
    await run.do("rollback")
    await run.do("resume", replay=["signals"])
    await settled(run, 2)
    _, again, *_ = await chain(shop.client, run.id)
    earlier = shop.client.get_workflow_handle(run.id, run_id=again.run_id)
    assert (await earlier.query("so_far"), await timers_of(run)) == (["no a", "heard b", "no c", "heard on"], [])


@pytest.mark.long
async def test_a_signal_that_has_no_handler_yet_is_carried_when_the_code_starts_again(shop):
    late = await shop.begin("Latecomer")
    await late.handle.signal("say", "early")
    await settled(late, 1)
    await late.do("undo")
    await late.do("resume")
    await started_again(late)
    await late.handle.signal("open")
    assert await late.result() == ["early"]


@pytest.mark.long
async def test_a_signal_whose_steps_an_on_revert_method_forgets_is_named(shop):
    run = await shop.begin("Counter", "wait end")
    await run.handle.signal("order", "charge book")
    await settled(run, 1)
    await run.do("rollback")
    await has_seen(run, "forgot book")
    status = await run.status()
    assert ([each["step"] for each in status["droppedEarlier"]], status["needsPerson"]) == (["Charge book"], False)
