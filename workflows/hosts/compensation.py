"""Compensates one step: by its declared activity or, for a child that is a run, by rolling that run back."""

from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.declared_steps import WHOLE_CALL
from takeback.contract.plugin.step_log import StepLog, StepRecord
from takeback.workflows.sdk.local_activities import poll_plugin_activity
from takeback.workflows.sdk.payloads import raw, to_json

SHORTEST_TIMEOUT = 10.0
NO_WORKER_AFTER = timedelta(minutes=10)
CHILD_ROLLBACK_TIMEOUT = 3600.0
MAY_LAND = (
    "Its compensation ran, but the step was cut off and its outcome is unknown: it may still land. "
    "Once you know that it has ended, repeat this with --force."
)

compensating: ContextVar[StepRecord | None] = ContextVar("takeback.compensating", default=None)
"""The step whose compensation is being started, so that the interceptor can give the activity that step's key."""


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


async def compensate(step_log: StepLog, record: StepRecord) -> None:
    assert record.undo
    options: dict[str, Any] = {
        "args": arguments_for(step_log, record),
        "start_to_close_timeout": timedelta(seconds=record.undo.timeout or max(record.timeout, SHORTEST_TIMEOUT)),
        "retry_policy": RetryPolicy(
            initial_interval=timedelta(milliseconds=500),
            maximum_interval=timedelta(minutes=1),
            maximum_attempts=record.undo.attempts,
        ),
    }
    token = compensating.set(record)
    if record.local:
        handle = workflow.start_local_activity(record.undo.activity, **options)
    else:
        handle = workflow.start_activity(
            record.undo.activity, task_queue=record.task_queue, schedule_to_start_timeout=NO_WORKER_AFTER, **options
        )
    compensating.reset(token)
    await handle


async def ask_child(record: StepRecord, timeout: float, **fields: object) -> Json | None:
    """Send a question to a child run, and return its answer, or None if there was none in time."""
    question = {"workflowId": record.child_id, "runId": record.child_run, "key": record.key, **fields}
    answer: Json | None = await poll_plugin_activity(names.CHILD_ACTIVITY, question, timeout)
    return answer


async def roll_back_child(record: StepRecord, attempt: int, force: bool) -> str | None:
    """Roll a child run back to its start. Returns the problem, or None if it succeeded."""
    request = {"requestId": f"{record.key}/{attempt}", "force": force, "by": workflow.info().workflow_id}
    answer = await ask_child(record, CHILD_ROLLBACK_TIMEOUT, rollback=request)
    return answer["problem"] if answer else f"Run {record.child_id} did not finish its rollback within an hour."
