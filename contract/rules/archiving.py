"""Keeps a long run's state small: all but a tail is handed to the host to archive, and only referred to."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from takeback.contract import names
from takeback.contract.model.base import Model
from takeback.contract.model.journal import Action, Archive, Checkpoint, Segment, action_number
from takeback.contract.model.state import RunState
from takeback.contract.rules.revert import stages

M = TypeVar("M", bound=Model)

TAIL = 200
SEGMENT_SIZE = 500
SMALLEST_SEGMENT = 100
"""With less, archiving would never catch up with an agent that keeps working."""
SEGMENT_BYTES = 600_000
OPEN_KEPT = 50
EVENTS_PER_HISTORY = 1000


def next_archive(run: RunState, stays: Callable[[Action], bool] = lambda action: False) -> Archive | None:
    """Choose what to archive next: the oldest part of what lies before the tail.

    Events go apart, because no revert needs them.
    """
    journal = run.journal
    # The status must always show that something is stuck since a checkpoint, also once it has been handed back.
    stuck = [action for action in journal.actions if action.status == "stuck"]
    shown = {action.id for action in stuck[-OPEN_KEPT:] + [each for each in stuck if each.open][-OPEN_KEPT:]}
    settled = [a for a in journal.actions[:-TAIL] if _is_settled(run, a) and a.id not in shown and not stays(a)]
    if run.setup.in_workflow:  # It carries its few checkpoints, and its last events.
        return Archive(actions=_first(settled)) if len(settled) >= SMALLEST_SEGMENT else None
    checkpoints = _unpinned(run)
    if max(len(settled), len(checkpoints)) >= SMALLEST_SEGMENT:
        return Archive(actions=_first(settled), checkpoints=checkpoints[:SEGMENT_SIZE])
    events = run.events[:-TAIL]
    return Archive(events=_first(events)) if len(events) >= SMALLEST_SEGMENT else None


def next_archive_of_release_2(run: RunState) -> Archive | None:
    """Choose what to archive as release 0.2 did, for the replay of its histories."""
    settled = (action for action in run.journal.actions[:-TAIL] if not action.open and _is_settled(run, action))
    actions = list(settled)[:SEGMENT_SIZE]
    checkpoints = _unpinned(run)[:SEGMENT_SIZE]
    if actions or checkpoints:
        return Archive(actions=actions, checkpoints=checkpoints)
    events = run.events[:-TAIL][:SEGMENT_SIZE]
    return Archive(events=events) if events else None


def _is_settled(run: RunState, action: Action) -> bool:
    return action.outcome != "running" and action.id not in run.outbox


def _unpinned(run: RunState) -> list[Checkpoint]:
    pinned = {names.START_CHECKPOINT, run.journal.base, *(past.base_before for past in run.redoable)}
    if run.work:
        pinned.add(run.work.checkpoint_id)
    return [checkpoint for checkpoint in run.journal.checkpoints[:-TAIL] if checkpoint.id not in pinned]


def _first(entries: Iterable[M]) -> list[M]:
    """The first entries, as many as fit in a segment."""
    taken = []
    size = 0
    for entry in islice(entries, SEGMENT_SIZE):
        taken.append(entry)
        if (size := size + len(entry.model_dump_json())) > SEGMENT_BYTES:
            break
    return taken


def segment_of(archive: Archive, ref: str) -> Segment:
    actions = archive.actions
    standing = [action for action in actions if action.in_effect]
    checkpoints = [checkpoint.number for checkpoint in archive.checkpoints]
    numbers = [action_number(action.id) for action in actions]
    kinds = {kind for action in standing for kind in (action.kind, *((action.effect and action.effect.kinds) or ()))}
    return Segment(
        ref=ref,
        actions=len(actions),
        in_effect=len(standing),
        last_position=max((action.position for action in actions), default=0),
        first_checkpoint=min(checkpoints, default=0),
        last_checkpoint=max(checkpoints, default=0),
        last_revert=max((action.reverted_by or 0 for action in actions), default=0),
        first_reverted=min((action.position for action in actions if action.reverted_by), default=0),
        numbers=(min(numbers, default=0), max(numbers, default=0)),
        kinds=sorted(kinds),
        open=sum(action.open for action in actions),
    )


def drop(run: RunState, archive: Archive, ref: str) -> None:
    """Forget what the host has stored under `ref`. With an empty one, it has found nothing worth keeping."""
    if archive.events:
        run.events = run.events[len(archive.events) :]
        run.sealed_events.append(ref)
        return
    journal, work = run.journal, run.work
    action_ids = {action.id for action in archive.actions}
    numbers = {checkpoint.number for checkpoint in archive.checkpoints}
    journal.actions = [action for action in journal.actions if action.id not in action_ids]
    journal.checkpoints = [c for c in journal.checkpoints if c.number not in numbers]
    if not ref:
        journal.shed += len(action_ids)
        return
    journal.segments.append(segment_of(archive, ref))
    if work and work.stages and any(stages.is_pending(work, action) for action in archive.actions):
        work.stages.ahead.append(ref)
