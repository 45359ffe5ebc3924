"""The host of a supervised or attached run. It reaches the agent and the files through activities on the store."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError, is_cancelled_exception

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.activity_payloads import StoreCall, StoreResult
from takeback.contract.model.base import Refusal, RunFailure
from takeback.contract.model.journal import Action, Archive
from takeback.contract.model.orders import (
    ArchiveMatches,
    Hold,
    LaunchPlan,
    Resume,
    RetryStep,
    Revert,
    RevertSeveral,
    SearchArchive,
    SetCheckpoint,
)
from takeback.contract.model.reports import Delivered, Exited, Held, Noticed, Precheck, PrecheckQuery, RevertReport
from takeback.contract.model.state import RunState
from takeback.contract.policy.settings import NOTIFY_ATTEMPTS
from takeback.workflows.host_interface import Host, cause_of
from takeback.workflows.sdk.waiting import until

# An attempt is used up when a worker dies, or when another run has the workspace.
RETRY_POLICY = RetryPolicy(
    initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=5), maximum_attempts=12
)
HEARTBEAT_TIMEOUT = timedelta(seconds=4)
WATCH_HEARTBEAT_TIMEOUT = timedelta(seconds=15)
"""Longer, because a quiet run makes no other calls than these heartbeats, and Temporal Cloud bills each."""
LONGEST_ATTEMPT = timedelta(hours=12)
ACTIVITY_OPTIONS: dict[str, Any] = {
    "start_to_close_timeout": LONGEST_ATTEMPT,
    "heartbeat_timeout": HEARTBEAT_TIMEOUT,
    "retry_policy": RETRY_POLICY,
}
NOTIFY_OPTIONS: dict[str, Any] = {
    "start_to_close_timeout": timedelta(seconds=20),
    "retry_policy": RetryPolicy(maximum_attempts=NOTIFY_ATTEMPTS),
}
_LONGEST_PAUSE = 600
_NOT_IN_STORE = ("not_local", "unknown_run")
"""Errors that mean that the agent will never report. A run that went on waiting for it could not be closed."""


class StoreHost(Host):
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.channels = state.setup.channels
        self._log_grew = state.setup.attached
        self._watch_timeout = WATCH_HEARTBEAT_TIMEOUT
        workflow.set_signal_handler(names.LOG_GREW_SIGNAL, self.note_log_grew)

    def note_log_grew(self, *_: object) -> None:
        self._log_grew = True

    async def follow(self) -> None:
        """Read the run's log whenever it grows.

        The log is watched only while the agent has a process, so an idle run has no pending activity.
        """
        pause = 1
        while True:
            await workflow.wait_condition(lambda: (self._state.has_process or self._log_grew) and not self.is_archiving)
            self._log_grew = False
            try:
                await self._call(names.WATCH_ACTIVITY if self._state.has_process else names.READ_ACTIVITY)
                pause = 1
            except FailureError as error:
                if is_cancelled_exception(error):  # The run has closed, or continues as new.
                    raise asyncio.CancelledError from None
                cause = cause_of(error)
                if cause.code == names.MACHINE_AWAY:
                    await until(lambda: not (self._state.is_away or self._state.closed))
                    continue
                if cause.code in _NOT_IN_STORE and self._state.has_process:
                    failure = RunFailure(message=cause.reason, phase="working" if self._state.dispatched else "startup")
                    self.report(Exited(launch=self._state.launch, how="failed", failure=failure))
                    continue
                self.report(Noticed(text=f"The run's log could not be read: {cause.reason}"))
                await workflow.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def hold(self, order: Hold) -> Held:
        gated = not self._state.setup.attached
        if order.spares:
            await self._call(names.SPARE_ACTIVITY)
        elif self._state.care.resumes:
            # Its conversation is on disk, for a person to open, and a hook cannot hold a tool back for hours.
            await self._call(names.STOP_ACTIVITY, {"launch": self._state.launch, "gently": True})
        elif order.purpose == "takeover":
            return Held(agent="held" if await self._call(names.HOLD_ACTIVITY) else None, gated=gated)
        elif gated:
            await self.stop()
        return Held(gated=gated)

    async def revert(self, order: Revert) -> RevertReport:
        return RevertReport.model_validate(await self._call(names.REVERT_ACTIVITY, order.wire()))

    async def revert_several(self, order: RevertSeveral) -> list[RevertReport]:
        return [
            RevertReport.model_validate(each) for each in await self._call(names.REVERT_SEVERAL_ACTIVITY, order.wire())
        ]

    async def search(self, wanted: SearchArchive) -> ArchiveMatches:
        return ArchiveMatches.model_validate(await self._call(names.SEARCH_ACTIVITY, wanted.wire()))

    async def deliver(self, action: Action) -> Delivered:
        assert action.effect
        return Delivered.model_validate(await self._call(names.DELIVER_ACTIVITY, action.effect.ref))

    async def retry(self, order: RetryStep) -> None:
        await self._launch(order.launch, order.plan)

    async def _launch(self, launch: int, plan: LaunchPlan | None) -> None:
        await self._call(names.LAUNCH_ACTIVITY, {"launch": launch, "plan": plan.model_dump()} if plan else launch)

    async def resume(self, order: Resume) -> Held:
        if order.launch is None:
            await self._call(names.RELEASE_ACTIVITY)
        else:
            await self._launch(order.launch, order.plan)
        return Held(agent="running")

    async def stop(self) -> None:
        await self._call(names.STOP_ACTIVITY, {"launch": self._state.launch})

    async def set_checkpoint(self, order: SetCheckpoint) -> None:
        await self._call(names.CHECKPOINT_ACTIVITY, order.wire())

    async def drain(self, for_revert: bool) -> Refusal | None:
        blocker = await self._call(names.DRAIN_ACTIVITY, for_revert)
        return Refusal.model_validate(blocker) if blocker else None

    async def inspect(self, query: PrecheckQuery) -> Precheck:
        return Precheck.model_validate(await self._call(names.INSPECT_ACTIVITY, query.wire()))

    async def store_segment(self, archive: Archive) -> str:
        return str(await self._call(names.ARCHIVE_ACTIVITY, archive.wire()))

    async def load_segment(self, ref: str) -> Archive:
        return Archive.model_validate(await self._call(names.LOAD_SEGMENT_ACTIVITY, ref))

    async def notify(self, message: Json) -> None:
        call = StoreCall(key=self._state.setup.key, log_offset=0, argument=message)
        await workflow.execute_activity(names.NOTIFY_ACTIVITY, call.wire(), **NOTIFY_OPTIONS)

    async def end_recording(self) -> None:
        await self._call(names.END_RECORDING_ACTIVITY)

    async def close(self) -> None:
        await self._call(names.CLOSE_ACTIVITY)

    async def _call(self, activity: str, argument: object = None) -> Any:
        """Run an activity, report the rest of the log, and return the activity's value."""
        result = await self._execute(activity, argument)
        more = result.more and activity not in (names.WATCH_ACTIVITY, names.ARCHIVE_ACTIVITY)
        while more:
            await until(lambda: not self.is_archiving)
            more = (await self._execute(names.READ_ACTIVITY, None)).more
        return result.value

    async def _execute(self, activity: str, argument: object) -> StoreResult:
        call = StoreCall(key=self._state.setup.key, log_offset=self._state.log_offset, argument=argument)
        return self._report_batches(await workflow.execute_activity(activity, call.wire(), **self._options(activity)))

    def _options(self, activity: str) -> dict[str, Any]:
        is_watch = activity == names.WATCH_ACTIVITY
        return {**ACTIVITY_OPTIONS, "heartbeat_timeout": self._watch_timeout} if is_watch else ACTIVITY_OPTIONS

    def _report_batches(self, answer: Json) -> StoreResult:
        result = StoreResult.model_validate(answer)
        for batch in result.batches:
            self.has_more_batches = batch is not result.batches[-1]
            self.report(batch)
        return result
