"""Reverts, delivers and forgets the effects that steps have journaled, on the task queue where each step ran."""

from contextlib import suppress
from datetime import timedelta

from pydantic import TypeAdapter, ValidationError
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.reports import Delivered
from takeback.contract.plugin.step_log import StepEffects, StepLog, StepRecord
from takeback.workflows.hosts.compensation import NO_WORKER_AFTER

_READER = TypeAdapter(StepEffects)
_RETRY_POLICY = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=5), maximum_attempts=12)
_FORGET_TIMEOUT = timedelta(minutes=1)


def read(fields: object) -> StepEffects | None:
    with suppress(ValidationError):
        return _READER.validate_python(fields)
    return None


async def revert(record: StepRecord, kind: str | None, force: bool, moves: int) -> str | None:
    """Revert a step's effects, and return the problem if there is one.

    What is irreversible is left to the step's own compensation, if that has run.
    """
    order = {"kind": kind, "force": force, "moves": moves, "skip_irreversible": bool(record.undo) and kind is None}
    answer = await _execute(record.task_queue, {"key": record.key, "revert": order})
    record.effects = read(answer["left"])
    record.partly_undone = bool(answer["problem"] and (answer["someReverted"] or record.compensated))
    return answer["problem"]  # type: ignore[no-any-return]


async def deliver(record: StepRecord, up_to: str | None) -> Delivered:
    answer = await _execute(record.task_queue, {"key": record.key, "deliver": up_to})
    return Delivered.model_validate({**answer, "id": record.id})


async def forget(step_log: StepLog, run_key: str) -> None:
    """Have the workers delete what they have stored for the steps of a closed run."""
    keys: dict[str | None, list[str]] = {queue: [] for queue in step_log.left_behind_on}
    for record in step_log.records.values():
        if record.effects:
            keys.setdefault(record.task_queue, []).append(record.key)
    for queue, of_queue in keys.items():
        order: Json = {"forget": of_queue}
        if queue in step_log.left_behind_on:  # Their keys would not fit in a payload, so the worker works them out.
            order["older"] = {"runKey": run_key, "steps": step_log.steps}
        with suppress(FailureError):  # The run is closed either way.
            await _execute(queue, order, _FORGET_TIMEOUT)


async def _execute(task_queue: str | None, order: Json, wait_for_worker: timedelta = NO_WORKER_AFTER) -> Json:
    return await workflow.execute_activity(  # type: ignore[no-any-return]
        names.STEP_EFFECTS_ACTIVITY,
        order,
        task_queue=task_queue,
        schedule_to_start_timeout=wait_for_worker,
        start_to_close_timeout=timedelta(hours=12),
        heartbeat_timeout=timedelta(seconds=10),
        retry_policy=_RETRY_POLICY,
    )
