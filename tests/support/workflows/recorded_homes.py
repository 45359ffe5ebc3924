"""The workflows of the homes in tests/releases, and their worker. Never change them: add new ones beside them."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.converter import DataConverter, DefaultFailureConverter
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from takeback import Call, RecoveryPlugin, recoverable, reversible

QUEUE = "yard"
FOREVER = timedelta(days=36500)


@activity.defn
async def unstack(call: Call) -> None:
    Path(call.args["path"]).unlink(missing_ok=True)


@reversible(undo=unstack, retry="safe", label="Stack {path}")
@activity.defn
async def stack(path: str, weight: int) -> str:
    if path.endswith("broken"):
        raise ApplicationError("It is broken.", non_retryable=True)
    Path(path).write_text("stacked\n")
    return "x" * weight


@activity.defn
async def enter(path: str, weight: int) -> str:
    """Its effect is journaled, not declared."""
    from takeback.effects import sql

    with closing(sql.track(sqlite3.connect(path))) as db, db:
        db.execute("INSERT INTO items (name) VALUES ('entered')")
    return ""


@recoverable(undo_window=FOREVER)
@workflow.defn
class Yard:
    @workflow.run
    async def run(self, plan: list) -> None:
        for index, (verb, *arguments) in enumerate(plan):
            if verb == "continue":
                workflow.continue_as_new(plan[index + 1 :])
            await workflow.execute_activity(verb, args=arguments, start_to_close_timeout=timedelta(minutes=5))


class Untraced(DefaultFailureConverter):
    """A stack trace would tell of this machine, and the plugin packs a step's error where no scrubbing finds it."""

    def to_failure(self, exception, payload_converter, failure):
        super().to_failure(exception, payload_converter, failure)
        while failure:
            failure.stack_trace = ""
            failure = failure.cause if failure.HasField("cause") else None


async def serve(address):
    """Until its input ends."""
    converter = DataConverter(failure_converter_class=Untraced)
    client = await Client.connect(address, data_converter=converter, plugins=[RecoveryPlugin()])
    options = {"workflows": [Yard], "activities": [stack, enter], "workflow_runner": UnsandboxedWorkflowRunner()}
    async with Worker(client, task_queue=QUEUE, **options):
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
