"""The rules of cancel and close, and of the undo window."""

from datetime import datetime, timedelta

from takeback.contract import names
from takeback.contract.model.base import Refusal
from takeback.contract.model.orders import Order, Stop
from takeback.contract.model.reports import Answer, OrderFailed, Precheck
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ActiveRequest, ParsedRequest, RunState
from takeback.contract.rules.agent import relaunch, reports
from takeback.contract.rules.revert import owed


def check_cancel(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    gives_up_on_failure = run.failure is not None and (not run.failure.cancelled or parsed.request.rollback)
    if run.agent_live or run.leftovers or gives_up_on_failure:
        return None
    return Refusal(code="not_running", reason="Nothing is running, so there is nothing to cancel.")


def begin_cancel(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order:
    run.start_work(parsed, at)
    return Stop()


def end_cancel(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> Refusal | None:
    if isinstance(answer, OrderFailed):
        return Refusal(code="host_failed", reason=f"The agent could not be stopped: {answer.reason}")
    work.event_id = reports.record_cancel(run, work, at)
    run.progress(at, "system", "stop", {"phase": "confirmed"}, work.event_id)
    if work.request.rollback:
        run.follow_up = ParsedRequest(
            command="rollback", request=Request(by=work.request.by, reason=work.request.reason)
        )
    return None


def check_close(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    may_stop_agent = run.is_reverting or run.closing or run.is_away
    if run.agent_live and not may_stop_agent:
        return Refusal(code="agent_live", reason=f"The agent is {run.agent}. Cancel it first.")
    return None


def request_close(run: RunState, parsed: ParsedRequest, at: str) -> str | None:
    """Note that the run is to close. It waits for the revert in progress, which nothing may cut short."""
    if run.closing is None:
        run.closing = ActiveRequest(
            command="close", request=parsed.request, actor=parsed.actor, event_id=run.announce(at, parsed)
        )
    return run.closing.event_id


def pursue_close(run: RunState, at: str) -> Order | None:
    """Take the next step of a close that was asked for: stop the agent, or close once nothing is held back."""
    closing = run.closing
    if closing is None or run.closed or run.work:
        return None
    run.follow_up = None
    if run.agent_live or closing.stops_agent:
        run.work = closing
        return Stop()
    if not run.outbox or run.is_away:
        _close(run, closing, at)
    return None


def end_close(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> None:
    problem = answer.reason if isinstance(answer, OrderFailed) else None
    relaunch.halt(run)
    if run.agent_live and problem is None:
        run.agent = "stopped"
    run.emit(at, work.actor, names.CANCELLED, {**work.request.signature(), "problem": problem})
    work.stops_agent = False
    if problem or not run.outbox:
        _close(run, work, at)


def _close(run: RunState, work: ActiveRequest, at: str) -> None:
    note = names.CLOSING_NOTE
    if run.is_away and run.has_process:
        run.notice("The run was closed while its machine was away. The agent may work on until that machine is back.")
    if run.is_away and run.outbox:
        run.notice("The run was closed while its machine was away, so what it held back is not delivered.")
    owed.end_at_close(run)
    run.progress(at, "system", "close", {"phase": "confirmed", "note": note}, work.event_id)
    run.closed = True


def window_ends(run: RunState) -> datetime | None:
    """When the right to undo ends, unless something holds the window open."""
    is_active = run.has_pending_request or run.agent_live or run.outbox
    if is_active or run.needs_person:
        return None
    if run.failure and not (run.over or run.failure_is_settled):
        return None
    return datetime.fromisoformat(run.events[-1].at) + timedelta(seconds=run.setup.recovery.undo_window)


def start_window(run: RunState, at: str) -> None:
    """Stop waiting for a person after a rollback, in a run that release 0.3 rolled back.

    The event gives it a whole undo window from now, however long ago that rollback was.
    """
    if run.waits_after_rollback and run.is_rolled_back and not run.closed:
        note = "The run was rolled back whole, so it closes when its undo window ends."
        run.progress(at, "system", "window", {"note": note})
    run.waits_after_rollback = False
