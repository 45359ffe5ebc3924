"""Matches the calls of code that starts again after a revert: which the journal answers, and which run again."""

from dataclasses import dataclass, replace
from typing import Literal

from takeback.contract.plugin.step_log import MAIN, HistoryStart, StepLog, StepRecord, Stored, TraceEntry, digest


@dataclass(frozen=True)
class Match:
    record: StepRecord
    verdict: Literal["stands", "again", "differs", "strays"]
    """The journal answers it; it runs again; it is in effect, but with other arguments; it was not made like this."""
    retraced: bool = False


def rewind_handler(step_log: StepLog, owner: int) -> None:
    """Prepare the log for a handler that is run again in place."""
    own = [entry for entry in step_log.trace if entry.owner == owner and entry.kind != "message"]
    step_log.trace = [entry for entry in step_log.trace if entry.owner != owner or entry.kind == "message"]
    unmatched = [replace(entry, retraced=entry.retraced and entry.owner != owner) for entry in step_log.script]
    step_log.script = _as_script(step_log, own) + unmatched
    step_log.false_ground = [id for id in step_log.false_ground if step_log.records[id].owner != owner]


def rewind(step_log: StepLog) -> HistoryStart:
    """Prepare the log for the whole workflow to start again. Return the history with the first step that is gone."""
    trace, messages = step_log.trace, step_log.messages
    gone = set(step_log.false_ground)
    first = next((i for i, entry in enumerate(trace) if entry.kind == "call" and entry.ref in gone), len(trace))
    start = max(i for i, entry in enumerate(trace[:first]) if entry.leg)
    history = trace[start].leg
    passed = trace[start + 1 :]
    assert history
    # To deliver a message again whose steps were undone would do them again, so it counts as never sent.
    calls = (step_log.records[entry.ref] for entry in passed if entry.kind == "call")
    undone = {record.owner for record in calls if record.undone}
    dropped = {owner for owner in undone - {MAIN} if owner not in messages or messages[owner].finished}
    kept = [entry for entry in passed if entry.owner not in dropped and entry.kind != "leg"]
    cut_by_drop = next((i for i, entry in enumerate(passed) if entry.owner in dropped), len(passed))
    before_drop = sum(entry.kind != "leg" for entry in passed[:cut_by_drop])
    unmatched = [replace(entry, retraced=False) for entry in step_log.script]
    step_log.script = _as_script(step_log, kept, before_drop) + unmatched
    step_log.trace = trace[: start + 1]
    step_log.false_ground = []
    return history


def undone_to_repeat(step_log: StepLog) -> list[StepRecord]:
    """The undone steps that had succeeded, and will run again.

    A message whose handler has finished is not delivered again, so its steps are not among them.
    """
    calls = dict.fromkeys(entry.ref for entry in (*step_log.trace, *step_log.script) if entry.kind == "call")
    undone = (record for id in calls if (record := step_log.records.get(id)) and record.undone and record.changes)
    at_work = {MAIN, *(number for number, message in step_log.messages.items() if not message.finished)}
    return [record for record in undone if record.owner in at_work and (record.completed or record.child_id)]


def _as_script(step_log: StepLog, entries: list[TraceEntry], latest_cut: int | None = None) -> list[TraceEntry]:
    calls = {entry.ref: index for index, entry in enumerate(entries) if entry.kind == "call"}
    cut = min((index for id, index in calls.items() if step_log.records[id].undone), default=len(entries))
    cut = cut if latest_cut is None else min(cut, latest_cut)
    # A step that the code released itself may be answered only together with that release.
    for id, index in reversed(calls.items()):
        released_by = step_log.records[id].released_by
        if index < cut and released_by and calls.get(released_by, len(entries)) >= cut:
            cut = index
    return [replace(entry, retraced=index < cut) for index, entry in enumerate(entries)]


