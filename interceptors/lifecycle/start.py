"""Gives a protected history its run: a new one, or the one that the history before it carried over."""

import hashlib
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.model.base import Model
from takeback.contract.model.state import Setup
from takeback.contract.plugin.carryover import Carryover, CarryoverPayload
from takeback.contract.plugin.declared_steps import RecoverableOptions, StartRecord
from takeback.contract.plugin.step_log import StepLog
from takeback.contract.policy.settings import RecoverySettings
from takeback.contract.run import Run
from takeback.interceptors.steps import failures
from takeback.workflows import run_transfer
from takeback.workflows.sdk.local_activities import UNTIL_DONE, run_plugin_activity
from takeback.workflows.sdk.payloads import from_header
from takeback.workflows.sdk.waiting import now


class Carried(Model):
    """The header of a continue-as-new. Only a header can be passed beside the user's own arguments."""

    sent_by: str
    needed: bool
    """The code must not run without it, whatever the next worker's mode is."""
    messages_seen: int = 0
    seed: int | None = None
    """Makes random values repeat, up to the first reverted action."""
    clock: float | None = None
    """Makes `workflow.now()` repeat likewise."""
    luggage: CarryoverPayload | None = None
    """The carryover's payload, under its stored name."""
    sealed: str | None = None
    """The same payload as the user's codec encoded it, since no codec sees a header."""


def carried_header(info: workflow.Info) -> Carried | None:
    fields = from_header(info.headers.get(names.CARRIED_HEADER))
    carried = Carried.model_validate(fields) if fields else None
    # A workflow's retry or next cron run inherits the header, but not the run.
    return carried if carried and carried.sent_by == info.continued_run_id else None


async def begin(carried: Carried | None) -> tuple[StartRecord, CarryoverPayload, Carryover]:
    question = {"workflow": workflow.info().workflow_type, "sealed": carried and carried.sealed}
    start_record = StartRecord.model_validate(await run_required_activity(names.BEGIN_ACTIVITY, question))
    if carried is None:
        return start_record, CarryoverPayload(), _new_run(start_record.rules)
    payload = carried.luggage or CarryoverPayload.model_validate_json(start_record.carried or "")
    return start_record, payload, await run_transfer.unpack(payload)


def carryover_for_early_query(carried: Carried | None, rules: RecoverableOptions) -> Carryover | None:
    """The run's state for a query that comes before the run has begun, if it can be had yet."""
    if carried is None:
        return _new_run(rules)
    return Carryover.unpack(carried.luggage.packed) if carried.luggage and carried.luggage.packed else None


def _new_run(rules: RecoverableOptions) -> Carryover:
    info = workflow.info()
    setup = Setup(
        run_id=info.workflow_id,
        # The server's random id: unlike a value of ours, it is the same if the first task has to be run again.
        key=hashlib.sha256(info.original_execution_run_id.encode()).hexdigest()[:32],
        label=info.workflow_type,
        recovery=RecoverySettings(max_retries=rules.max_retries, undo_window=rules.undo_window),
        in_workflow=True,
        raises_failures=rules.raises_failures,
        parent_key=from_header(info.headers.get(names.PARENT_HEADER)),
    )
    state = Run.start(setup, now()).state
    follows_another = info.attempt > 1 or (info.cron_schedule and info.continued_run_id)
    if follows_another:
        state.notice("This workflow's earlier attempts or firings are runs of their own: `takeback ls` lists them.")
    return Carryover(state=state, book=StepLog(rules=rules))


async def run_required_activity(name: str, argument: object) -> Any:
    """Run an activity without which the run cannot go on.

    Its failure fails only the workflow task, which Temporal tries again, and never the user's workflow.
    """
    try:
        return await run_plugin_activity(name, argument, UNTIL_DONE)
    except FailureError as error:
        raise RuntimeError(f"takeback cannot go on: {failures.message_of(error)}") from error
