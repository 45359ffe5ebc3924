"""Carries out what a person decides on a step that has failed."""

from temporalio.exceptions import ApplicationError, is_cancelled_exception

from takeback.contract.model.reports import Restarted
from takeback.contract.plugin.step_log import Stored
from takeback.contract.plugin.step_views import reused
from takeback.interceptors.steps import journaling, launches
from takeback.interceptors.steps.base import Step
from takeback.workflows.sdk.payloads import deserialize_error, serialize_error


def end_retries(step: Step, raises: bool, answer: Stored | None) -> None:
    """Give a step whose retries are stopped the error or the result that a person has chosen."""
    record = step.record
    step.interrupted = False
    record.held, record.verdict, record.answer = True, "raise" if raises else "done", answer
    if raises:
        error = step.outcome and step.outcome[1]
        if error is None or is_cancelled_exception(error):
            error = step.error_of_last_attempt()
        step.outcome, record.error = (None, error), serialize_error(error)


async def await_verdict(step: Step) -> None:
    """Wait for a person to decide on a failed step, and carry that out."""
    host, record = step.host, step.record
    host.held[record.id] = step
    if not await step.wait(lambda: record.verdict, host.step_log.rules.hold_timeout):
        await step.wait(lambda: record.verdict or host.is_unattended)
        if record.verdict is None:
            host.withdraw(record, "Nobody stepped in within hold_timeout, so the workflow gets the error.")
            record.verdict, record.held = "raise", True
    await step.wait(lambda: host.is_free)
    verdict = record.verdict
    del host.held[record.id]
    needs_new_record = record.undone or record.completed or record.args != step.args or step.kind == "child"
    if verdict == "again" and needs_new_record:
        return launches.start_anew(step, record)
    if verdict == "done" and record.undone:
        journaling.journal(step, record)
    record.held, record.verdict = False, None
    if verdict == "again":
        launches.restart(step)
    elif verdict == "done":
        _take_as_done(step, record.answer, is_new=step.record is not record)
    else:
        _take_as_raised(step)


def _take_as_done(step: Step, answer: Stored | None, is_new: bool) -> None:
    host, record = step.host, step.record
    host.step_log.note(record)
    step.outcome = None
    if record.completed:  # It stood already, with other arguments.
        if answer:
            record.result, record.value = step.result_from(answer), answer
        return host.send_report(reused(record))
    if not is_new:
        host.send_report(Restarted(id=record.id, empty=not record.changes))
    record.result = step.result_from(answer)
    record.value = answer or "null"
    record.error = None
    record.args = step.args
    record.completed = record.dispatched = True
    record.may_land = False
    journaling.report_end(step, "ok")
    step.succeeded()


def _take_as_raised(step: Step) -> None:
    record = step.record
    error = step.outcome[1] if step.outcome else None
    if error is None and record.error and not record.completed:
        error = deserialize_error(record.error)
    step.outcome = None, error or ApplicationError(f"{record.tool} was not called again.", non_retryable=True)
    step.raises_anyway = True
