"""Launches a step, once it has any approval that it needs, and records how the launch has ended."""

import asyncio
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.exceptions import CancelledError, is_cancelled_exception

from takeback.contract.model.reports import Restarted
from takeback.contract.plugin.step_log import StepRecord
from takeback.interceptors.steps import approval, delivery, failures, journaling
from takeback.interceptors.steps.base import Step
from takeback.interceptors.steps.labels import named
from takeback.interceptors.steps.rejection import Rejected
from takeback.workflows.sdk.payloads import serialize, serialize_error
from takeback.workflows.sdk.waiting import raise_if_evicted, until


def start_anew(step: Step, replacing: StepRecord | None) -> None:
    journaling.journal(step, replacing)
    _launch(step)


def restart(step: Step) -> None:
    step.host.send_report(Restarted(id=step.record.id, empty=not step.record.changes))
    _launch(step)


def _launch(step: Step) -> None:
    record = step.record
    if step.tool.approve and not (record.cleared or record.dispatched):
        args = {**step.tool.defaults, **named(step.tool, step.given)}
        step.approval = approval.ApprovalWait(step.host, record, step.context, args)
        return
    record.running = True
    record.launches += 1
    record.error = record.last_failure = None
    record.compensated = record.partly_undone = False
    step.interrupted = step.cancel_sent = False
    step.host.steps[step] = None
    try:
        step.inner = step.start_inner()
    except Exception:
        # The SDK refused the call itself, as it would have with no plugin.
        record.running = False
        step.host.steps.pop(step)
        journaling.report_end(step, "failed")
        raise


async def await_approval(step: Step, pending: approval.ApprovalWait) -> None:
    host, record = step.host, step.record
    decision = await pending.decide(step.tool.approve == "always", step.wait)
    step.approval = step.outcome = None
    step.interrupted = False
    if decision == "launch":
        return _launch(step)
    journaling.report_end(step, "failed")
    if isinstance(decision, Rejected):
        record.result = step.answer_to_model(approval.words_for_model(decision))
        record.error = None if record.result else serialize_error(decision)
        host.step_raised(record, decision.message, True, failures.type_of(decision))
    else:
        record.held = True


async def await_end(step: Step, inner: asyncio.Future[Any]) -> None:
    """Wait for the launch to end, and record its outcome.

    It waits even if the code does not, so that no compensation overtakes its step.
    """
    await until(lambda: inner.done() or step.abandoned)
    raise_if_evicted()
    if not inner.done():
        passes_on, waits = step.on_cancel
        if passes_on:
            step.send_cancel()
        if not waits or step.context.discarded:
            delivery.deliver_cancel(step)
        await until(inner.done)
    host, record = step.host, step.record
    error = CancelledError("Cancelled") if inner.cancelled() else inner.exception()
    step.inner = None
    step.outcome = (None if error else inner.result(), error)
    if not record.running:
        return  # The run has given up on it, because the workflow is ending.
    record.running = False
    step.ended()
    host.mark_ended_late(record)
    if error is None:
        _take_result(step, inner.result())
    else:
        _take_error(step, error)


def _take_result(step: Step, result: Any) -> None:
    record = step.record
    record.result = serialize(result)
    record.completed = step.framework.tool_succeeded(result)
    value = step.framework.unwrap(result) if record.undo and record.completed else None
    record.value = None if value is result else serialize(value)
    record.dispatched = True
    record.may_land = step.interrupted = False
    journaling.report_end(step, "ok" if record.completed else "failed")
    step.succeeded()
    step.host.step_succeeded(record)


def _take_error(step: Step, error: BaseException) -> None:
    host, record, rules = step.host, step.record, step.host.step_log.rules
    is_refused = approval.is_demanded(error)
    if is_refused and not (step.abandoned or step.context.discarded or record.undone):
        step.tool = replace(step.tool, approve="always")
        step.fix_arguments()
        return _launch(step)
    record.dispatched = (not is_refused and step.may_have_acted(error)) or record.dispatched
    cancelled = is_cancelled_exception(error)
    is_unknown = record.dispatched and (cancelled or failures.timed_out(error))
    journaling.report_end(step, "unknown" if is_unknown else "failed")
    step.interrupted = step.interrupted and (cancelled or step.would_have_retried(error))
    if step.interrupted:
        return
    if not workflow.is_failure_exception(error):
        raise error
    record.error = serialize_error(error)
    message = f"{record.tool} failed: {failures.message_of(error)}"
    safe = step.tool.safe or not record.dispatched
    goes_to_code = rules.on_failure != "escalate" or not step.escalates or failures.is_named(error, rules.raises)
    child_was_cancelled = cancelled and step.kind == "child"  # Somebody has done that on purpose.
    if goes_to_code or step.abandoned or host.winding_up or child_was_cancelled:
        host.step_raised(record, message, safe, failures.type_of(error))
    else:
        host.escalate(step, message, safe, failures.type_of(error))
