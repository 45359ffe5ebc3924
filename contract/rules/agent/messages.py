"""A person's messages to an agent: an answer, the next request, or one that waits its turn."""

from takeback.contract.model.agent_state import LastAnswer, QueuedMessage
from takeback.contract.model.base import Refusal
from takeback.contract.model.message_preview import preview
from takeback.contract.model.reports import Precheck
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules import stale_requests
from takeback.contract.rules.agent import relaunch

CHECKPOINT = "message"
MOST_QUEUED = 50
MOST_CHARACTERS = 100_000
"""Of all that wait together, since they cross continue-as-new in one payload."""


def check(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    agent_state, text = run.care, parsed.request.text
    if agent_state.target is None:
        return Refusal(code="no_conversation", reason="This run's agent has no conversation to take a message.")
    length = parsed.request.stored.length if parsed.request.stored else len(text or "")
    size = length + sum(each.length for each in agent_state.messages)
    most = MOST_QUEUED + run.waits_for_person  # An answer gets through a full queue.
    is_full = len(agent_state.messages) >= most or size > MOST_CHARACTERS
    if text and is_full:
        reason = f"At most {MOST_QUEUED} messages of {MOST_CHARACTERS:,} characters in all can wait for the agent."
        return Refusal(code="queue_full", reason=reason)
    return None


def begin(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> None:
    agent_state, request = run.care, parsed.request
    if request.auto_run is not None:
        agent_state.auto_run = request.auto_run
    payload = {"text": request.text and preview(request.text), "autoRun": agent_state.auto_run}
    may_go = bool(request.text) and request.auto_run is not False
    question = stale_requests.open_question(run) if may_go else None
    if question:
        payload["question"] = question.id
        agent_state.last_answer = LastAnswer(question=question.id, by=request.by, at=at)
    event_id = run.announce(at, parsed, payload)
    is_idle = not run.agent_live and not run.failure and run.state != "taken-over"
    goes_now = may_go and (is_idle or run.waits_for_person)
    # Also where the run was stopped meanwhile: the agent must not go on before it has its answer.
    answers = may_go and agent_state.asked and not agent_state.sends_message
    if request.stored or request.if_question:
        # A launch that is under way has its prompt already. Old histories have neither field, and replay as they were.
        answers = answers and question is not None
    if request.text:
        jumps_queue = answers or (goes_now and (run.waits_for_person or not agent_state.auto_run))
        message = QueuedMessage(id=event_id, text=request.text, stored=request.stored, by=request.by)
        agent_state.messages.insert(0 if jumps_queue else len(agent_state.messages), message)
    if goes_now:
        if is_idle:
            relaunch.start_afresh(run, at)
        send_next(run, at)
    elif answers:
        choose_next(run)
    queued = not goes_now or run.state == "taken-over"
    run.progress(at, "system", "message", {"phase": "confirmed", "queued": queued}, event_id)


def send_next(run: RunState, at: str) -> None:
    choose_next(run)
    relaunch.go_at_once(run, "Sending a message.", at)


def choose_next(run: RunState) -> None:
    run.care.sends_message = True
    run.care.checkpoint = CHECKPOINT
