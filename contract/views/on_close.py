"""What closing a run ends and what it sends, for every place that offers a close or reports one."""

from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action
from takeback.contract.model.state import RunState

MOST_LISTED = 10


def on_close(run: RunState) -> Json:
    """What a close would end and send.

    For a closed run, what it ended, and what is still held and will never be sent.
    """
    journal = run.journal
    undoable = [action for action in journal.actions if _can_be_undone(action)]
    owed = journal.owed
    held = (journal.find(id) for id in list(run.outbox)[:MOST_LISTED])
    return {
        "undoable": [_named(action) for action in reversed(undoable[-MOST_LISTED:])],
        "undoableCount": len(undoable),
        # Which of these could be undone is known only to their segments.
        "olderInEffect": sum(segment.in_effect for segment in journal.segments),
        "redoableCount": sum(past.left for past in run.redoable),
        "owed": [_named(action) for action in owed[:MOST_LISTED]],
        "owedCount": len(owed),
        "held": [_named(action) for action in held if action],
        "heldCount": len(run.outbox),
        "sendsHeld": not (run.is_away or run.closed),
        "exportable": not run.setup.in_workflow,
    }


def _can_be_undone(action: Action) -> bool:
    """Whether a close ends the right to undo an action.

    Mail is listed while it is held, and cannot be undone once it has left. A step may have done more than mail.
    """
    is_mail = bool(action.effect and action.effect.due and not action.effect.kinds)
    return action.in_effect and action.reversible and not is_mail


def _named(action: Action) -> Json:
    return {"id": action.id, "label": action.label}
