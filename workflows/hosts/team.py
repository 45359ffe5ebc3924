"""The host of a run whose workflow any worker of a team may serve.

It detects that the run's machine has stopped answering. Unless that machine answers first, another takes a movable run.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, TimeoutError, TimeoutType

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.activity_payloads import StoreCall, StoreResult
from takeback.contract.model.journal import Action
from takeback.contract.model.orders import LaunchPlan
from takeback.contract.model.placement import RunLocation
from takeback.contract.model.reports import Delivered, MachineAnswered, MachineAway
from takeback.contract.model.state import RunState
from takeback.contract.policy.settings import NOTIFY_ATTEMPTS
from takeback.contract.rules.agent import lost_machine
from takeback.workflows.host_interface import cause_of
from takeback.workflows.hosts.store_host import (
    HEARTBEAT_TIMEOUT,
    LONGEST_ATTEMPT,
    NOTIFY_OPTIONS,
    StoreHost,
)
from takeback.workflows.sdk.waiting import now, until

MAX_TIMEOUTS = 4
"""How many timeouts, of a third of the lease each, make a machine count as away.

A worker has to be up to count one, so an outage or a sleep costs only the first.
"""
_SLACK = 15.0
_SEARCHES = 3
_FIRST_TAKE_ATTEMPTS = 3
_SHORTEST_WAIT_FOR_ANY_WORKER = 10.0
_STAND_IN = "stand-in"
"""A channel that every run has, and that is used only while its machine is away."""


class _NoAnswer(Exception):
    """The machine does not answer for the run."""


class TeamHost(StoreHost):
    def __init__(self, state: RunState) -> None:
        super().__init__(state)
        assert state.setup.placed
        self.channels = [*state.setup.channels, _STAND_IN]
        self._pool = state.setup.placed.pool
        self._lease = state.setup.placed.lease
        self._answer_timeout = max(self._lease / (MAX_TIMEOUTS - 1), 1.0)
        # Whoever shortens the lease wants a lost machine to be missed sooner.
        self._watch_timeout = max(HEARTBEAT_TIMEOUT, min(self._watch_timeout, timedelta(seconds=self._lease / 4)))
        self._needs_machine = False
        self._answers = 0
        """How often a machine has answered for the run after a wait. A change means that a wait is over."""

    @property
    def _location(self) -> RunLocation:
        assert self._state.place
        return self._state.place

    async def follow(self) -> None:
        await asyncio.gather(super().follow(), self._keep_finding_machine(), self._settle())

    async def _execute(self, activity: str, argument: object) -> StoreResult:
        """Run an activity on the run's machine. If that does not answer, find a machine first."""

        def must_wait() -> bool:
            is_early = self._state.whereabouts.unsettled and activity != names.SETTLE_ACTIVITY
            return (self._needs_machine or is_early) and not self._state.closed

        searches = 0
        while not self._state.is_away:
            if must_wait():
                await until(lambda: not must_wait() or self._state.is_away)
                continue
            answers = self._answers
            searches += 1
            try:
                result = await self._execute_on_machine(activity, argument, self._options(activity))
            except _NoAnswer as error:
                if self._state.closed:
                    break
                if answers != self._answers or self._state.is_away:
                    continue
                watches_takeover = activity == names.WATCH_ACTIVITY and self._state.state == "taken-over"
                if self._pool and watches_takeover:
                    await self._wait_out_takeover()
                    searches = 0
                    continue
                is_worth_failover = not self._state.closing or activity == names.DELIVER_ACTIVITY
                if self._pool and is_worth_failover and searches <= _SEARCHES:
                    self._needs_machine = True
                else:
                    self.report(MachineAway(why=str(error)))
                continue
            if self._state.is_away and answers == self._answers:
                self._report_answered(self._location)
            if not self._state.is_away:
                return self._report_batches(result)
        raise ApplicationError(lost_machine.why_away(self._state), type=names.MACHINE_AWAY)

    async def _wait_out_takeover(self) -> None:
        """Wait for the machine to answer, for as long as the run is taken over.

        To change machines would leave the person's work behind, and nothing runs meanwhile. So only a request does
        that.
        """
        state = self._state
        answers = self._answers
        call = self._start_on_queue(names.ANSWER_ACTIVITY, self._location.queue)
        call.add_done_callback(_succeeded)

        def is_over() -> bool:
            has_answered = call.done() or answers != self._answers
            return has_answered or state.state != "taken-over" or state.is_away

        try:
            await until(is_over)
        finally:
            call.cancel()

    async def _execute_on_machine(self, activity: str, argument: object, options: dict[str, Any]) -> Any:
        """Run an activity on the machine's own task queue. Raises `_NoAnswer` if no worker takes it in time."""
        answers = self._answers
        timeouts = 0
        why = ""
        while timeouts < MAX_TIMEOUTS and answers == self._answers and not self._state.is_away:
            call = StoreCall(key=self._state.setup.key, log_offset=self._state.log_offset, argument=argument)
            started = workflow.time()
            wait = timedelta(seconds=self._answer_timeout)
            try:
                return await workflow.execute_activity(
                    activity, call.wire(), task_queue=self._location.queue, schedule_to_start_timeout=wait, **options
                )
            except ActivityError as error:
                cause = cause_of(error)
                took = workflow.time() - started
                if _found_no_worker(error):
                    # After a long attempt, or a long time with no worker at all, the count starts again.
                    timeouts = 1 if took > self._answer_timeout + _SLACK else timeouts + 1
                    why = ""
                elif cause.code == names.STORE_UNREACHABLE:
                    timeouts += 1
                    why = cause.reason
                    await until(lambda: answers != self._answers, self._answer_timeout - took)
                elif cause.code == names.MOVED_AWAY or (self._pool and cause.code == "not_local"):
                    raise _NoAnswer(cause.reason) from None
                else:
                    raise
        raise _NoAnswer(why or f"Its worker has not answered for over {self._lease:g} s.")

    async def _keep_finding_machine(self) -> None:
        """Find the run a machine whenever it has none, and notify the one that it has left."""
        while True:
            await until(lambda: (self._needs_machine or self._state.is_away) and not self._state.closed)
            left = await self._find_machine()
            if left:
                await self._notify_lost_machine(left)

    async def _find_machine(self) -> RunLocation | None:
        """Wait until the machine answers again, or another takes the run. The lease decides.

        Returns the old machine if the run has left it.
        """
        old = self._location
        answers = self._answers
        calls = [self._start_on_queue(names.ANSWER_ACTIVITY, old.queue)]

        def is_settled() -> bool:
            return any(map(_succeeded, calls)) or answers != self._answers or self._state.closed

        if self._needs_machine and self._pool:
            calls.append(self._start_on_queue(names.TAKE_ACTIVITY, self._pool, _FIRST_TAKE_ATTEMPTS))
            await until(lambda: is_settled() or calls[-1].done())
            if not is_settled():
                self._needs_machine = False
                self.report(MachineAway(why=_why_not_taken(calls[-1].exception())))
        if self._pool and not is_settled():
            calls.append(self._start_on_queue(names.TAKE_ACTIVITY, self._pool))
        await until(is_settled)
        locations = [RunLocation.model_validate(call.result()) for call in calls if _succeeded(call)]
        for call in calls:
            call.add_done_callback(_succeeded)  # Its failure is of no interest any more.
            call.cancel()
        if locations and not self._state.closed:
            self._report_answered(max(locations, key=lambda location: location.epoch))
        return old if self._location.id != old.id else None

    def _start_on_queue(self, activity: str, queue: str, attempts: int = 0) -> "asyncio.Task[Any]":
        """Start an activity on a queue.

        With no `attempts`, it waits for as long as it takes, and adds nothing to the history meanwhile.
        """
        longest_pause = timedelta(seconds=self._lease if activity == names.TAKE_ACTIVITY else self._answer_timeout)
        return workflow.start_activity(
            activity,
            {"key": self._state.setup.key, "place": self._location.wire(), "movable": bool(self._pool)},
            task_queue=queue,
            schedule_to_start_timeout=self._wait_for_any_worker if attempts else None,
            start_to_close_timeout=LONGEST_ATTEMPT,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(
                maximum_interval=max(longest_pause, timedelta(seconds=1)), maximum_attempts=attempts
            ),
        )

    @property
    def _wait_for_any_worker(self) -> timedelta:
        return timedelta(seconds=max(self._answer_timeout, _SHORTEST_WAIT_FOR_ANY_WORKER))

    def _report_answered(self, location: RunLocation) -> None:
        self._needs_machine = False
        self._log_grew = not self._state.closed
        self._answers += 1
        self.report(MachineAnswered(place=location))

    async def _notify_lost_machine(self, location: RunLocation) -> None:
        key = self._state.setup.key
        with suppress(FailureError):
            await workflow.start_child_workflow(
                names.LOST_MACHINE_WORKFLOW,
                {"key": key, "queue": location.queue, "epoch": location.epoch, "movable": bool(self._pool)},
                id=names.lost_machine_workflow_id(key, location.epoch),
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )

    async def _launch(self, launch: int, plan: LaunchPlan | None) -> None:
        """Launch the agent. If the machine stops answering, it may have got the order, so that counts as done."""
        try:
            await super()._launch(launch, plan)
        except ApplicationError as error:
            if error.type != names.MACHINE_AWAY:
                raise

    async def _settle(self) -> None:
        """Bring a machine that is back in line with what the run decided while it was away."""
        availability = self._state.whereabouts
        while True:
            await until(lambda: availability.unsettled and not (self._state.is_away or self._state.closed))
            with suppress(FailureError):
                await self._execute(names.SETTLE_ACTIVITY, lost_machine.expected(self._state))
            availability.unsettled = False

    async def deliver(self, action: Action) -> Delivered:
        try:
            return await super().deliver(action)
        except ApplicationError as error:
            if error.type != names.MACHINE_AWAY or self._state.closing:
                raise
            return Delivered(id=action.id, again=now())

    async def notify(self, message: Json) -> None:
        own = self._state.setup.channels
        if message["channel"] != _STAND_IN:
            if self._state.is_away:
                return
            try:
                await self._execute_on_machine(names.NOTIFY_ACTIVITY, message, NOTIFY_OPTIONS)
                return
            except _NoAnswer:
                if message["channel"] != own[0]:
                    return
        elif not self._state.is_away:
            return
        try:
            await self._on_any_worker(names.STAND_IN_ACTIVITY, message, names.SHARED_QUEUE)
        except ActivityError as error:
            if own or cause_of(error).code != names.NO_CHANNEL:
                raise

    async def close(self) -> None:
        try:
            await super().close()
        except FailureError as error:
            if cause_of(error).code == names.MACHINE_AWAY:
                await self._notify_lost_machine(self._location)
            if self._pool:
                await self._on_any_worker(names.PURGE_ACTIVITY, {"key": self._state.setup.key}, self._pool)

    async def _on_any_worker(self, activity: str, argument: Json, queue: str) -> None:
        await workflow.execute_activity(
            activity,
            argument,
            task_queue=queue,
            schedule_to_start_timeout=self._wait_for_any_worker,
            start_to_close_timeout=timedelta(minutes=10),
            heartbeat_timeout=timedelta(seconds=20),
            retry_policy=RetryPolicy(maximum_attempts=NOTIFY_ATTEMPTS),
        )


def _found_no_worker(error: BaseException | None) -> bool:
    cause = error.cause if isinstance(error, ActivityError) else None
    return isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START


def _succeeded(call: "asyncio.Task[Any]") -> bool:
    return call.done() and not call.cancelled() and call.exception() is None


def _why_not_taken(error: BaseException | None) -> str:
    if isinstance(error, FailureError) and not _found_no_worker(error):
        return cause_of(error).reason
    return "No other worker that has its shared store is up."
