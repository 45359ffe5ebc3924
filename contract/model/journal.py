"""What a run did: its actions and checkpoints, in order."""

from bisect import bisect_left
from operator import attrgetter, not_
from typing import Literal, Self

from pydantic import Field, model_validator

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model import old_records
from takeback.contract.model.approval import Approval
from takeback.contract.model.base import CheckpointOrigin, Model, RunEvent, absent

OLDER_ITEM = "older"
"""The one open item for all stuck actions that are archived."""
GAPS_KEPT = 100


class EffectRef(Model):
    """A reference to stored changes. Only the host can read what `ref` points at."""

    ref: str
    summary: str = ""
    irreversible: str | None = Field(default=None, exclude_if=absent)
    """Why it cannot be taken back, for an effect outside the workspace."""
    due: str | None = Field(default=None, exclude_if=absent)
    """It is held back until then."""
    kinds: list[str] | None = Field(default=None, exclude_if=absent)
    """The kinds of the effects that a step has journaled."""
    compensation: str | None = Field(default=None, exclude_if=absent)
    """The compensation that such a step has declared besides."""
    undeclared: str | None = Field(default=None, exclude_if=absent)
    """Why such a step stays stuck once those effects have been taken back."""
    doubtful: bool | None = Field(default=None, exclude_if=absent)
    """It is an ambiguous change: in a conversation, all of it may be the person's own work."""
    found: bool | None = Field(default=None, exclude_if=absent)
    """It is in a database that was found and not tracked, so nobody has said that it is the run's."""
    needs_force: bool | None = Field(default=None, exclude_if=absent)
    """The latest revert has left it only because it was `found`."""
    alters_schema: bool | None = Field(default=None, exclude_if=absent)


class Action(Model):
    id: str
    label: str
    kind: str
    tool: str | None = None
    """The name of what was called. Unlike the label, it holds no argument."""
    undoes: str | None = None
    """The action whose compensation it is, where the agent ran that itself."""
    call: str | None = Field(default=None, exclude_if=absent)
    """The first action of the call that made it. One call may change files, and then databases."""
    conversations: list[str] = Field(default_factory=list, exclude_if=not_)
    """Whose calls made it, where that is known. Calls that overlap make one action."""
    background: bool = Field(default=False, exclude_if=not_)
    """It is of a process that a call has left running."""
    position: int
    """Its place in the run. The parts of a split action share one."""
    reversible: bool = True
    status: Literal["done", "reverting", "reverted", "stuck"] = "done"
    outcome: Literal["running", "ok", "failed", "unknown"] = "running"
    started_at: str
    ended_at: str | None = None
    effect: EffectRef | None = None
    empty: bool = False
    """It is known to have changed nothing."""
    kept: str | None = Field(default=None, exclude_if=absent)
    """A reference to the list of what other processes changed meanwhile, which is no part of it."""
    problem: str | None = None
    acknowledged: bool = False
    """It is stuck, but a person has handed it back as handled."""
    owed: bool = Field(default=False, exclude_if=not_)
    """It is stuck, and its compensation is still being tried."""
    receipt: str | None = None
    """What its reversal replaced, for redo."""
    reverted_by: int | None = None
    moves: int = 0
    """How many of its reverts and redos have reported back. With the id, this names one attempt across crashes."""
    cut_off: int | None = Field(default=None, exclude_if=absent)
    """The value of `moves` at a redo that never reported back.

    Nobody knows then whether it is in effect, so it is stuck.
    """
    approval: Approval | None = Field(default=None, exclude_if=absent)
    hosts: list[str] | None = Field(default=None, exclude_if=absent)
    """What it connected to, if its processes were watched."""

    @property
    def in_effect(self) -> bool:
        return self.status != "reverted" and not self.empty

    @property
    def call_id(self) -> str:
        return self.call or self.id.partition(".")[0]

    @property
    def is_outside(self) -> bool:
        return self.effect is not None and self.effect.ref.startswith((names.LOG_REF, names.STEP_REF))

    @property
    def doubtful(self) -> bool:
        """Whether a bare revert passes it over: it may be the person's own work, or needs force.

        An ambiguous change is passed over if no call made it, or if it has been named as stuck before.
        """
        is_passed = self.background or self.status == "stuck"
        return self.needs_force or (is_passed and bool(self.effect and self.effect.doubtful))

    @property
    def found(self) -> bool:
        return bool(self.effect and self.effect.found)

    @property
    def needs_force(self) -> bool:
        return self.status == "stuck" and bool(self.effect and self.effect.needs_force)

    def may_be_of(self, conversation: str | None) -> bool:
        return conversation is None or not self.conversations or conversation in self.conversations

    def goes_with(self, conversation: str | None) -> bool:
        """Whether a rollback of that conversation's turn takes it. It takes nothing that is another's, even in part."""
        return conversation is None or self.conversations in ([], [conversation])

    def is_of(self, kind: str | None) -> bool:
        return kind in (None, self.kind) or bool(self.effect and self.effect.kinds and kind in self.effect.kinds)

    @property
    def open(self) -> bool:
        return self.status == "stuck" and not self.acknowledged

    def public(self) -> Json:
        shown = {
            "id",
            "label",
            "kind",
            "reversible",
            "status",
            "outcome",
            "started_at",
            "ended_at",
            "problem",
            "tool",
            "empty",
            "owed",
            "conversations",
            "approval",
            "hosts",
        }
        summary = self.effect.summary if self.effect else None
        marks = {"found": True} if self.found else {}
        return {**self.model_dump(mode="json", by_alias=True, include=shown), "summary": summary, **marks}


