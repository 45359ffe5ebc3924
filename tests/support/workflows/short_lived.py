"""Workflows whose undo window, and whose mail's hold, end within a test."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from support.servers.smtp import new_mail
from takeback import journaled, recoverable, reversible
from takeback.contract.rules import outbox
from takeback.effects import mail

if "WORKER_NAME" in os.environ:
    outbox.GRACE = 2.0


@reversible(undo=journaled)
@activity.defn
async def write(subject: str, hold: int, lingers: bool) -> None:
    await asyncio.to_thread(mail.send, new_mail(subject), hold=f"{hold}s")
    activity.heartbeat("queued")
    if lingers:
        await asyncio.Event().wait()


async def write_a_mail(subject, hold, then):
    await workflow.execute_activity(
        write, args=[subject, hold, then == "linger"], start_to_close_timeout=timedelta(minutes=5)
    )
    await workflow.wait_condition(lambda: then == "end")


@recoverable
@workflow.defn
class Letter:
    @workflow.run
    async def run(self, subject: str, hold: int, then: str) -> None:
        await write_a_mail(subject, hold, then)


@recoverable(undo_window="5s")
@workflow.defn
class BriefLetter:
    @workflow.run
    async def run(self, subject: str, hold: int, then: str) -> None:
        await write_a_mail(subject, hold, then)


@recoverable(undo_window="1s")
@workflow.defn
class BriefStep:
    @workflow.run
    async def run(self, folder: str, words: str) -> None:
        await workflow.execute_activity("plain", args=[folder, words], start_to_close_timeout=timedelta(minutes=2))


@recoverable(on_failure="raise")
@workflow.defn
class FailingAttempt:
    @workflow.run
    async def run(self, hotel: str) -> None:
        await workflow.execute_activity("book", hotel, start_to_close_timeout=timedelta(minutes=2))
        raise ApplicationError("Try again later.")
