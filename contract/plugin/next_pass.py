"""What a workflow's code will do once it goes on after a revert: what runs again, what waits, and what is dropped."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from takeback.contract.json_type import Json
from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import Action
from takeback.contract.model.requests import Request
from takeback.contract.model.state import RunState
from takeback.contract.plugin import rewinding
from takeback.contract.plugin.step_log import MAIN, HandlerMessage, StepLog, StepRecord, Timer, TraceEntry
from takeback.contract.text import some

MOST_NAMED = 20


def preview(
    state: RunState,
    step_log: StepLog,
    request: Request | None = None,
    most: int = MOST_NAMED,
    stopped: Sequence[str] = (),
) -> Json:
    """The preview for a resume, a retry or a hand-back. Each list has its `count`, and at most `most` entries.

    `stopped` has the ids of the steps whose retries the request would let go on.
    """
    replay = request.replay if request else []
    step_log = _once_settled(state, step_log, request is not None and request.force)
    starts_again = bool(step_log.false_ground) and not state.over
    planned = rewinding.plan(step_log, [*step_log.replay, *replay]) if starts_again else None
    script = planned.script if planned else []
    steps = [] if state.over else _undone_in(step_log, script) if planned else _undone_in_place(step_log)
    undone = {record.id for record, _ in steps}
    steps += [(step_log.records[id], None) for id in stopped if id not in undone]
    fired = {entry.ref for entry in script if entry.kind == "fired"}
    # One that was stopped before the first undone step is stopped again, by what stopped it then.
    timers = [
        e.timer for e in script if e.timer and e.ref not in fired and not (e.retraced and e.timer.left is not None)
    ]
    # One that a rollback has gone back past is in the script only because a person has asked for it.
    delivered = (e for e in script if e.kind == "message" and (not e.retraced or e.owner in step_log.rolled_back))
    again = [step_log.messages[entry.owner] for entry in delivered]
    partly = [] if state.over else _undone_in_part(state, step_log)

    def signals(messages: Sequence[HandlerMessage]) -> Json:
        return {"count": len(messages), "signals": [each.wire() for each in rewinding.named(step_log, messages[:most])]}

    def step(record: StepRecord, after: HandlerMessage | None) -> Json:
        action = state.journal.find(record.id)
        named: Json = {"id": record.id, "label": action.label if action else record.tool}
        if record.id not in undone:
            named["retriesStopped"] = True
        elif action and action.approval:
            named["needsApproval"] = True
        return {**named, "afterDropped": after.id} if after else named

    return {
        "startsAgain": starts_again,
        "countsAsDone": {"count": len(partly), "steps": [{"id": a.id, "label": a.label} for a in partly[:most]]},
        "runsAgain": {"count": len(steps), "steps": [step(*each) for each in steps[:most]]},
        "waits": {"count": len(timers), "timers": [_wait(timer) for timer in timers[:most]], "elapsed": len(fired)},
        "deliveredAgain": signals(again),
        "dropped": signals(planned.dropped if planned else []),
    }


def _once_settled(state: RunState, step_log: StepLog, is_forced: bool) -> StepLog:
    """The log as it will be when the code goes on: what is owed has been compensated, and force has had its way."""
    if not step_log.paused:
        return step_log
    stuck = ((action, step_log.records.get(action.id)) for action in state.journal.open_actions)
    undone = {
        record.id: replace(record, undone=True)
        for action, record in stuck
        if record and (_stays_owed(state, action) or (is_forced and record.only_undeclared_part_stands))
    }
    gone = [id for id, record in undone.items() if record.seen and (record.owner == MAIN or not step_log.rules.hook)]
    update = {"records": step_log.records | undone, "false_ground": step_log.false_ground + gone}
    return step_log.model_copy(update=update) if undone else step_log


def _stays_owed(state: RunState, action: Action) -> bool:
    """Whether the code will wait for its compensation. The hand-back that ends a takeover also ends what is owed."""
    return action.owed and state.state != "taken-over"


def _undone_in_part(state: RunState, step_log: StepLog) -> list[Action]:
    """The stuck steps whose results the code keeps, though some of what they did has been taken back."""
    stuck = ((a, step_log.records.get(a.id)) for a in state.journal.open_actions if not _stays_owed(state, a))
    return [action for action, r in stuck if r and r.partly_undone and not (r.undone or r.held or r.error)]


def _wait(timer: Timer) -> Json:
    until = datetime.fromtimestamp(timer.due, UTC).isoformat() if timer.left is None else None
    return {"summary": timer.summary, "seconds": timer.seconds, "until": until, "secondsLeft": timer.left}


def _is_repeated(record: StepRecord) -> bool:
    """Whether it was undone, and is no failed step, whose fate the request itself decides."""
    has_run = record.completed or record.child_id or not (record.held or record.error)
    return record.undone and record.changes and bool(has_run)


def _undone_in(step_log: StepLog, script: list[TraceEntry]) -> list[tuple[StepRecord, HandlerMessage | None]]:
    """The undone steps in a script, each with the dropped message that the main method had been given before it."""
    found: dict[str, tuple[StepRecord, HandlerMessage | None]] = {}
    dropped = None
    for entry in script:
        if entry.kind == "dropped":
            dropped = step_log.messages[entry.owner]
        elif entry.kind == "call" and _is_repeated(record := step_log.records[entry.ref]):
            found.setdefault(record.id, (record, dropped if record.owner == MAIN else None))
    return list(found.values())


def _undone_in_place(step_log: StepLog) -> list[tuple[StepRecord, HandlerMessage | None]]:
    at_work = {MAIN, *(number for number, message in step_log.messages.items() if not message.finished)}
    entries = (entry for entry in (*step_log.trace, *step_log.script) if entry.owner in at_work)
    return _undone_in(step_log, [entry for entry in entries if entry.kind == "call" and entry.ref in step_log.records])


def check_replay(state: RunState, step_log: StepLog, request: Request) -> Refusal | None:
    """Refuse a `replay` that names what the code would not go without anyway."""
    if not (replay := request.replay):
        return None
    step_log = _once_settled(state, step_log, request.force)
    if not step_log.false_ground:
        return Refusal(code="nothing_to_do", reason="The workflow does not start again, so nothing can be replayed.")
    dropped = [message.id for message in rewinding.plan(step_log, ()).dropped]
    known = {*dropped, rewinding.EVERY_SIGNAL, rewinding.EVERY_TIMER}
    if unknown := [each for each in replay if each not in known]:
        choices = ", ".join(filter(None, [some(dropped, 8), rewinding.EVERY_SIGNAL]))
        reason = f"{some(unknown)} is no signal that would be dropped. Name {choices} or {rewinding.EVERY_TIMER}."
        return Refusal(code="unknown_item", reason=reason)
    return None
