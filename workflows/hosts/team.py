"""The host of a run whose workflow any worker serves. It finds out when the run's machine is away, and looks for it."""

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
from takeback.workflows.hosts.store import HEARTBEAT_TIMEOUT, LONGEST_ATTEMPT, NOTIFYING, WORKING, StoreHost
from takeback.workflows.sdk.waiting import now, until

SILENCES = 4
"""Of a third of the lease each. A worker has to be up to count one, so an outage or a sleep costs only the first."""
_SLACK = 15.0
_SEARCHES = 3
_FIRST_TAKE_ATTEMPTS = 3
_SHORTEST_WAIT_FOR_ANY_WORKER = 10.0
_STAND_IN = "stand-in"
"""A channel that every run has, and that is used only while its machine is away."""


class _Silent(Exception):
    """The machine does not answer for the run."""


class TeamHost(StoreHost):
    def __init__(self, state: RunState) -> None:
        super().__init__(state)
        assert state.setup.placed
        self.channels = [*state.setup.channels, _STAND_IN]
        self._pool, self._lease = state.setup.placed.pool, state.setup.placed.lease
        self._patience = max(self._lease / (SILENCES - 1), 1.0)
        self._is_sought = False
        self._arrivals = 0

    @property
    def _place(self) -> RunLocation:
        assert self._state.place
        return self._state.place

    async def follow(self) -> None:
        await asyncio.gather(super().follow(), self._search(), self._settle())

    async def _execute(self, activity: str, argument: object) -> StoreResult:
        def must_wait() -> bool:
            is_early = self._state.whereabouts.unsettled and activity != names.SETTLE_ACTIVITY
            return (self._is_sought or is_early) and not self._state.closed

        searches = 0
        while not self._state.is_away:
            if must_wait():
                await until(lambda: not must_wait() or self._state.is_away)
                continue
            arrivals, searches = self._arrivals, searches + 1
            try:
                result = await self._reach(activity, argument, WORKING)
            except _Silent as silence:
                if self._state.closed:
                    break
                if arrivals != self._arrivals or self._state.is_away:
                    continue
                if self._pool and activity == names.WATCH_ACTIVITY and self._state.state == "taken-over":
                    await self._wait_out_takeover()
                    searches = 0
                    continue
                is_worth_a_move = not self._state.closing or activity == names.DELIVER_ACTIVITY
                if self._pool and is_worth_a_move and searches <= _SEARCHES:
                    self._is_sought = True
                else:
                    self.report(MachineAway(why=str(silence)))
                continue
            if self._state.is_away and arrivals == self._arrivals:
                self._arrive(self._place)
            if not self._state.is_away:
                return self._take_in(result)
        raise ApplicationError(lost_machine.why_away(self._state), type=names.MACHINE_AWAY)

    async def _wait_out_takeover(self) -> None:
        """A move would leave the person's work behind, and nothing runs meanwhile. Only a request brings one about."""
        state, arrivals = self._state, self._arrivals
        call = self._ask(names.ANSWER_ACTIVITY, self._place.queue)
        call.add_done_callback(_succeeded)
        try:
            await until(
                lambda: call.done() or arrivals != self._arrivals or state.state != "taken-over" or state.is_away
            )
        finally:
            call.cancel()

    async def _reach(self, activity: str, argument: object, options: dict[str, Any]) -> Any:
        arrivals, silences, why = self._arrivals, 0, ""
        while silences < SILENCES and arrivals == self._arrivals and not self._state.is_away:
            call = StoreCall(key=self._state.setup.key, log_offset=self._state.log_offset, argument=argument)
            started, wait = workflow.time(), timedelta(seconds=self._patience)
            try:
                return await workflow.execute_activity(
                    activity, call.wire(), task_queue=self._place.queue, schedule_to_start_timeout=wait, **options
                )
            except ActivityError as error:
                cause, took = cause_of(error), workflow.time() - started
                if _found_no_worker(error):
                    # After a long attempt, or a long time with no worker at all, the count starts again.
                    silences, why = 1 if took > self._patience + _SLACK else silences + 1, ""
                elif cause.code == names.STORE_UNREACHABLE:
                    silences, why = silences + 1, cause.reason
                    await until(lambda: arrivals != self._arrivals, self._patience - took)
                elif cause.code == names.MOVED_AWAY or (self._pool and cause.code == "not_local"):
                    raise _Silent(cause.reason) from None
                else:
                    raise
        raise _Silent(why or f"Its worker has not answered for over {self._lease:g} s.")

    async def _search(self) -> None:
        """Whichever comes first: the machine answers again, or another takes the run. The lease decides."""
        while True:
            await until(lambda: (self._is_sought or self._state.is_away) and not self._state.closed)
            left = await self._find()
            if left:
                await self._say_farewell(left)

    async def _find(self) -> RunLocation | None:
        """Returns the machine that the run has left."""
        old, arrivals = self._place, self._arrivals
        calls = [self._ask(names.ANSWER_ACTIVITY, old.queue)]

        def is_settled() -> bool:
            return any(map(_succeeded, calls)) or arrivals != self._arrivals or self._state.closed

        if self._is_sought and self._pool:
            calls.append(self._ask(names.TAKE_ACTIVITY, self._pool, _FIRST_TAKE_ATTEMPTS))
            await until(lambda: is_settled() or calls[-1].done())
            if not is_settled():
                self._is_sought = False
                self.report(MachineAway(why=_why_not_taken(calls[-1].exception())))
        if self._pool and not is_settled():
            calls.append(self._ask(names.TAKE_ACTIVITY, self._pool))
        await until(is_settled)
        places = [RunLocation.model_validate(call.result()) for call in calls if _succeeded(call)]
        for call in calls:
            call.add_done_callback(_succeeded)  # Its failure is of no interest any more.
            call.cancel()
        if places and not self._state.closed:
            self._arrive(max(places, key=lambda place: place.epoch))
        return old if self._place.id != old.id else None

    def _ask(self, activity: str, queue: str, attempts: int = 0) -> "asyncio.Task[Any]":
        """With no `attempts`, it waits for as long as it takes, and adds nothing to the history meanwhile."""
        longest_pause = timedelta(seconds=self._lease if activity == names.TAKE_ACTIVITY else self._patience)
        return workflow.start_activity(
            activity,
            {"key": self._state.setup.key, "place": self._place.wire(), "movable": bool(self._pool)},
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
        return timedelta(seconds=max(self._patience, _SHORTEST_WAIT_FOR_ANY_WORKER))

    def _arrive(self, place: RunLocation) -> None:
        self._is_sought, self._log_grew = False, not self._state.closed
        self._arrivals += 1
        self.report(MachineAnswered(place=place))

    async def _say_farewell(self, place: RunLocation) -> None:
        key = self._state.setup.key
        with suppress(FailureError):
            await workflow.start_child_workflow(
                names.LOST_MACHINE_WORKFLOW,
                {"key": key, "queue": place.queue, "epoch": place.epoch, "movable": bool(self._pool)},
                id=names.lost_machine_workflow_id(key, place.epoch),
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )

    async def _launch(self, launch: int, plan: LaunchPlan | None) -> None:
        """The order may have arrived before the machine fell silent, so the agent counts as started."""
        try:
            await super()._launch(launch, plan)
        except ApplicationError as error:
            if error.type != names.MACHINE_AWAY:
                raise

    async def _settle(self) -> None:
        here = self._state.whereabouts
        while True:
            await until(lambda: here.unsettled and not (self._state.is_away or self._state.closed))
            with suppress(FailureError):
                await self._execute(names.SETTLE_ACTIVITY, lost_machine.expected(self._state))
            here.unsettled = False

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
                await self._reach(names.NOTIFY_ACTIVITY, message, NOTIFYING)
                return
            except _Silent:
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
                await self._say_farewell(self._place)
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
