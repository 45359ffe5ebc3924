"""A worker that kills itself at given points, and a SQLite record of its steps that outlives it.

A point is a workflow's id with words such as "after hire b". Each kills once.
"""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import time
import traceback
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    Interceptor,
    Worker,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from support.paths import TESTS
from takeback import Call, RecoveryPlugin, current_key, irreversible, recoverable, reversible
from takeback.contract import names

TIMEOUT = timedelta(seconds=2)
"""How long it takes Temporal to miss a worker. No test needs anything to be quicker than this."""
ATTEMPTS = 100
PERSISTENTLY = RetryPolicy(timedelta(milliseconds=10), 1, maximum_attempts=ATTEMPTS)

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE points (run, point, reached DEFAULT 0);
CREATE TABLE calls (run, call, key, attempt);
CREATE TABLE changes (run, change, key, UNIQUE (change, key));
CREATE TABLE deaths (status);
"""


class Ledger:
    """`calls` has every attempt. `changes` has what they did, and takes each change once for each key."""

    def __init__(self, path):
        self.path = str(path)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, values).fetchall()

    def create(self, points):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.executescript(SCHEMA)
            database.executemany("INSERT INTO points (run, point) VALUES (?, ?)", points)

    def changes(self, run):
        return [change for (change,) in self.sql("SELECT change FROM changes WHERE run = ? ORDER BY rowid", run)]

    def calls(self, run):
        return self.sql("SELECT call, key, attempt FROM calls WHERE run = ? ORDER BY rowid", run)

    def claim(self, run, point):
        return self.sql(
            "UPDATE points SET reached = 1 WHERE run = ? AND point = ? AND NOT reached RETURNING 1", run, point
        )

    def unreached(self):
        return self.sql("SELECT run, point FROM points WHERE NOT reached")


class ThisWorker:
    ledger: Ledger
    linger: float
    """At a point, the longest that an activity waits for other runs to reach theirs, so that one death serves many."""


def run_of(workflow_id):
    return workflow_id.removeprefix(names.KEEPER_PREFIX)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def reach(point):
    if ThisWorker.ledger.claim(run_of(activity.info().workflow_id), point):
        deadline = time.monotonic() + ThisWorker.linger
        while ThisWorker.ledger.unreached() and time.monotonic() < deadline:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)
        die()


async def change(call, happens=True):
    info = activity.info()
    row = (run_of(info.workflow_id), call, current_key())
    ThisWorker.ledger.sql("INSERT INTO calls VALUES (?, ?, ?, ?)", *row, info.attempt)
    await reach(f"before {call}")
    if happens:
        ThisWorker.ledger.sql("INSERT OR IGNORE INTO changes VALUES (?, ?, ?)", *row)
    await reach(f"after {call}")


@activity.defn
async def dismiss(call: Call) -> None:
    await change(f"dismiss {call.args['who']}", ThisWorker.ledger.sql("SELECT 1 FROM changes WHERE key = ?", call.key))


@reversible(undo=dismiss, retry="safe", undo_timeout=TIMEOUT, undo_attempts=ATTEMPTS)
@activity.defn
async def hire(who: str) -> None:
    if who == "reluctant" and "dismiss a" not in ThisWorker.ledger.changes(activity.info().workflow_id):
        raise ApplicationError("not yet", non_retryable=True)
    await change(f"hire {who}")


@reversible(undo=dismiss)
@activity.defn
async def poach(who: str) -> None:
    await change(f"poach {who}")


@irreversible
@activity.defn
async def announce(who: str) -> None:
    await change(f"announce {who}")


async def follow(plan):
    for line in plan:
        if line == "fail":
            raise ApplicationError("no budget", non_retryable=True)
        *local, verb, who = line.split()
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        # The steps that are not safe get the plugin's own policy.
        policy = PERSISTENTLY if verb == "hire" else None
        await execute(verb, who, start_to_close_timeout=TIMEOUT, retry_policy=policy)


@recoverable(undo_window="90d")  # Longer than the retention, so it starts its keeper.
@workflow.defn
class Hiring:
    @workflow.run
    async def run(self, plan: list) -> None:
        await follow(plan)


@recoverable(on_failure="rollback")
@workflow.defn
class HiringSaga:
    @workflow.run
    async def run(self, plan: list) -> None:
        await follow(plan)


@recoverable
@workflow.defn
class PatientHiring:
    @workflow.run
    async def run(self, plan: list) -> None:
        for line in plan:
            await workflow.execute_activity(hire, line.split()[1], start_to_close_timeout=timedelta(minutes=1))


class InActivities(ActivityInboundInterceptor):
    """Points around the plugin's own activities."""

    async def execute_activity(self, input):
        name = activity.info().activity_type
        if not name.startswith("takeback."):
            return await self.next.execute_activity(input)
        await reach(f"before {name}")
        result = await self.next.execute_activity(input)
        await reach(f"after {name}")
        return result


