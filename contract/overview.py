"""What the console shows beyond the status: the one recovery card, the choices on it, and a page of the timeline."""

from bisect import bisect_left
from operator import attrgetter

from takeback.contract import going_on, names, preconditions, selection
from takeback.contract.agent_news import WHOLE_AGENT
from takeback.contract.journal import Action, Journal
from takeback.contract.models import Json, Opening, RunFailure
from takeback.contract.reports import Findings
from takeback.contract.request_log import requests_in
from takeback.contract.requests import Request
from takeback.contract.run import Run
from takeback.contract.state import Ask, RunState

ENTRIES_PER_PAGE = 50
MOST_ITEMS = 100
REQUESTS_IN_STATUS = 10
REQUESTS_ON_TIMELINE = 200
_position = attrgetter("position")


def overview_of(run: Run, asked: Json) -> Json:
    state, before = run.state, asked.get("before")
    timeline = timeline_page(state.journal, before if isinstance(before, int) else None)
    return {
        "key": state.setup.key,
        "startedAt": state.journal.checkpoints[0].at,
        "card": _card(state),
        "undo": _next_undo(state),
        "retry": _retry(state),
        "timeline": {**timeline, "requests": requests_in(state.events, REQUESTS_ON_TIMELINE)},
        "sealedUpTo": max((each.last_position for each in state.journal.segments if each.actions), default=None),
    }


def for_operators(run: RunState) -> Json:
    """The keys of the status by which several people work on one run: what to name, and who did what."""
    question = preconditions.open_question(run)
    answer = run.care.last_answer
    return {
        "startedAt": run.journal.checkpoints[0].at,
        "failureId": preconditions.failure_id(run),
        "failedAt": run.failure and preconditions.opening_of(run, run.failure).at,
        "question": question and question.wire(),
        "lastAnswer": answer and answer.wire(),
        "requests": requests_in(run.events, REQUESTS_IN_STATUS),
    }


def timeline_page(journal: Journal, before: int | None) -> Json:
    """The newest entries before a position, oldest first. The parts of a split action stay on one page."""
    actions = journal.actions
    end = len(actions) if before is None else bisect_left(actions, before, key=_position)
    start = max(0, end - ENTRIES_PER_PAGE)
    start = bisect_left(actions, actions[start].position, key=_position) if start else 0
    is_first = start == 0 and not any(segment.actions for segment in journal.segments)
    floor = 0 if is_first or not end else actions[start].position
    marks = [c for c in journal.checkpoints if floor <= c.position and (before is None or c.position < before)]
    entries = [{"type": "checkpoint", "position": c.position, **c.public()} for c in marks[-4 * ENTRIES_PER_PAGE :]]
    entries += [{"type": "action", "position": a.position, "empty": a.empty, **a.public()} for a in actions[start:end]]
    return {"entries": sorted(entries, key=lambda entry: entry["position"]), "before": floor or None}


def _card(run: RunState) -> Json | None:
    id = preconditions.failure_id(run)
    if id is None:
        return None
    stuck = run.journal.open_actions
    items = [{"id": a.id, "label": a.label, "problem": a.problem} for a in stuck]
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
    opening = preconditions.opening_of(run, failure)
    action = run.journal.find(failure.action_id)
    return {
        "at": opening.at,
        "kind": "failure",
        "phase": opening.phase,
        "cause": _cause(run, failure, opening),
        "exitCode": run.exit_code,
        "action": {"id": action.id, "label": action.label} if action else None,
        "details": failure.message,
    }


def _cause(run: RunState, failure: RunFailure, opening: Opening) -> str:
    if failure.cause == "crash" and run.care.target is None and opening.phase == "working":
        return "exit"  # A plain command that returns a status has not crashed.
    if failure.cause:
        return failure.cause
    if failure.step != WHOLE_AGENT:
        return "step"
    return "startup" if opening.phase == "startup" else "exit" if run.exit_code else "unknown"


def _plain_card(run: RunState, stuck: list[Action]) -> Json:
    return {
        "at": run.redoable[-1].at if stuck and run.redoable else run.events[-1].at,
        "kind": "stuck" if stuck else "takeover",
        **dict.fromkeys(("phase", "cause", "exitCode", "action")),
        "details": "\n".join(f"{action.label}: {action.problem}" for action in stuck[-5:]),
    }


def _next_undo(run: RunState) -> Json | None:
    chosen = selection.choose(run, Ask(command="undo"), Findings())
    if not isinstance(chosen, list) or not chosen:
        return None
    action = chosen[0]
    return {"id": action.id, "label": action.label, "summary": action.effect.summary if action.effect else None}


def _retry(run: RunState) -> Json:
    refusal = going_on.check_retry(run, Ask(command="retry"), Findings())
    forced = going_on.check_retry(run, Ask(command="retry", request=Request(force=True, reason="?")), Findings())
    is_free = not (run.closed or run.closing or run.work)
    return {
        "left": max(0, run.setup.recovery.max_retries - run.attempts),
        "refusal": refusal and refusal.code,
        "canForce": is_free and refusal is not None and forced is None,
    }
