"""The rule of when a run whose workflow has ended needs no open workflow."""

from datetime import datetime

from takeback.contract.plugin.carryover import Carryover
from takeback.contract.rules import close


def deadline_without_keeper(carryover: Carryover) -> datetime | None:
    """When the undo window ends, if nothing happens in the run until somebody asks. None if something is pending."""
    state, step_log = carryover.state, carryover.book
    # An attempt that has timed out reports its end by a plain signal.
    may_hear_of_step = any(record.timed_out and record.dispatched for record in step_log.records.values())
    # The workflows that hold archived steps stay open only for as long as the run has an open one.
    has_archive = step_log.shelved or state.journal.segments
    if may_hear_of_step or has_archive or step_log.unfinished or step_log.landed or step_log.left_behind_on:
        return None
    if any(record.effects for record in step_log.records.values()):
        return None
    return close.window_ends(state)
