"""After a revert the code never goes on as though the step stood."""

import pytest

from support.harness.plugin_worker import replay


async def waiting(run, actions):
    return await run.when(lambda status: status["actionCount"] == actions and not status["inFlight"])


async def test_calls_are_answered_up_to_the_first_reverted_action_and_after_it_only_those_in_effect(plugin_worker):
    world = plugin_worker.world
    run = await plugin_worker.start("Trip", "look x", "book a", "book b", "look y", "book c", "wait go")
    await waiting(run, 5)
    await run.do("undo", action="a3")
    status = await run.status()
    assert (status["agent"]["status"], status["needsPerson"], status["startsAgain"]) == ("held", True, True)
    assert status["runsAgain"] == {"count": 1, "steps": [{"id": "a3", "label": "Book b"}]}
    await run.handle.signal("go", "go")
    assert "resume" in (await run.status())["can"]
    world.log.clear()
    await run.do("resume")
    assert await run.result() == ["x 1", "a#1", "b#4", "y 2", "c#3"]
    assert world.log == ["book b", "look y"]
    await run.do("rollback")
    assert world.log[2:] == ["release c", "release b", "release a"]


async def test_a_run_that_starts_again_twice_keeps_its_checkpoints_and_replays(plugin_worker):
    world = plugin_worker.world
    world.fail("book c", 6)
    run = await plugin_worker.start("Trip", "book a", "checkpoint half", "book b", "book c")
    await run.held()
    first = await run.handle.describe()
    for _ in range(2):
        assert (await run.do("rollback"))["checkpointId"] == "c1"
        assert world.booked == ["a"]
        await run.do("retry")
    assert await run.result() == ["a#1", "b#4", "c#5"]
    assert world.log.count("book a") == 1
    await replay(await plugin_worker.client.get_workflow_handle(run.id, run_id=first.run_id).fetch_history())
    await replay(await run.handle.fetch_history())
    await replay(await plugin_worker.client.get_workflow_handle((await run.status())["workflowId"]).fetch_history())


async def test_signals_and_updates_of_the_first_pass_come_again_in_their_places(plugin_worker):
    plugin_worker.world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "wait one", "book a", "wait two", "book b")
    assert await run.handle.execute_update("turn", ["look x"]) == ["x 1"]
    await run.handle.signal("go", "one")
    await plugin_worker.called("book a")
    await run.handle.signal("go", "two")
    await run.held()
    await run.do("undo", action="a2")
    await run.do("retry")
    assert await run.result() == ["x 1", "a#2", "b#3"]
    assert plugin_worker.world.log.count("look x") == 1


async def test_random_values_repeat_before_the_first_reverted_action_and_are_new_after_it(plugin_worker):
    run = await plugin_worker.start("Trip", "mail {uuid}", "book {uuid}", "wait go")
    await waiting(run, 2)
    [before] = plugin_worker.world.booked
    await run.do("undo")
    await run.do("resume")
    await run.handle.signal("go", "go")
    await run.result()
    assert (
        len(plugin_worker.world.mails),
        len(plugin_worker.world.booked),
        plugin_worker.world.booked != [before],
    ) == (1, 1, True)


async def test_another_failure_on_the_way_back_settles_the_retry(plugin_worker):
    world = plugin_worker.world
    world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "book a", "book b")
    await run.held()
    await run.do("rollback")
    world.fail("book a", 3)
    assert (await run.do("retry"))["message"] == "book failed: cannot book a"
    assert (await run.do("retry"))["ok"]
    assert await run.result() == ["a#2", "b#3"]


async def test_a_hand_back_after_a_rollback_runs_the_undone_steps_and_not_the_persons(plugin_worker):
    plugin_worker.world.fail("book b")
    run = await plugin_worker.start("Trip", "book a", "book b")
    await run.held()
    await run.do("rollback")
    await run.hand_back(result={"hotel": "b", "number": 9})
    assert (await run.result(), plugin_worker.world.log.count("book b")) == (["a#2", "b#9"], 3)


