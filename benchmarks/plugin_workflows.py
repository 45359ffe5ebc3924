"""The same steps three ways: bare, as a saga written by hand, and with the plugin."""

import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from takeback import Call, recoverable, reversible

OPTIONS = {"start_to_close_timeout": timedelta(seconds=60)}
ticks: list[float] = []
"""When each activity ran."""


@activity.defn
async def release(call: Call) -> None:
    ticks.append(time.perf_counter())


@activity.defn
async def release_by_hand(room: str) -> None:
    ticks.append(time.perf_counter())


@reversible(undo=release, retry="safe", label="Book {room}")
@activity.defn
async def book(room: str) -> str:
    ticks.append(time.perf_counter())
    return room


async def book_all(steps: int, ending: str, booked: list[str]) -> None:
    execute = workflow.execute_local_activity if ending == "local" else workflow.execute_activity
    for number in range(steps):
        booked.append(await execute(book, f"room {number}", **OPTIONS))
    if ending == "fail":
        raise ApplicationError("The last step has failed.")


@workflow.defn
class ByHand:
    @workflow.run
    async def run(self, steps: int, ending: str) -> None:
        booked: list[str] = []
        try:
            await book_all(steps, ending, booked)
        except ApplicationError:
            for room in reversed(booked):
                await workflow.execute_activity(release_by_hand, room, **OPTIONS)
            raise


@recoverable(on_failure="rollback")
@workflow.defn
class Protected:
    @workflow.run
    async def run(self, steps: int, ending: str) -> None:
        await book_all(steps, ending, [])
