"""What a workflow did after the point to which Temporal has reset it, and how its run goes on from there.

A reset rewinds the history, and so the journal, but not the world. The journal of the abandoned branch is the true
one. So the run takes that over, and its code starts again as it does after a revert.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from pydantic import Field

from takeback.contract.json_type import Json
from takeback.contract.model.base import Model, RunFailure
from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.plugin import rewinding, step_views, timer_matching
from takeback.contract.plugin.carryover import Carryover, CarryoverPayload
from takeback.contract.plugin.step_log import HistoryStart, StepLog, StepRecord, Stored, TraceEntry
from takeback.contract.rules import approvals, outbox, transitions, workflow_reports
from takeback.contract.rules.agent import reports
from takeback.contract.text import clean, fitted, some

CAUSE = "reset"
_NAME_LIMIT = 40
_REPEATS_NOTHING = "A retry starts the code again, and repeats only what was undone or has failed."
_MAY_REPEAT = "Its journal cannot be read whole, so a retry may repeat some of that. Roll back first, or force it."


class BranchCommand(Model):
    """Something that the abandoned branch has set going, and that may have changed the world."""

    kind: Literal["step", "compensation", "report", "effects", "request", "other"]
    """A `report` is a step's word of its effects. `effects` reverts, delivers or forgets some step's effects.

    A person's `request` counts too: delivered again at another place, it could mean something else.
    """
    name: str
    step_id: str | None = None
    key: str = ""
    has_ended: bool = False
    completed: bool = False
    """Of `effects`: it has reverted all that its step had journaled."""
    args: list[Stored] | None = None
    result: Stored | None = None
    task_queue: str | None = None
    timeout: float = 0


class AbandonedBranch(Model):
    commands: list[BranchCommand] = Field(default_factory=list)
    """With none, the reset is harmless."""
    started: int = 0
    """How many things it has started, which bounds the number of its steps."""
    journal: CarryoverPayload | None = None
    """None if no worker can replay the branch, or if nobody has asked for it."""
    reports: list[tuple[str, Json]] = Field(default_factory=list)
    """What the steps have signalled whose end the branch did not see, oldest first."""
    repeated: dict[str, int] = Field(default_factory=dict)
    """How many signals of each name the branch had received, which the reset has delivered again."""


def reopen(carryover: Carryover, at: str) -> None:
    """End what the branch had under way, and take back its end, since its code is going to run again."""
    state, step_log = carryover.state, carryover.book
    for action in state.journal.actions:
        if action.status == "reverting" and action.id in step_log.records:
            step_log.records[action.id].partly_undone = True
    for ended in step_views.cut_off(step_log):
        reports.take(state, ended, at)
        step_log.records[ended.id].abandoned = True
    approvals.withdraw_all(state, at)
    workflow_reports.abandon_work(state)
    transitions.interrupt_retry(state, "a reset", at)
    transitions.drop_failures(state)
    outbox.postpone(state, at)
    waiting = {entry.owner for entry in step_log.script if entry.kind == "message"}
    unhandled = {signal.id for signal in state.unhandled}
    for number, message in step_log.messages.items():
        if message.id in unhandled and number not in waiting and message.checkpoint is None:
            step_log.script.append(TraceEntry("message", owner=number))
    state.unhandled = []
    state.over = False
    state.agent = "held"
    step_log.paused = step_log.retracing = step_log.unfinished = False
    step_log.failing_step = None
    for owed in filter(None, (record.owed for record in step_log.records.values())):
        owed.holds_code = step_log.paused = True  # The code must not build on a step that is about to go.


def late_reports(step_log: StepLog, branch: AbandonedBranch) -> list[tuple[str, Json]]:
    """The reports of steps that may still be at work. One may have reached a workflow that never got to read it."""
    in_doubt = {record.id for record in step_log.records.values() if record.may_land}
    return [(name, fields) for name, fields in branch.reports if fields.get("id") in in_doubt]


def failure_for(before: Carryover, after: Carryover, branch: AbandonedBranch) -> RunFailure:
    """Name what the branch did. `before` is the run at the reset point, and `after` at the branch's end."""
    known, records = before.book.records, after.book.records.values()
    launched = {command.step_id for command in branch.commands if command.kind == "step"}
    ran = [
        each for each in records if each.changes and each.dispatched and (each.id not in known or each.id in launched)
    ]
    left = [each for each in records if each.id in before.state.outbox and each.id not in after.state.outbox]
    partly = {id for id, record in known.items() if record.partly_undone}
    deeds = {
        "ran": ran,
        "compensated": _newly_undone(before.book, after.book),
        "began to compensate": [each for each in records if each.partly_undone and each.id not in partly],
        "delivered what was held by": [each for each in left if not each.undone],
    }
    told = [f"{verb} {_named(found)}" for verb, found in deeds.items() if found]
    if requests := dict.fromkeys(command.name for command in branch.commands if command.kind == "request"):
        told.append(f"received {some(requests)}")
    is_whole = branch.journal is not None and not after.state.journal.segments
    did = f"the abandoned branch {'; '.join(told)}" if told else "the abandoned branch went on with the run"
    message = f"The workflow was reset. After that point, {did}. {_REPEATS_NOTHING if is_whole else _MAY_REPEAT}"
    return RunFailure(message=clean(message), retry="safe" if is_whole else "unsafe", cause=CAUSE)


