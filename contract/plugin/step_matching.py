"""Matches the calls of code that starts again after a revert: which the journal answers, and which run again."""

from dataclasses import dataclass
from typing import Literal

from takeback.contract.plugin.step_log import StepLog, StepRecord, Stored, TraceEntry, digest


@dataclass(frozen=True)
class Match:
    record: StepRecord
    verdict: Literal["stands", "again", "differs", "strays"]
    """The journal answers it; it runs again; it is in effect, but with other arguments; it was not made like this."""
    retraced: bool = False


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
    # What a person did by hand was for the dropped message, and this call may be for a new one.
    if record.verdict == "done" and same is None and any(each.kind == "dropped" for each in step_log.script[:chosen]):
        return Match(record, "differs")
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

    step_log.clock = None
    later = ("timer", "fired", "dropped") if step_log.histories_ahead else ()
    step_log.histories_ahead = max(0, step_log.histories_ahead - 1)
    step_log.script = [
        entry
        for entry in step_log.script
        if (entry.kind in ("message", *later) and not entry.awaited) or (entry.kind == "call" and matters(entry))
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
    """Whether every message and timer that came before this step's answer has come again."""
    event_first = False
    for entry in step_log.script:
        if entry.kind == "answer" and entry.ref == id:
            return not event_first
        event_first = event_first or entry.kind == "message" or entry.awaited
    return True


def answered(step_log: StepLog, id: str) -> None:
    index = next((i for i, entry in enumerate(step_log.script) if entry.kind == "answer" and entry.ref == id), None)
    if index is not None:
        pass_time(step_log, step_log.script.pop(index))


def pass_time(step_log: StepLog, given: TraceEntry | None) -> None:
    """Move the code's clock on to an entry that it has just been given again. With the last such, it is real again."""
    is_retracing = given and given.retraced and step_log.clock is not None and has_retraced_events(step_log)
    step_log.clock = max(given.at or 0, step_log.clock or 0) if given and is_retracing else None


def has_retraced_events(step_log: StepLog) -> bool:
    return any(entry.retraced and entry.at is not None for entry in step_log.script)


def next_message(step_log: StepLog) -> TraceEntry | None:
    return next((entry for entry in step_log.script if entry.kind == "message"), None)


def next_event(step_log: StepLog) -> TraceEntry | None:
    """The next message to deliver, or timer to fire."""
    return next((entry for entry in step_log.script if entry.awaited or entry.kind == "message"), None)


def retraces(step_log: StepLog) -> bool:
    """Whether calls from before the first reverted action are still to come."""
    return any(entry.retraced and entry.kind == "call" for entry in step_log.script)
