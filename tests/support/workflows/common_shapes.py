"""Workflows in the shapes that people commonly write."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError

from support.workflows.trips import World
from takeback import irreversible, read_only, recoverable, reversible

OPTIONS = {"start_to_close_timeout": timedelta(seconds=60)}
ledger, guests = [], []


def step(name, argument):
    return workflow.execute_activity_method(getattr(World, name), argument, **OPTIONS)


class Region(StrEnum):
    EU = "eu"


@dataclass
class Guest:
    name: str


@activity.defn
async def refund(order: str, region: Region, amount: int | None = None) -> None:
    ledger.append(f"refund {order} {region} {amount}")


@reversible(undo=refund, label="Charge in {region}")
@activity.defn
async def charge(order: str, region: Region = Region.EU) -> None:
    ledger.append(f"charge {order}")


@read_only
@activity.defn
async def guest_list() -> list[str]:
    return guests


@irreversible
@activity.defn
async def invite(name: str) -> None:
    ledger.append(f"invite {name}")


class Ends:
    over = False

    @workflow.signal
    def end(self) -> None:
        self.over = True

    def the_end(self):
        return workflow.wait_condition(lambda: self.over)


@recoverable
@workflow.defn
class Discount:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(charge, "o1", **OPTIONS)
        await workflow.execute_activity(refund, args=["o1", Region.EU, 5], **OPTIONS)


@recoverable
@workflow.defn
class Drain:
    def __init__(self):
        self.waiting = []

    @workflow.signal
    def add(self, hotel: str) -> None:
        self.waiting.append(hotel)

    @workflow.run
    async def run(self) -> None:
        while self.waiting:
            await step("book", self.waiting.pop(0))


@recoverable
@workflow.defn
class Till(Ends):
    def __init__(self):
        self.order, self.paid, self.guests = str(workflow.uuid4()), False, []

    @workflow.update
    async def pay(self) -> None:
        self.paid = True
        await step("book", "table")

    @pay.validator
    def not_twice(self) -> None:
        if self.paid:
            raise ApplicationError("paid already")

    @workflow.update
    async def tip(self) -> None:
        assert self.paid

    @tip.validator
    def only_if_paid(self) -> None:
        if not self.paid:
            raise ValueError("pay first")

    @workflow.signal
    def seat(self, guest: Guest) -> None:
        self.guests.append(guest.name)

    @workflow.query
    def opened(self) -> bool:
        return self.is_open

    @workflow.run
    async def run(self) -> list[str]:
        self.is_open = True
        await step("mail", self.order)
        await self.the_end()
        return self.guests


@recoverable
@workflow.defn
class Approval(Ends):
    approved = False

    @workflow.signal
    def approve(self) -> None:
        self.approved = True

    @workflow.run
    async def run(self) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.approved, timeout=1)
        await (step("mail", "approved") if self.approved else step("rebook", "refusal"))
        await step("book", "later")
        await self.the_end()


@recoverable
@workflow.defn
class Fickle(Ends):
    @workflow.run
    async def run(self) -> None:
        await (step("mail", "second thoughts") if workflow.info().continued_run_id else step("rebook", "first"))
        await step("book", "later")
        await self.the_end()


@recoverable
@workflow.defn
class Party(Ends):
    @workflow.run
    async def run(self) -> None:
        await step("book", "hall")
        for name in await workflow.execute_activity(guest_list, **OPTIONS):
            await workflow.execute_activity(invite, name, **OPTIONS)
        await self.the_end()


@recoverable
@workflow.defn
class Parent(Ends):
    @workflow.run
    async def run(self, how: str) -> str:
        policy = workflow.ParentClosePolicy.ABANDON if how == "abandons" else workflow.ParentClosePolicy.TERMINATE
        id = f"{workflow.info().workflow_id}-kid"
        child = await workflow.start_child_workflow("Trip", ["book b", "wait go"], id=id, parent_close_policy=policy)
        await step("book", "a")
        await self.the_end()
        if how == "abandons":
            await child.signal("go", "go")
            return "left"
        if how == "cancels":
            await workflow.get_external_workflow_handle(id).cancel()
        try:
            return str(await child)
        except ChildWorkflowError:
            return "caught"


@recoverable(on_failure="rollback")
@workflow.defn
class Glance:
    @workflow.run
    async def run(self) -> None:
        await asyncio.gather(step("look", "slow"), step("rebook", "a"))


WORKFLOWS = [Discount, Drain, Till, Approval, Fickle, Party, Parent, Glance]
ACTIVITIES = [charge, guest_list, invite]
