"""Workflows that do whatever their plan says, their activities, and the bookings that those change."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

import takeback
from support.workflows.outlasting import has_timed_out, outlast_timeout
from takeback import Call, irreversible, on_revert, read_only, recoverable, reversible

QUICKLY = RetryPolicy(initial_interval=timedelta(milliseconds=10))


class SoldOut(Exception):
    pass


@dataclass
class Booking:
    hotel: str
    number: int


async def wait_at(gate):
    try:
        await gate.wait()
    except asyncio.CancelledError:
        if not has_timed_out():
            raise
        await outlast_timeout(gate.is_set)


class World:
    """`log` has every call, such as "book ritz". A call that is in `failing` fails, and one in `gates` waits."""

    def __init__(self):
        self.rooms, self.mails, self.log, self.calls = {}, [], [], []
        self.failing, self.gates, self.keys, self.bookings = Counter(), {}, {}, 0

    def fail(self, call, times=10**6):
        self.failing[call] = times

    def block(self, call):
        self.gates[call] = asyncio.Event()
        return self.gates[call]

    @property
    def booked(self):
        return sorted(booking.hotel for booking in self.rooms.values())

    async def _enter(self, call):
        self.log.append(call)
        self.keys.setdefault(call, []).append(takeback.current_key())
        if gate := self.gates.get(call):
            await wait_at(gate)
        if self.failing[call] > 0:
            self.failing[call] -= 1
            raise ApplicationError(f"cannot {call}")

    @activity.defn
    async def release(self, call: Call) -> None:
        self.calls.append(call)
        await self._enter(f"release {call.args['hotel']}")
        self.rooms.pop(call.key, None)

    @reversible(undo=release, retry="safe", label="Book {hotel}", undo_attempts=2)
    @activity.defn
    async def book(self, hotel: str) -> Booking:
        await self._enter(f"book {hotel}")
        if hotel == "sold-out":
            raise SoldOut(hotel)
        self.bookings += 1
        booking = self.rooms.setdefault(takeback.current_key(), Booking(hotel, self.bookings))
        if gate := self.gates.get(f"booked {hotel}"):
            await wait_at(gate)
        return booking

    @reversible(undo=release, undo_attempts=2)
    @activity.defn
    async def rebook(self, hotel: str) -> Booking:
        await takeback.remember({"attempt": activity.info().attempt, "before": self.booked})
        await self._enter(f"rebook {hotel}")
        return self.rooms.setdefault(takeback.current_key(), Booking(hotel, 0))

    @irreversible(label="Mail {text}")
    @activity.defn
    async def mail(self, text: str) -> None:
        await self._enter(f"mail {text}")
        self.mails.append(text)

    @read_only
    @activity.defn
    async def look(self, at: str) -> str:
        await self._enter(f"look {at}")
        return f"{at} {len(self.log)}"

    @activity.defn
    async def stray(self, text: str) -> str:
        await self._enter(f"stray {text}")
        return text

    @property
    def activities(self):
        return [self.book, self.rebook, self.mail, self.look, self.stray]


class Planned:
    """A plan is a list of lines such as "book ritz". A list within it runs in parallel."""

    def __init__(self):
        self.results, self.signals = [], []

    async def follow(self, plan):
        for index, line in enumerate(plan):
            if line == "continue":
                workflow.continue_as_new(plan[index + 1 :])
            if isinstance(line, list):
                self.results += await asyncio.gather(*map(self.do, line))
            elif (result := await self.do(line)) is not None:
                self.results.append(result)
        return self.results

    async def do(self, line):
        verb, _, rest = line.partition(" ")
        match verb:
            case "wait":
                return await workflow.wait_condition(lambda: rest in self.signals)
            case "sleep":
                return await workflow.sleep(float(rest), summary="Nap")
            case "checkpoint":
                return takeback.checkpoint(rest)
            case "fail":
                raise ApplicationError(rest, non_retryable=True)
            case "bug":
                return {}[rest]
            case "try":
                try:
                    return await self.do(rest)
                except ActivityError as error:
                    return f"caught {error.cause.type}"
            case "give-up":
                timeout = timedelta(seconds=60)
                call = Call({"hotel": rest})
                return await workflow.execute_activity_method(World.release, call, start_to_close_timeout=timeout)
            case "spawn":
                id, abandon = f"{workflow.info().workflow_id}-kid", workflow.ParentClosePolicy.ABANDON
                options = {"parent_close_policy": abandon} if rest == "abandoned" else {}
                await workflow.start_child_workflow("Trip", ["book b", "wait never"], id=id, **options)
                return None
            case "tell":
                return await workflow.get_external_workflow_handle(rest).signal("go", "told")
            case "child":
                name, id, *lines = rest.split(",")
                child_id = f"{workflow.info().workflow_id}-{id}"
                return str(await workflow.execute_child_workflow(name, lines, id=child_id))
            case "local":
                return await self.call(*rest.split(" ", 1), local=True)
            case "hasty":
                return await self.call(*rest.split(" ", 1), seconds=1, policy=RetryPolicy(maximum_attempts=1))
            case "persistent":
                return await self.call(*rest.split(" ", 1))
            case "stray":
                return await self.call(verb, rest, policy=None)
            case "local-stray":
                return await self.call("stray", rest, local=True, policy=None)
            case "eager":
                return await self.call(*rest.split(" ", 1), seconds=2)
        return await self.call(verb, rest)

    async def call(self, verb, argument, local=False, seconds=60, policy=QUICKLY):
        argument = argument.format(last=self.results[-1] if self.results else None, uuid=workflow.uuid4())
        execute = workflow.execute_local_activity_method if local else workflow.execute_activity_method
        timeout = timedelta(seconds=seconds)
        result = await execute(getattr(World, verb), argument, start_to_close_timeout=timeout, retry_policy=policy)
        return f"{result.hotel}#{result.number}" if isinstance(result, Booking) else result

    @workflow.signal
    def go(self, word: str) -> None:
        self.signals.append(word)

    @workflow.update
    async def turn(self, plan: list) -> list:
        results = []
        for line in plan:
            results.append(await self.do(line))
            self.results.append(results[-1])
        return results

    @workflow.query
    def heard(self) -> list:
        return self.signals

    @workflow.query
    def so_far(self) -> list:
        return self.results


@recoverable(raises=SoldOut)
@workflow.defn
class Trip(Planned):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(on_failure="rollback")
@workflow.defn
class Saga(Planned):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(hold_timeout="200ms", undo_window="1s")
@workflow.defn
class Impatient(Planned):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(raises=SoldOut)
@workflow.defn
class Chat(Planned):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)

    @on_revert
    def forget(self, calls: list[Call]) -> None:
        gone = {f"{call.result['hotel']}#{call.result['number']}" for call in calls}
        self.results = [result for result in self.results if result not in gone]


@workflow.defn
class Plain(Planned):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(on_failure="rollback")
@workflow.defn
class WrittenByHand:
    @workflow.run
    async def run(self, plan: list) -> None:
        options = {"start_to_close_timeout": timedelta(seconds=60)}
        await workflow.execute_activity_method(World.book, "a", **options)
        booking = await workflow.execute_activity_method(World.book, "b", **options)
        try:
            await workflow.execute_activity_method(World.mail, "x", **options)
        except ActivityError:
            call = Call(args={"hotel": "b"}) if plan == ["by args"] else Call(result=booking)
            await workflow.execute_activity_method(World.release, call, **options)
            raise


WORKFLOWS = [Trip, Saga, Impatient, Chat, Plain, WrittenByHand]
