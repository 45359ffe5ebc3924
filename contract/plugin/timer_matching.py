"""Matches the timers of code that starts again with those of the earlier pass, so that no wait is served twice."""

from collections.abc import Collection
from dataclasses import replace

from takeback.contract.plugin.step_log import StepLog, Stored, Timer, TraceEntry

_ALIKE = 2
"""The factor by which a duration that the code computes, from the time or by chance, may differ between two passes."""


def take(step_log: StepLog, owner: int, seconds: float) -> TraceEntry | None:
    """Use up the earlier timer that this one repeats: the first that is as long, else a like one in the same place."""
    chosen = None
    is_same_place = True
    for index, entry in enumerate(step_log.script):
        if entry.owner != owner:
            continue
        if entry.timer and entry.timer.seconds == seconds:
            chosen = index
            break
        if entry.timer and is_same_place and seconds / _ALIKE <= entry.timer.seconds <= seconds * _ALIKE:
            chosen = index
        is_same_place = is_same_place and chosen is None and entry.kind != "call"
    return None if chosen is None else step_log.script.pop(chosen)


def left_of(earlier: Timer, seconds: float, now: float) -> float:
    """How long a timer has to run that repeats an earlier one. Only time that was really waited is taken off."""
    left = max(0, earlier.due - now) if earlier.left is None else earlier.left
    return min(seconds, left + max(0, seconds - earlier.seconds))


def firing_of(step_log: StepLog, id: str) -> TraceEntry | None:
    return next((entry for entry in step_log.script if entry.kind == "fired" and entry.ref == id), None)


def limits_of_steps(step_log: StepLog, script: list[TraceEntry]) -> set[str]:
    """The timers that were set together with a step that runs again, and did not outlast it.

    Such a timer is the step's time limit, as in `asyncio.wait_for`. If it stayed elapsed, the step would have no time.
    """
    ends = {(e.kind, e.ref): index for index, e in enumerate(script) if e.kind in ("answer", "fired")}

    def limits(timer: TraceEntry, call: TraceEntry) -> bool:
        if call.kind != "call" or call.owner != timer.owner:
            return False
        record = step_log.records[call.ref]
        is_answered_first = ends.get(("answer", call.ref), len(script)) < ends.get(("fired", timer.ref), len(script))
        return (record.undone or record.held) and not is_answered_first

    return {
        entry.ref
        for index, entry in enumerate(script)
        if entry.timer and any(limits(entry, each) for each in script[max(0, index - 1) : index + 2])
    }


def in_full(script: list[TraceEntry], ids: Collection[str]) -> list[TraceEntry]:
    """A script in which these timers run from their beginning."""
    return [
        replace(entry, timer=replace(entry.timer, left=entry.timer.seconds))
        if entry.timer and entry.ref in ids
        else entry
        for entry in script
        if entry.kind != "fired" or entry.ref not in ids
    ]


def take_new_message(step_log: StepLog, name: str, args: list[Stored]) -> None:
    """Let the waits that followed a dropped message run in full, once another request has come in its place."""
    script, messages = step_log.script, step_log.messages
    places = [i for i, entry in enumerate(script) if entry.kind == "dropped" and messages[entry.owner].name == name]
    if places and all(messages[script[index].owner].args != args for index in places):
        step_log.script = in_full(script, {entry.ref for entry in script[places[0] :] if entry.timer})


def forget_unreachable(step_log: StepLog) -> None:
    """Forget the timers of the histories that have nothing to take back, since no code starts again from those."""

    def can_be_taken_back(entry: TraceEntry) -> bool:
        return entry.kind == "message" or (entry.kind == "call" and step_log.records[entry.ref].changes)

    trace = step_log.trace
    first = next((index for index, entry in enumerate(trace) if can_be_taken_back(entry)), None)
    start = len(trace) if first is None else max((i for i in range(first) if trace[i].leg), default=0)
    step_log.trace = without_timers(trace[:start]) + trace[start:]


def without_timers(entries: list[TraceEntry]) -> list[TraceEntry]:
    return [entry for entry in entries if entry.kind not in ("timer", "fired")]
