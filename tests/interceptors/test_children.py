"""Child workflows roll back with their parent."""

import pytest
from temporalio.exceptions import CancelledError


async def test_a_finished_child_is_rolled_back_in_its_place_in_the_order(plugin_worker):
    run = await plugin_worker.start("Saga", "book a", "child Trip,kid,book b,book c", "book d", "fail now")
    await run.failure()
    assert plugin_worker.world.log[4:] == ["release d", "release c", "release b", "release a"]
    assert (await run.status())["closed"]


async def test_what_is_stuck_in_a_grandchild_is_stuck_in_the_parent(plugin_worker):
    plugin_worker.world.fail("release b")
    child = await plugin_worker.start("Trip", "child Trip,kid,book b", "child Plain,plain,book c")
    await child.result()
    assert (await child.do("rollback"))["failed"] == ["a1"]
    kid, plain = (await child.status())["actions"]
    assert "cannot release b" in kid["problem"] and "Plain is not declared. Make it @recoverable" in plain["problem"]
    plugin_worker.world.fail("release b", 0)
    assert ((await child.do("rollback"))["reverted"], plugin_worker.world.booked) == (["a1"], ["c"])


async def test_a_child_that_was_closed_is_not_reported_as_undone(plugin_worker):
    run = await plugin_worker.start("Trip", "child Trip,kid,book b")
    await run.result()
    await plugin_worker.run(f"{run.id}-kid").do("close")
    assert ((await run.do("rollback"))["failed"], plugin_worker.world.booked) == (["a1"], ["b"])


async def test_a_child_at_work_is_rolled_back_and_runs_again_on_resume(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "child Trip,kid,book b,wait go")
    kid = plugin_worker.run(f"{run.id}-kid")
    await kid.when(lambda status: status["actions"] and not status["inFlight"])
    assert ((await run.do("rollback"))["reverted"], plugin_worker.world.booked) == (["a2", "a1"], [])
    await run.do("resume")
    await plugin_worker.called("book b", 2)
    await kid.handle.signal("go", "go")
    assert await run.result() == ["a#3", "['b#4']"]


async def test_a_child_stands_still_while_its_parent_is_taken_over(plugin_worker):
    run = await plugin_worker.start("Trip", "child Trip,kid,wait go,book b")
    kid = plugin_worker.run(f"{run.id}-kid")
    await kid.when(lambda status: True)
    assert (await run.do("takeover"))["gated"]
    await kid.handle.signal("go", "go")
    assert ((await kid.status())["agent"]["status"], plugin_worker.world.log) == ("waiting", [])
    await run.do("hand_back")
    assert await run.result() == ["['b#1']"]


async def test_a_cancel_of_the_parent_compensates_the_child_too(plugin_worker):
    run = await plugin_worker.start("Trip", "book a", "child Trip,kid,book b,wait go")
    await plugin_worker.run(f"{run.id}-kid").when(lambda status: status["actions"] and not status["inFlight"])
    await run.handle.cancel()
    assert isinstance(await run.failure(), CancelledError)
    assert (plugin_worker.world.log[2:], (await run.status())["closed"]) == (["release b", "release a"], True)


async def test_a_finished_child_is_answered_from_the_journal(plugin_worker):
    plugin_worker.world.fail("book c", 3)
    run = await plugin_worker.start("Trip", "child Trip,kid,book a", "book b", "book c")
    await run.held()
    await run.do("undo", action="a2")
    await run.do("retry")
    assert (await run.result(), plugin_worker.world.log.count("book a")) == (["['a#1']", "b#3", "c#4"], 1)


@pytest.mark.parametrize("policy", ["terminated", "abandoned"])
async def test_a_child_is_left_alone_when_its_parent_fails_and_rolled_back_when_asked(plugin_worker, policy):
    run = await plugin_worker.start("Trip", f"spawn {policy}", "wait go", "fail now")
    await plugin_worker.run(f"{run.id}-kid").when(lambda status: status["actions"] and not status["inFlight"])
    await run.handle.signal("go", "go")
    await run.failure()
    await plugin_worker.run(f"{run.id}-kid").when(lambda status: status["workflowEnded"] == (policy == "terminated"))
    assert plugin_worker.world.booked == ["b"]
    assert ((await run.do("rollback"))["reverted"], plugin_worker.world.booked) == (["a1"], [])


async def test_a_signal_to_another_workflow_is_not_sent_twice(plugin_worker):
    other = await plugin_worker.start("Plain", "wait never")
    plugin_worker.world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "book a", f"tell {other.id}", "book b")
    await run.held()
    await run.do("rollback")
    assert ("signal go", "stuck") in await run.actions()
    await run.do("retry")
    await run.result()
    assert await other.handle.query("heard") == ["told"]
