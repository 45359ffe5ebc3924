"""Enters a step in the step log and in the journal, and reports how it has ended."""

from typing import Any

from takeback.contract.model.reports import Began, Ended
from takeback.contract.plugin.step_log import StepRecord, TraceEntry, step_names
from takeback.contract.plugin.step_views import declare, effect_of
from takeback.interceptors.steps.base import Step


def journal(step: Step, replacing: StepRecord | None) -> None:
    """Give the step a new record and action, perhaps in place of an earlier one's."""
    step.before_journal()
    host, step_log, tool = step.host, step.host.step_log, step.tool
    was_traced, step.entered = step.entered, True
    step_log.steps += 1
    id, key = step_names(host.state.setup.key, step_log.steps)
    is_settled = replacing and (replacing.undone or replacing.completed or replacing.error_seen)
    if replacing and replacing.held and not is_settled:
        key = replacing.key  # A retry, though its arguments have changed.
    record = step.record = step_log.records[id] = StepRecord(
        id, step.call.name, step.call.declared_on, step.label, key, step.args, step.context.owner
    )
    record.changes = tool.effect != "read_only"
    record.undo = tool.undo
    record.declared_irreversible = tool.effect == "irreversible"
    step.describe(record)
    declare(record, tool, step.kind, step_log.rules)
    if replacing:
        record.replaces = replacing.id
        replacing.redone = True
        replacing.held, replacing.verdict = False, None
        if was_traced:
            step_log.trace = [entry for entry in step_log.trace if entry.kind != "call" or entry.ref != replacing.id]
    host.before_action(record, declared=tool.effect != "undeclared")
    host.trace(TraceEntry("call", id, record.owner))
    reversible = record.undo is not None or record.child_is_run or record.is_journaled
    host.send_report(
        Began(
            id=id,
            label=record.label,
            kind=step.kind,
            tool=record.tool,
            reversible=reversible,
            empty=not record.changes,
        )
    )


def report_end(step: Step, outcome: Any) -> None:
    record = step.record
    empty = not (record.changes and record.dispatched)
    step.host.send_report(
        Ended(id=record.id, outcome=outcome, effect=None if empty else effect_of(record), empty=empty)
    )
