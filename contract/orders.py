"""What a run tells its host to do. One order is out at a time, and each is answered by a report."""

from operator import not_
from typing import Any, Literal

from pydantic import Field

from takeback.contract.care import Target
from takeback.contract.journal import Action
from takeback.contract.models import Model


class Hold(Model):
    """Keep the agent from acting. Answered by `Held`."""

    purpose: Literal["revert", "takeover"]
    spares: bool = False
    """The agent has asked for the revert, and waits for it. Its changes so far are recorded, and it lives on."""


class Revert(Model):
    """Reverse an action, or with `redo` return what its reversal took. Answered by `Moved`."""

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


class Plan(Model):
    """What an agent's launch is to do. The task itself is in the store."""

    target: Target
    takes_over: bool = False
    """The target is the run's own choice, not a person's."""
    conversation: str | None = None
    message: str | None = None
    unanswered: bool = False
    """The conversation may lack the latest request."""
    cause: str | None = None
    checkpoint: str | None = None
    notes: list[str] = Field(default_factory=list)
    progress: list[str] = Field(default_factory=list)


class Retry(Model):
    """Start the failed step again. Answered by `Done` once started; its end is reported separately."""

    launch: int
    step: str
    plan: Plan | None = None


class Resume(Model):
    """Let the agent go on, in a new launch if one is given. Answered by `Held` with its new status."""

    launch: int | None = None
    plan: Plan | None = None
    step: str | None = None
    """The failed step that a person has done, with their `result`, or whose error is to be raised."""
    result: Any = None
    raise_: bool = False


class Stop(Model):
    """End the agent and all its descendants. Answered by `Done`."""


class Mark(Model):
    """Set a checkpoint, and report it. Answered by `Done`."""

    label: str | None
    request: str


Order = Hold | Revert | Retry | Resume | Stop | Mark
