"""Steps that need approval, for the workflows of `trips`, and workflows that call them in other ways."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow

import takeback
from support.workflows.trips import Booking, Planned, World
from takeback import Call, irreversible, recoverable, reversible

MINUTE = timedelta(minutes=1)


@dataclass
class Payment:
    amount: int
    to: list[str]


def is_large(call: Call) -> bool:
    return 1000 // call.args["payment"].amount < 10


@irreversible(approve=lambda call: call.args["paper"] != "draft")
def shred(paper: str) -> str:
    return f"shredded {paper}"


class Office(World):
    @activity.defn
    async def chore(self, paper: str) -> str:
        await self._enter(f"chore {paper}")
        return await asyncio.to_thread(shred, paper)

    @irreversible(approve=True, label="Wire {text}")
    @activity.defn
    async def wire(self, text: str) -> str:
        await self._enter(f"wire {text}")
        return f"wired {text}"

    @reversible(undo=World.release, approve=True, label="Rent {hotel}")
    @activity.defn
    async def rent(self, hotel: str) -> str:
        await self._enter(f"rent {hotel}")
        self.rooms[takeback.current_key()] = Booking(hotel, 0)
        return f"rented {hotel}"

    @irreversible(approve=is_large)
    @activity.defn
    async def pay(self, payment: Payment, api_key: str) -> str:
        await self._enter(f"pay {payment.amount} {' '.join(payment.to)}")
        return f"paid {payment.amount}"

    @property
    def activities(self):
        return [*super().activities, self.wire, self.rent, self.pay, self.chore]


class Asking(Planned):
    async def do(self, line):
        verb, _, rest = line.partition(" ")
        match verb:
            case "maybe":
                try:
                    return await self.do(rest)
                except takeback.Rejected as rejected:
                    return "expired" if rejected.expired else f"no from {rejected.by}: {rejected.reason}"
            case "inline":
                return shred(rest)
            case "wire" | "rent" | "chore":
                argument = rest.format(last=self.results[-1] if self.results else None)
                return await workflow.execute_activity(verb, argument, start_to_close_timeout=MINUTE)
            case "pay":
                payment = Payment(int(rest), ["ada"])
                paying = workflow.start_activity("pay", args=[payment, "not-for-people"], start_to_close_timeout=MINUTE)
                payment.to.append("eve")
                return await paying
            case "post":
                to = [rest]
                posting = asyncio.create_task(workflow.execute_child_workflow("Post", to))
                await workflow.wait_condition(lambda: "change" in self.signals)
                to.append("eve")
                return await posting
            case "until":
                word, rest = rest.split(" ", 1)
                step = asyncio.create_task(self.do(rest))
                await workflow.wait_condition(lambda: word in self.signals)
                step.cancel()
                return "dropped"
        return await super().do(line)


@irreversible(approve=True)
@workflow.defn
class Post:
    @workflow.run
    async def run(self, to: list[str]) -> str:
        return f"posted to {' '.join(to)}"


@recoverable
@workflow.defn
class Errands(Asking):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(on_failure="rollback", hold_timeout="200ms")
@workflow.defn
class HastyErrands(Asking):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@workflow.defn
class PlainErrands(Asking):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(on_failure="raise")
@workflow.defn
class RaisingErrands(Asking):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


WORKFLOWS = [Errands, HastyErrands, RaisingErrands, PlainErrands, Post]
ACTIVITIES = Office().activities
