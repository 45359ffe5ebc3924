"""A workflow whose steps work through tracked clients, for workers that share no disk."""

import asyncio
import os
import signal
from datetime import timedelta

import httpx
import psycopg
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from support.servers.smtp import new_mail
from takeback import journaled, recoverable, reversible
from takeback.effects import http, mail, sql

IN_THE_CODE = "sk_test_written_in_the_code_0123"
REFUND = {"method": "POST", "url": "/refunds", "json": {"charge": "{response.id}"}}


def api(key=None):
    return http.track(httpx.Client(base_url=os.environ["SHOP"], auth=(key or os.environ["SHOP_KEY"], "")))


def insert(name):
    with sql.track(psycopg.connect(os.environ["DATABASE_URL"])) as database:
        database.execute("INSERT INTO customers (name) VALUES (%s)", [name])


def die_on_a():
    if os.environ["WORKER_NAME"] == "a":
        os.kill(os.getpid(), signal.SIGKILL)


DEEDS = {
    "charge": lambda: api().post("/charges", json={"card": "4242-of-ann"}, extensions={"undo": REFUND}),
    "charge-with-own-key": lambda: api(IN_THE_CODE).post("/charges", json={}, extensions={"undo": REFUND}),
    "insert": lambda: insert("Ann Private"),
    "hold": lambda: mail.send(new_mail("Held", "A private letter."), hold="1h"),
    "post": lambda: mail.send(new_mail("Posted"), hold=0),
    "die-on-a": die_on_a,
}


@reversible(undo=journaled)
@activity.defn
async def work(deeds: str) -> None:
    for deed in deeds.split():
        doing = asyncio.create_task(asyncio.to_thread(DEEDS[deed]))
        while not (await asyncio.wait([doing], timeout=0.2))[0]:
            activity.heartbeat()
        if error := doing.exception():
            raise ApplicationError(str(error), non_retryable=True)


@recoverable
@workflow.defn
class TrackedOrder:
    @workflow.run
    async def run(self, plan: list[str]) -> None:
        for deeds in plan:
            await workflow.execute_activity(
                work,
                deeds,
                start_to_close_timeout=timedelta(minutes=2),
                heartbeat_timeout=timedelta(seconds=5) if "die-on-a" in deeds else None,
                retry_policy=RetryPolicy(timedelta(milliseconds=10), maximum_attempts=2),
            )
