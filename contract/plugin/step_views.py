"""How a workflow's steps show in the journal and the status."""

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Affected, EffectPart, Ended, Reused, RevertReport
from takeback.contract.model.state import RunState
from takeback.contract.plugin import next_pass
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.declared_steps import DeclaredStep, RecoverableOptions
from takeback.contract.plugin.step_log import StepLog, StepRecord
from takeback.contract.rules import outbox, workflow_reports
from takeback.contract.rules.agent import reports
from takeback.contract.text import LABEL_LIMIT, clean

_MOST_NAMED = 20


def effect_of(record: StepRecord) -> EffectRef | None:
    if not record.changes:
        return None
    if record.child_is_run:
        return EffectRef(ref=record.id, summary=f"rolls back with run {record.child_id}")
    declared = f"undo: {record.undo.activity}" if record.undo else "irreversible"
    effects = record.effects
    if effects is None and record.is_journaled:
        return EffectRef(ref=record.id, summary="no recorded effects")
    if effects is None:
        why = _what_to_declare(record) if record.undeclared else None
        return EffectRef(ref=record.id, summary=declared, irreversible=why)
    stands_alone = not (record.undo or record.declared_irreversible)
    return EffectRef(
        ref=names.STEP_REF + record.key,
        summary=clean((effects.summary or "no recorded effects") + ("" if stands_alone else f"; {declared}")),
        irreversible=effects.irreversible if stands_alone else None,
        due=effects.due,
        kinds=effects.kinds,
        compensation=record.undo.activity if record.undo else None,
        undeclared=_what_to_declare(record, has_journaled=True) if record.undeclared else None,
    )


def _what_to_declare(record: StepRecord, has_journaled: bool = False) -> str:
    name = clean(record.tool, LABEL_LIMIT)
    if record.declared_journaled:
        where = "ran as a local activity, in a child workflow or on an MCP server, where nothing is journaled"
        return f"{name} is declared with takeback.journaled, but {where}. Give it a compensation."
    if record.child_id and record.declared_on == "workflow":
        return f"{name} is not declared. Make it @recoverable, or declare it with @reversible(undo=COMPENSATION)."
    if record.declared_on == "name":
        return f"{name} is not declared. Give it a compensation in RecoveryPlugin(tools=…)."
    return (
        f"{name} is not declared{', so it may have done more than it journaled' * has_journaled}. Declare it with "
        "@reversible(undo=COMPENSATION), or with undo=takeback.journaled if all it does goes through tracked clients."
    )


def undeclared_report(effect: EffectRef, for_good: bool = True) -> RevertReport:
    """The result of a revert that has taken back all that an undeclared step journaled."""
    problem = f"{effect.undeclared} What it journaled is taken back, and only force runs it again."
    left = effect.model_copy(update={"irreversible": problem, "due": None}) if for_good else None
    return RevertReport(failed=EffectPart(effect=left, for_good=for_good), problem=problem)


def reused(record: StepRecord) -> Reused:
    if not (record.partly_undone and record.effects):
        return Reused(id=record.id)
    what = "What it journaled" if record.only_undeclared_part_stands else "Part of what it did"
    return Reused(id=record.id, taken_back=f"{what} was taken back.")


def note_on_revert(record: StepRecord) -> str | None:
    if record.is_journaled and record.effects is None:
        return "It is declared with takeback.journaled and journaled nothing, so there was nothing to take back."
    if record.effects and not (record.undo or record.is_journaled):  # Only in a run that release 0.3 began.
        return "Its recorded effects were reverted. What else the step did was not watched."
    return None


def affected(record: StepRecord) -> Affected:
    """Report a step's journaled effects. One that is not declared is more than those, so it is never of their kind."""
    effect = effect_of(record)
    assert effect and effect.kinds is not None
    is_one_kind = len(effect.kinds) == 1 and not (record.undo or record.declared_irreversible or record.undeclared)
    has_way_back = record.undo or record.is_journaled or effect.kinds
    reversible = bool(has_way_back) and not (record.declared_irreversible or effect.irreversible)
    return Affected(
        id=record.id, effect=effect, reversible=reversible, kind=effect.kinds[0] if is_one_kind else "activity"
    )


def declare(record: StepRecord, tool: DeclaredStep, kind: str, rules: RecoverableOptions) -> None:
    """Give a new record what its declaration says of a revert. It must already say how the step runs."""
    record.back_off = tool.back_off
    record.declared_journaled = tool.is_journaled
    can_journal = kind == "activity" and not record.local and record.declared_on != "name"
    is_declared = can_journal if tool.is_journaled else tool.effect != "undeclared" or kind == "signal"
    record.undeclared = not is_declared and (tool.is_journaled or not rules.began_before_0_4)


def host_status(state: RunState, step_log: StepLog) -> Json:
    stuck = (action for action in state.journal.actions if action.status == "stuck" and action.reversible)
    in_flight = [record.id for record in step_log.records.values() if record.running and not record.child_is_run]
    return {
        "protected": True,
        "mode": "on",
        "workflowEnded": state.over,
        "parentKey": state.setup.parent_key,
        "inFlight": in_flight[:_MOST_NAMED],
        **next_pass.preview(state, step_log),
        "droppedEarlier": [each.wire() for each in step_log.dropped[-_MOST_NAMED:]],
        "unhandled": {"count": len(state.unhandled), "signals": [e.wire() for e in state.unhandled[:_MOST_NAMED]]},
        "forceableSteps": [action.id for action in stuck if _force_helps(step_log.records.get(action.id))],
        "owed": [{"actionId": a.id, "label": a.label, "problem": a.problem} for a in state.journal.owed[:_MOST_NAMED]],
        "undeclared": step_log.undeclared,
        "unprotected": step_log.unprotected,
    }


def _force_helps(record: StepRecord | None) -> bool:
    """Whether a forced revert could take a stuck step.

    Force does not get past a compensation that raises. It counts only for what comes after that.
    """
    if record is None or record.owed:
        return False
    has_effects_left = bool(record.effects) and (record.compensated or not record.undo)
    is_only_in_doubt = record.may_land and not record.running and bool(record.undone or record.released_by)
    return record.child_is_run or has_effects_left or is_only_in_doubt


def cut_off(step_log: StepLog) -> list[Ended]:
    """End the steps that are in flight as a history ends. No word of their outcome will come."""
    running = [record for record in step_log.records.values() if record.running]
    for record in running:
        record.running = False
        record.last_attempt = 0
        record.dispatched = record.may_land = record.timed_out = record.changes
    return [Ended(id=r.id, outcome="unknown", effect=effect_of(r), empty=not r.changes) for r in running]


def orphan(carryover: Carryover, how: str, at: str) -> None:
    """Bring up to date a run whose workflow was terminated or timed out, and so never learned of its end."""
    for ended in cut_off(carryover.book):
        reports.take(carryover.state, ended, at)
    workflow_reports.cut_off(carryover.state, how, at)
    outbox.postpone(carryover.state, at)
    carryover.state.version += 1
