"""What a run is told: by its log or its host about the agent, and by its host about an order."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from takeback.contract.model.base import AgentStatus, CheckpointOrigin, Model, Refusal, RunFailure, absent
from takeback.contract.model.comparable_text import CheckpointLabel
from takeback.contract.model.journal import Archive, EffectRef
from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.model.placement import RunLocation
from takeback.contract.model.requests import Label, Message
from takeback.contract.names import TroubleKind


class Attributed(Model):
    """Says whose an action is, as far as is known at this entry."""

    conversations: list[str] = Field(default_factory=list, exclude_if=not_)
    background: bool = Field(default=False, exclude_if=not_)


class Began(Attributed):
    """An action is about to start. It is written beforehand."""

    type: Literal["began"] = "began"
    id: str
    label: Label
    kind: str
    tool: str | None = None
    call: str | None = Field(default=None, exclude_if=absent)
    reversible: bool = True
    empty: bool = False
    """It only reads."""
    effect: EffectRef | None = None
    at: str | None = None


class Joined(Attributed):
    """Another call overlaps a running action, and becomes part of it. Written before that call starts."""

    type: Literal["joined"] = "joined"
    id: str
    label: Label


class Ended(Attributed):
    type: Literal["ended"] = "ended"
    id: str
    outcome: Literal["ok", "failed", "unknown"]
    effect: EffectRef | None = None
    empty: bool = False
    hosts: list[Label] | None = Field(default=None, exclude_if=absent)
    kept: str | None = Field(default=None, exclude_if=absent)
    at: str | None = None


class Checkpointed(Model):
    type: Literal["checkpointed"] = "checkpointed"
    label: CheckpointLabel | None = None
    by: Label | None = None
    reason: Message | None = None
    request: str | None = None
    """The id of the event that asked for it."""
    automatic: bool = False
    """It can be named, but a bare rollback does not stop at it."""
    origin: CheckpointOrigin | None = Field(default=None, exclude_if=absent)
    conversation: str | None = Field(default=None, exclude_if=absent)
    at: str | None = None


class Launched(Model):
    """The agent is about to be started. It is written beforehand."""

    type: Literal["launched"] = "launched"
    launch: int
    conversation: str | None = None
    open_command: Message | None = None
    permissions: Message | None = None
    watch: Literal["processes"] | None = Field(default=None, exclude_if=absent)


class Replied(Model):
    """A model has answered, for the first time in this launch."""

    type: Literal["replied"] = "replied"
    launch: int


class LaunchTrouble(Model):
    """What kind of failure ended a launch."""

    kind: TroubleKind
    reset_at: str | None = None
    evidence: list[Label] = Field(default_factory=list)


class Exited(Model):
    type: Literal["exited"] = "exited"
    launch: int
    how: Literal["finished", "failed", "stopped", "cancelled"]
    """`stopped` is on the run's own order; `cancelled` is by a person at the agent's terminal."""
    failure: RunFailure | None = None
    trouble: LaunchTrouble | None = None
    exit_code: int | None = None
    leftovers: list[Label] = Field(default_factory=list)


class Failed(Model):
    """A step failed, and the agent lives on."""

    type: Literal["failed"] = "failed"
    failure: RunFailure


class Succeeded(Model):
    """A step ended well. This matters only when it is the one being retried."""

    type: Literal["succeeded"] = "succeeded"
    step: str


class Noticed(Model):
    type: Literal["noticed"] = "noticed"
    text: Message
    replaces: Message | None = Field(default=None, exclude_if=absent)
    """An earlier notice that no longer holds."""


class Relocated(Model):
    """The run has moved: what follows in the log was written on another machine."""

    type: Literal["relocated"] = "relocated"
    machine: Label
    left: Label
    rebuilt: bool


Entry = Began | Joined | Ended | Checkpointed | Launched | Replied | Exited | Failed | Succeeded | Noticed | Relocated


class MachineAway(Model):
    """The run's machine has not answered for as long as the lease, and no other has taken the run."""

    why: Message


class MachineAnswered(Model):
    """A machine answers for the run again."""

    place: RunLocation


class AgentStatusChanged(Model):
    status: AgentStatus


class Restarted(Model):
    """A failed action runs again, or a person finishes it."""

    id: str
    empty: bool


class Superseded(Model):
    """The step that is being retried was not reached, because the code met this failure on its way back."""

    failure: RunFailure


class Withdrawn(Model):
    """Nothing waits for a decision on this failed step any more."""

    step: str
    reason: Message


class Reused(Model):
    """The code started again and asked for an action that still stands, so it was not done again."""

    id: str
    taken_back: str | None = None
    """Says how much of it a revert has taken back all the same."""


class Released(Model):
    """The code ran an action's compensation itself."""

    id: str
    by: str
    problem: Message | None = None


class StillFailing(Model):
    """A step has failed many times, and Temporal goes on retrying it."""

    id: str
    attempts: int
    message: Message


class EndedLate(Model):
    """An attempt at an action ended after the action's compensation."""

    id: str


