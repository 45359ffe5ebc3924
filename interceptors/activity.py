"""The interceptor around users' activities.

It gives a step its key, lets it `remember` a value, and tells the run of an attempt that ends after its timeout.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, ActivityOutboundInterceptor, ExecuteActivityInput

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.declarations import Call
from takeback.workflows.sdk.payloads import deserialize_leniently, from_header, from_json, serialize, to_json

Hints = Callable[[str], Mapping[str, Any]]
SignalRun = Callable[[Client, activity.Info, str, Json], Awaitable[None]]

_NEARLY = 0.9
"""The share of a timeout after which an attempt reports that it may be late.

The server's clock decides a timeout, and a needless report does no harm.
"""
_CALL_TIMEOUT = timedelta(seconds=10)


@dataclass(frozen=True)
class CurrentStep:
    step: Json
    client: Client
    info: activity.Info
    signal_run: SignalRun

    @property
    def workflow_id(self) -> str:
        return self.info.workflow_id or ""

    async def report(self, name: str, fields: Json) -> None:
        await self.signal_run(self.client, self.info, name, {**self.step, **fields})


_current: ContextVar[CurrentStep | None] = ContextVar("takeback.step", default=None)


def current_step() -> CurrentStep | None:
    """The step of the running activity, or the one that it compensates. Interceptors within this one can ask too."""
    return _current.get()


def current_key() -> str:
    """In an activity: the idempotency key that a step shares with its compensation.

    It holds across retries, and is new once the step has been compensated. In a run that is not
    protected, it holds across the activity's attempts.
    """
    if current := _current.get():
        return str(current.step["key"])
    info = activity.info()
    return hashlib.sha256(f"{info.workflow_run_id}/{info.activity_id}".encode()).hexdigest()[:32]


async def remember(value: object) -> None:
    """In a step, before its effect: durably keep what its compensation needs, as `call.saved`.

    The first value counts, since a later attempt may find its own change. It comes back as plain data.
    """
    current = _current.get()
    if current and "undoes" not in current.step:
        stored = serialize(value, current.client.data_converter.payload_converter)
        await current.report(names.SAVED_SIGNAL, {"value": to_json(stored)})


def _refuse_if_reset(input: ExecuteActivityInput) -> None:
    """Temporal starts an activity again that was in flight at the point of a reset, though it may have run since."""
    scheduled_by = from_header(input.headers.get(names.EXECUTION_HEADER))
    if scheduled_by and scheduled_by != activity.info().workflow_run_id:
        reason = "The workflow was reset while this was in flight, so it was not started again."
        raise ApplicationError(reason, type=names.RESET, non_retryable=True)


class _HeartbeatGaps(ActivityOutboundInterceptor):
    """Measures the longest gap between an activity's heartbeats."""

    def __init__(self, next: ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self.last = time.monotonic()
        self.longest_gap = 0.0

    def note(self) -> None:
        now = time.monotonic()
        self.longest_gap = max(self.longest_gap, now - self.last)
        self.last = now

    def heartbeat(self, *details: Any) -> None:
        self.note()
        super().heartbeat(*details)


class _Attempts(ActivityOutboundInterceptor):
    """Numbers a compensation's attempts as Temporal would, although each is an activity of its own."""

    def info(self) -> activity.Info:
        current = _current.get()
        attempt = current and current.step.get("undoAttempt")
        return replace(super().info(), attempt=attempt) if attempt else super().info()


class ActivityInbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, client: Client, hints: Hints, signal_run: SignalRun) -> None:
        super().__init__(next)
        self._client, self._hints, self._signal_run = client, hints, signal_run

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._heartbeats = _HeartbeatGaps(_Attempts(outbound))
        super().init(self._heartbeats)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        _refuse_if_reset(input)
        step = from_header(input.headers.get(names.STEP_HEADER))
        info = activity.info()
        current = None if step is None else CurrentStep(step, self._client, info, self._signal_run)
        _current.set(current)
        if current is None:
            return await self.next.execute_activity(input)
        began = time.monotonic()
        if "undoes" in step:
            hints = self._hints(step["undoes"])
            return await self.next.execute_activity(replace(input, args=[self._typed(a, hints) for a in input.args]))
        try:
            await self._refuse_if_timed_out(info)
            return await self.next.execute_activity(input)
        finally:
            if self._may_be_late(info, time.monotonic() - began):
                await asyncio.shield(self._report_late_end(current, info.attempt))

    async def _refuse_if_timed_out(self, info: activity.Info) -> None:
        """A worker that was frozen with an attempt in hand must not begin it once the run has gone on without it."""
        limit = info.start_to_close_timeout
        if info.is_local or not limit or datetime.now(UTC) - info.started_time < limit:
            return
        attempt = self._client.get_async_activity_handle(task_token=info.task_token)
        try:  # This machine's clock may be wrong, so the server decides.
            await attempt.heartbeat(*info.heartbeat_details, rpc_timeout=_CALL_TIMEOUT)
        except AsyncActivityCancelledError:
            pass  # It still counts, and hears of the cancel in the usual way.
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise ApplicationError("The attempt had timed out before it began.") from None

    def _typed(self, argument: Any, hints: Mapping[str, Any]) -> Any:
        """Give a compensation's `Call` the types of the step's parameters and result."""
        if isinstance(argument, dict) and argument.keys() == Call.__dataclass_fields__.keys():
            argument = Call(**argument)
        if not isinstance(argument, Call):
            return argument
        converter = self._client.data_converter.payload_converter

        def typed(value: Any, hint: Any) -> Any:
            return None if value is None else deserialize_leniently(from_json(value), hint, converter)

        return replace(
            argument,
            args={name: typed(value, hints.get(name)) for name, value in argument.args.items()},
            result=typed(argument.result, hints.get("return")),
            saved=typed(argument.saved, None),
        )

    def _may_be_late(self, info: activity.Info, elapsed: float) -> bool:
        """Whether the server may have given up on this attempt before it ended."""
        self._heartbeats.note()
        clock = datetime.now(UTC)
        spans = (
            (info.start_to_close_timeout, max(elapsed, (clock - info.started_time).total_seconds())),
            (info.schedule_to_close_timeout, (clock - info.scheduled_time).total_seconds()),
            (info.heartbeat_timeout, self._heartbeats.longest_gap),
        )
        details = activity.cancellation_details()
        given_up = details is not None and (details.timed_out or details.not_found)
        return given_up or any(limit and taken >= limit.total_seconds() * _NEARLY for limit, taken in spans)

    async def _report_late_end(self, current: CurrentStep, attempt: int) -> None:
        try:
            await current.report(names.ENDED_LATE_SIGNAL, {"attempt": attempt})
        except RPCError as error:
            logging.getLogger(__name__).warning(
                "Step %s of run %r ended late, and the run cannot be told (%s). Its effect may be in place.",
                current.step["id"],
                current.workflow_id,
                error,
            )
