"""Workflows that rely on how plain Temporal fails, retries and cancels. Each habit returns what its code saw."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from takeback import irreversible, recoverable, reversible

LONG = {"start_to_close_timeout": timedelta(minutes=10)}
QUICKLY = RetryPolicy(initial_interval=timedelta(milliseconds=10), backoff_coefficient=1)
ONCE = RetryPolicy(maximum_attempts=1)
WAITS = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED


class Outside:
    """`calls` counts every attempt. `slow` runs until `released` is set."""

    def __init__(self):
        self.calls, self.released = Counter(), asyncio.Event()

    @activity.defn
    async def release(self) -> None:
        self.calls["release"] += 1

    @reversible(undo=release)
    @activity.defn
    async def reserve(self) -> None:
        self.calls["reserve"] += 1

    @irreversible
    @activity.defn
    async def flaky(self, failures: int) -> list:
        self.calls["flaky"] += 1
        if activity.info().attempt <= failures:
            raise ApplicationError("not yet", type="Busy")
        return [activity.info().attempt, activity.info().is_local]

    @activity.defn
    async def slow(self) -> str:
        self.calls["slow"] += 1
        await self.released.wait()
        return "finished"

    @property
    def activities(self):
        return [self.release, self.reserve, self.flaky, self.slow]


def causes(error):
    """The types of an error and of its causes."""
    return [getattr(error, "type", None) or type(error).__name__, *causes(error.__cause__)] if error else []


async def outcome(awaitable):
    try:
        return await awaitable
    except (FailureError, asyncio.CancelledError) as error:
        return causes(error)


def call(name, *args, **options):
    return workflow.start_activity(name, args=args, **LONG, **options)


def child(habit, **options):
    return workflow.execute_child_workflow("Habits", habit, id=f"{workflow.info().workflow_id}-kid", **options)


@recoverable(on_failure="raise", raises="Busy")
@workflow.defn
class Habits:
    def __init__(self):
        self.nudged, self.seen = False, []

    @workflow.run
    async def run(self, habit: str):
        return await getattr(self, habit)()

    @workflow.signal
    def nudge(self) -> None:
        self.nudged = True

    @workflow.update
    async def reserve_and_fail(self) -> None:
        await call("reserve")
        self.seen.append("reserved")
        raise ApplicationError("too late", type="Late")

    @workflow.query
    def is_up(self) -> bool:
        return True

    async def retries_with_no_policy(self):
        return await call("flaky", 1)

    async def retries_with_no_maximum(self):
        return await call("flaky", 1, retry_policy=QUICKLY)

    async def keeps_a_local_activity_local(self):
        return await workflow.execute_local_activity("flaky", 0, retry_policy=ONCE, **LONG)

    async def catches_a_failure(self):
        return await outcome(call("flaky", 1, retry_policy=ONCE))

    async def fails_while_a_step_runs(self):
        await call("reserve")
        running = call("slow")
        await workflow.wait_condition(lambda: self.nudged)
        raise ApplicationError(f"done: {running.done()}", type="Mine")

    async def retries_a_child(self):
        return await child("fails_twice", retry_policy=QUICKLY)

    async def fails_twice(self):
        await call("reserve")
        if workflow.info().attempt < 3:
            raise ApplicationError("not yet")
        return workflow.info().attempt

    async def catches_a_childs_failure(self):
        return await outcome(child("fails_twice"))

    async def cancels_a_child_as_it_starts(self):
        task = asyncio.create_task(child("outlives_an_update"))
        await workflow.execute_local_activity("flaky", 0, **LONG)
        task.cancel()
        return await outcome(task)

    async def tells_a_child_why_it_is_cancelled(self):
        waits = workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_REQUESTED
        kid = await workflow.start_child_workflow("Habits", "says_why_it_was_cancelled", cancellation_type=waits)
        await workflow.wait_condition(lambda: self.nudged)
        kid.cancel("no longer needed")
        return await kid

    async def says_why_it_was_cancelled(self):
        await outcome(call("slow"))
        return workflow.cancellation_reason()

    async def returns_as_it_starts_a_step(self):
        await call("flaky", 0)
        call("reserve")

    async def cancels_a_step(self):
        running = call("slow")
        await workflow.wait_condition(lambda: self.nudged)
        running.cancel()
        return await outcome(running)

    async def is_cancelled(self):
        await call("reserve")
        await call("slow")

    async def is_cancelled_and_cleans_up(self):
        return [await outcome(call("slow")), await call("flaky", 0)]

    async def is_cancelled_and_waits_for_its_step(self):
        return await call("slow", cancellation_type=WAITS)

    async def is_cancelled_and_continues(self):
        if workflow.info().continued_run_id:
            return "continued"
        with suppress(ActivityError):
            await call("slow")
        workflow.continue_as_new("is_cancelled_and_continues")

    async def outlives_an_update(self):
        await workflow.wait_condition(lambda: self.nudged)
        return [self.seen, workflow.info().continued_run_id]
