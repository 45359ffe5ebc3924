"""Steps that set one row, or charge, with little patience and a history that is soon full."""

import os
import sqlite3
from contextlib import closing
from datetime import timedelta

import httpx
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

import takeback
from takeback import recoverable, reversible
from takeback.contract.plugin import history_room
from takeback.effects import http, sql
from takeback.effects.sql.sqlite import query_runner
from takeback.workflows.hosts import owed

if "WORKER_NAME" in os.environ:
    owed.OWED_AFTER = 0.2
    query_runner.LOCK_TIMEOUT = 0.05
    history_room.MOST_EFFECTS = 3
    history_room.LONGEST_HISTORY = int(os.environ.get("LONGEST_HISTORY", history_room.LONGEST_HISTORY))

OFTEN = RetryPolicy(timedelta(milliseconds=100), maximum_interval=timedelta(milliseconds=300))
REFUND = {"method": "POST", "url": "/refunds", "json": {"charge": "{response.id}"}}


def write(number, track=sql.track):
    with closing(track(sqlite3.connect(os.environ["STOCK"]))) as database, database:
        database.execute("UPDATE stock SET n = ?", [number])


@reversible(undo=takeback.journaled, undo_retry=OFTEN)
@activity.defn
def fill() -> None:
    write(1)


@reversible(undo=takeback.journaled, undo_retry=RetryPolicy(timedelta(hours=1)))
@activity.defn
def empty() -> None:
    write(0)


@reversible(undo=takeback.journaled, undo_attempts=1)
@activity.defn
def empty_once() -> None:
    write(0)


@activity.defn
def refill() -> None:
    httpx.post(f"{os.environ['SHOP']}/refunds", json={}).raise_for_status()
    write(1, track=lambda connection: connection)


@reversible(undo=refill, undo_retry=OFTEN)
@activity.defn
def empty_untracked() -> None:
    write(0, track=lambda connection: connection)


@reversible(undo=takeback.journaled)
@activity.defn
def charge() -> None:
    http.track(httpx.Client(base_url=os.environ["SHOP"])).post("/charges", json={}, extensions={"undo": REFUND})


@recoverable(on_failure="raise")
@workflow.defn
class Steps:
    @workflow.run
    async def run(self, steps: list[str]) -> list[str]:
        """Returns the errors. `continue` continues as new with the steps after it."""
        errors = []
        for index, step in enumerate(steps):
            if step == "continue":
                workflow.continue_as_new(steps[index + 1 :])
            try:
                once = RetryPolicy(maximum_attempts=1)
                await workflow.execute_activity(step, start_to_close_timeout=timedelta(minutes=1), retry_policy=once)
            except ActivityError as error:
                errors.append(str(error.cause))
        return errors
