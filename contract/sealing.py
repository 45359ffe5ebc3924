"""Keeping a long run's state small: all but a tail is handed to the host, and referred to."""

from takeback.contract import names
from takeback.contract.journal import Archive, Segment
from takeback.contract.state import RunState

TAIL = 200
SEGMENT_SIZE = 500
EVENTS_PER_HISTORY = 1000


def next_archive(run: RunState) -> Archive | None:
    """The oldest part of what lies before the tail. Events go apart, because no revert needs them."""
    journal = run.journal
    settled = (a for a in journal.actions[:-TAIL] if not a.open and a.outcome != "running" and a.id not in run.outbox)
    actions = list(settled)[:SEGMENT_SIZE]
    pinned = {names.START_CHECKPOINT, journal.base, *(past.base_before for past in run.redoable)}
    checkpoints = [c for c in journal.checkpoints[:-TAIL] if c.id not in pinned][:SEGMENT_SIZE]
    if actions or checkpoints:
        return Archive(actions=actions, checkpoints=checkpoints)
    events = run.events[:-TAIL][:SEGMENT_SIZE]
    return Archive(events=events) if events else None


def drop(run: RunState, archive: Archive, ref: str) -> None:
    """Forget what the host has stored under `ref`."""
    if archive.events:
        run.events = run.events[len(archive.events) :]
        run.sealed_events.append(ref)
        return
    journal = run.journal
    action_ids = {action.id for action in archive.actions}
    numbers = {checkpoint.number for checkpoint in archive.checkpoints}
    journal.actions = [action for action in journal.actions if action.id not in action_ids]
    journal.checkpoints = [c for c in journal.checkpoints if c.number not in numbers]
    segment = Segment(
        ref=ref,
        actions=len(archive.actions),
        in_effect=sum(action.in_effect for action in archive.actions),
        last_position=max((action.position for action in archive.actions), default=0),
        first_checkpoint=min(numbers, default=0),
        last_checkpoint=max(numbers, default=0),
        last_revert=max((action.reverted_by or 0 for action in archive.actions), default=0),
    )
    journal.segments.append(segment)