class Settled(Model):
    """A compensation that was owed has succeeded, or has been given up."""

    id: str
    problem: Message | None = None
    ends_retry: bool = False
    """A retry that waits for it cannot go on if it has failed."""


class Overruled(Model):
    """A person has forced a stuck step to run again, so it waits for no further decision."""

    id: str


class Affected(Model):
    """A step has journaled effects of its own."""

    id: str
    effect: EffectRef
    reversible: bool
    kind: str


class ApprovalChanged(Model):
    """A step needs approval, begins to wait for it, or stops waiting with no decision."""

    id: str
    status: Literal["due", "waiting", "expired", "withdrawn"]
    until: str | None = None


class Cleared(Model):
    """A step whose approval was due is launched now."""

    id: str


class Dropped(Model):
    """The code goes on without these messages, which a revert has taken back."""

    signals: list[NamedSignal]


class Unhandled(Model):
    """A signal was accepted, and the workflow's code has ended without handling it."""

    signal: NamedSignal


class Interrupted(Model):
    """Temporal's own cancel reached the workflow."""


class WorkflowEnded(Model):
    """The workflow's code has ended, and nothing can make it go on."""

    failure: Message | None = None
    error: Label | None = None
    """The type of the error that it failed with."""
    compensate: bool = False


WorkflowEntry = (
    AgentStatusChanged
    | Restarted
    | Superseded
    | Withdrawn
    | Reused
    | Released
    | StillFailing
    | EndedLate
    | Settled
    | Overruled
    | Affected
    | ApprovalChanged
    | Cleared
    | Dropped
    | Unhandled
    | Interrupted
    | WorkflowEnded
)
"""What only happens where the agent is a workflow's own code."""


class Batch(Model):
    """One append to a run's log. A batch that arrives twice, or out of turn, is dropped."""

    number: int
    end: int
    """The offset from which the log is to be read on."""
    entries: list[Annotated[Entry, Field(discriminator="type")]]


class Held(Model):
    """The agent has been held, or let go on."""

    agent: AgentStatus | None = None
    """The agent's status now, if the order changed it."""
    gated: bool = True
    """Whether anything really keeps the agent from acting."""


class EffectPart(Model):
    """One part of an action's effect, as a revert or a redo has divided it."""

    effect: EffectRef | None = None
    receipt: str | None = None
    for_good: bool = False
    """No redo can return it. Of a part that has failed: no revert can take it."""


class RevertReport(Model):
    """How an action's effect divided: what was reversed (or redone), what failed, what was not asked for."""

    taken: EffectPart | None = None
    failed: EffectPart | None = None
    kept: EffectPart | None = None
    problem: Message | None = None
    note: Message | None = None
    owed: bool | None = Field(default=None, exclude_if=absent)
    """Whether the host goes on trying what has failed. None leaves that as it was."""
    may_pass: bool | None = Field(default=None, exclude_if=absent)
    """It has failed only because a service did not answer."""
    final: bool | None = Field(default=None, exclude_if=absent)
    """It has failed, and would at any later try."""
    out_of_turn: bool | None = Field(default=None, exclude_if=absent)
    """A redo has not found the files as its revert had left them."""
    record: str | None = Field(default=None, exclude_if=absent)
    """A reference to the paths that were written and left, in the store."""


class Done(Model):
    """The host has carried out the order."""


class OrderFailed(Model):
    """The host could not carry out the order."""

    reason: Message
    may_have_redone: bool = False


class Delivered(Model):
    """What became of an effect that was held back."""

    id: str
    summary: Message | None = None
    problem: Message | None = None
    again: str | None = None


class SegmentLoaded(Model):
    """The contents of an archived segment that the host has read."""

    ref: str
    archive: Archive


Answer = Held | RevertReport | Done | OrderFailed
Report = Entry | MachineAway | MachineAnswered | WorkflowEntry | Batch | Answer | Delivered | SegmentLoaded


class PrecheckQuery(Model):
    """What the run must know about stored effects before it can choose the actions of a revert."""

    actions: list[tuple[str, str | None]]
    """Ids with their effects' references, oldest first. A running action has none yet."""
    paths: list[str]
    action: str | list[str] | None
    """What the request names, as it gives that."""
    candidates: list[str] | None = Field(default=None, exclude_if=absent)
    """With several paths, the references of the effects among which each must be found."""


class Precheck(Model):
    """What the host has found out for a request before the run decides it."""

    blocker: Refusal | None = None
    """Why nothing may write now."""
    objection: Refusal | None = None
    """What the host finds wrong with a request that is otherwise valid."""
    empty: list[str] = Field(default_factory=list)
    """Running actions that have changed nothing so far."""
    matching: list[str] | None = None
    """The actions that touch the paths asked for. None means that nobody looked."""
    matched_paths: list[str] | None = Field(default=None, exclude_if=absent)
    """Those of several paths that a candidate touches."""
    dependents: list[str] = Field(default_factory=list)
    """Later actions that build on the actions asked for."""
