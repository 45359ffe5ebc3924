"""What a bare rollback means in a conversation: the newest turn that changed something."""

from takeback.contract import names
from takeback.contract.model.journal import Action, Checkpoint, Journal
from takeback.contract.model.requests import Request
from takeback.contract.model.state import RunState


def is_bare_rollback(run: RunState, request: Request) -> bool:
    return request.to is None and run.setup.kind == "conversation"


def turn_to_roll_back(journal: Journal, force: bool, conversation: str | None = None) -> Checkpoint:
    """The checkpoint at which the newest turn began that changed something.

    It passes no checkpoint that somebody has set, no turn that was taken back, and nothing that is archived. With a
    `conversation`, it passes the turns of all others.
    """
    target = journal.checkpoints[-1] if conversation else journal.base_checkpoint
    changes = [action for action in journal.actions if _counts(action, force)]
    archived = max((segment.last_position for segment in journal.segments), default=-1)

    def is_the_turn(prompt: Checkpoint) -> bool:
        own = (action for action in reversed(changes) if action.may_be_of(prompt.conversation))
        newest = next(own, None)
        is_asked = conversation in (None, prompt.conversation)
        return is_asked and (not changes or (newest is not None and newest.position >= prompt.position))

    while target.origin == "prompt" and not is_the_turn(target):
        earlier = journal.by_id(f"c{target.number - 1}" if target.number > 1 else names.START_CHECKPOINT)
        if earlier is None or earlier.position <= archived:
            break
        target = earlier
    return target


def hint_for_earlier_turn(journal: Journal, target: Checkpoint) -> str:
    """The hint for a rollback that finds nothing to do."""
    standing = (action for action in journal.actions if action.in_effect and _counts(action, False))
    earlier = [a for a in standing if a.position < target.position or not a.may_be_of(target.conversation)]
    before = [
        each
        for each in journal.checkpoints
        if earlier and each.position <= earlier[-1].position and earlier[-1].may_be_of(each.conversation)
    ]
    if not before:
        return " `takeback log` lists the earlier checkpoints." if journal.segments else ""
    return f" To take back an earlier turn, roll back --to {before[-1].id} ({before[-1].label})."


def _counts(action: Action, force: bool) -> bool:
    return action.effect is not None and (force or not action.doubtful)
