"""Turns the end of a step log's trace into the script for code that starts again, and picks the messages to drop."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.plugin import step_matching, timer_matching
from takeback.contract.plugin.step_log import MAIN, HandlerMessage, HistoryStart, StepLog, TraceEntry

EVERY_SIGNAL = "signals"
EVERY_TIMER = "timers"
"""What a request's `replay` may hold besides the ids of messages."""
DROPPED_KEPT = 100


@dataclass(frozen=True)
class Rewind:
    start: int
    """The index in the trace of the history from which the code starts again."""
    script: list[TraceEntry]
    dropped: list[HandlerMessage]


def passed_by_rollback(step_log: StepLog, checkpoint: int, messages_seen: int) -> list[int]:
    """The messages that the code was given between a checkpoint and a rollback to it.

    Two kinds are still asked for, and so are not among them: an update whose caller waits, and a message whose own step
    waits for a person's decision.
    """
    deciding = {record.owner for record in step_log.records.values() if record.held}
    return [
        number
        for number, message in step_log.messages.items()
        if number <= messages_seen and message.checkpoint is not None and message.checkpoint >= checkpoint
        if message.finished or not (message.update_id or number in deciding)
    ]


def plan(step_log: StepLog, replay: Collection[str]) -> Rewind:
    """Work out how the whole workflow would start again, and change nothing."""
    trace, messages = step_log.trace, step_log.messages
    gone, rolled_back = set(step_log.false_ground), set(step_log.rolled_back)

    def is_asked_for(message: HandlerMessage) -> bool:
        return not message.failed and (EVERY_SIGNAL in replay or message.id in replay)

    def is_gone(entry: TraceEntry) -> bool:
        return entry.owner in rolled_back if entry.kind == "message" else entry.kind == "call" and entry.ref in gone

    first = next((index for index, entry in enumerate(trace) if is_gone(entry)), len(trace))
    start = max(index for index, entry in enumerate(trace[:first]) if entry.leg)
    passed = [entry for entry in trace[start + 1 :] if entry.kind != "leg"]
    unmatched = [replace(entry, retraced=False, awaited=False) for entry in step_log.script]
    # To deliver a message again whose steps were undone would do them again, so it counts as never sent.
    undone = {entry.owner for entry in passed if entry.kind == "call" and step_log.records[entry.ref].undone}
    owners = {owner for owner in undone - {MAIN} if owner not in messages or messages[owner].finished}
    owners |= {e.owner for e in passed + unmatched if e.kind == "message" and e.owner in rolled_back}
    owners = {owner for owner in owners if owner not in messages or not is_asked_for(messages[owner])}

    def without_dropped(entries: list[TraceEntry]) -> list[TraceEntry]:
        kept = []
        for entry in entries:
            if entry.owner not in owners:
                kept.append(entry)
            elif entry.kind == "message" and not step_log.rules.began_before_0_4 and not messages[entry.owner].failed:
                kept.append(TraceEntry("dropped", owner=entry.owner))
        return kept

    before_drop = next((index for index, entry in enumerate(passed) if entry.owner in owners), len(passed))
    script = _as_script(step_log, without_dropped(passed), before_drop)
    script += unmatched if step_log.rules.began_before_0_4 else without_dropped(unmatched)
    if EVERY_TIMER in replay:
        script = timer_matching.in_full(script, {e.ref for e in script if e.timer and not e.retraced})
    dropped = [messages[owner] for owner in sorted(owners) if owner in messages and not messages[owner].failed]
    return Rewind(start, script, dropped)


def rewind(step_log: StepLog) -> tuple[HistoryStart, list[NamedSignal]]:
    """Prepare the log for the whole workflow to start again. Return the history to start with, and what is dropped."""
    planned = plan(step_log, step_log.replay)
    dropped = note_dropped(step_log, planned.dropped)
    history = step_log.trace[planned.start].leg
    assert history
    step_log.histories_ahead += sum(entry.kind == "leg" for entry in step_log.trace[planned.start + 1 :])
    step_log.script = planned.script
    step_log.clock = history.at if step_matching.has_retraced_events(step_log) else None
    step_log.trace = step_log.trace[: planned.start + 1]
    step_log.false_ground, step_log.rolled_back, step_log.replay = [], [], []
    return history, dropped


def retrace_only(step_log: StepLog, ids: Collection[str]) -> None:
    """End the retraced part of the script at the first call that is none of these."""
    script = step_log.script
    others = (i for i, each in enumerate(script) if not each.retraced or (each.kind == "call" and each.ref not in ids))
    step_log.script = _as_script(step_log, script, next(others, len(script)))
    step_log.clock = step_log.clock if step_matching.has_retraced_events(step_log) else None


def rewind_handler(step_log: StepLog, owner: int) -> None:
    """Prepare the log for a handler that is run again in place."""
    own = [entry for entry in step_log.trace if entry.owner == owner and entry.kind != "message"]
    step_log.trace = [entry for entry in step_log.trace if entry.owner != owner or entry.kind == "message"]
    unmatched = [replace(entry, retraced=entry.retraced and entry.owner != owner) for entry in step_log.script]
    step_log.script = _as_script(step_log, own, len(own)) + unmatched
    step_log.false_ground = [id for id in step_log.false_ground if step_log.records[id].owner != owner]


def _as_script(step_log: StepLog, entries: list[TraceEntry], latest_cut: int) -> list[TraceEntry]:
    calls = {entry.ref: index for index, entry in enumerate(entries) if entry.kind == "call"}
    cut = min([latest_cut, *(index for id, index in calls.items() if step_log.records[id].undone)])
    # A step that the code released itself may be answered only together with that release.
    for id, index in reversed(calls.items()):
        released_by = step_log.records[id].released_by
        if index < cut and released_by and calls.get(released_by, len(entries)) >= cut:
            cut = index
    script = [replace(entry, retraced=index < cut) for index, entry in enumerate(entries)]
    return timer_matching.in_full(script, timer_matching.limits_of_steps(step_log, script))


def named(step_log: StepLog, messages: Sequence[HandlerMessage]) -> list[NamedSignal]:
    first_steps = {record.owner: record.label for record in reversed(step_log.records.values()) if record.changes}
    return [
        NamedSignal(
            id=each.id,
            name=each.name,
            kind="update" if each.update_id else "signal",
            at=each.at,
            step=first_steps.get(each.number),
        )
        for each in messages
    ]


def note_dropped(step_log: StepLog, messages: Sequence[HandlerMessage]) -> list[NamedSignal]:
    """Add messages to those that the status names as dropped, and return the ones that are new there."""
    known = {each.id for each in step_log.dropped}
    new = [each for each in named(step_log, messages) if each.id not in known]
    step_log.dropped = [*step_log.dropped, *new][-DROPPED_KEPT:]
    return new


def follows_dropped(step_log: StepLog, step: str) -> bool:
    """Whether the code has yet to repeat a call that it made only after a message that is now dropped."""
    is_after = False
    for entry in step_log.script:
        if entry.kind == "call" and entry.ref == step:
            return is_after
        is_after = is_after or entry.kind == "dropped"
    return False
