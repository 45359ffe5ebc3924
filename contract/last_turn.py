"""What a bare rollback means in a conversation: the newest turn that changed something."""

from takeback.contract import names
from takeback.contract.journal import Action, Checkpoint, Journal
from takeback.contract.requests import Request
from takeback.contract.state import RunState


def is_meant(run: RunState, request: Request) -> bool:
    return request.to is None and run.setup.attached and run.setup.label.startswith(names.CONVERSATION_LABEL)


def beginning(journal: Journal, force: bool) -> Checkpoint:
    """It passes no checkpoint that somebody has set, no turn that was taken back, and nothing that is sealed."""
    target = journal.base_checkpoint
    changed = max((action.position for action in journal.actions if _counts(action, force)), default=None)
    sealed = max((segment.last_position for segment in journal.segments), default=-1)
    while changed is not None and changed < target.position and target.label.startswith(names.PROMPT_LABEL):
        earlier = journal.by_id(f"c{target.number - 1}" if target.number > 1 else names.START_CHECKPOINT)
        if earlier is None or earlier.position <= sealed:
            break
        target = earlier
    return target


def way_back(journal: Journal, target: Checkpoint) -> str:
    """The hint for a rollback that finds nothing to do."""
    earlier = [a for a in journal.actions if a.position < target.position and a.in_effect and _counts(a, False)]
    before = [each for each in journal.checkpoints if earlier and each.position <= earlier[-1].position]
    if not before:
        return " `takeback log` lists the earlier checkpoints." if journal.segments else ""
    return f" To take back an earlier turn, roll back --to {before[-1].id} ({before[-1].label})."


def _counts(action: Action, force: bool) -> bool:
    return action.effect is not None and (force or not action.doubtful)
