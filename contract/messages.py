"""A person's messages to an agent: an answer, the next request, or one that waits its turn."""

from takeback.contract import launching
from takeback.contract.care import Queued
from takeback.contract.models import Refusal
from takeback.contract.reports import Findings
from takeback.contract.state import Ask, RunState
from takeback.contract.text import clean

CHECKPOINT = "message"
MOST_QUEUED = 50
MOST_CHARACTERS = 100_000
"""Of all that wait together, since they cross continue-as-new in one payload."""


def check(run: RunState, ask: Ask, findings: Findings) -> Refusal | None:
    care, text = run.care, ask.request.text
    if care.target is None:
        return Refusal(code="no_conversation", reason="This run's agent has no conversation to take a message.")
    size = len(text or "") + sum(len(each.text) for each in care.messages)
    room = MOST_QUEUED + run.waits_for_person  # An answer gets through a full queue.
    if text and (len(care.messages) >= room or size > MOST_CHARACTERS):
        reason = f"At most {MOST_QUEUED} messages of {MOST_CHARACTERS:,} characters in all can wait for the agent."
        return Refusal(code="queue_full", reason=reason)
    return None


def begin(run: RunState, ask: Ask, findings: Findings, at: str) -> None:
    care, request = run.care, ask.request
    if request.auto_run is not None:
        care.auto_run = request.auto_run
    event_id = run.announce(at, ask, {"text": request.text and clean(request.text), "autoRun": care.auto_run})
    is_idle = not run.agent_live and not run.failure and run.state != "taken-over"
    goes_now = bool(request.text) and request.auto_run is not False and (is_idle or run.waits_for_person)
    # Also where the run was stopped meanwhile: the agent must not go on before it has its answer.
    answers = bool(request.text) and request.auto_run is not False and care.asked and not care.sends_message
    if request.text:
        jumps_queue = answers or (goes_now and (run.waits_for_person or not care.auto_run))
        care.messages.insert(0 if jumps_queue else len(care.messages), Queued(id=event_id, text=request.text))
    if goes_now:
        if is_idle:
            launching.start_afresh(run, at)
        send_next(run, at)
    elif answers:
        choose_next(run)
    queued = not goes_now or run.state == "taken-over"
    run.progress(at, "system", "message", {"phase": "confirmed", "queued": queued}, event_id)


def send_next(run: RunState, at: str) -> None:
    choose_next(run)
    launching.go_at_once(run, "Sending a message.", at)


def choose_next(run: RunState) -> None:
    run.care.sends_message, run.care.checkpoint = True, CHECKPOINT
