"""How a run takes in what happens only where its agent is a workflow's own code."""

from takeback.contract import names
from takeback.contract.model import named_signal
from takeback.contract.model.base import RunFailure
from takeback.contract.model.reports import (
    Affected,
    AgentStatusChanged,
    ApprovalChanged,
    Cleared,
    Dropped,
    EndedLate,
    Interrupted,
    Overruled,
    Released,
    Restarted,
    Reused,
    Settled,
    StillFailing,
    Superseded,
    Unhandled,
    Withdrawn,
    WorkflowEnded,
    WorkflowEntry,
)
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RevertScope, RunState
from takeback.contract.rules import approvals, transitions
from takeback.contract.rules.agent import reports
from takeback.contract.rules.revert import owed
from takeback.contract.text import clean, some

CANCELLED_BY_TEMPORAL = "Cancelled through Temporal."
_MOST_NAMED = 100


def take(run: RunState, entry: WorkflowEntry, at: str) -> None:
    match entry:
        case AgentStatusChanged():
            run.agent = entry.status
        case Restarted():
            action = run.journal.get(entry.id)
            action.outcome = "running"
            action.started_at = at
            action.ended_at = None
            action.empty = entry.empty
            action.status = "done"
            action.problem = None
            action.acknowledged = False
            run.outbox.pop(action.id, None)  # Until it has ended again.
        case Affected():
            action = run.journal.get(entry.id)
            action.effect = entry.effect
            action.reversible = entry.reversible
            action.kind = entry.kind
            action.empty = False
            has_ended_in_effect = action.outcome != "running" and action.status == "done"
            if entry.effect.due and has_ended_in_effect:
                run.outbox[action.id] = entry.effect.due
        case ApprovalChanged():
            approvals.changed(run, entry, at)
        case Cleared():
            approvals.cleared(run, entry, at)
        case Superseded():
            transitions.settle_retry(run, entry.failure, at)
        case Withdrawn():
            _withdrawn(run, entry, at)
        case Reused():
            _reused(run, entry, at)
        case Released():
            action = run.journal.get(entry.id)
            action.status = "stuck" if entry.problem else "reverted"
            action.problem = entry.problem
            run.journal.get(entry.by).undoes = action.id
            payload = {"actionId": action.id, "ok": entry.problem is None, "problem": entry.problem}
            run.progress(at, "agent", "compensation", payload)
        case StillFailing():
            _still_failing(run, entry, at)
        case EndedLate():
            action = run.journal.get(entry.id)
            action.status = "stuck"
            action.acknowledged = False
            action.problem = "It ended after its compensation, so its effect may be in place."
            run.progress(at, "agent", "late", {"actionId": action.id})
        case Settled():
            owed.settle(run, entry, at)
        case Overruled():
            run.journal.get(entry.id).acknowledged = True
        case Dropped():
            words = named_signal.in_words(entry.signals)
            run.notice(f"Dropped by a revert: {words}. Send again whatever is still wanted.")
            signals = [each.wire() for each in entry.signals[:_MOST_NAMED]]
            run.progress(at, "system", "drop", {"count": len(entry.signals), "signals": signals})
        case Unhandled():
            run.unhandled.append(entry.signal)
            run.untold = run.progress(at, "system", "unhandled", {"signal": entry.signal.wire()})
        case Interrupted():
            _clear(run, "a cancel", at)
            run.emit(at, "human", names.CANCELLED, {"reason": CANCELLED_BY_TEMPORAL})
        case WorkflowEnded():
            _over(run, entry, at)


def cut_off(run: RunState, how: str, at: str) -> None:
    """End what was under way when the workflow was terminated or timed out."""
    abandon_work(run)
    if not run.over:
        _over(run, WorkflowEnded(failure=f"The workflow {how}.{_about_held(run)}"), at)
    reports.admit_failure(run, at)


def abandon_work(run: RunState) -> None:
    """End the request that the run was carrying out, perhaps in the middle of an order."""
    is_redo = run.work is not None and run.work.command == "redo"
    for action in run.journal.actions:
        if action.status == "reverting":
            action.status = "stuck"
            action.problem = f"Its {'redo' if is_redo else 'compensation'} was cut off."
    if run.work and run.work.is_revert:
        transitions.abandon_revert(run, run.work)
    run.work = run.follow_up = run.closing = None
    run.closed = False


def _about_held(run: RunState) -> str:
    held = some(f"{each.id} ({each.effect.summary})" for each in map(run.journal.get, run.outbox) if each.effect)
    return held and f" It holds back {held}. Unless undone, that leaves when due, in a minute at the earliest."


def _withdrawn(run: RunState, entry: Withdrawn, at: str) -> None:
    run.waiting_failures = [failure for failure in run.waiting_failures if failure.step != entry.step]
    if run.failure is None or run.failure.step != entry.step:
        return
    transitions.interrupt_retry(run, "the workflow", at)
    action_id = run.failure.action_id
    run.failure = None
    run.attempts = 0
    run.handled = [item for item in run.handled if item != names.FAILURE_ITEM]
    transitions.withdraw_failure(run)
    run.progress(at, "system", "withdrawal", {"actionId": action_id, "reason": entry.reason})


def _still_failing(run: RunState, entry: StillFailing, at: str) -> None:
    action = run.journal.get(entry.id)
    payload = {"actionId": action.id, "attempts": entry.attempts, "message": entry.message}
    event_id = run.progress(at, "agent", "failing", payload)
    if action.id not in run.failing:
        run.untold = event_id
    run.failing[action.id] = clean(f"{action.label} has failed {entry.attempts} times or more: {entry.message}")


def _reused(run: RunState, entry: Reused, at: str) -> None:
    action = run.journal.get(entry.id)
    if not action.reversible:  # It was stuck only because a rollback wanted it gone.
        if not entry.taken_back:
            action.problem = None
        elif action.status == "stuck":
            how = "A person handed it back as handled" if action.acknowledged else "The run was forced to go on"
            action.problem = f"{entry.taken_back} {how}, so it counts as done."
        action.status = "done"
        action.acknowledged = False
    # It now builds on the steps that were done again, so it must be compensated before them.
    run.journal.make_newest([action.id])
    run.progress(at, "system", "reuse", {"actionId": action.id, "label": action.label})


def _clear(run: RunState, by: str, at: str) -> None:
    transitions.interrupt_retry(run, by, at)
    transitions.drop_failures(run)


def _over(run: RunState, entry: WorkflowEnded, at: str) -> None:
    run.over = True
    approvals.withdraw_all(run, at)
    if entry.failure is None:
        if run.state == "retrying":
            transitions.settle_retry(run, None, at)
        run.waiting_failures = []
        if run.agent != "finished":  # Else a person has finished it, and that event is out.
            run.agent = "finished"
            run.emit(at, "agent", names.COMPLETED, {"ok": True})
        transitions.go_on(run)
        return
    failure = RunFailure(message=entry.failure, error=entry.error)
    if run.state == "retrying":
        transitions.settle_retry(run, failure, at)
        run.waiting_failures = []
    else:
        _clear(run, "the workflow's end", at)
        run.waiting_failures = [failure]
    run.agent = "stopped"
    if entry.compensate:
        run.follow_up = ParsedRequest(
            command="rollback", request=Request(reason=entry.failure), actor="system", scope=RevertScope()
        )
