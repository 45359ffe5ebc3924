"""Effects that are held back for a while, such as mail: when each may go, and what came of it."""

from datetime import UTC, datetime

from takeback.contract.model.agent_state import is_due, later
from takeback.contract.model.reports import Delivered
from takeback.contract.model.state import RunState

GRACE = 60.0
_AT_ONCE = datetime.fromtimestamp(0, UTC)


def next_due(run: RunState) -> tuple[datetime, str] | None:
    """The held effect that may leave first, and when.

    Nothing leaves while a person is reverting or has taken over. Closing ends the right to undo, and so the wait.
    A step that is owed its compensation keeps what it holds, which that is about to withdraw.
    """
    if not run.outbox or run.work or run.is_away:
        return None
    if run.closing:
        return None if run.agent_live else (_AT_ONCE, next(iter(run.outbox)))
    if run.follow_up or run.state == "taken-over":
        return None
    held = sorted((datetime.fromisoformat(due), id) for id, due in run.outbox.items())
    return next((each for each in held if not ((action := run.journal.find(each[1])) and action.owed)), None)


def postpone(run: RunState, at: str) -> None:
    """Delay what is due by a grace period.

    The run has been away, and what has woken it may be a person who is about to undo.
    """
    soonest = later(at, GRACE)
    run.outbox = {id: soonest if is_due(due, soonest) else due for id, due in run.outbox.items()}


def delivered(run: RunState, report: Delivered, at: str) -> None:
    action = run.journal.find(report.id)
    if run.outbox.pop(report.id, None) is None or action is None:
        return
    problem = report.problem
    if report.again and run.closing:
        problem = "It could not be delivered before the run closed, and never will be. `takeback status` says why."
    elif report.again:
        run.outbox[report.id] = report.again
        if problem is None:
            return
    if action.effect and report.summary:
        action.effect = action.effect.model_copy(update={"summary": report.summary})
    payload = {"actionId": action.id, "ok": problem is None, "problem": problem, "summary": report.summary}
    event_id = run.progress(at, "system", "delivery", payload)
    if problem and action.status != "reverting":
        action.status = "stuck"
        action.problem = problem
        action.acknowledged = False
        run.untold = event_id
