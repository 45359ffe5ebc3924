"""One run of the workflow under test, and the report and the error that a check ends with."""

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
    """A rollback did not put the world back, or the check could not be carried out.

    `moment` is "clean", "twice", "before" or "after". With the last two, `step` is the failed step's label.
    """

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
    stable_calls: Collection[tuple[str, str]] = ()
    """The names and arguments of the calls that are the same in every run."""
    calls: dict[str, ActivityCall] = field(default_factory=dict)
    failed_call: ActivityCall | None = None
    workflows: dict[str, None] = field(default_factory=dict)
    runs: dict[str, None] = field(default_factory=dict)
    children: dict[str, str] = field(default_factory=dict)
    """The type of each child workflow, by its id."""
    parents: set[str] = field(default_factory=set)
    running: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    bug: Exception | None = None
    awaited: str = ""

    def match_key(self, call: ActivityCall) -> tuple[str, str | None]:
        """The key by which a call is recognised in another run.

        Parallel steps arrive in any order, so arguments tell them apart, unless those differ from run to run.
        """
        return call.name, call.args if (call.name, call.args) in self.stable_calls else None

    def should_fail(self, key: str, call: ActivityCall) -> bool:
        """Record a call, and return whether it is the one to fail."""
        if key not in self.calls:
            self.calls[key] = call
            if self.target and self.match_key(call) == self.match_key(self.target):
                self.failed_call = call if self.earlier == 0 else self.failed_call
                self.earlier -= 1
        return self.calls[key] is self.failed_call

    def extra_calls(self, other: "Trial") -> list[ActivityCall]:
        """The calls that this run has made and the other has not."""
        left = Counter(map(other.match_key, other.calls.values()))
        more = []
        for call in self.calls.values():
            left[other.match_key(call)] -= 1
            if left[other.match_key(call)] < 0:
                more.append(call)
        return more

    def idle_children(self) -> list[str]:
        """The types of the children that ran no activity on this worker, and started no child."""
        busy = self.parents | {call.workflow_id for call in self.calls.values()}
        return [type for id, type in self.children.items() if id not in busy]

    def failure(self, summary: str, details: Sequence[str] = ()) -> RecoveryCheckFailed:
        step = self.target.label if self.target else None
        lines = [f"{_WHEN[self.moment].format(step=step)}, {summary}", *(f"  {line}" for line in details)]
        return RecoveryCheckFailed("\n".join(lines), self.moment, step)
