"""Reverts, delivers and forgets the effects that steps have journaled, on the task queue where each step ran."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from pydantic import TypeAdapter, ValidationError
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, TimeoutError, TimeoutType

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.agent_state import later
from takeback.contract.model.reports import Delivered
from takeback.contract.plugin import step_entries
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.step_log import StepEffects, StepLog, StepRecord
from takeback.workflows.host_interface import cause_of
from takeback.workflows.hosts.compensation import FIRST_WAIT_FOR_WORKER, NO_WORKER_AFTER, MayPass
from takeback.workflows.sdk.waiting import now, until

_READER = TypeAdapter(StepEffects)
_RETRY_POLICY = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=5), maximum_attempts=12)
_FORGET_TIMEOUT = timedelta(minutes=1)
_DELIVERY_PAUSE = 300.0
_FORGET_BYTES = 400_000
"""JSON's escapes and a codec add to that, and Temporal warns of a payload over 512 kB."""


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


class StepOrders:
    """Has workers revert and deliver. They share no lock, so one step's orders wait for each other here."""

    def __init__(self, run: Carryover, read_reports: Callable[[], None]) -> None:
        self._run, self._read_reports = run, read_reports
        self._at_work: set[str] = set()

    async def revert(
        self, record: StepRecord, kind: str | None, force: bool, moves: int, newer: list[str]
    ) -> str | None:
        """Revert a step's effects, and return the problem if there is one.

        What is irreversible is left to the step's own compensation, if that has run. A whole revert raises `MayPass`
        if it is kept from succeeding only by a service that is down, or by the resources that `newer` steps have yet
        to put back.
        """
        moves += record.unanswered
        order = {"kind": kind, "force": force, "moves": moves, "skip_irreversible": bool(record.undo) and kind is None}
        backs_off = kind is None and not self._run.book.rules.began_before_0_4
        wait_for_worker = FIRST_WAIT_FOR_WORKER if backs_off and not record.owed else NO_WORKER_AFTER
        try:
            answer = await self._give(record, {"revert": order, "newer": newer}, wait_for_worker)
        except ActivityError as error:
            if backs_off and (passing := _as_passing(record, error)):
                raise passing from None
            raise
        record.effects = read(answer["left"])
        record.partly_undone = bool(answer["problem"] and (answer["someReverted"] or record.compensated))
        record.left_for_good = bool(answer.get("final"))
        if answer.get("mayPass") and backs_off:
            record.unanswered += 1
            waits_for = tuple(answer.get("waitsFor", ()))
            raise MayPass(answer["problem"], not waits_for, bool(waits_for), uses_up_force=True, waits_for=waits_for)
        return answer["problem"]  # type: ignore[no-any-return]

    async def deliver(self, record: StepRecord, up_to: str | None, is_stuck: bool) -> Delivered:
        """Deliver what is due. If the store or the workers are away, a person is told once, and it is tried again."""
        try:
            return Delivered.model_validate({**await self._give(record, {"deliver": up_to}), "id": record.id})
        except FailureError as error:
            if not step_entries.travels(record.entries):
                raise
            problem = f"It could not be delivered when it was due, and is tried again. {cause_of(error).reason}"
            return Delivered(id=record.id, problem=None if is_stuck else problem, again=later(now(), _DELIVERY_PAUSE))

    async def _give(self, record: StepRecord, order: Json, wait_for_worker: timedelta = NO_WORKER_AFTER) -> Json:
        step_log, key = self._run.book, record.key
        if step_entries.travels(record.entries):
            while key in self._at_work:
                await until(lambda: key not in self._at_work)
            self._read_reports()  # They may say how far the order before this one got.
        self._at_work.add(key)
        order |= {"key": key, "id": record.id, "run": self._run.state.setup.key}
        order |= {"entries": step_entries.of(step_log, key), "shares": bool(step_log.shared_entries)}
        try:
            return await _execute(record.task_queue, order, wait_for_worker)
        finally:
            self._at_work.discard(key)


def _as_passing(record: StepRecord, error: ActivityError) -> MayPass | None:
    """The failure of a revert whose workers or store are away. The next goes on from its notes, as after a crash."""
    cause = error.cause
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START:
        return MayPass("No worker has taken its revert.", counts=False, uses_up_force=True)
    if isinstance(cause, ApplicationError) and cause.type == "not_here" and not step_entries.is_in_home(record.entries):
        return MayPass(cause_of(error).reason, is_owed=True, uses_up_force=True)
    return None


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


async def _execute(task_queue: str | None, order: Json, wait_for_worker: timedelta) -> Json:
    return await workflow.execute_activity(  # type: ignore[no-any-return]
        names.STEP_EFFECTS_ACTIVITY,
        order,
        task_queue=task_queue,
        schedule_to_start_timeout=wait_for_worker,
        start_to_close_timeout=timedelta(hours=12),
        heartbeat_timeout=timedelta(seconds=10),
        retry_policy=_RETRY_POLICY,
    )
