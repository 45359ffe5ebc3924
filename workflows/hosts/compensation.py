"""Compensates one step: by its declared activity or, for a child that is a run, by rolling that run back."""

from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, TimeoutError, TimeoutType

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.declared_steps import WHOLE_CALL
from takeback.contract.plugin.step_log import StepLog, StepRecord
from takeback.workflows.host_interface import cause_of
from takeback.workflows.sdk.local_activities import poll_plugin_activity
from takeback.workflows.sdk.payloads import raw, to_json

SHORTEST_TIMEOUT = 10.0
NO_WORKER_AFTER = timedelta(minutes=10)
FIRST_WAIT_FOR_WORKER = timedelta(seconds=30)
CHILD_ROLLBACK_TIMEOUT = 3600.0
MAY_LAND = (
    "Its compensation ran, but the step was cut off and its outcome is unknown: it may still land. "
    "Once you know that it has ended, repeat this with --force."
)

compensating: ContextVar[tuple[StepRecord, int] | None] = ContextVar("takeback.compensating", default=None)
"""The step whose compensation is being started, and the attempt, for the interceptor to give to the activity."""


@dataclass
class MayPass(Exception):
    """An attempt at taking a step back has failed, and a later one may succeed."""

    reason: str
    counts: bool = True
    """If false, no worker took it, so it uses up no attempt."""
    is_owed: bool = False
    """It has been waited for already, as by a child run or for a newer step."""
    uses_up_force: bool = False
    """A request may have gone out, and force would send it again unasked."""
    pause: float | None = None
    """What the compensation has asked for, with `next_retry_delay`."""
    waits_for: tuple[str, ...] = ()
    """The resources that newer steps have to put back first, if nothing else keeps it from succeeding."""

    def __str__(self) -> str:
        return self.reason


def call_of(step_log: StepLog, record: StepRecord) -> Json:
    """Build the step's `Call` as plain data. The worker that runs the compensation gives it its types."""
    message = step_log.messages.get(record.owner)
    return {
        "args": {name: to_json(value) for name, value in record.args.items()},
        "result": to_json(record.value or record.result),
        "completed": record.completed,
        "key": record.key,
        "saved": to_json(record.saved),
        "name": record.tool,
        "label": record.label,
        "update_id": message.update_id if message else None,
    }


def arguments_for(step_log: StepLog, record: StepRecord) -> list[Any]:
    assert record.undo
    values = {"result": record.value or record.result or "null", **record.args}
    return [
        call_of(step_log, record) if name == WHOLE_CALL else raw(values.get(name, "null")) for name in record.undo.takes
    ]


async def compensate(step_log: StepLog, record: StepRecord, attempt: int) -> None:
    """Make one attempt at a step's compensation. In a run that release 0.3 began, Temporal makes them all."""
    assert record.undo
    if step_log.rules.began_before_0_4:
        return await _run(step_log, record, attempt, record.undo.attempts, NO_WORKER_AFTER)
    try:
        await _run(step_log, record, attempt, 1, NO_WORKER_AFTER if record.owed else FIRST_WAIT_FOR_WORKER)
    except FailureError as error:
        cause = error.cause if isinstance(error, ActivityError) and error.cause else error
        name = record.undo.activity
        if isinstance(cause, TimeoutError):
            has_run = cause.type != TimeoutType.SCHEDULE_TO_START
            raise MayPass(f"{name} timed out." if has_run else f"No worker has taken {name}.", has_run) from None
        delay = None
        if isinstance(cause, ApplicationError):
            if cause.non_retryable or (record.back_off and cause.type in record.back_off.final_errors):
                raise
            delay = cause.next_retry_delay
        raise MayPass(
            f"{name} failed: {cause_of(error).reason}", pause=delay.total_seconds() if delay else None
        ) from None


async def _run(step_log: StepLog, record: StepRecord, attempt: int, attempts: int, wait_for_worker: timedelta) -> None:
    assert record.undo
    options: dict[str, Any] = {
        "args": arguments_for(step_log, record),
        "start_to_close_timeout": timedelta(seconds=record.undo.timeout or max(record.timeout, SHORTEST_TIMEOUT)),
        "retry_policy": RetryPolicy(
            initial_interval=timedelta(milliseconds=500),
            maximum_interval=timedelta(minutes=1),
            maximum_attempts=attempts,
        ),
    }
    token = compensating.set((record, attempt))
    if record.local:
        handle = workflow.start_local_activity(record.undo.activity, **options)
    else:
        handle = workflow.start_activity(
            record.undo.activity, task_queue=record.task_queue, schedule_to_start_timeout=wait_for_worker, **options
        )
    compensating.reset(token)
    await handle


async def ask_child(record: StepRecord, timeout: float, **fields: object) -> Json | None:
    """Send a question to a child run, and return its answer, or None if there was none in time."""
    question = {"workflowId": record.child_id, "runId": record.child_run, "key": record.key, **fields}
    question["repeats"] = record.child_repeats
    answer: Json | None = await poll_plugin_activity(names.CHILD_ACTIVITY, question, timeout)
    return answer


async def roll_back_child(record: StepRecord, attempt: int, force: bool, may_owe: bool) -> str | None:
    """Roll a child run back to its start. Returns the problem, or None if it succeeded.

    The child tries again by itself what it owes. To repeat the same attempt only asks how far it has come.
    """
    request = {"requestId": f"{record.key}/{attempt}", "force": force, "by": workflow.info().workflow_id}
    answer = await ask_child(record, CHILD_ROLLBACK_TIMEOUT, rollback=request)
    if may_owe and answer and answer.get("owed"):
        raise MayPass(answer["problem"], is_owed=True)
    return answer["problem"] if answer else f"Run {record.child_id} did not finish its rollback within an hour."