async def test_a_retry_that_starts_the_run_again_does_not_repeat_another_unsafe_failure(plugin_worker):
    world = plugin_worker.world
    world.fail("book b", 3), world.fail("mail x", 1)
    gate = world.block("mail x")
    run = await plugin_worker.start("Trip", "book a", ["book b", "mail x"])
    await run.held()
    gate.set()
    await waiting(run, 3)
    await run.do("rollback")
    await run.do("retry")
    assert (await run.held())["failure"]["message"] == "mail failed: cannot mail x"
    await run.hand_back()
    assert (await run.result(), world.log.count("mail x")) == (["a#2", "b#3", None], 1)


async def test_an_error_that_the_code_caught_is_given_again(plugin_worker):
    run = await plugin_worker.start("Trip", "try book sold-out", "book a", "wait go")
    await waiting(run, 2)
    await run.do("undo")
    await run.do("resume")
    await run.handle.signal("go", "go")
    assert (await run.result(), plugin_worker.world.log.count("book sold-out")) == (["caught SoldOut", "a#2"], 1)


async def test_a_step_in_flight_at_a_rollback_ends_is_compensated_and_runs_again(plugin_worker):
    gate = plugin_worker.world.block("book a")
    run = await plugin_worker.start("Trip", "book a")
    await plugin_worker.called("book a")
    reply = await run.send("rollback")
    gate.set()
    assert (await run.operator.outcome(run.id, reply["eventId"]))["payload"]["reverted"] == ["a1"]
    assert (plugin_worker.world.calls[0].completed, plugin_worker.world.booked) == (True, [])
    await run.do("resume")
    assert await run.result() == ["a#2"]


@pytest.mark.parametrize("name", ["Trip", "Saga"])
async def test_local_activities_are_journaled_too(plugin_worker, name):
    plugin_worker.world.fail("rebook b", 1)
    run = await plugin_worker.start(name, "local book a", "local rebook b")
    if name == "Trip":
        await run.held()
        await run.do("rollback")
    else:
        await run.failure()
    assert plugin_worker.world.log == ["book a", "rebook b", "release b", "release a"]
    assert plugin_worker.world.calls[0].saved == {"attempt": 1, "before": ["a"]}


async def test_the_journal_crosses_the_users_continue_as_new(plugin_worker):
    run = await plugin_worker.start("Saga", "book a", "continue", "book b", "continue", "fail late")
    await run.failure()
    assert plugin_worker.world.log == ["book a", "book b", "release b", "release a"]
    ids = [event["id"] for event in await run.events() if ":run:" in event["id"]]
    assert ids == [f"{run.id}:run:{number}" for number in range(1, len(ids) + 1)]


async def test_a_rollback_past_a_continue_as_new_starts_again_from_the_earlier_history(plugin_worker):
    world = plugin_worker.world
    world.fail("book c", 3)
    run = await plugin_worker.start("Trip", "book a", "continue", "mail x", "book b", "continue", "book c")
    await run.held()
    await run.do("undo", action="a1")
    assert (await run.do("retry"))["ok"]
    await run.result()
    assert (world.booked, world.mails, world.log.count("book b")) == (["a", "b", "c"], ["x"], 1)


async def test_a_rollback_after_a_cancel_also_starts_the_run_again(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "wait go")
    await waiting(run, 1)
    await run.do("cancel", rollback=True)
    await run.when(lambda status: status["state"] == "restored")
    await run.do("retry", force=True, reason="after all")
    await run.handle.signal("go", "go")
    assert (await run.result(), plugin_worker.world.booked) == (["a#2"], ["a"])


async def test_a_local_activity_that_must_not_be_repeated_runs_as_a_regular_one(plugin_worker):
    run = await plugin_worker.start("Trip", "local book a", "local-stray x", "local mail y")
    await run.result()
    events = (await run.handle.fetch_history()).events
    regular = {event.activity_task_scheduled_event_attributes.activity_type.name for event in events}
    assert regular & {"book", "stray", "mail"} == {"stray", "mail"}


async def test_a_rollback_does_not_claim_to_bring_back_what_the_code_itself_released(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "checkpoint booked", "give-up a", "book b")
    await run.result()
    await run.do("rollback")
    assert await run.actions() == [("Book a", "reverted"), ("Undo: Book a", "stuck"), ("Book b", "reverted")]
    await run.do("rollback", to="start")
    status = await run.status()
    assert (status["openItems"], status["anythingInEffect"], plugin_worker.world.log.count("release a")) == (
        [],
        False,
        1,
    )
