"""What the console shows beyond the status: the one recovery card, the choices on it, and a page of the timeline."""

from bisect import bisect_left
from itertools import takewhile
from operator import attrgetter

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import FailureStart, Refusal, RunFailure
from takeback.contract.model.journal import Action, Checkpoint
from takeback.contract.model.reports import Precheck
from takeback.contract.model.request_log import requests_in
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules import failed_outcome, interventions, stale_requests
from takeback.contract.rules.agent.reports import WHOLE_AGENT
from takeback.contract.rules.revert import selection
from takeback.contract.run import Run
from takeback.contract.views.revert_choices import RevertChoices

ENTRIES_PER_PAGE = 50
MOST_ITEMS = 100
REQUESTS_IN_STATUS = 10
REQUESTS_ON_TIMELINE = 200
_position = attrgetter("position")


def overview_of(run: Run, asked: Json) -> Json:
    state = run.state
    before = asked.get("before")
    timeline = timeline_page(run, before if isinstance(before, int) else None)
    return {
        "key": state.setup.key,
        "startedAt": state.journal.checkpoints[0].at,
        "card": _card(state),
        "failed": failed_outcome.has_failed(state),
        "notRedone": _not_redone(state),
        "undo": _next_undo(state),
        "rollback": _next_rollback(run),
        "undoByPath": not state.setup.in_workflow and _may_have_changes(state, 0),
        "retry": _retry(state),
        "timeline": {**timeline, "requests": requests_in(state.events, REQUESTS_ON_TIMELINE)},
        "sealedUpTo": max((each.last_position for each in state.journal.segments if each.actions), default=None),
    }


def for_operators(run: RunState) -> Json:
    """The keys of the status by which several people work on one run: what to name, and who did what."""
    question = stale_requests.open_question(run)
    answer = run.care.last_answer
    return {
        "startedAt": run.journal.checkpoints[0].at,
        "failureId": stale_requests.failure_id(run),
        "failedAt": run.failure and stale_requests.opening_of(run, run.failure).at,
        "question": question and question.wire(),
        "lastAnswer": answer and answer.wire(),
        "requests": requests_in(run.events, REQUESTS_IN_STATUS),
    }


def timeline_page(run: Run, before: int | None) -> Json:
    """The newest entries before a position, oldest first. The parts of a split action stay on one page."""
    journal = run.state.journal
    choices = RevertChoices(run)
    actions = journal.actions
    end = len(actions) if before is None else bisect_left(actions, before, key=_position)
    start = max(0, end - ENTRIES_PER_PAGE)
    start = bisect_left(actions, actions[start].position, key=_position) if start else 0
    is_first = start == 0 and not any(segment.actions for segment in journal.segments)
    floor = 0 if is_first or not end else actions[start].position
    marks = [c for c in journal.checkpoints if floor <= c.position and (before is None or c.position < before)]
    entries = [_checkpoint_entry(run.state, choices, each) for each in marks[-4 * ENTRIES_PER_PAGE :]]
    entries += [_action_entry(choices, each) for each in actions[start:end]]
    return {"entries": sorted(entries, key=lambda entry: entry["position"]), "before": floor or None}


def _checkpoint_entry(run: RunState, choices: RevertChoices, checkpoint: Checkpoint) -> Json:
    is_offered = _is_offered(run, checkpoint, choices.rollback(checkpoint))
    return {"type": "checkpoint", "position": checkpoint.position, **checkpoint.public(), "canRollBack": is_offered}


def _action_entry(choices: RevertChoices, action: Action) -> Json:
    return {"type": "action", "position": action.position, **action.public(), "canUndo": choices.undo(action) is None}


def _is_offered(run: RunState, target: Checkpoint, refusal: Refusal | None) -> bool:
    if refusal:  # A run that counts every edit learns of the latest only when it is asked to revert.
        return refusal.code == "nothing_to_do" and run.setup.kind == "attached"
    return _may_have_changes(run, target.position)


def _may_have_changes(run: RunState, floor: int) -> bool:
    """Whether a revert could find something to take back from this position on, now or once it has looked."""
    journal = run.journal
    if run.setup.attached or run.agent == "running":
        return True
    later = takewhile(lambda action: action.position >= floor, reversed(journal.actions))
    is_archived = any(segment.in_effect and segment.last_position >= floor for segment in journal.segments)
    return is_archived or any(action.in_effect for action in later)


