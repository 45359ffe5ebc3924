"""Orders whose charges are hard to take back: one is not declared, and the others' API may be down."""

import os
import sqlite3
from contextlib import closing
from datetime import timedelta

import httpx
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

import takeback
from takeback import recoverable, reversible
from takeback.effects import http, sql
from takeback.workflows.hosts import owed

if "OWED_AFTER" in os.environ:
    owed.OWED_AFTER = float(os.environ["OWED_AFTER"])

OFTEN = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=1))
REFUND = {"method": "POST", "url": "/refunds", "json": {"charge": "{response.id}"}}


def insert(name):
    with closing(sql.track(sqlite3.connect(os.environ["ORDERS"]))) as database, database:
        database.execute("INSERT INTO orders (name) VALUES (?)", [name])


@activity.defn
def check_out() -> None:
    import stripe

    payments = stripe.StripeClient("sk_test_dummy", base_addresses={"api": os.environ["SHOP"]})
    payments.v1.charges.create({"amount": 2000, "currency": "eur"})
    insert("paid")


@reversible(undo=takeback.journaled)
@activity.defn
def reserve() -> None:
    insert("reserved")


@activity.defn
def refund(result: str) -> None:
    httpx.post(f"{os.environ['SHOP']}/refunds", json={"charge": result}).raise_for_status()


@reversible(undo=refund, undo_timeout="5s")
@activity.defn
def charge() -> str:
    return httpx.post(f"{os.environ['SHOP']}/charges", json={}).json()["id"]


@reversible(undo=takeback.journaled, undo_retry=OFTEN)
@activity.defn
def charge_tracked() -> None:
    http.track(httpx.Client(base_url=os.environ["SHOP"])).post("/charges", json={}, extensions={"undo": REFUND})


async def follow(steps):
    for step in steps:
        if step == "fail":
            raise ApplicationError("Out of stock", type="OutOfStock")
        await workflow.wait_condition(lambda step=step: step != "wait")
        await workflow.execute_activity(step, start_to_close_timeout=timedelta(minutes=1))


@recoverable
@workflow.defn
class HeldOrder:
    @workflow.run
    async def run(self, steps: list[str]) -> None:
        await follow(steps)


@recoverable(on_failure="rollback")
@workflow.defn
class SagaOrder:
    @workflow.run
    async def run(self, steps: list[str]) -> None:
        await follow(steps)
