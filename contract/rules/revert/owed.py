"""Compensations that are owed: their revert has ended without them, and the host goes on trying.

Such an action is stuck like any other until the host reports how its compensation has ended.
"""

from takeback.contract.model.journal import Action
from takeback.contract.model.reports import Settled
from takeback.contract.model.state import ActiveRequest, RunState
from takeback.contract.rules import transitions


def begin(run: RunState, work: ActiveRequest, action: Action) -> None:
    action.owed = True
    # No checkpoint after it will say how things are, and no request will be there to note that.
    by_rollback = work.command == "rollback" and work.only is None
    run.journal.note_gap(work.revert, action.position, by_rollback, work.conversation, for_good=True)


def settle(run: RunState, entry: Settled, at: str) -> None:
    action = run.journal.get(entry.id)
    action.owed = action.acknowledged = False
    action.moves += 1
    action.problem = entry.problem
    run.handled = [item for item in run.handled if item != action.id]
    payload = {"actionId": action.id, "ok": entry.problem is None, "problem": entry.problem, "wasOwed": True}
    if entry.problem is None:
        action.status = "reverted"
        run.outbox.pop(action.id, None)
        run.notice(f"{action.id} ({action.label}) was owed its compensation, and has now been taken back.")
    elif entry.ends_retry:
        transitions.interrupt_retry(run, f"the failure of the compensation of {action.id}", at)
    event_id = run.progress(at, "system", "compensation", payload)
    if entry.problem:
        run.untold = event_id


def end_at_close(run: RunState) -> None:
    for action in run.journal.owed:
        action.owed = False
        action.problem = "Its compensation had not succeeded when the run was closed, and is not tried again."