def _card(run: RunState) -> Json | None:
    id = stale_requests.failure_id(run)
    if id is None:
        return None
    stuck = run.journal.open_actions
    items = [{"id": a.id, "label": a.label, "problem": a.problem, **({"owed": True} if a.owed else {})} for a in stuck]
    if run.failure:
        items.insert(0, {"id": names.FAILURE_ITEM, "label": run.failure.message, "problem": None})
    handled = set(run.handled)
    if len(items) > MOST_ITEMS:  # Ticking those that are shown brings the next ones.
        items = sorted(items, key=lambda item: item["id"] in handled)[:MOST_ITEMS]
    return {
        "id": id,
        **(_failure_card(run, run.failure) if run.failure else _plain_card(run, stuck)),
        "moreFailures": len(run.waiting_failures),
        "items": [{**item, "handled": item["id"] in handled} for item in items],
    }


def _failure_card(run: RunState, failure: RunFailure) -> Json:
    start = stale_requests.opening_of(run, failure)
    action = run.journal.find(failure.action_id)
    return {
        "at": start.at,
        "kind": "failure",
        "phase": start.phase,
        "cause": _cause(run, failure, start),
        "exitCode": start.exit_code or run.exit_code,
        "action": {"id": action.id, "label": action.label} if action else None,
        "details": failure.message,
        "handBack": _what_a_hand_back_settles(run, failure),
    }


def _what_a_hand_back_settles(run: RunState, failure: RunFailure) -> str:
    if run.setup.in_workflow:
        return "ended" if run.over else "workflow" if failure.step == WHOLE_AGENT else "step"
    return "agent" if run.care.resumes and run.agent != "finished" else "command"


def _cause(run: RunState, failure: RunFailure, start: FailureStart) -> str:
    if failure.cause == "crash" and run.care.target is None and start.phase == "working":
        return "exit"  # A plain command that returns a status has not crashed.
    if failure.cause:
        return failure.cause
    if failure.step != WHOLE_AGENT:
        return "step"
    if run.setup.in_workflow:
        # Only a termination and a timeout end a workflow with no error of its own.
        return "cancelled" if failed_outcome.is_cancellation(failure) else "workflow" if failure.error else "cut_off"
    return "startup" if start.phase == "startup" else "exit" if start.exit_code or run.exit_code else "unknown"


def _plain_card(run: RunState, stuck: list[Action]) -> Json:
    return {
        "at": run.redoable[-1].at if stuck and run.redoable else run.events[-1].at,
        "kind": "stuck" if stuck else "takeover",
        **dict.fromkeys(("phase", "cause", "exitCode", "action", "handBack")),
        "details": "\n".join(f"{action.label}: {action.problem}" for action in stuck[-5:]),
    }


def _not_redone(run: RunState) -> Json | None:
    failed = run.not_redone
    items = [{"id": a.id, "label": a.label, "problem": a.problem} for a in failed[:MOST_ITEMS]]
    return {"count": len(failed), "items": items} if failed else None


def _next_undo(run: RunState) -> Json | None:
    chosen = selection.choose(run, ParsedRequest(command="undo"), Precheck())
    if not isinstance(chosen, list) or not chosen:
        return None
    action = chosen[0]
    return {"id": action.id, "label": action.label, "summary": action.effect.summary if action.effect else None}


def _next_rollback(run: Run) -> Json | None:
    """Where a bare rollback goes, if it is valid."""
    parsed = ParsedRequest(command="rollback")
    target = selection.target_of(run.state, parsed)
    return target.public() if _is_offered(run.state, target, run.refusal(parsed)) else None


def _retry(run: RunState) -> Json:
    refusal = interventions.check_retry(run, ParsedRequest(command="retry"), Precheck())
    forced = interventions.check_retry(
        run, ParsedRequest(command="retry", request=Request(force=True, reason="?")), Precheck()
    )
    return {
        "left": max(0, run.setup.recovery.max_retries - run.attempts),
        "refusal": refusal and refusal.code,
        "canForce": run.takes_requests and refusal is not None and forced is None,
    }
