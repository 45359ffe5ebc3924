"""Workflows that sleep and take signals as their plan says. Their steps append to the file that `LEDGER` names."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ApplicationError

import takeback
from takeback import on_revert, recoverable, reversible

OPTIONS = {"start_to_close_timeout": timedelta(seconds=60)}


def note(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(line + "\n")


@activity.defn
async def refund(what: str) -> None:
    if what != "declined":
        note(f"refund {what}")


@reversible(undo=refund, label="Charge {what}")
@activity.defn
async def charge(what: str) -> None:
    if what == "declined":
        raise ApplicationError("declined", non_retryable=True)
    note(f"charge {what}")


@recoverable
@workflow.defn
class Shop:
    def __init__(self):
        self.heard, self.seen, self.opened = [], [], workflow.now()

    @workflow.run
    async def run(self, *plan: str) -> list[str]:
        return await self.follow(plan)

    async def follow(self, plan):
        for index, line in enumerate(plan):
            if line == "continue":
                workflow.continue_as_new(args=plan[index + 1 :])
            await self.do(line)
        return self.seen

    async def do(self, line):
        verb, _, rest = line.partition(" ")
        match verb:
            case "charge":
                await workflow.execute_activity(charge, rest, **OPTIONS)
            case "checkpoint":
                takeback.checkpoint(rest)
            case "sleep":
                await asyncio.sleep(float(rest))
            case "cool-off":
                await workflow.sleep(timedelta(days=30), summary="Cool-off")
            case "wait":
                word, _, seconds = rest.partition(" ")
                try:
                    await workflow.wait_condition(lambda: word in self.heard, timeout=float(seconds or 0) or None)
                    self.seen.append(f"heard {word}")
                except TimeoutError:
                    self.seen.append(f"no {word}")
            case "until":
                deadline = self.opened + timedelta(seconds=float(rest))
                while (left := deadline - workflow.now()) > timedelta(0):
                    await workflow.sleep(left)
            case "time":
                self.seen.append(workflow.now().isoformat(timespec="seconds"))
            case "within":
                seconds, _, inner = rest.partition(" ")
                await asyncio.wait_for(self.do(inner), float(seconds))
            case "both":
                await asyncio.gather(*map(self.do, rest.split(",")))
            case "else":
                first, second = rest.split(",")
                try:
                    await self.do(first)
                except ActivityError:
                    await self.do(second)
            case "finally":
                first, second = rest.split(",")
                try:
                    await self.do(first)
                except ActivityError:
                    await self.do(second)
                    raise

    @workflow.signal
    def say(self, word: str) -> None:
        self.heard.append(word)

    @workflow.signal
    async def order(self, *plan: str) -> None:
        await self.follow(plan)

    @workflow.update
    def confirm(self, word: str) -> None:
        self.heard.append(word)

    @workflow.query
    def so_far(self) -> list[str]:
        return self.seen


@recoverable
@workflow.defn
class Counter(Shop):
    @workflow.run
    async def run(self, *plan: str) -> list[str]:
        return await self.follow(plan)

    @on_revert
    def forget(self, calls) -> None:
        self.seen += [f"forgot {call.args['what']}" for call in calls]


@recoverable
@workflow.defn
class Latecomer:
    """It sets the handler of its signal only after its step."""

    def __init__(self):
        self.opened, self.words = False, []

    @workflow.signal
    def open(self) -> None:
        self.opened = True

    @workflow.run
    async def run(self) -> list[str]:
        await workflow.execute_activity(charge, "entry", **OPTIONS)
        await workflow.wait_condition(lambda: self.opened)
        workflow.set_signal_handler("say", lambda word: self.words.append(word))
        await workflow.wait_condition(lambda: bool(self.words))
        return self.words


WORKFLOWS = [Shop, Counter, Latecomer]
ACTIVITIES = [charge]
