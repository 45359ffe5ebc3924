"""The workflows of the recorded histories in tests/histories. Their code must not change: add new ones beside it."""

import asyncio
from collections import Counter
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from takeback import Call, irreversible, on_revert, read_only, recoverable, reversible


class Depot:
    """`log` has every call, such as "load a". One that is in `failing` fails that many times."""

    def __init__(self):
        self.loaded, self.log, self.failing = [], [], Counter()

    def enter(self, call):
        self.log.append(call)
        if self.failing[call] > 0 or call.endswith(" broken"):
            self.failing[call] -= 1
            raise ApplicationError(f"cannot {call}", non_retryable=True)

    @activity.defn
    async def unload(self, call: Call) -> None:
        self.enter(f"unload {call.args['crate']}".removesuffix(" broken"))
        self.loaded = [crate for crate in self.loaded if crate != call.args["crate"]]

    @reversible(undo=unload, retry="safe", label="Load {crate}")
    @activity.defn
    async def load(self, crate: str) -> str:
        self.enter(f"load {crate}")
        self.loaded.append(crate)
        return crate

    @irreversible(label="Stamp {crate}")
    @activity.defn
    async def stamp(self, crate: str) -> str:
        self.enter(f"stamp {crate}")
        return crate

    @read_only
    @activity.defn
    async def weigh(self, crate: str) -> str:
        self.enter(f"weigh {crate}")
        return crate

    @activity.defn
    async def dust(self, crate: str) -> str:
        self.enter(f"dust {crate}")
        return crate

    @property
    def activities(self):
        return [self.load, self.stamp, self.weigh, self.dust]


class Carrier:
    """A plan is a list of lines such as "load a". A list within it runs in parallel."""

    def __init__(self):
        self.words, self.results = [], []

    async def follow(self, plan):
        for index, line in enumerate(plan):
            if line == "continue":
                workflow.continue_as_new(plan[index + 1 :])
            self.results += (
                await asyncio.gather(*map(self.do, line)) if isinstance(line, list) else [await self.do(line)]
            )
        return self.results

    async def do(self, line):
        verb, _, rest = line.partition(" ")
        timeout = timedelta(minutes=1)
        match verb:
            case "wait":
                await workflow.wait_condition(lambda: rest in self.words)
                return rest
            case "try":
                try:
                    return await self.do(rest)
                except ActivityError:
                    return "caught"
            case "child":
                name, *lines = rest.split(",")
                return await workflow.execute_child_workflow(name, lines, id=f"{workflow.info().workflow_id}-child")
            case "bounded":
                policy = RetryPolicy(maximum_attempts=7)
                return await workflow.execute_activity(
                    "load", rest, start_to_close_timeout=timeout, retry_policy=policy
                )
            case "local":
                return await workflow.execute_local_activity("load", rest, start_to_close_timeout=timeout)
        return await workflow.execute_activity(verb, rest, start_to_close_timeout=timeout)

    @workflow.signal
    def go(self, word: str) -> None:
        self.words.append(word)

    @workflow.update
    async def turn(self, plan: list) -> None:
        for line in plan:
            self.results.append(await self.do(line))

    @workflow.query
    def so_far(self) -> list:
        return self.results


@recoverable
@workflow.defn
class Freight(Carrier):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(on_failure="rollback")
@workflow.defn
class FreightSaga(Carrier):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable
@workflow.defn
class FreightChat(Carrier):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)

    @on_revert
    def forget(self, calls: list[Call]) -> None:
        self.results[:] = [result for result in self.results if result not in [call.result for call in calls]]


@workflow.defn
class PlainFreight(Carrier):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


WORKFLOWS = [Freight, FreightSaga, FreightChat, PlainFreight]