def _named(records: Iterable[StepRecord]) -> str:
    return some(f"{record.id} ({fitted(record.label, _NAME_LIMIT)})" for record in records)


def _newly_undone(before: StepLog, after: StepLog) -> list[StepRecord]:
    def is_undone(record: StepRecord | None) -> bool:
        return record is not None and bool(record.undone or record.released_by)

    return [each for each in after.records.values() if is_undone(each) and not is_undone(before.records.get(each.id))]


def rewind(before: StepLog, after: StepLog) -> tuple[HistoryStart, list[NamedSignal]]:
    """Prepare the branch's log for the code to start again. Only what came before the reset point is retraced."""
    if not any(entry.leg for entry in after.trace):  # A keeper that has archived steps has dropped the trace.
        standing = (record for record in after.records.values() if not record.redone)
        after.trace = [next(entry for entry in reversed(before.trace) if entry.leg)]
        after.trace += [TraceEntry("call", record.id, record.owner) for record in standing]
    _restore_timers(before, after)
    answered = {entry.ref for entry in before.trace if entry.kind == "answer"}
    shared = {record.id for record in before.in_trace() if record.id in answered or record.result is not None}
    _forget_last_errors(after, shared)
    own_leg = max(index for index, entry in enumerate(before.trace) if entry.leg)
    earlier = {entry.ref for entry in before.trace[:own_leg] if entry.kind == "call"}
    first = next((record.id for record in after.in_trace() if record.id not in earlier), None)
    after.false_ground += [*filter(None, [first]), *(record.id for record in _newly_undone(before, after))]
    history_start, dropped = rewinding.rewind(after)
    rewinding.retrace_only(after, shared)
    return history_start, dropped


def _restore_timers(before: StepLog, after: StepLog) -> None:
    """A run forgets its timers as it ends. Those from before the reset point must not be waited for again."""
    if len(timer_matching.without_timers(after.trace)) < len(after.trace):
        return
    shared, rest = [], deque(after.trace)
    for entry in before.trace:
        if entry.kind in ("timer", "fired"):
            shared.append(entry)
        elif rest and (rest[0].kind, rest[0].ref, rest[0].owner) == (entry.kind, entry.ref, entry.owner):
            shared.append(rest.popleft())
        else:
            break
    after.trace = [*shared, *rest]


def _forget_last_errors(step_log: StepLog, shared: set[str]) -> None:
    """Have the steps at which the branch failed tried again, which takes a person where that is unsafe.

    An error is kept if the code has gone on from it to a step that stands.
    """
    pending = (step_log.records[entry.ref] for entry in step_log.script if entry.kind == "call")
    has_gone_on = False
    for record in reversed([*step_log.in_trace(), *pending]):
        if record.result is None and (record.held or not (has_gone_on or record.id in shared)):
            record.error = None
        record.held, record.verdict = False, None
        has_gone_on = has_gone_on or (record.completed and record.changes and not record.undone)


def merge_messages(
    before: StepLog, after: StepLog, seen: int, late: list[tuple[str, list[Stored]]]
) -> list[NamedSignal]:
    """Leave each signal and update in the branch's log once. `seen` had come before the reset.

    A reset delivers the branch's messages again, unless it was told not to. Those are dropped here too, and returned.
    """
    unmatched = [message for number, message in after.messages.items() if number > seen]

    def is_repeat(name: str, args: list[Stored], update_id: str | None) -> bool:
        same = next((m for m in unmatched if (m.name, m.args, m.update_id) == (name, args, update_id)), None)
        if same:
            unmatched.remove(same)
        return same is not None

    for message in [message for number, message in before.messages.items() if number > seen]:
        if not is_repeat(message.name, message.args, message.update_id):
            number = after.messages_seen = after.messages_seen + 1
            after.messages[number] = replace(
                message, number=number, finished=False, checkpoint_id=None, checkpoint=None
            )
            after.script.append(TraceEntry("message", owner=number))
    late[:] = [(name, args) for name, args in late if not is_repeat(name, args, None)]
    excluded = {message.number for message in unmatched}
    due = {entry.owner for entry in after.script if entry.kind == "message"}
    after.script = [entry for entry in after.script if entry.owner not in excluded]
    return rewinding.note_dropped(after, [message for message in unmatched if message.number in due])
