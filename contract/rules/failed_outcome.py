"""Whether a run counts as failed, and keeping it so once its workflow has ended."""

from takeback.contract import names
from takeback.contract.model.base import Refusal, RunFailure
from takeback.contract.model.state import ParsedRequest, RunState

TAKES_NO_RESULT = Refusal(
    code="workflow_ended",
    reason="The workflow has ended, and failed, so nothing is left to take a result. Hand it back without one.",
)


def has_failed(run: RunState) -> bool:
    """Whether a failure is open, or the run was handed back as failed. What a person has cancelled has not failed."""
    if run.failure:
        return not is_cancellation(run.failure)
    if run.work and run.work.completes:  # A list may see it only now, since the hand-back's end changes no state.
        return run.work.request.raise_ and not (run.over and was_cancelled(run))
    if run.agent != "stopped":
        return False
    for event in reversed(run.events):
        if event.type == names.COMPLETED:
            return event.payload.get("ok") is False and not (run.over and was_cancelled(run))
        if event.payload.get("kind") in ("action", "message"):  # It has worked since any earlier end.
            break
    return False


def is_cancellation(failure: RunFailure) -> bool:
    return failure.cause == "cancelled" or failure.error == "CancelledError"


def was_cancelled(run: RunState) -> bool:
    return any(event.type == names.CANCELLED for event in run.events)


def hands_back_failed_workflow(run: RunState, parsed: ParsedRequest) -> bool:
    """Whether it asks that a workflow go on, or count as finished, which Temporal has on record as failed."""
    return parsed.command == "hand_back" and run.over and run.failure is not None and not parsed.request.raise_


def as_failed(parsed: ParsedRequest) -> ParsedRequest:
    return parsed.model_copy(update={"request": parsed.request.model_copy(update={"raise_": True})})
