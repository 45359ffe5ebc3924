"""A second host: a workflow whose steps are activities, and whose compensations are activities too."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from takeback.contract.model.base import RunFailure
from takeback.contract.model.reports import (
    Began,
    EffectPart,
    Ended,
    Exited,
    Failed,
    Held,
    Launched,
    RevertReport,
    Succeeded,
)
from takeback.contract.model.state import Setup
from takeback.contract.policy.settings import RecoverySettings
from takeback.contract.run import Run
from takeback.workflows.host_interface import Host
from takeback.workflows.recovery import Recovery
from takeback.workflows.sdk.waiting import now

BOUNDED = {
    "start_to_close_timeout": timedelta(seconds=60),
    "retry_policy": RetryPolicy(maximum_attempts=2, initial_interval=timedelta(milliseconds=10)),
}


class Hotel:
    """The world outside."""

    def __init__(self):
        self.booked, self.calls, self.refusing = [], [], set()
        self.open = asyncio.Event()
        self.open.set()

    @activity.defn
    async def book(self, room: str) -> None:
        if f"book {room}" in self.refusing:
            raise ApplicationError(f"{room} is taken", non_retryable=True)
        self.booked.append(room)

    @activity.defn
    async def release(self, room: str) -> None:
        self.calls.append(f"release {room}")
        await self.open.wait()
        if f"release {room}" in self.refusing:
            raise ApplicationError("the plugin_worker does not answer")
        if room in self.booked:
            self.booked.remove(room)


class SagaHost(Host):
    def __init__(self):
        self.held = self.busy = False
        self.verdict = None

    async def hold(self, order):
        self.held = True
        await workflow.wait_condition(lambda: not self.busy)
        return Held(agent="held")

    async def revert(self, order):
        await workflow.execute_activity("book" if order.redo else "release", order.action.label, **BOUNDED)
        return RevertReport(taken=EffectPart())

    async def retry(self, order):
        self.held, self.verdict = False, "again"

    async def resume(self, order):
        self.held, self.verdict = False, order.result if order.step else self.verdict
        return Held(agent="running")

    async def stop(self):
        await self.hold(None)


@workflow.defn
class Saga:
    @workflow.run
    async def run(self, rooms: list[str], on_failure: str) -> list[str]:
        recovery_settings = RecoverySettings(on_failure=on_failure)
        setup = Setup(
            run_id=workflow.info().workflow_id, key=workflow.uuid4().hex, label="trip", recovery=recovery_settings
        )
        self.host, self.steps, self.results = SagaHost(), 0, []
        self.recovery = Recovery(Run.start(setup, now()), self.host)
        booking = asyncio.create_task(self.book_all(rooms))
        await self.recovery.serve()
        booking.cancel()
        return self.results

    async def book_all(self, rooms):
        self.recovery.report(Launched(launch=1))
        for room in rooms:
            while (result := await self.book(room)) == "again":
                pass
            self.results.append(result)
        self.recovery.report(Exited(launch=1, how="finished"))

    async def book(self, room):
        host, report = self.host, self.recovery.report
        await workflow.wait_condition(lambda: not host.held)
        self.steps += 1
        id, host.busy = f"a{self.steps}", True
        report(Began(id=id, label=room, kind="activity", reversible=room != "invoice"))
        try:
            await workflow.execute_activity("book", room, **BOUNDED)
        except ActivityError as error:
            host.verdict, host.busy = None, False
            report(Ended(id=id, outcome="failed", empty=True))
            report(Failed(failure=RunFailure(message=error.cause.message, retry="safe", action_id=id, step=room)))
            await workflow.wait_condition(lambda: host.verdict is not None)
            return host.verdict
        host.busy = False
        report(Ended(id=id, outcome="ok"))
        report(Succeeded(step=room))
        return room
