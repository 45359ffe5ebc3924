"""Random plans under a random operator. `PLUGIN_SEEDS=0:200` runs more of them."""

import asyncio
import os
import random
from contextlib import suppress

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowUpdateFailedError
from temporalio.service import RPCError

from support.harness.plugin_worker import chain, replay
from takeback import TakebackError

SEEDS = range(*map(int, os.environ.get("PLUGIN_SEEDS", "0:6").split(":")))
BY_HAND = {"hotel": "by-hand", "number": 0}


def a_plan(dice):
    names = iter("abcdefghijklmnopqrstuvwxyz")

    def step():
        return f"{dice.choice(['book', 'book', 'book', 'mail', 'look'])} {next(names)}"

    def line():
        return dice.choice([step, step, step, lambda: [step(), step()], lambda: f"checkpoint {next(names)}"])()

    return [line() for _ in range(dice.randint(3, 6))], [[step(), step()] for _ in range(dice.randint(0, 2))]


async def hand_back(run, status):
    for item in status["openItems"]:
        await run.send("handle", id=item)
    message = (status["failure"] or {}).get("message", "")
    result = {"book": BY_HAND, "look": "seen", "The": []}.get(message.partition(" ")[0])
    await run.send("hand_back", result=result)


async def meddle(run, dice):
    status = await run.status()
    commands = [each for each in status["can"] if each in ("undo", "rollback", "retry", "takeover", "resume", "cancel")]
    if status["agent"]["status"] == "stopped":  # A hand-back would now finish the whole workflow.
        commands = [each for each in commands if each != "takeover"] or ["rollback"]
    command = "hand_back" if status["state"] == "taken-over" else dice.choice(commands or ["takeover"])
    if command == "hand_back":
        return await hand_back(run, status)
    fields = {"undo": [{}, {"action": f"a{dice.randint(1, 5)}"}], "rollback": [{}, {"to": "start"}]}
    await run.send(command, **dice.choice(fields.get(command, [{}])))


async def help_on(run, status):
    """Whatever lets it go on, short of sending a mail again."""
    failure = status["failure"]
    if status["pending"] or status["state"] == "retrying":
        return
    if status["state"] == "taken-over":
        await hand_back(run, status)
    elif failure and failure["message"].startswith("mail"):
        await run.send("takeover")
    elif failure:
        await run.send("retry", force=True, reason="it is mended")
    elif "resume" in status["can"]:
        await run.send("resume")


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n % 2)) for n in SEEDS])
async def test_the_code_never_goes_on_on_false_ground_and_no_mail_goes_twice(unstarted_worker, seed):
    plugin_worker, world, dice = unstarted_worker, unstarted_worker.world, random.Random(seed)
    plan, turns = a_plan(dice)
    for line in [*plan, *turns]:
        for call in line if isinstance(line, list) else [line]:
            world.fail(call, dice.choice([0, 0, 0, 3, 6]) if not call.startswith("mail") else dice.choice([0, 0, 1]))
    async with plugin_worker.worker(max_cached_workflows=dice.choice([0, 10])):
        run = await plugin_worker.start(dice.choice(["Trip", "Chat"]), *plan, "wait end")
        callers = []
        for _ in range(dice.randint(4, 12)):
            if turns and dice.random() < 0.3:
                callers.append(asyncio.ensure_future(run.handle.execute_update("turn", turns.pop())))
            with suppress(TakebackError):
                await meddle(run, dice)

        world.failing.clear()

        async def finish():
            signalled = False
            while not (status := await run.status())["workflowEnded"]:
                with suppress(TakebackError):
                    await help_on(run, status)
                if not signalled and all(caller.done() for caller in callers) and not status["startsAgain"]:
                    signalled = await run.handle.signal("go", "end") is None
                await asyncio.sleep(0.02)

        await asyncio.wait_for(finish(), 90)
        for caller in callers:
            with suppress(WorkflowUpdateFailedError, RPCError):
                await caller
        believed = {result for result in await run.result() if result and "#" in result} - {"by-hand#0"}
        assert believed <= {f"{room.hotel}#{room.number}" for room in world.rooms.values()}
        assert (len(set(world.booked)), len(set(world.mails))) == (len(world.booked), len(world.mails))
        with suppress(TakebackError):
            await run.do("rollback", to="start")
        assert world.rooms == {}
    for history in await chain(plugin_worker.client, run.id):
        failed = [event for event in history.events if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED]
        reasons = {event.workflow_task_failed_event_attributes.failure.message for event in failed}
        assert reasons <= {"", "UnhandledCommand"}
        await replay(history)
