"""The answers to the status and events queries."""

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.state import RunState
from takeback.contract.rules import approvals, interventions
from takeback.contract.rules.revert import found_databases
from takeback.contract.run import Run
from takeback.contract.views.on_close import on_close
from takeback.contract.views.overview import for_operators, overview_of

NEWEST_ACTIONS = 20
EVENTS_PER_PAGE = 500


def status_of(run: Run, workflow_id: str, asked: object = None) -> Json:
    state = run.state
    setup = run.state.setup
    journal = run.state.journal
    pending = state.work or state.follow_up or (None if state.closed else state.closing)
    window_ends = run.window_ends
    return {
        "runId": setup.run_id,
        "workflowId": workflow_id,
        "label": setup.label,
        "kind": setup.kind,
        "workspace": setup.workspace,
        **_watch(state),
        **_machine(state),
        "attached": setup.attached,
        "inWorkflow": setup.in_workflow,
        "version": state.version,
        "closed": state.closed,
        "state": state.state,
        "needsPerson": state.needs_person,
        "pending": names.spelling(pending.command) if pending else None,
        "agent": {
            "status": state.agent,
            "launch": state.launch,
            "exitCode": state.exit_code,
            "leftovers": state.leftovers,
            **_conversation(state),
        },
        **_supervision(state),
        **for_operators(state),
        "checkpoint": journal.base_checkpoint.public(),
        "actions": [action.public() for action in journal.actions[-NEWEST_ACTIONS:]],
        "actionCount": journal.action_count,
        "stuckSinceCheckpoint": [
            {"actionId": a.id, "problem": a.problem} for a in journal.stuck_since_base[-NEWEST_ACTIONS:]
        ],
        **({"foundUndo": undo} if (undo := found_databases.undo_for(journal, journal.open_actions)) else {}),
        "notRedoneCount": len(state.not_redone),
        "anythingInEffect": journal.anything_in_effect,
        "failure": state.failure.model_dump(by_alias=True, exclude={"step", "opening", "error"})
        if state.failure
        else None,
        "approvals": approvals.waiting(state),
        "failing": [{"actionId": id, "message": text} for id, text in state.failing.items()][:NEWEST_ACTIONS],
        "openItems": state.open_items,
        "handled": state.handled,
        "attempts": state.attempts,
        "maxRetries": setup.recovery.max_retries,
        "can": [names.spelling(command) for command in run.can()],
        "lastRevertAt": state.redoable[-1].at if state.redoable else None,
        "undoUntil": window_ends.isoformat() if window_ends else None,
        "onClose": on_close(state),
        "notices": state.notices,
        "refusals": [refused.wire() for refused in state.refusals],
        **({"overview": overview_of(run, asked)} if isinstance(asked, dict) and asked.get("overview") else {}),
    }


def _watch(state: RunState) -> Json:
    is_known = state.setup.attached or (state.dispatched and not state.setup.in_workflow)
    return {"watch": state.watch or "folder"} if is_known else {}


def _machine(state: RunState) -> Json:
    place, placed = state.place, state.setup.placed
    if place is None or placed is None:
        return {}
    return {"machine": {"id": place.id, "name": place.name, "away": state.is_away, "movable": bool(placed.pool)}}


def _conversation(state: RunState) -> Json:
    target, conversation = state.care.target, state.care.to_resume
    if target is None:
        return {}
    return {
        "name": target.agent,
        "provider": target.provider,
        "model": target.model,
        "permissions": state.care.permissions,
        "conversationId": conversation and conversation.id,
        "openCommand": conversation and conversation.open_command,
    }


def _supervision(state: RunState) -> Json:
    agent_state = state.care
    if state.setup.supervised is None:
        return {}
    return {
        "wait": agent_state.wait and agent_state.wait.public(),
        "restarts": agent_state.tally.restarts,
        "deadline": agent_state.tally.deadline if state.agent_live else None,
        "messages": [each.public() for each in agent_state.messages],
        "autoRun": agent_state.auto_run,
        "canRetryFresh": interventions.can_retry_fresh(state),
    }


def events_page(state: RunState, query: object) -> list[Json]:
    """Retained events after `after`, which is an event's id or a number of the run's events to skip."""
    fields = query if isinstance(query, dict) else {}
    after = fields.get("after")
    limit = fields.get("limit")
    if isinstance(after, int):
        archived = state.run_events + state.recovery_events - len(state.events)
        first = max(0, after - archived)
    else:
        first = next((index + 1 for index, event in enumerate(state.events) if event.id == after), 0)
    size = min(limit, EVENTS_PER_PAGE) if isinstance(limit, int) and limit >= 0 else EVENTS_PER_PAGE
    return [event.public() for event in state.events[first : first + size]]
