"""Undeclared steps with retry policies of their own, against a service that is a folder.

Each attempt adds a line to `attempts` there. It waits while `hangs` exists, and fails until `up` does.
"""

import asyncio
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, ApplicationErrorCategory

from takeback import recoverable

FOREVER = RetryPolicy(initial_interval=timedelta(milliseconds=10), backoff_coefficient=1)
LONG = timedelta(minutes=10)


@activity.defn
async def sync(service: str) -> str:
    with open(Path(service, "attempts"), "a") as attempts:
        attempts.write("attempt\n")
    while Path(service, "hangs").exists():
        activity.heartbeat()
        await asyncio.sleep(0.02)
    if not Path(service, "up").exists():
        raise ApplicationError("the service is down", type="Down")
    return "synced"


async def run_sync(service, heartbeats):
    options = {"heartbeat_timeout": LONG} if heartbeats else {}
    try:
        return await workflow.execute_activity(
            sync, service, start_to_close_timeout=LONG, retry_policy=FOREVER, **options
        )
    except ActivityError as error:
        return f"caught {type(error.cause).__name__}"


@recoverable
@workflow.defn
class Syncs:
    @workflow.run
    async def run(self, service: str, heartbeats: bool = False) -> str:
        return await run_sync(service, heartbeats)


@recoverable(on_failure="raise")
@workflow.defn
class SyncsPlainly:
    @workflow.run
    async def run(self, service: str, heartbeats: bool = False) -> str:
        return await run_sync(service, heartbeats)


@workflow.defn
class SyncsOnce:
    @workflow.run
    async def run(self, service: str) -> str:
        once = RetryPolicy(maximum_attempts=1)
        return await workflow.execute_activity(sync, service, start_to_close_timeout=LONG, retry_policy=once)


@recoverable(on_failure="rollback")
@workflow.defn
class SyncsByAChild:
    @workflow.run
    async def run(self, service: str) -> str:
        return await workflow.execute_child_workflow(SyncsOnce.run, service, retry_policy=FOREVER)


@activity.defn
async def poll(how: str) -> int:
    if how == "hangs":
        await asyncio.sleep(1)
    elif activity.info().attempt <= 6:
        raise ApplicationError("not yet", category=ApplicationErrorCategory.BENIGN)
    return activity.info().attempt


@recoverable
@workflow.defn
class Polls:
    @workflow.run
    async def run(self, how: str) -> int:
        timeout = timedelta(milliseconds=300) if how == "hangs" else LONG
        return await workflow.execute_activity(poll, how, start_to_close_timeout=timeout, retry_policy=FOREVER)


@recoverable
@workflow.defn
class SyncsLocally:
    @workflow.run
    async def run(self, service: str) -> str:
        return await workflow.execute_local_activity(sync, service, start_to_close_timeout=LONG, retry_policy=FOREVER)


@recoverable
@workflow.defn
class SyncsByARun:
    @workflow.run
    async def run(self, service: str) -> str:
        return await workflow.execute_child_workflow(Syncs.run, service, id=f"{workflow.info().workflow_id}-kid")


WORKFLOWS = [Syncs, SyncsPlainly, SyncsOnce, SyncsByAChild, Polls, SyncsLocally, SyncsByARun]
ACTIVITIES = [sync, poll]