class Checkpoint(Model):
    id: str
    label: str
    position: int
    """The position of the first action after it."""
    at: str
    origin: CheckpointOrigin | None = None
    conversation: str | None = Field(default=None, exclude_if=absent)
    """Whose prompt it is. A rollback to it leaves the actions of other conversations."""

    @model_validator(mode="after")
    def _fill_in_origin(self) -> Self:
        self.origin = self.origin or old_records.origin_of_checkpoint(self.id, self.label)
        return self

    @property
    def number(self) -> int:
        return checkpoint_number(self.id) or 0

    def public(self) -> Json:
        return self.model_dump(exclude={"position"})


def checkpoint_number(name: str) -> int | None:
    """Checkpoints after `start` are c1, c2 and so on."""
    digits = name.removeprefix("c")
    return int(digits) if digits != name and digits.isascii() and digits.isdigit() else None


def action_number(id: str) -> int:
    """Actions are a1, a2 and so on, and the parts of a split one a1.1. Any other id gives 0."""
    digits = id.partition(".")[0].removeprefix("a")
    return int(digits) if digits.isascii() and digits.isdigit() else 0


class Archive(Model):
    """The contents of one archived segment of a journal."""

    actions: list[Action] = Field(default_factory=list)
    checkpoints: list[Checkpoint] = Field(default_factory=list)
    events: list[RunEvent] = Field(default_factory=list)


class Segment(Model):
    """A summary of one archived part of a journal: enough to know when a request needs its contents."""

    ref: str
    actions: int
    in_effect: int
    last_position: int
    first_checkpoint: int
    last_checkpoint: int
    last_revert: int
    first_reverted: int = 0
    """No action before this position can be redone."""
    numbers: tuple[int, int] | None = None
    """The lowest and highest `action_number`."""
    kinds: list[str] | None = None
    """The kinds of the actions in effect."""
    open: int = 0
    acknowledged: bool = False
    """A person has handed back its stuck actions since it was archived."""

    def may_hold(self, id: str) -> bool:
        return self.numbers is None or self.numbers[0] <= action_number(id) <= self.numbers[1]


class Stages(Model):
    """How far a revert has come that takes the journal a part at a time."""

    ahead: list[str] = Field(default_factory=list)
    """The segments that it has yet to load."""
    cursor: int = 0
    """A redo has passed all positions before this one, and the other reverts this one and all after it."""
    floor: int = 0
    tries_again: bool = False
    late: list[str] = Field(default_factory=list)
    """What began after the request, and goes too."""
    order: Literal["hold", "load", "sift", "move", "rest", "end"] = "hold"
    """The order that is out.

    These stored words mean `Hold`, `LoadSegment`, `RunPrecheck`, `RevertSeveral`, `EndStage`, and the empty
    `RevertSeveral` that ends an attached run's revert.
    """
    loading: str | None = None
    stage: list[str] = Field(default_factory=list)
    """The actions that the present stage means, in its order."""
    sent: int = 0
    breakdowns: int = 0
    """Orders in a row that the host could not carry out."""
    given_up: str | None = None
    """Why nothing more is tried."""

    moved: list[str] = Field(default_factory=list)
    failed: list[str] = Field(default_factory=list)
    problems: list[Json] = Field(default_factory=list)
    notes: list[Json] = Field(default_factory=list)
    """These four hold only the first so many."""
    moved_count: int = 0
    failed_count: int = 0
    redoable_count: int = 0


class CheckpointGap(Model):
    """The checkpoints that no longer say how things are, because a revert has taken back actions from before them."""

    revert: int
    position: int
    """The position of the oldest action that it took."""
    last_checkpoint: int
    """The number of the newest checkpoint at that time."""
    by_rollback: bool
    conversation: str | None = None
    """Whose turn that rollback took."""
    for_good: bool = False
    """No redo can close it."""


