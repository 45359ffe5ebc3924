"""The failure and the question that a request can name, and its refusal once the run has moved on from them.

Both are known by the id of the event that opened them. The run checks the name as it decides the request, so two
people who saw the same thing cannot both act on it.
"""

from itertools import takewhile

from takeback.contract import names
from takeback.contract.event_ids import NO_QUESTION, short_id
from takeback.contract.model.agent_state import OpenQuestion
from takeback.contract.model.base import FailureStart, Refusal, RunFailure
from takeback.contract.model.request_log import requests_in
from takeback.contract.model.requests import Request
from takeback.contract.model.state import RunState
from takeback.contract.text import clean

_UNKNOWN_QUESTION = "question"
"""The id of a question that release 0.3 carried into a new history, which kept no id for it."""


def opening_of(run: RunState, failure: RunFailure) -> FailureStart:
    """The event with which a failure began."""
    if failure.opening:
        return failure.opening
    for event in reversed(run.events):
        if event.type == names.FAILED:
            return FailureStart(event_id=event.id, at=event.at, phase=failure.phase)
    return FailureStart(event_id=names.FAILURE_ITEM, at=run.journal.base_checkpoint.at, phase=failure.phase)


def failure_id(run: RunState) -> str | None:
    """The id of what there is to recover from: a failure, else the newest stuck action, else a takeover."""
    if run.closed:
        return None
    if run.failure:
        return opening_of(run, run.failure).event_id
    if stuck := run.journal.open_actions:
        return f"stuck:{stuck[-1].id}"
    if run.state == "taken-over":
        return next((event.id for event in reversed(run.events) if event.type == names.PAUSED), "takeover")
    return None


def open_question(run: RunState) -> OpenQuestion | None:
    """What a message would answer now. A question outlasts a cancel or a revert, until the agent is started again."""
    agent_state = run.care
    is_unanswered = agent_state.asked and not agent_state.sends_message and not run.has_process
    if run.closed or not (run.waits_for_person or is_unanswered):
        return None
    return agent_state.question or OpenQuestion(
        id=_UNKNOWN_QUESTION, text=agent_state.wait.message if agent_state.wait else ""
    )


def refusal(run: RunState, request: Request) -> Refusal | None:
    """Refuse a request that names another failure or question than the open one."""
    if request.if_failure is not None and not _is_named(run, request.if_failure, failure_id(run)):
        return Refusal(code="stale_failure", reason=clean(_why_failure_is_stale(run, request.if_failure)))
    if request.if_question is None:
        return None
    question = open_question(run)
    if _is_named(run, request.if_question, question.id if question else NO_QUESTION):
        return None
    now = f"The agent now asks: {question.text}" if question else "No question is open."
    return Refusal(code="stale_question", reason=clean(f"{_why_question_is_stale(run, request.if_question)} {now}"))


def _why_failure_is_stale(run: RunState, named: str) -> str:
    since = list(takewhile(lambda event: not _is_named(run, named, event.id), reversed(run.events)))[::-1]
    retries = [request for request in requests_in(since) if request["command"] == "retry"]
    if retries and len(since) < len(run.events):
        return f"{retries[0]['by'] or 'Someone'} has already retried that failure."
    return "The run has moved on from that failure. Look at it again."


def _why_question_is_stale(run: RunState, named: str) -> str:
    answer = run.care.last_answer
    if answer and _is_named(run, named, answer.question):
        return f"{answer.by or 'Someone'} has already answered that question."
    if named == NO_QUESTION:
        return "A question has come since this was written."
    return "The run has moved on from that question."


def _is_named(run: RunState, named: str, id: str | None) -> bool:
    """Whether `named` is that id. The run's own id may be left off its front, as the command line shows it."""
    return id is not None and named in (id, short_id(run.setup.run_id, id))
