"""What a run tells its host to do. One order is out at a time, and each is answered by a report."""

from operator import not_
from typing import Any, Literal

from pydantic import Field

from takeback.contract.model.agent_state import AgentTarget
from takeback.contract.model.base import Model, absent
from takeback.contract.model.journal import Action
from takeback.contract.model.reports import Done, Precheck, PrecheckQuery, RevertReport
from takeback.contract.model.requests import Request


class Hold(Model):
    """Keep the agent from acting. Answered by `Held`."""

    purpose: Literal["revert", "takeover"]
    spares: bool = False
    """The agent has asked for the revert, and waits for it. Its changes so far are recorded, and it lives on."""


class Revert(Model):
    """Reverse an action, or with `redo` return what its reversal took. Answered by `RevertReport`."""

    action: Action
    redo: bool = False
    paths: list[str] = Field(default_factory=list)
    force: bool = False
    spares: bool = Field(default=False, exclude_if=not_)
    """The agent lives, so what this writes must be kept apart from what it does."""
    more: bool = Field(default=False, exclude_if=not_)
    """In an attached run, another follows. Its hooks hold tools back until the last."""
    staying: list[Action] = Field(default_factory=list, exclude_if=not_)
    """With an attached run's last, what the revert meant and gives no order for. Its agent is told of those too."""


class RevertSeveral(Model):
    """Carry out many `Revert`s, in this order.

    Answered by `RevertSeveralReport`. With no action, it only ends the revert.
    """

    actions: list[Action]
    redo: bool = False
    paths: list[str] = Field(default_factory=list)
    force: bool = False
    spares: bool = False
    staying: list[Action] = Field(default_factory=list)

    def singly(self) -> list[Revert]:
        shared = {"redo": self.redo, "paths": self.paths, "force": self.force, "spares": self.spares, "more": True}
        return [Revert.model_validate({"action": action, **shared}) for action in self.actions]


class RevertSeveralReport(Done):
    results: list[RevertReport]
    """The results of the first actions, at least one. The others are ordered again."""


class LoadSegment(Model):
    """Read an archived segment, and report it as `SegmentLoaded`. Answered by `Done`."""

    ref: str


class RunPrecheck(Model):
    """Look into the stored effects, and change nothing. Answered by `PrecheckReport`."""

    question: PrecheckQuery


class PrecheckReport(Done):
    findings: Precheck
    """The precheck, under its stored name."""


class EndStage(Model):
    """Pause between two stages of a revert, where the run can archive and continue as new. Answered by `Done`."""


class SearchArchive(Model):
    """Search archived segments for what a request must know of their contents. Answered by `ArchiveMatches`."""

    segments: list[str]
    checkpoint: str | None = None
    action: str | None = None
    known: Action | None = None
    """That action, if it is not archived."""
    paths: list[str] = Field(default_factory=list)
    kind: str | None = None
    revert: int | None = None
    """For a redo, the number of the revert that it returns."""
    selectors: Request | None = Field(default=None, exclude_if=absent)
    """A request with several selectors. What they match and what builds on that is asked, in place of all else."""
    unsealed: list[tuple[str, str | None]] = Field(default_factory=list, exclude_if=not_)
    """With those, the actions in effect that are not archived, as in a `PrecheckQuery`."""


class ArchiveMatches(Done):
    holder: str | None = None
    """The segment with the checkpoint or action."""
    matching: list[str] | None = None
    """The segments with an action that the paths and the kind select."""
    matched_paths: list[str] = Field(default_factory=list, exclude_if=not_)
    dependents: list[str] = Field(default_factory=list)


class LaunchPlan(Model):
    """What an agent's launch is to do. The task itself is in the store."""

    target: AgentTarget
    takes_over: bool = False
    """The target is the run's own choice, not a person's."""
    conversation: str | None = None
    message: str | None = None
    """The order enters the history, so this is only a preview if either of the next two is set."""
    message_ref: str | None = None
    """The text is in the store."""
    message_in_queue: str | None = None
    """The text came in the request itself. The launch asks the run for the queued message with this id."""
    message_by: str | None = None
    unanswered: bool = False
    """The conversation may lack the latest request."""
    cause: str | None = None
    checkpoint: str | None = None
    notes: list[str] = Field(default_factory=list)
    progress: list[str] = Field(default_factory=list)


class RetryStep(Model):
    """Start the failed step again. Answered by `Done` once started; its end is reported separately."""

    launch: int
    step: str
    plan: LaunchPlan | None = None


class Resume(Model):
    """Let the agent go on, in a new launch if one is given. Answered by `Held` with its new status."""

    launch: int | None = None
    plan: LaunchPlan | None = None
    step: str | None = None
    """The failed step that a person has done, with their `result`, or whose error is to be raised."""
    result: Any = None
    raise_: bool = False


class Stop(Model):
    """End the agent and all its descendants. Answered by `Done`."""


class SetCheckpoint(Model):
    """Set a checkpoint, and report it. Answered by `Done`."""

    label: str | None
    request: str


Order = (
    Hold
    | Revert
    | RevertSeveral
    | SearchArchive
    | LoadSegment
    | RunPrecheck
    | EndStage
    | RetryStep
    | Resume
    | Stop
    | SetCheckpoint
)
