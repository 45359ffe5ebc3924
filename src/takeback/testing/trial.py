"""One run of the workflow under test, and what is said of it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

Moment = Literal["clean", "twice", "before", "after"]

_WHEN = {
    "clean": "With no failure",
    "twice": "With each compensation run twice",
    "before": "With {step!r} failing before its effect",
    "after": "With {step!r} failing after its effect",
}
HINTS = {
    "twice": "A compensation is repeated when its reply is lost, so it must be idempotent.",
    "before": "The failed step is compensated too, with call.completed false, though it has done nothing.",
    "after": "The step's reply was lost, so its compensation got call.completed false and no result.",
}


class RecoveryCheckFailed(AssertionError):
    """`moment` is "clean", "twice", "before" or "after". With the last two, `step` is the failed step's label."""

    def __init__(self, message: str, moment: str, step: str | None = None) -> None:
        super().__init__(message)
        self.moment, self.step = moment, step


@dataclass
class Report:
    """What a check that passed has covered."""

    failed: list[tuple[str, str]] = field(default_factory=list)
    """Each step's label, with "before" or "after"."""
    not_failed: list[str] = field(default_factory=list)
    """Steps that were rolled back but never made to fail.

    They are signals, work on other task queues, children with no activity, and steps that run only after a failure.
    """
    stayed: list[str] = field(default_factory=list)
    """The irreversible and undeclared steps that were reached."""
    unprotected: list[str] = field(default_factory=list)
    """Tools that the journal cannot see."""


@dataclass
class ActivityCall:
    """An activity, with all its attempts."""

    name: str
    args: str
    workflow_id: str
    action_id: str | None
    """None in a child that is no run, and so one step as a whole."""
    label: str
    changes: bool = True


@dataclass
class Trial:
    """One run of the workflow, and what the worker has seen of it."""

    moment: Moment
    target: ActivityCall | None = None
    earlier: int = 0
    """How many calls like the target come before it."""
    steady: Collection[tuple[str, str]] = ()
    calls: dict[str, ActivityCall] = field(default_factory=dict)
    victim: ActivityCall | None = None
    workflows: dict[str, None] = field(default_factory=dict)
    runs: dict[str, None] = field(default_factory=dict)
    children: dict[str, str] = field(default_factory=dict)
    """The type of each child workflow, by its id."""
    parents: set[str] = field(default_factory=set)
    at_work: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    bug: Exception | None = None
    awaited: str = ""

    def likeness(self, call: ActivityCall) -> tuple[str, str | None]:
        """Parallel steps arrive in any order, so arguments tell them apart, unless those differ from run to run."""
        return call.name, call.args if (call.name, call.args) in self.steady else None

    def dooms(self, key: str, call: ActivityCall) -> bool:
        if key not in self.calls:
            self.calls[key] = call
            if self.target and self.likeness(call) == self.likeness(self.target):
                self.victim = call if self.earlier == 0 else self.victim
                self.earlier -= 1
        return self.calls[key] is self.victim

    def beyond(self, other: "Trial") -> list[ActivityCall]:
        """Its calls that the other run has not made."""
        left = Counter(map(other.likeness, other.calls.values()))
        more = []
        for call in self.calls.values():
            left[other.likeness(call)] -= 1
            if left[other.likeness(call)] < 0:
                more.append(call)
        return more

    def idle_children(self) -> list[str]:
        """The types of those that ran no activity on this worker, and started no child."""
        busy = self.parents | {call.workflow_id for call in self.calls.values()}
        return [type for id, type in self.children.items() if id not in busy]

    def failure(self, summary: str, details: Sequence[str] = ()) -> RecoveryCheckFailed:
        step = self.target.label if self.target else None
        lines = [f"{_WHEN[self.moment].format(step=step)}, {summary}", *(f"  {line}" for line in details)]
        return RecoveryCheckFailed("\n".join(lines), self.moment, step)
