"""The rules of retry, takeover, hand-back, resume and checkpoint."""

import json

from takeback.contract import names
from takeback.contract.model.base import Refusal, RunFailure
from takeback.contract.model.orders import Hold, Order, Resume, RetryStep, SetCheckpoint, Stop
from takeback.contract.model.reports import Answer, Held, OrderFailed, Precheck
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ActiveRequest, ParsedRequest, RunState
from takeback.contract.rules import transitions
from takeback.contract.rules.agent import messages, relaunch, reports
from takeback.contract.text import clean, some

_TAKEN_OVER = Refusal(code="taken_over", reason="The run is taken over. Hand it back first.")
_NOT_TAKEN_OVER = Refusal(code="not_taken_over", reason="The run is not taken over. Take it over first.")
_OVER = Refusal(code="workflow_ended", reason="The workflow has ended, so it cannot go on. Start a new one.")


def check_retry(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    if run.over:
        return _OVER
    if run.state == "taken-over":
        return _TAKEN_OVER
    if run.state == "retrying":
        return Refusal(code="in_progress", reason="A retry is already running.")
    if run.failure is None:
        return Refusal(code="no_failure", reason="Nothing has failed, so there is nothing to retry.")
    would_resume = run.care.resumes and not run.agent_live
    if parsed.request.fresh and not would_resume:
        return Refusal(
            code="no_conversation", reason="A retry of this run resumes no conversation, so it needs no new one."
        )
    if parsed.request.force and not (parsed.request.reason or "").strip():
        return Refusal(code="reason_required", reason="A forced retry needs a reason.")
    if not parsed.request.force:
        override = "Force it, with a reason, or take over."
        if run.failure.retry != "safe":
            reason = f"A retry is unsafe: running it again could repeat a side effect. {override}"
            # Force overrides the host's objection too, so nobody must be told to force without having seen that.
            return precheck.objection or Refusal(code="unsafe", reason=reason)
        # A conversation that its provider rejects uses up every retry, so a fresh one gets a try of its own.
        if run.attempts >= run.setup.recovery.max_retries + parsed.request.fresh:
            reason = f"No retries are left: the limit is {run.setup.recovery.max_retries}. {override}"
            return precheck.objection or Refusal(code="retries_exhausted", reason=reason)
    return precheck.blocker


def can_retry_fresh(run: RunState) -> bool:
    """Whether a retry would resume a conversation, and could start a new one instead."""
    parsed = ParsedRequest(command="retry", request=Request(fresh=True))
    return run.takes_requests and run.care.to_resume is not None and check_retry(run, parsed, Precheck()) is None


def begin_retry(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order:
    assert run.failure
    run.start_work(parsed, at).event_id = transitions.retry(run, parsed, at)
    if run.agent_live:
        run.agent = "running"
        return RetryStep(launch=run.launch, step=run.failure.step)
    if parsed.request.fresh:
        run.care.conversation = run.care.earlier = None
    relaunch.start_afresh(run, at)
    plan = relaunch.count_launch(run)
    return RetryStep(launch=run.launch, step=run.failure.step, plan=plan)


def end_retry(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> None:
    if isinstance(answer, OrderFailed) and run.state == "retrying" and run.failure:
        update = {"message": f"The retry could not start: {answer.reason}", "phase": "startup", "cause": "startup"}
        if run.agent == "starting":
            run.agent = "stopped"
        transitions.settle_retry(run, run.failure.model_copy(update=update), at)


def check_takeover(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    if run.state == "taken-over":
        return Refusal(code="taken_over", reason="The run is already taken over.")
    return None


def begin_takeover(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order:
    # The state changes only once the hold is in place, so `taken-over` always means that it is.
    run.start_work(parsed, at)
    return Hold(purpose="takeover")


def end_takeover(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> Refusal | None:
    if not isinstance(answer, Held):
        return _host_failed("The agent could not be held", answer)
    reports.held(run, answer)
    relaunch.suspend(run)
    if run.care.wait:
        run.agent = "held"
    transitions.interrupt_retry(run, "a takeover", at)
    reports.admit_failure(run, at, apply_policy=False)
    work.event_id = transitions.take_over(run, work, at)
    run.progress(at, "system", "hold", {"phase": "confirmed", "gated": answer.gated}, work.event_id)
    return None


def check_handle(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    if run.state != "taken-over":
        return _NOT_TAKEN_OVER
    items = run.open_items
    if not items:
        return Refusal(code="unknown_item", reason="No item is open.")
    if parsed.request.id and parsed.request.id not in items:
        return Refusal(code="unknown_item", reason=f"{parsed.request.id} is not open. Open: {some(items, 8)}.")
    return None


def begin_handle(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> None:
    transitions.handle(run, parsed.request.id, parsed.request.handled)


def check_hand_back(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    if run.state != "taken-over":
        return _NOT_TAKEN_OVER
    unhandled = [item for item in run.open_items if item not in run.handled]
    if unhandled:
        return Refusal(code="items_open", reason=f"Not handled yet: {some(unhandled, 8)}.")
    goes_on = _goes_on_talking(run, parsed) or (run.agent == "held" and not run.failure)
    return precheck.blocker if goes_on else None


def _goes_on_talking(run: RunState, parsed: ParsedRequest) -> bool:
    """Whether a hand-back resumes the agent's conversation, in which it is told what the person did."""
    is_handed_back_as_failed = run.failure is not None and parsed.request.raise_
    return run.care.resumes and run.agent != "finished" and not is_handed_back_as_failed


def begin_hand_back(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order:
    work = run.start_work(parsed, at)
    work.event_id = transitions.hand_back(run, parsed, at)
    talks = _goes_on_talking(run, parsed)
    run.care.note(_takeover_in_words(run, parsed))
    failure = run.failure
    run.failure = None
    run.attempts = 0
    run.handled = []
    run.journal.acknowledge()
    if run.over:
        run.unhandled = []
    if run.setup.supervised and run.care.wait:
        run.care.tally.deadline = relaunch.deadline_from(run, at)
    elif run.setup.supervised:
        relaunch.start_afresh(run, at)
    if talks:
        return Resume() if run.care.wait else _launch(run)
    if failure and failure.step == reports.WHOLE_AGENT:
        run.care.wait = None
        # The person did the agent's whole job, so a retry of it that was frozen half way must not go on.
        work.completes = True
        return Stop() if run.agent_live else Resume()
    return Resume(step=failure.step if failure else None, result=parsed.request.result, raise_=parsed.request.raise_)


def _takeover_in_words(run: RunState, parsed: ParsedRequest) -> str:
    stuck = [action.label for action in run.journal.actions if action.id in run.handled]
    handled = some([*([run.failure.message] if run.failure else []), *stuck], 10, "; ")
    result = None if parsed.request.result is None else clean(json.dumps(parsed.request.result, default=str))
    details = (("They have dealt with", handled), ("Their result", result), ("They say", parsed.request.reason))
    told = (f"{title}: {text}" for title, text in details if text)
    return " ".join(["A person took over, and has handed the work back.", *told])


def end_hand_back(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> None:
    _confirm_resume(run, work, answer, at)
    if work.completes and not isinstance(answer, OrderFailed):
        run.agent = "stopped" if work.request.raise_ else "finished"
        payload = {"ok": not work.request.raise_, "byPerson": True}
        run.emit(at, "human", names.COMPLETED, payload)


def check_resume(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    if run.over:
        return _OVER
    if run.state == "taken-over":
        return _TAKEN_OVER
    if run.care.wait:
        return None if parsed.actor == "system" else precheck.blocker
    if run.failure:
        return Refusal(code="failure_open", reason="A failure is open. Retry it, or take over and hand back.")
    has_more_to_send = run.agent == "finished" and run.care.messages
    if run.agent not in ("held", "stopped") and not has_more_to_send:
        return Refusal(code="not_held", reason=f"The agent is {run.agent}, not held or stopped.")
    if run.agent == "stopped" and not run.may_repeat:
        reason = "Running the command again could repeat a side effect, and it was not started with --retry-safe."
        return Refusal(code="unsafe", reason=reason)
    return precheck.blocker


def begin_resume(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order | None:
    if precheck.blocker:
        if failure := relaunch.wait_for_workspace(run, precheck.blocker, at):
            reports.failed(run, failure, at)
        return None
    run.start_work(parsed, at).event_id = run.announce(at, parsed)
    if run.agent == "held":
        return Resume()
    if run.agent == "finished":
        messages.choose_next(run)
    if not run.care.wait:
        relaunch.start_afresh(run, at)
    return _launch(run)


def _launch(run: RunState) -> Order:
    plan = relaunch.count_launch(run)
    return Resume(launch=run.launch, plan=plan)


def end_resume(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> None:
    _confirm_resume(run, work, answer, at)
    if not isinstance(answer, OrderFailed):
        transitions.go_on(run)


def _confirm_resume(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> None:
    if isinstance(answer, Held) and run.agent == "held":
        run.agent = "waiting" if run.care.wait else answer.agent or run.agent
    problem = answer.reason if isinstance(answer, OrderFailed) else None
    payload = {"phase": "confirmed", "ok": problem is None, "problem": problem}
    run.progress(at, "system", "resume", payload, work.event_id)
    if problem is not None and run.setup.attached:
        run.notice("The hand-back could not be stored, so no edit is recorded until the next `takeback checkpoint`.")
    if problem is not None and run.agent == "starting":
        run.agent = "stopped"
        run.care.wait = None
        reports.failed(run, RunFailure(message=problem, retry="safe", phase="resume", cause="startup"), at)


def check_checkpoint(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    return _TAKEN_OVER if run.state == "taken-over" else None


def begin_checkpoint(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order:
    event_id = run.start_work(parsed, at).event_id = run.announce(at, parsed)
    return SetCheckpoint(label=parsed.request.label, request=event_id)


def end_checkpoint(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> None:
    if isinstance(answer, OrderFailed):
        payload = {"phase": "confirmed", "ok": False, "problem": answer.reason}
        run.progress(at, "system", "checkpoint", payload, work.event_id)


def _host_failed(what: str, answer: Answer) -> Refusal:
    return Refusal(code="host_failed", reason=f"{what}: {answer.reason if isinstance(answer, OrderFailed) else '?'}")