def reach_in_task(point):
    """The workflow task is lost with all that it has decided."""
    with workflow.unsafe.sandbox_unrestricted():
        if not workflow.unsafe.is_replaying() and ThisWorker.ledger.claim(run_of(workflow.info().workflow_id), point):
            die()


class InTasks(WorkflowInboundInterceptor):
    def init(self, outbound):
        super().init(InCommands(outbound))

    async def execute_workflow(self, input):
        if workflow.info().workflow_type == names.KEEPER_WORKFLOW:
            reach_in_task("as the keeper begins")
        elif workflow.info().continued_run_id:
            reach_in_task("as it begins again")
        return await self.next.execute_workflow(input)


class InCommands(WorkflowOutboundInterceptor):
    def start_activity(self, input):
        if input.activity.startswith("takeback."):  # Each death would cost the plugin's own longer timeout.
            input = replace(input, start_to_close_timeout=TIMEOUT, retry_policy=PERSISTENTLY)
        return self.next.start_activity(input)

    async def start_child_workflow(self, input):
        reach_in_task("before the keeper is started")
        handle = await self.next.start_child_workflow(replace(input, task_timeout=TIMEOUT))
        reach_in_task("after the keeper is started")
        return handle

    def continue_as_new(self, input):
        reach_in_task("as it continues as new")
        self.next.continue_as_new(input)


class Points(Interceptor):
    def intercept_activity(self, next):
        return InActivities(next)

    def workflow_interceptor_class(self, input):
        return InTasks


async def work(address, queue, plugin):
    await Worker(
        await Client.connect(address, plugins=[plugin]),
        task_queue=queue,
        workflows=[Hiring, HiringSaga, PatientHiring],
        activities=[hire, poach, announce],
        interceptors=[Points()],
        max_cached_workflows=0,
        workflow_runner=SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("support")),
    ).run()


def main():
    """One worker after another. They are forked, since the imports would take longer than their lives."""
    import opentelemetry.exporter.otlp.proto.http.trace_exporter  # noqa: F401

    address, queue, path, linger = sys.argv[1:]
    ThisWorker.ledger, ThisWorker.linger, plugin = Ledger(path), float(linger), RecoveryPlugin()
    status = -signal.SIGKILL
    while status == -signal.SIGKILL:
        if (pid := os.fork()) == 0:
            try:
                asyncio.run(work(address, queue, plugin))
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        ThisWorker.ledger.sql("INSERT INTO deaths VALUES (?)", status)


@contextmanager
def workers(address, queue, ledger, env, linger):
    command = [
        sys.executable,
        "-c",
        "from support.workflows.killed_worker import main; main()",
        address,
        queue,
        ledger.path,
    ]
    env = {**env, "PYTHONPATH": str(TESTS)}
    with subprocess.Popen([*command, str(linger)], env=env, start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
