"""Tells a run of a step that goes on failing, since Temporal's retries never reach the workflow that called it.

A step signals at few attempts, each twice as far on as the last, so that a step that succeeds soon adds nothing to the
history, and one that fails for a month adds little.
"""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, FailureError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.step_log import FAILURES_BEFORE_ALERT
from takeback.interceptors.code_context import TAKEBACK_CODE, current_context
from takeback.interceptors.steps import failures, retries
from takeback.workflows.sdk.payloads import from_header

_CALL_TIMEOUT = timedelta(seconds=2)
"""Short, because it counts against the attempt's own timeout."""
_WORKFLOW_TASK = timedelta(seconds=10)
_LONGEST_LOCAL_SILENCE = timedelta(minutes=1)


def is_reported(attempt: int, can_be_cut_off: bool) -> bool:
    """Whether the run is told that this attempt has failed.

    A cancel cuts off a child, or an activity that heartbeats. To stop only a retry, the run must know of the first
    failure.
    """
    times, rest = divmod(attempt, FAILURES_BEFORE_ALERT)
    return (rest == 0 and times.bit_count() == 1) or (attempt == 1 and can_be_cut_off)


def _described(error: BaseException) -> Json:
    is_expected = isinstance(error, ApplicationError) and error.category == ApplicationErrorCategory.BENIGN
    return {"message": failures.message_of(error), "expected": is_expected}


def tell_parent_of_last_failure() -> None:
    """As an attempt of a child workflow starts: tell the parent's run why the one before it has failed."""
    info = workflow.info()
    if not (info.parent and is_reported(info.attempt - 1, can_be_cut_off=True)):
        return
    step, error = from_header(info.headers.get(names.RETRIED_HEADER)), workflow.get_last_failure()
    parent = workflow.get_external_workflow_handle(info.parent.workflow_id, run_id=info.parent.run_id)

    async def tell(fields: Json) -> None:
        current_context.set(TAKEBACK_CODE)
        with suppress(FailureError):  # The parent has ended.
            await parent.signal(names.FAILING_SIGNAL, fields)

    # The child may be no run, and so have no revision. It may also have begun on a worker with no plugin.
    if step and error and workflow.patched(names.FAILING_CHILD_PATCH):
        asyncio.create_task(tell({**step, "attempt": info.attempt - 1, **_described(error)}))  # noqa: RUF006


def may_signal(info: activity.Info) -> bool:
    """Whether to signal now.

    Temporal runs a workflow's last task again, with its local activities, if a signal has come during it. So a local
    activity's signal waits for a pause that outlasts the task, unless its pauses stay short.
    """
    policy = info.retry_policy
    if not (info.is_local and policy):
        return True
    if datetime.now(UTC) - info.scheduled_time >= _LONGEST_LOCAL_SILENCE:
        return True
    pause = policy.initial_interval.total_seconds() * policy.backoff_coefficient ** min(info.attempt - 1, 50)
    longest = policy.maximum_interval or policy.initial_interval * 100
    return min(pause, longest.total_seconds()) >= _WORKFLOW_TASK.total_seconds()


class FailingAttempts(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, client: Client) -> None:
        super().__init__(next)
        self._client = client

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        step = from_header(input.headers.get(names.RETRIED_HEADER))
        if step is None:
            return await self.next.execute_activity(input)
        info = activity.info()
        heartbeats = bool(info.heartbeat_timeout)
        if not info.is_local and is_reported(info.attempt - 1, heartbeats):
            await self._report(step, info.attempt - 1, None)
        try:
            return await self.next.execute_activity(input)
        except Exception as error:
            is_last = info.attempt == retries.attempts_of(info.retry_policy) or retries.is_final(
                error, info.retry_policy
            )
            if is_reported(info.attempt, heartbeats) and not is_last and may_signal(info):
                await self._report(step, info.attempt, error)
            raise

    async def _report(self, step: Json, attempt: int, error: Exception | None) -> None:
        """Report an attempt's error. With none, report it only if it timed out, and so may have said nothing."""
        info = activity.info()
        run = self._client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        try:
            if error:
                failure = _described(error)
            else:
                pending = (await run.describe(rpc_timeout=_CALL_TIMEOUT)).raw_description.pending_activities
                last = next((each.last_failure for each in pending if each.activity_id == info.activity_id), None)
                if last is None or not last.HasField("timeout_failure_info"):
                    return
                failure = {"message": last.message, "expected": False}
            fields = {**step, "attempt": attempt, **failure}
            await asyncio.shield(run.signal(names.FAILING_SIGNAL, fields, rpc_timeout=_CALL_TIMEOUT))
        except RPCError as problem:
            if problem.status != RPCStatusCode.NOT_FOUND:  # Else the workflow has ended, and the retries with it.
                logging.getLogger(__name__).warning(
                    "Step %s of run %r goes on failing, and the run cannot be told (%s).", step["id"], run.id, problem
                )
