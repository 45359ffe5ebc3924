"""How a workflow's steps show in the journal and the status."""

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Affected, Ended
from takeback.contract.model.state import RunState
from takeback.contract.plugin import step_matching
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.step_log import StepLog, StepRecord
from takeback.contract.rules import outbox, workflow_reports
from takeback.contract.rules.agent import reports
from takeback.contract.text import clean

_MOST_NAMED = 20


def effect_of(record: StepRecord) -> EffectRef | None:
    if not record.changes:
        return None
    if record.child_is_run:
        return EffectRef(ref=record.id, summary=f"rolls back with run {record.child_id}")
    declared = f"undo: {record.undo.activity}" if record.undo else "irreversible"
    effects = record.effects
    if effects is None:
        return EffectRef(ref=record.id, summary=declared)
    stands_alone = not (record.undo or record.declared_irreversible)
    return EffectRef(
        ref=names.STEP_REF + record.key,
        summary=clean((effects.summary or "no recorded effects") + ("" if stands_alone else f"; {declared}")),
        irreversible=effects.irreversible if stands_alone else None,
        due=effects.due,
        kinds=effects.kinds,
        compensation=record.undo.activity if record.undo else None,
    )


def affected(record: StepRecord) -> Affected:
    """Report a step's journaled effects. With no declaration, a step is what it has journaled."""
    effect = effect_of(record)
    assert effect and effect.kinds is not None
    is_one_kind = len(effect.kinds) == 1 and not (record.undo or record.declared_irreversible)
    reversible = bool(record.undo or effect.kinds) and not (record.declared_irreversible or effect.irreversible)
    return Affected(
        id=record.id, effect=effect, reversible=reversible, kind=effect.kinds[0] if is_one_kind else "activity"
    )


def host_status(state: RunState, step_log: StepLog) -> Json:
    stuck = (action for action in state.journal.actions if action.status == "stuck" and action.reversible)
    in_flight = [record.id for record in step_log.records.values() if record.running and not record.child_is_run]
    return {
        "protected": True,
        "mode": "on",
        "workflowEnded": state.over,
        "parentKey": state.setup.parent_key,
        "inFlight": in_flight[:_MOST_NAMED],
        "startsAgain": bool(step_log.false_ground) and not state.over,
        "runsAgain": _runs_again(state, step_log),
        "forceableSteps": [action.id for action in stuck if _force_helps(step_log.records.get(action.id))],
        "undeclared": step_log.undeclared,
        "unprotected": step_log.unprotected,
    }


def _runs_again(state: RunState, step_log: StepLog) -> Json:
    """The steps that had succeeded, were undone, and happen again once the code goes on."""
    undone = [] if state.over else step_matching.undone_to_repeat(step_log)
    actions = (state.journal.find(record.id) for record in undone[:_MOST_NAMED])
    return {"count": len(undone), "steps": [{"id": each.id, "label": each.label} for each in actions if each]}


def _force_helps(record: StepRecord | None) -> bool:
    """Whether a forced revert could take a stuck step.

    Force does not get past a compensation that raises. It counts only for what comes after that.
    """
    if record is None:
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
