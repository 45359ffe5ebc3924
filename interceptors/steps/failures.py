"""Classifies and describes the error of a step or a workflow."""

import asyncio
import os
from collections.abc import Collection, Iterable, Iterator

from temporalio import workflow
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    CancelledError,
    ChildWorkflowError,
    FailureError,
    TimeoutError,
    TimeoutType,
    is_cancelled_exception,
)

from takeback.contract.model.journal import Action
from takeback.contract.plugin.step_log import StepLog
from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import LABEL_LIMIT, MESSAGE_LIMIT, clean, redact
from takeback.workflows.compensation_failed import CompensationFailed


def _layers(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and its causes, down to the first that is more than Temporal's wrapping."""
    yield error
    if isinstance(error, ActivityError | ChildWorkflowError) and error.__cause__:
        yield from _layers(error.__cause__)


def is_bug(error: BaseException | None) -> bool:
    """Whether Temporal fails only the workflow task for this error, and not the workflow.

    That holds too for the one with which it interrupts a task that has stalled, which is no `Exception`.
    """
    if error is None or isinstance(error, asyncio.CancelledError | workflow.ContinueAsNewError):
        return False
    return not (isinstance(error, Exception) and workflow.is_failure_exception(error))


def is_named(error: BaseException, names: Collection[str]) -> bool:
    """Whether the error, or a cause that Temporal has wrapped, is of one of these types."""
    for layer in _layers(error):
        own = [layer.type] if isinstance(layer, ApplicationError) and layer.type else []
        own += [CompensationFailed.__name__] * isinstance(layer, CompensationFailed)
        if any(name in names for name in (*own, *(base.__name__ for base in type(layer).__mro__))):
            return True
    return False


def type_of(error: BaseException) -> str:
    """The name of the error's type, as the code that raised it knows it."""
    *_, cause = _layers(error)
    return clean((isinstance(cause, ApplicationError) and cause.type) or type(cause).__name__, LABEL_LIMIT)


def message_of(error: BaseException) -> str:
    """Describe the error in one line, with secrets redacted."""
    *_, cause = _layers(error)
    text = cause.message if isinstance(cause, FailureError) else str(cause)
    # Workers' variables may differ. That is safe in a replay, because no decision depends on these words.
    text = redact(text, secrets_in(os.environ), MESSAGE_LIMIT * 4)
    kind: str | None = type(cause).__name__
    if isinstance(cause, FailureError):
        kind = cause.type if isinstance(cause, ApplicationError) else None
    return f"{kind}: {text}" if kind and text else kind or text or type(cause).__name__


def after_compensations(error: BaseException, meant: Iterable[Action], step_log: StepLog) -> BaseException:
    """The error for a caller once these actions should have been compensated. A cancel stays a cancel."""

    def has_failed(action: Action) -> bool:
        record = step_log.records.get(action.id)
        if record is None or action.owed:
            return action.owed
        # What keeps a child run is not known here, and may be only an irreversible step.
        return action.open and action.reversible and not (record.undone or record.undeclared or record.child_is_run)

    left = [] if step_log.rules.began_before_0_4 or is_cancelled_exception(error) else list(filter(has_failed, meant))
    return CompensationFailed(error, message_of(error), left) if left else error


def timed_out(error: BaseException) -> bool:
    """Whether it timed out while an attempt was running, which may therefore still go on."""
    cause = error.__cause__ if isinstance(error, ActivityError) else error
    return isinstance(cause, TimeoutError) and cause.type != TimeoutType.SCHEDULE_TO_START


def never_started(error: BaseException, attempts: int) -> bool:
    """Whether a regular activity is known never to have run.

    With more attempts than one, an earlier one may have.
    """
    if not isinstance(error, ActivityError) or not isinstance(error.__cause__, CancelledError | TimeoutError):
        return False
    return error.started_event_id == 0 and (attempts == 1 or error.scheduled_event_id == 0)
