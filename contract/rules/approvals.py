"""The rules of approve and reject, and of the steps that wait for one of them.

Such a step is an action that is running and still empty. Only a request that finds it waiting can decide it, so no
approval is kept for a later step, or counts twice.
"""

from takeback.contract.json_type import Json
from takeback.contract.model.action_ids import MOST_NAMED
from takeback.contract.model.approval import Approval, ApprovalStatus
from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import Action
from takeback.contract.model.reports import ApprovalChanged, Cleared, Ended, Precheck
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.agent import reports
from takeback.contract.text import clean, some

ACTION_REQUIRED = "action_required"


def check(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    ids, named = run.awaiting_approval, parsed.request.action_ids
    others = f" Waiting now: {some(ids, 8)}." if ids else ""
    if missed := next((id for id in (named.ids if named else ()) if id not in ids), None):
        return Refusal(code="not_waiting", reason=clean(_why_not_waiting(run, missed) + others))
    if not _chosen(run, parsed.request):
        return Refusal(code="not_waiting", reason=f"No {'such ' * bool(named)}step waits for approval.{others}")
    if run.state == "taken-over":
        return Refusal(code="taken_over", reason="The run is taken over. Hand it back first.")
    if named is None and len(ids) > 1:
        return Refusal(code=ACTION_REQUIRED, reason=f"Several steps wait. Name the action: {some(ids, 8)}.")
    if parsed.request.if_waiting not in (None, ids):
        reason = f"This may have been meant for another step, or sent before one waited. Name the action.{others}"
        return Refusal(code="not_waiting", reason=reason)
    return None


def _chosen(run: RunState, request: Request) -> list[str]:
    named = request.action_ids
    return [id for id in run.awaiting_approval if named is None or id in named]


def _why_not_waiting(run: RunState, id: str) -> str:
    action = run.journal.find(id)
    match action and action.approval:
        case Approval(status="approved" | "rejected" as status, by=by):
            return f"{by or 'Someone'} has already {status} {id}."
        case Approval(status="expired"):
            return f"Nobody approved {id} in time."
        case Approval(status="withdrawn"):
            return f"{id} no longer waits for approval."
    return f"{id} does not wait for approval."


def begin(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> None:
    chosen = _chosen(run, parsed.request)
    event_id = run.announce(at, parsed, {"actionIds": chosen})
    for id in chosen:
        _end_wait(
            run, run.journal.get(id), "approved" if parsed.command == "approve" else "rejected", at, parsed.request
        )
    run.progress(at, "system", parsed.command, {"phase": "confirmed", "actionIds": chosen}, event_id)


def changed(run: RunState, report: ApprovalChanged, at: str) -> None:
    action = run.journal.get(report.id)
    if report.status == "due":
        action.approval = Approval(status="due")
        action.empty = True
    elif report.status == "waiting":
        payload = {"phase": "requested", **_subject(action), "until": report.until}
        event_id = run.untold = run.progress(at, "agent", "approval", payload)
        action.approval = Approval(status="waiting", event_id=event_id, asked_at=at, until=report.until)
        run.awaiting_approval.append(action.id)
    else:
        _end_wait(run, action, report.status, at)


def cleared(run: RunState, report: Cleared, at: str) -> None:
    action = run.journal.get(report.id)
    if action.approval and action.approval.status != "approved":
        action.approval = None  # Its function has said that this call needs none.
    action.started_at = at
    action.empty = False
    action.status = "done"  # A rollback may have passed it.
    # It acts only now, so it is compensated before whatever has happened while it waited.
    run.journal.make_newest([action.id])


def waiting(run: RunState) -> list[Json]:
    """The steps that wait for approval, as the status lists them."""
    actions = () if run.closed else map(run.journal.get, run.awaiting_approval[:MOST_NAMED])
    return [
        {"id": each.id, "label": each.label, "tool": each.tool, "askedAt": asked.asked_at, "until": asked.until}
        for each in actions
        if (asked := each.approval)
    ]


def unstarted(run: RunState) -> list[Action]:
    """The steps that have neither got past their approval, nor ended."""
    return [each for each in run.journal.actions if each.approval and each.outcome == "running" and each.empty]


def withdraw_all(run: RunState, at: str) -> None:
    """End those steps, because their workflow has ended."""
    for action in unstarted(run):
        _end_wait(run, action, "withdrawn", at)
        reports.take(run, Ended(id=action.id, outcome="failed", empty=True), at)


def _end_wait(run: RunState, action: Action, status: ApprovalStatus, at: str, request: Request | None = None) -> None:
    approval = action.approval
    assert approval
    approval.status = status
    approval.by, approval.reason = (request.by, request.reason) if request else (None, None)
    if action.id in run.awaiting_approval:
        run.awaiting_approval.remove(action.id)
        payload = {"phase": "confirmed", **_subject(action), "outcome": status, "by": approval.by}
        run.progress(at, "system", "approval", payload, approval.event_id)


def _subject(action: Action) -> Json:
    return {"actionId": action.id, "tool": action.tool, "label": action.label}