class Journal(Model):
    actions: list[Action] = Field(default_factory=list)
    checkpoints: list[Checkpoint]
    base: str = names.START_CHECKPOINT
    """Where a bare rollback returns to."""
    next_position: int = 0
    checkpoints_set: int = 0
    parts: int = 0
    shed: int = 0
    """How many old actions a workflow's journal no longer holds."""
    segments: list[Segment] = Field(default_factory=list)
    gaps: list[CheckpointGap] = Field(default_factory=list, exclude_if=not_)

    @model_validator(mode="after")
    def _complete_old_actions(self) -> Self:
        self._complete(self.actions)
        return self

    @staticmethod
    def _complete(actions: list[Action]) -> None:
        for previous, action in zip([None, *actions], actions, strict=False):
            old_records.complete_action(action, previous)

    def find(self, id: str | None) -> Action | None:
        return next((action for action in reversed(self.actions) if action.id == id), None)

    def get(self, id: str) -> Action:
        action = self.find(id)
        if action is None:
            raise KeyError(id)
        return action

    def by_id(self, id: str) -> Checkpoint | None:
        return next((checkpoint for checkpoint in self.checkpoints if checkpoint.id == id), None)

    def checkpoint(self, name: str | None) -> Checkpoint | None:
        """Find a checkpoint: the newest with that label, else by id. With no name, it is the base.

        Labels come first, because they are a person's own names.
        """
        if name is None:
            return self.base_checkpoint
        return next((c for c in reversed(self.checkpoints) if c.label == name != c.id), None) or self.by_id(name)

    @property
    def base_checkpoint(self) -> Checkpoint:
        return self.by_id(self.base) or self.checkpoints[0]

    def note_gap(self, revert: int, position: int, by_rollback: bool, conversation: str | None, for_good: bool) -> None:
        """Record that a revert has taken an action. Call it for each one, newest first."""
        if position < self.checkpoints[-1].position:
            gap = CheckpointGap(
                revert=revert, position=position, last_checkpoint=self.checkpoints_set, by_rollback=by_rollback
            )
            gap.conversation = conversation
            gap.for_good = for_good or any(each.for_good for each in self.gaps if each.revert == revert)
            self.gaps = [*(each for each in self.gaps if each.revert != revert), gap][-GAPS_KEPT:]

    def gap_before(self, checkpoint: Checkpoint) -> CheckpointGap | None:
        """The gap that keeps a rollback from returning to a checkpoint. A rollback's gap comes first."""
        gaps = [
            gap
            for gap in self.gaps
            if gap.position < checkpoint.position and checkpoint.number <= gap.last_checkpoint
            if None in (gap.conversation, checkpoint.conversation) or gap.conversation == checkpoint.conversation
        ]
        return max(gaps, key=lambda gap: gap.by_rollback, default=None)

    @property
    def stuck_since_base(self) -> list[Action]:
        """The stuck actions that keep the run from being back at its checkpoint."""
        return [action for action in self.since(self.base_checkpoint) if action.status == "stuck"]

    def since(self, checkpoint: Checkpoint) -> list[Action]:
        """The actions that a rollback to a checkpoint concerns, of those that are not archived."""
        later = self.actions[bisect_left(self.actions, checkpoint.position, key=attrgetter("position")) :]
        return [action for action in later if action.goes_with(checkpoint.conversation)]

    @property
    def open_actions(self) -> list[Action]:
        """The stuck actions that wait for a person. One stands for all that are archived."""
        found = [action for action in self.actions if action.open]
        if archived := sum(segment.open for segment in self.segments):
            label = f"{archived:,} older stuck actions"
            found.insert(0, Action(id=OLDER_ITEM, label=label, kind="", position=0, status="stuck", started_at=""))
        return found

    @property
    def owed(self) -> list[Action]:
        return [action for action in self.actions if action.owed]

    def acknowledge(self) -> None:
        """Mark all that is stuck as handed back by a person. What they have done by hand is no longer owed."""
        for action in self.actions:
            action.acknowledged = action.status == "stuck"
            if action.owed:
                action.owed = False
                action.problem = "Its compensation had not succeeded when a person handed it back as handled."
        for segment in self.segments:
            segment.open = 0
            segment.acknowledged = True

    @property
    def action_count(self) -> int:
        return len(self.actions) + self.shed + sum(segment.actions for segment in self.segments)

    @property
    def anything_in_effect(self) -> bool:
        return any(a.in_effect for a in self.actions) or any(s.in_effect for s in self.segments)

    def split(self, action: Action, before: bool) -> Action:
        """Insert a copy of an action right beside it, to hold one part of its effect."""
        self.parts += 1
        part = action.model_copy(update={"id": f"{action.id.partition('.')[0]}.{self.parts}", "moves": 0})
        index = next(i for i, other in enumerate(self.actions) if other is action)
        self.actions.insert(index if before else index + 1, part)
        return part

    def make_newest(self, ids: list[str]) -> None:
        for id in ids:
            self.get(id).position = self.next_position
            self.next_position += 1
        self.actions.sort(key=lambda action: action.position)

    def absorb(self, archives: dict[str, Archive]) -> None:
        """Bring archived actions and checkpoints back into the journal, in place of their segments."""
        for segment in self.segments:
            if segment.acknowledged and segment.ref in archives:
                for action in archives[segment.ref].actions:
                    action.acknowledged = action.status == "stuck"
        self.segments = [segment for segment in self.segments if segment.ref not in archives]
        actions = [action for archive in archives.values() for action in archive.actions]
        self._complete(actions)
        checkpoints = [checkpoint for archive in archives.values() for checkpoint in archive.checkpoints]
        self.actions = sorted(actions + self.actions, key=lambda action: action.position)
        self.checkpoints = sorted(checkpoints + self.checkpoints, key=lambda checkpoint: checkpoint.number)
