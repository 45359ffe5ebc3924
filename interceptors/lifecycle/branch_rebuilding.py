"""Builds the journal of an abandoned branch that no worker can replay, from the commands in its histories.

What these do not show to be taken back, or to be reversible, is not called so.
"""

from takeback.contract.model.reports import Began, Ended, Restarted
from takeback.contract.plugin.abandoned_branch import AbandonedBranch, BranchCommand
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.declared_steps import UNDECLARED, DeclaredSteps
from takeback.contract.plugin.step_log import StepRecord, Stored, TraceEntry, step_names
from takeback.contract.plugin.step_views import effect_of
from takeback.contract.run import Run
from takeback.interceptors.steps.labels import fingerprint, label_of, named
from takeback.workflows.sdk.payloads import raw, serialize, to_json
from takeback.workflows.sdk.waiting import now

_IN_DOUBT = "The branch that a reset has abandoned may have reverted or delivered it."


def rebuild(before: Carryover, branch: AbandonedBranch, declared_steps: DeclaredSteps) -> Carryover:
    """`before` is the run at the reset point."""
    after = Carryover.unpack(before.pack())
    step_log = after.book
    step_log.steps += branch.started  # No later step may get the key of one of the branch's.
    with_effects = {command.step_id for command in branch.commands if command.kind == "report"}
    # The history does not tell whether one of these has journaled more after its revert.
    unsettled = {each.id for each in step_log.records.values() if each.in_doubt or each.timed_out}
    unsettled |= {command.step_id or "" for command in branch.commands if command.kind == "step"}
    for command in branch.commands:
        record = step_log.records.get(command.step_id or "")
        if command.kind in ("step", "other"):
            is_known = command.args is not None and command.step_id not in with_effects
            _take_step(after, record or _new_step(after, command, declared_steps, is_known), command)
        elif command.kind == "compensation" and record:
            record.compensated = command.completed and record.effects is not None
            _take_compensation(after, record, command.completed and not record.effects)
        elif command.kind == "effects" and record:
            is_complete = command.completed and record.id not in unsettled and not record.undeclared
            is_complete = is_complete and (record.compensated or not record.undo)
            record.effects = None if is_complete else record.effects
            _take_compensation(after, record, is_complete)
        elif command.kind == "effects":
            for each in step_log.records.values():
                if each.effects and not each.undone:
                    _take_compensation(after, each, is_complete=False)
    return after


def _as_journaled(value: Stored) -> Stored:
    """Spell a whole payload as a step would have, so that its call matches."""
    return value if value == "null" else serialize(raw(value))


def _new_step(after: Carryover, command: BranchCommand, declared_steps: DeclaredSteps, is_known: bool) -> StepRecord:
    step_log = after.book
    step_log.steps += command.step_id is None
    id, key = (command.step_id, command.key) if command.step_id else step_names(after.state.setup.key, step_log.steps)
    tool = declared_steps.tool("activity", command.name) if is_known else UNDECLARED
    given = named(tool, dict(enumerate(map(_as_journaled, command.args or ()))))
    args = {name: value if tool.undo else fingerprint(value) for name, value in (tool.defaults | given).items()}
    label = label_of(tool, command.name, {name: to_json(value) for name, value in given.items()})
    record = step_log.records[id] = StepRecord(id, command.name, "activity", label, key, args, undo=tool.undo)
    record.declared_irreversible = tool.undo is None
    record.back_off = tool.back_off
    record.task_queue, record.timeout = command.task_queue, command.timeout
    step_log.trace.append(TraceEntry("call", id))
    began = Began(id=id, label=label, kind="activity", tool=command.name, reversible=tool.undo is not None)
    Run(after.state).report(began, now())
    return record


def _take_step(after: Carryover, record: StepRecord, command: BranchCommand) -> None:
    run = Run(after.state)
    record.running = record.undone = record.compensated = False
    record.dispatched = after.state.dispatched = True
    record.completed = record.seen = command.completed
    record.result, record.error = command.result and _as_journaled(command.result), None
    record.may_land = record.timed_out = record.abandoned = not command.has_ended
    run.report(Restarted(id=record.id, empty=False), now())
    outcome = "ok" if command.completed else "failed" if command.has_ended else "unknown"
    run.report(Ended(id=record.id, outcome=outcome, effect=effect_of(record)), now())


def _take_compensation(after: Carryover, record: StepRecord, is_complete: bool) -> None:
    action = after.state.journal.get(record.id)
    record.undone, record.partly_undone = is_complete, not is_complete
    is_gone = is_complete and not record.may_land
    action.status, action.problem = ("reverted", None) if is_gone else ("stuck", _IN_DOUBT)
    action.owed = action.owed and not is_gone
    after.state.outbox.pop(record.id, None)
