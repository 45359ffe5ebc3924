"""What is pending in a run whose workflow has ended, and so needs an open workflow."""

from datetime import datetime

from takeback.contract.json_type import Json
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Began, Ended, WorkflowEnded
from takeback.contract.model.state import Setup
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.declared_steps import REVISION, RecoverableOptions
from takeback.contract.plugin.step_log import StepLog
from takeback.contract.rules import close
from takeback.contract.run import Run
from takeback.contract.text import clean


def deadline_without_keeper(carryover: Carryover) -> datetime | None:
    """When the undo window ends, if nothing happens in the run until somebody asks. None if something is pending."""
    state, step_log = carryover.state, carryover.book
    # The workflows that hold archived steps stay open only for as long as the run has an open one.
    has_archive = step_log.shelved or state.journal.segments
    if step_log.may_hear_of_late_end or has_archive or step_log.unfinished or step_log.landed:
        return None
    return close.window_ends(state)


def pending_step(carryover: Carryover, key: object) -> Json | None:
    """When the step with this key has a mail `due`. None if it has ended, holds no mail and owes nothing."""
    outbox = carryover.state.outbox
    for record in carryover.book.records.values():
        if record.key == key and (record.running or record.owed or record.id in outbox):
            return {"due": outbox.get(record.id)}
    return None


def stranded_run(id: str, key: str, original: str, summary: str, why: str, at: str) -> Carryover:
    """A run that only tells a person of a step which its own run can no longer go on with."""
    run = Run.start(Setup(run_id=id, key=key, label=clean(f"Left pending by {original}"), in_workflow=True), at)
    effect = EffectRef(ref="a1", summary=summary, irreversible=why)
    run.report(Began(id="a1", label=clean(summary), kind="activity", reversible=False), at)
    run.report(Ended(id="a1", outcome="unknown", effect=effect), at)
    failure = f"Run {original} may have left this pending, and nothing carries it out, because {why}: {summary}"
    run.report(WorkflowEnded(failure=clean(failure)), at)
    return Carryover(state=run.state, book=StepLog(rules=RecoverableOptions(revision=REVISION)))
