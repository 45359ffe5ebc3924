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
from takeback.contract.plugin import step_entries
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.step_log import StepEffects, StepLog, StepRecord
from takeback.workflows.hosts.compensation import NO_WORKER_AFTER

_READER = TypeAdapter(StepEffects)
_RETRY_POLICY = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=5), maximum_attempts=12)
_FORGET_TIMEOUT = timedelta(minutes=1)
_FORGET_BYTES = 1_000_000


def read(fields: object) -> StepEffects | None:
    with suppress(ValidationError):
        return _READER.validate_python(fields)
    return None


def reported(record: StepRecord, fields: Json) -> StepEffects | None:
    """What is in effect after an attempt's report. One that does not know of another attempt cannot overrule it."""
    effects = read(fields.get("effects"))
    launch, attempt = fields.get("launch"), fields.get("attempt")
    if not (effects and isinstance(launch, int) and isinstance(attempt, int)):
        return effects
    knows_all = fields.get("whole") is True and (launch, attempt) >= record.effects_from
    record.effects_from = max(record.effects_from, (launch, attempt))
    return effects if knows_all or not record.effects else step_entries.together(record.effects, effects)


async def revert(run: Carryover, record: StepRecord, kind: str | None, force: bool, moves: int) -> str | None:
    """Revert a step's effects, and return the problem if there is one.

    What is irreversible is left to the step's own compensation, if that has run.
    """
    order = {"kind": kind, "force": force, "moves": moves, "skip_irreversible": bool(record.undo) and kind is None}
    answer = await _execute(record.task_queue, {**_naming(run, record), "revert": order})
    record.effects = read(answer["left"])
    record.partly_undone = bool(answer["problem"] and (answer["someReverted"] or record.compensated))
    return answer["problem"]  # type: ignore[no-any-return]


async def deliver(run: Carryover, record: StepRecord, up_to: str | None) -> Delivered:
    answer = await _execute(record.task_queue, {**_naming(run, record), "deliver": up_to})
    return Delivered.model_validate({**answer, "id": record.id})


async def forget(step_log: StepLog, run_key: str) -> None:
    """Have the workers delete what they have stored for the steps of a closed run."""
    keys: dict[str | None, list[str]] = {queue: [] for queue in step_log.left_behind_on}
    for record in step_log.records.values():
        if record.effects:
            keys.setdefault(record.task_queue, []).append(record.key)
    for queue, of_queue in keys.items():
        order: Json = {"forget": of_queue, "run": run_key, "entries": _in_history(step_log, set(of_queue))}
        if queue in step_log.left_behind_on:  # Their keys would not fit in a payload, so the worker works them out.
            order["older"] = {"runKey": run_key, "steps": step_log.steps}
        with suppress(FailureError):  # The run is closed either way.
            await _execute(queue, order, _FORGET_TIMEOUT)


def _naming(run: Carryover, record: StepRecord) -> Json:
    """What a worker needs to find a step's effects."""
    entries = step_entries.of(run.book, record.key)
    shares = bool(run.book.shared_entries)
    return {"key": record.key, "id": record.id, "run": run.state.setup.key, "entries": entries, "shares": shares}


def _in_history(step_log: StepLog, keys: set[str]) -> dict[str, dict[str, str]]:
    """The entries of the newest steps that may have something to release, as many as fit in a payload."""
    found = {}
    size = 0
    for record in reversed(step_log.records.values()):
        is_in_history = step_entries.travels(record.entries) and not step_entries.store_of(record.entries)
        if record.key in keys and is_in_history and record.effects and record.effects.kinds != ["http"]:
            if (size := size + sum(map(len, record.entries.values()))) > _FORGET_BYTES:
                break
            found[record.key] = record.entries
    return found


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
