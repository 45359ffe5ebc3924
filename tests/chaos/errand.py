"""A user's workflows, and their worker with the plugin."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from http.client import HTTPConnection

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from chaos.deeds import Job
from chaos.plan import TRACKED_DEEDS, kind_of
from takeback import (
    Call,
    RecoveryPlugin,
    Rejected,
    current_key,
    irreversible,
    journaled,
    read_only,
    recoverable,
    reversible,
)
from takeback.contract.model.base import build_all

QUEUE = "errands"
STEP_TIMEOUT = timedelta(seconds=4)
build_all()  # Once, in the process from which the workers are forked.


def _call_shop(job, verb, deed, key):
    link = HTTPConnection(job.facts["shop"].removeprefix("http://"), timeout=60)
    link.request("POST", f"/{verb}/{job.id}/{deed}", json.dumps({"id": key}))
    link.getresponse().read()
    link.close()


def _step(folder, deed, verb):
    job = Job(folder)
    with job.witnessed(deed):
        time.sleep(job.facts["pause"])
        _call_shop(job, verb, deed, current_key())


@activity.defn
def release(call: Call) -> None:
    _call_shop(Job(call.args["folder"]), "releases", call.args["deed"], call.key)


@reversible(undo=release, retry="safe", label="{deed}", undo_timeout=STEP_TIMEOUT)
@activity.defn
def book(folder: str, deed: str) -> None:
    _step(folder, deed, "bookings")


@reversible(undo=release, label="{deed}", undo_timeout=STEP_TIMEOUT)
@activity.defn
def charge(folder: str, deed: str) -> None:
    _step(folder, deed, "orders")


@reversible(undo=release, approve=True, label="{deed}", undo_timeout=STEP_TIMEOUT)
@activity.defn
def pay(folder: str, deed: str) -> None:
    Job(folder).say("key", current_key())
    _step(folder, deed, "orders")


@irreversible(label="{deed}")
@activity.defn
def announce(folder: str, deed: str) -> None:
    _step(folder, deed, "orders")


@read_only(label="{deed}")
@activity.defn
def fail(folder: str, deed: str) -> None:
    Job(folder).do(deed)


def _tracked(name):
    @reversible(undo=journaled, label="{deed}")
    @activity.defn(name=name)
    def step(folder: str, deed: str) -> None:
        Job(folder).do(deed)

    return step


async def _follow(folder, deeds):
    for deed in deeds:
        kind = kind_of(deed)
        with suppress(Rejected):
            await workflow.execute_activity(
                kind,
                args=[folder, deed],
                start_to_close_timeout=STEP_TIMEOUT,
                retry_policy=RetryPolicy(maximum_attempts=1) if kind == "fail" else None,
            )


@recoverable
@workflow.defn
class Errand:
    @workflow.run
    async def run(self, folder: str, deeds: list[str]) -> None:
        await _follow(folder, deeds)


@recoverable(on_failure="rollback")
@workflow.defn
class Saga:
    @workflow.run
    async def run(self, folder: str, deeds: list[str]) -> None:
        await _follow(folder, deeds)


def work(address, policy, store):
    async def serve():
        await Worker(
            await Client.connect(address, plugins=[RecoveryPlugin(policy=policy, store=store)]),
            task_queue=QUEUE,
            workflows=[Errand, Saga],
            activities=[book, charge, pay, announce, fail, *map(_tracked, TRACKED_DEEDS)],
            activity_executor=ThreadPoolExecutor(100),
            workflow_runner=SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("chaos")),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        ).run()

    asyncio.run(serve())