def match(step_log: StepLog, owner: int, tool: str, args: dict[str, Stored]) -> Match | None:
    """Use up the earlier call that this one repeats: the first with the same arguments, else the first of its tool."""
    alike = [
        index
        for index, entry in enumerate(step_log.script)
        if entry.kind == "call" and entry.owner == owner and step_log.records[entry.ref].tool == tool
    ]
    if not alike:
        return None
    same = next((index for index in alike if _same(step_log.records[step_log.script[index].ref].args, args)), None)
    chosen = next((index for index in alike if not step_log.script[index].exact), None) if same is None else same
    if chosen is None:
        return None
    entry = step_log.script.pop(chosen)
    record = step_log.records[entry.ref]
    stands = record.changes and record.dispatched and not record.undone and not record.released_by
    is_retried = record.held and record.verdict == "again"
    if is_retried and same is None:
        return Match(record, "again")
    if record.held and (record.verdict or not record.undone):
        return Match(record, "stands", entry.retraced)
    if same is None:
        return Match(record, "differs" if stands else "strays")
    ended = record.result is not None or record.error is not None
    if stands and not ended:
        return Match(record, "differs")  # It was cut off, and only a person can tell what came of it.
    return Match(record, "stands" if stands or (entry.retraced and ended) else "again", entry.retraced)


def _same(earlier: dict[str, Stored], now: dict[str, Stored]) -> bool:
    return earlier == now or (earlier.keys() == now.keys() and digest(earlier) == digest(now))


def keep_for_exact_call(step_log: StepLog, record: StepRecord) -> None:
    """Put a call back, to match only its very arguments.

    The call that differed may have been a new one, and the old one may be still to come.
    """
    step_log.script.append(TraceEntry("call", record.id, record.owner, exact=True))


def left_its_path(step_log: StepLog, owner: int) -> bool:
    """Whether a new call has passed over calls that stand, from before the first reverted one."""
    own_calls = (entry for entry in step_log.script if entry.kind == "call" and entry.owner == owner)
    passed_over = (step_log.records[entry.ref] for entry in own_calls if entry.retraced)
    return any(record.changes and record.dispatched for record in passed_over)


def leave_path(step_log: StepLog, owner: int) -> None:
    for entry in step_log.script:
        entry.retraced = entry.retraced and entry.owner != owner


def drop_unneeded_calls(step_log: StepLog) -> None:
    """Forget, between histories, the calls that could only be run again anyway."""

    def matters(entry: TraceEntry) -> bool:
        record = step_log.records.get(entry.ref)
        if record is None or entry.exact:
            return False
        return record.held or (record.changes and not record.undone)

    step_log.script = [
        entry for entry in step_log.script if entry.kind == "message" or (entry.kind == "call" and matters(entry))
    ]


def drop_message(step_log: StepLog, owner: int) -> None:
    step_log.script = [entry for entry in step_log.script if entry.owner != owner]


def take_checkpoint(step_log: StepLog, owner: int, label: str) -> bool:
    """Whether the code has set this checkpoint before, at a point that still stands."""
    entry = next((m for m in step_log.script if (m.kind, m.owner, m.ref) == ("checkpoint", owner, label)), None)
    if entry:
        step_log.script.remove(entry)
    return bool(entry and entry.retraced)


def may_answer(step_log: StepLog, id: str) -> bool:
    """Whether every message that came before this step's answer has been delivered again."""
    message_first = False
    for entry in step_log.script:
        if entry.kind == "answer" and entry.ref == id:
            return not message_first
        message_first = message_first or entry.kind == "message"
    return True


def answered(step_log: StepLog, id: str) -> None:
    index = next((i for i, entry in enumerate(step_log.script) if entry.kind == "answer" and entry.ref == id), None)
    if index is not None:
        del step_log.script[index]


def next_message(step_log: StepLog) -> TraceEntry | None:
    return next((entry for entry in step_log.script if entry.kind == "message"), None)


def retraces(step_log: StepLog) -> bool:
    """Whether calls from before the first reverted action are still to come."""
    return any(entry.retraced and entry.kind == "call" for entry in step_log.script)
