"""Gives the user's code a step's result, its error, or the error of a cancel."""

from temporalio import workflow

from takeback.contract.plugin import step_matching
from takeback.contract.plugin.step_log import TraceEntry
from takeback.interceptors.steps.base import Step
from takeback.interceptors.steps.rejection import with_own_class
from takeback.workflows.sdk.payloads import deserialize_error


def deliver(step: Step) -> None:
    host, record = step.host, step.record
    if step.outcome is None:
        failed = record.error is not None and record.result is None
        step.outcome = (
            (None, with_own_class(deserialize_error(record.error or "")))
            if failed
            else (step.deserialize_result(record.result), None)
        )
    record.seen = True
    if step.matched_id:
        step_matching.answered(host.step_log, step.matched_id)
    host.trace(TraceEntry("answer", record.id, record.owner))
    result, error = step.outcome
    if error:
        step.delivery.set_exception(error)
    else:
        step.delivery.set_result(result)
    step.delivered(result)


def deliver_after_cancel(step: Step) -> None:
    """Answer code that has cancelled the step.

    A step that finished anyway swallows the cancel only if the code asked for that, and never a cancel of the
    workflow. Under `raise` it swallows that too, and a step that had ended before the cancel swallows none.
    """
    finished = step.outcome and step.outcome[1] is None
    swallows = finished and (workflow.cancellation_reason() is not None or not step.on_cancel[1])
    if step.host.step_log.rules.raises_failures:
        swallows = not step.cancel_sent or step.interrupted
    if step.record.held and not step.context.discarded:
        step.host.withdraw(step.record, "The workflow no longer waits for the step.")
    if step.context.discarded or swallows or not step.host.is_free:
        deliver_cancel(step)
    elif not step.delivery.done():
        deliver(step)


def deliver_cancel(step: Step) -> None:
    if step.delivery.done():
        return
    if step.context.discarded:
        step.delivery.cancel()
    else:
        step.delivery.set_exception(step.cancel_error())
