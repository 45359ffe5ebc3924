"""An order that follows a plan of steps. They write in a ledger that lies outside every worker."""

import os
import time
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from takeback import Call, current_key, irreversible, journaled, read_only, recoverable, reversible


class Ledger:
    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ["LEDGER"])

    def write(self, *words):
        with (self.folder / "ledger").open("a") as file:
            print(*words, file=file)

    def standing(self):
        """What has been done, less what was refunded under its key."""
        lines = [line.split() for line in (self.folder / "ledger").read_text().splitlines()]
        return [what for what, key in lines if what != "refund" and ["refund", key] not in lines]

    def has(self, flag):
        return (self.folder / flag).exists()

    def set(self, flag, is_set=True):
        (self.folder / flag).touch() if is_set else (self.folder / flag).unlink()


@activity.defn
def refund(call: Call) -> None:
    Ledger().write("refund", call.key)


@reversible(undo=refund, label="Charge {amount}")
@activity.defn
def charge(amount: int) -> int:
    while Ledger().has("slow"):
        time.sleep(0.05)
    Ledger().write(f"charge:{amount}", current_key())
    return amount


@reversible(undo=journaled, label="Enter {amount}")
@activity.defn
def enter(amount: int) -> None:
    import sqlite3
    from contextlib import closing

    from takeback.effects import sql

    with closing(sql.track(sqlite3.connect(Ledger().folder / "books.db"))) as books, books:
        books.execute("INSERT INTO entries (amount) VALUES (?)", [amount])


@irreversible(retry="safe")
@activity.defn
def ship(amount: int) -> None:
    if Ledger().has("strike"):
        raise ApplicationError("The carrier is on strike.", non_retryable=True)
    Ledger().write("ship", current_key())


@read_only
@activity.defn
def quote(amount: int) -> None:
    pass


class Plan:
    def __init__(self):
        self.goes = 0

    @workflow.signal
    def go(self) -> None:
        self.goes += 1

    @workflow.signal
    def nudge(self) -> None:
        pass

    async def follow(self, plan):
        for number, step in enumerate(plan):
            name, _, amount = step.partition(" ")
            if name == "wait":
                await workflow.wait_condition(lambda: self.goes)
                self.goes -= 1
            elif name == "sleep":
                await workflow.sleep(int(amount) / 1000)
            elif name == "child":
                await workflow.execute_child_workflow("Order", [f"charge {amount}"])
            elif name == "continue":
                workflow.continue_as_new(plan[number + 1 :])
            else:
                await self.take(name, int(amount or 0))
        return self.goes

    async def take(self, name, amount):
        await workflow.execute_activity(name, amount, start_to_close_timeout=timedelta(minutes=2))


@recoverable(on_failure="rollback")
@workflow.defn
class Order(Plan):
    @workflow.run
    async def run(self, plan: list[str]) -> int:
        return await self.follow(plan)


@recoverable(on_failure="rollback")
@workflow.defn(name="Order")
class ChangedOrder(Plan):
    """A deployment whose histories `Order` cannot replay beyond their first step."""

    @workflow.run
    async def run(self, plan: list[str]) -> int:
        return await self.follow([plan[0], "quote", *plan[1:]])


@recoverable(on_failure="rollback")
@workflow.defn(name="Order")
class LaterChangedOrder(Plan):
    """The same, beyond their second step."""

    @workflow.run
    async def run(self, plan: list[str]) -> int:
        return await self.follow([*plan[:2], "quote", *plan[2:]])


WORKFLOWS = [Order]
