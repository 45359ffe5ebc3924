"""Uses each feature that needs no extra, and rolls it all back. It is run as a file, in a bare install."""

import asyncio
import os
import sqlite3
import sys
import urllib.request
from contextlib import closing
from datetime import timedelta
from email.message import EmailMessage

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from takeback import Operator, RecoveryPlugin, journaled, recoverable, reversible
from takeback.effects import commands, mail, sql
from takeback.testing import check_recovery

TIMEOUT = timedelta(seconds=60)
rooms = set()


@reversible(undo=journaled)
@activity.defn
async def change_things() -> None:
    with closing(sql.track(sqlite3.connect("shop.db"))) as database, database:
        database.execute("DELETE FROM items")
    commands.run(["sh", "-c", "mkdir made # and no git push"], undo=["rmdir", "made"], check=True)
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "a@example.com", "b@example.com", "Held"
    mail.send(message, hold="1h")


@activity.defn
async def release_room() -> None:
    rooms.clear()


@reversible(undo=release_room)
@activity.defn
async def book_room() -> None:
    rooms.add("Ritz")


@recoverable()
@workflow.defn
class OneStep:
    @workflow.run
    async def run(self, step: str) -> None:
        await workflow.execute_activity(step, start_to_close_timeout=TIMEOUT)


def world():
    with closing(sqlite3.connect("shop.db")) as database:
        return database.execute("SELECT * FROM items").fetchall(), os.path.exists("made")


async def main(address, monitor):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript("CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES (1)")
    client = await Client.connect(address, plugins=[RecoveryPlugin(policy="policy.toml", monitor=monitor)])
    id, operator = os.urandom(8).hex(), Operator(client)
    options = {"activities": [change_things, book_room], "workflow_runner": UnsandboxedWorkflowRunner()}
    async with Worker(client, task_queue=id, workflows=[OneStep], **options):
        await client.execute_workflow(OneStep.run, "change_things", id=id, task_queue=id)
        assert world() == ([], True)
        outcome = await operator.outcome(id, (await operator.request(id, "rollback", {}))["eventId"])
        assert not outcome["payload"]["failed"] and world() == ([(1,)], False), outcome
        await operator.runs(limit=1)
        metrics = await asyncio.to_thread(urllib.request.urlopen, f"http://127.0.0.1:{monitor}/metrics")
        assert b"takeback_compensations" in metrics.read()
    await check_recovery(client, OneStep, "book_room", snapshot=lambda: rooms, **options)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
