"""The same commands and signals operate a workflow's run."""

import asyncio
import re


async def test_the_commands(plugin_worker, project):
    def takeback(*arguments, expect=0):
        def printed():
            done = project.takeback(*arguments, "--run", run.id, expect=expect)
            return done.stdout or done.stderr

        return asyncio.to_thread(printed)

    plugin_worker.world.fail("book b")
    run = await plugin_worker.start("Trip", "book a", "stray x", "book b")
    await run.held()
    shown = await takeback("status")
    assert all(words in shown for words in ("book failed: cannot book b", "Undeclared  stray", "undo: release"))
    assert "1 of 2 retries used" in await takeback("retry", expect=1)
    preview = await takeback("rollback", "--dry-run", expect=3)
    assert (re.findall(r"^  (a\d) ", preview, re.M), plugin_worker.world.booked) == (["a3", "a1", "a2"], ["a"])
    assert "Book a" in await takeback("diff") and "checkpoint start" in await takeback("log")
    done = await takeback("rollback", "--yes", expect=3)
    assert ("Compensated a1 Book a" in done, "Stuck a2 stray" in done, "back at" in done) == (True, True, False)
    await takeback("takeover")
    await takeback("hand-back", "--all", expect=1)
    await takeback("hand-back", "--all", "--result", '{"hotel": "b", "number": 9}')
    assert await run.result() == ["a#2", "x", "b#9"]
    assert "execution.completed" in await takeback("events")
    await takeback("output", expect=1)
    assert "Closed" in await takeback("close")


async def test_plain_signals_sent_in_a_row_follow_the_run_through_its_histories(plugin_worker):
    plugin_worker.world.fail("book b", 3)
    run = await plugin_worker.start("Trip", "book a", "book b", "wait go")
    await run.held()
    await run.handle.signal("recovery.rollback", "not an object")
    await run.handle.signal("recovery.rollback")
    await run.when(lambda status: status["state"] == "restored")
    await run.handle.signal("recovery.retry")
    await run.handle.signal("recovery.takeover")
    await run.handle.signal("go", "go")
    status = await run.when(lambda status: status["state"] == "taken-over")
    assert status["refusals"][0]["code"] == "malformed"
    if status["failure"]:  # The takeover came before the retry had reached its step.
        await run.handle.signal("recovery.handle", {"id": "failure"})
    by_hand = {"result": {"hotel": "b", "number": 3}} if status["failure"] else {}
    await run.handle.signal("recovery.hand_back", by_hand)
    assert await run.result() == ["a#2", "b#3"]
