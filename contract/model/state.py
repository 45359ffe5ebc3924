"""Everything that a run remembers. It crosses continue-as-new as JSON."""

from operator import not_
from typing import Literal, Self

from pydantic import Field, model_validator

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model import old_records
from takeback.contract.model.agent_state import AgentState, Supervised
from takeback.contract.model.base import (
    Actor,
    AgentStatus,
    Event,
    Model,
    Refusal,
    Reply,
    RunEvent,
    RunFailure,
    RunKind,
    State,
    absent,
)
from takeback.contract.model.journal import Action, Journal, Stages
from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.model.placement import MachineAvailability, PlacementSetup, RunLocation
from takeback.contract.model.requests import Label, Request
from takeback.contract.policy.settings import RecoverySettings

NOTICES_KEPT = 20
_SETS_AGENT_GOING = ("retry", "resume", "hand_back")


class Setup(Model):
    """What a run is started with, and never changes."""

    run_id: str
    key: str
    """Random. Trace ids, span ids and the run's folder derive from it, because run ids get reused."""
    label: Label
    kind: RunKind | None = None
    recovery: RecoverySettings = Field(default_factory=RecoverySettings)
    retry_safe: bool = False
    """Starting the agent again cannot repeat a side effect."""
    attached: bool = False
    """The run has no process of its own."""
    in_workflow: bool = False
    """The agent is the code of a user's workflow."""
    raises_failures: bool = Field(default=False, exclude_if=not_)
    """The workflow's failure is for its caller to deal with, so it needs no person."""
    parent_key: str | None = None
    """The key of the step that started it as a child workflow."""
    channels: list[str] = Field(default_factory=list)
    """By which the policy notifies. Where they lead stays out of the history."""
    workspace: str | None = None
    start_label: Label = names.START_CHECKPOINT
    supervised: Supervised | None = None
    """Without it, nothing is started again unasked."""
    placed: PlacementSetup | None = None
    """Without it, the workflow and its activities have one worker."""

    @model_validator(mode="after")
    def _fill_in_kind(self) -> Self:
        has_agent = bool(self.supervised and self.supervised.targets)
        self.kind = self.kind or old_records.kind_of_run(self.label, self.attached, self.in_workflow, has_agent)
        return self


class RevertScope(Model):
    """What a revert takes when the run itself asks, and so knows exactly."""

    checkpoint_id: str = names.START_CHECKPOINT
    action_ids: list[str] | None = None
    """If given, these alone."""


class ParsedRequest(Model):
    """A request that has been read, and who made it."""

    command: names.Command
    request: Request = Field(default_factory=Request)
    actor: Actor = "human"
    scope: RevertScope | None = None
    old_rules: bool = Field(default=False, exclude_if=not_)
    """For the replay of a history in which release 0.3 has decided it."""

    @property
    def only(self) -> set[str] | None:
        return None if self.scope is None or self.scope.action_ids is None else set(self.scope.action_ids)


class ActiveRequest(ParsedRequest):
    """An accepted request that waits for the host, and how far it has come."""

    event_id: str | None = None
    back: State = "acted"
    """The state to which an undo returns."""
    checkpoint_id: str = names.START_CHECKPOINT
    conversation: str | None = Field(default=None, exclude_if=absent)
    """Whose turn a rollback takes."""
    horizon: int = 0
    """Actions from this position on reached the journal after the request."""
    queue: list[str] = Field(default_factory=list)
    moved: list[str] = Field(default_factory=list)
    """The actions that it has reverted or redone."""
    failed: list[str] = Field(default_factory=list)
    staying: list[str] = Field(default_factory=list)
    """Irreversible effects that an undo's selection took in."""
    revert: int = 0
    since: str = ""
    """When the order now out was given."""
    completes: bool = False
    """A hand-back of the agent's whole job, which leaves it nothing to do."""
    stops_agent: bool = False
    """A close that also ends whatever the agent left running."""
    spares: bool = False
    """It is a revert that the live agent has asked for itself, so the agent is paused and not stopped."""
    in_retry: bool = False
    """Such a revert has come in the middle of a retry, which goes on afterwards."""
    stages: Stages | None = None
    """The progress of a revert that is too long to be held at once."""

    @property
    def is_revert(self) -> bool:
        return self.command in names.REVERTS


class PastRevert(Model):
    """An undo or a rollback that can still be redone."""

    number: int
    left: int
    """How many of its actions redo can still return."""
    at: str
    base_before: str
    base_after: str
    next_position: int
    checkpoints_set: int
    """How far the journal had come, which shows what has happened since."""
    by_agent: bool = False


class RefusedRequest(Refusal):
    command: str
    request_id: str | None = None
    at: str


class RunState(Model):
    setup: Setup
    journal: Journal
    version: int = 0
    state: State = "acted"
    """Only `rules.transitions` assigns it."""
    closing: ActiveRequest | None = None
    closed: bool = False

    agent: AgentStatus
    launch: int = 1
    dispatched: bool = False
    watch: Literal["processes"] | None = Field(default=None, exclude_if=not_)
    """What is watched of the newest launch. None means only its folder."""
    over: bool = False
    """The workflow that was the agent has ended."""
    unhandled: list[NamedSignal] = Field(default_factory=list, exclude_if=not_)
    """The signals that it had accepted and not handled by then, until a person has dealt with them."""
    was_revived: bool = False
    """Its workflow was terminated or lost, so the agent is not started again until a person sets it going."""
    exit_code: int | None = None
    leftovers: list[str] = Field(default_factory=list)
    care: AgentState = Field(default_factory=AgentState)
    """The agent's state, under its stored name."""
    whereabouts: MachineAvailability = Field(default_factory=MachineAvailability)
    """The machine's availability, under its stored name."""

    failure: RunFailure | None = None
    waiting_failures: list[RunFailure] = Field(default_factory=list)
    failing: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
    """The steps that go on failing while Temporal retries them, each with what to tell a person."""
    attempts: int = 0
    retry_event: str | None = None
    """The request of a retry that is still running, once other events of the state machine have followed it."""
    handled: list[str] = Field(default_factory=list)
    restored: bool = False
    reverted_since_failure: bool = False
    """A person or the policy has undone or rolled back something since the newest failure."""
    waits_after_rollback: bool = False
    """The rule of release 0.3, for the replay of its histories: a failure needs a person even after a rollback."""
    awaiting_approval: list[str] = Field(default_factory=list, exclude_if=not_)
    """The ids of the actions that people have been asked to approve, oldest first."""
    untold: str | None = None
    """The newest event that may mean trouble, until people have been notified."""

    work: ActiveRequest | None = None
    """The request that is being carried out."""
    follow_up: ParsedRequest | None = None
    """What the policy, a cancel or the end of a wait calls for. It goes before any other request."""
    reverts: int = 0
    redoable: list[PastRevert] = Field(default_factory=list)

    outbox: dict[str, str] = Field(default_factory=dict)
    """When each action that is held back is due."""

    batch: int = 0
    log_offset: int = 0
    notices: list[str] = Field(default_factory=list)
    replies: list[tuple[str, Reply]] = Field(default_factory=list)
    refusals: list[RefusedRequest] = Field(default_factory=list)

    events: list[RunEvent] = Field(default_factory=list)
    sealed_events: list[str] = Field(default_factory=list)
    """References to the archived events."""
    run_events: int = 0
    recovery_events: int = 0

    @property
    def agent_live(self) -> bool:
        return not self.setup.attached and self.agent not in ("stopped", "finished")

    @property
    def is_reverting(self) -> bool:
        return self.work is not None and self.work.is_revert

    @property
    def has_pending_request(self) -> bool:
        """Whether a request is being carried out, or one of the run's own is due, or the run is closing."""
        return bool(self.work or self.follow_up or self.closing)

    @property
    def takes_requests(self) -> bool:
        """Whether a request could be decided now: the run is open, and none is being carried out."""
        return not (self.closed or self.closing or self.work)

    @property
    def has_process(self) -> bool:
        return self.agent_live and not self.care.launch_over

    @property
    def place(self) -> RunLocation | None:
        return self.whereabouts.moved_to or (self.setup.placed.place if self.setup.placed else None)

    @property
    def is_away(self) -> bool:
        return self.whereabouts.away is not None

    @property
    def supervised(self) -> Supervised:
        return self.setup.supervised or Supervised()

    @property
    def may_repeat(self) -> bool:
        """Whether the agent can be started again without repeating a side effect."""
        return self.setup.retry_safe or not self.dispatched or self.care.resumes

    @property
    def waits_for_person(self) -> bool:
        return self.care.wait is not None and self.care.wait.until is None

    @property
    def open_items(self) -> list[str]:
        stuck = [action.id for action in self.journal.open_actions]
        return [names.FAILURE_ITEM, *stuck] if self.failure else stuck

    @property
    def is_rolled_back(self) -> bool:
        """Whether the run has failed, has been taken back whole since, and has nothing else to decide.

        A workflow's failed step is not settled by a rollback, because its code still waits for a decision.
        """
        has_more_to_decide = self.setup.in_workflow or self.agent_live or self.waiting_failures
        if self.failure is None or has_more_to_decide:
            return False
        is_dealt_with = self.state == "restored" or (self.state == "escalated" and self.reverted_since_failure)
        return is_dealt_with and not self.journal.anything_in_effect and not self.journal.open_actions

    @property
    def failure_is_settled(self) -> bool:
        """Whether the failure waits for nobody. It stays in the status, so that a retry can still follow."""
        return self.is_rolled_back and not self.waits_after_rollback

    @property
    def not_redone(self) -> list[Action]:
        """The actions that a redo has failed to bring back. They stay reverted, so they are no open items."""
        if not self.redoable:
            return []
        latest = self.redoable[-1].number
        return [a for a in self.journal.actions if a.problem and a.status == "reverted" and a.reverted_by == latest]

    @property
    def needs_person(self) -> bool:
        if self.closed or self.follow_up or self.state in ("undoing", "restoring"):
            return False
        if self.awaiting_approval or self.failing:
            return True
        if self.waits_for_person or self.state == "retrying":
            return self.waits_for_person
        if self.state == "taken-over" or self.agent == "held" or self.unhandled:
            return True
        if self.failure_is_settled:
            return False
        if self.over and self.setup.raises_failures:
            return bool(self.journal.open_actions)
        has_ended_clean = self.over and not self.journal.anything_in_effect
        return not has_ended_clean and bool(self.open_items)

    def emit(self, at: str, actor: Actor, type: str, payload: Json, outcome_of: str | None = None) -> str:
        """Add one of the run's own events, as opposed to the state machine's, and return its id."""
        self.run_events += 1
        run_id = self.setup.run_id
        id = f"{run_id}:run:{self.run_events}"
        self._add(id, actor, type, at, payload, outcome_of)
        return id

    def record(self, event: Event) -> None:
        self._add(event.id, event.actor, event.type, event.at, event.payload, event.correlation_id)

    def _add(self, id: str, actor: Actor, type: str, at: str, payload: Json, outcome_of: str | None) -> None:
        since = next((each.at for each in reversed(self.events) if each.id == outcome_of), None) if outcome_of else None
        fields = {"id": id, "run_id": self.setup.run_id, "actor": actor, "type": type, "at": at, "payload": payload}
        event = RunEvent.model_validate({**fields, "correlation_id": outcome_of, "state": self.state, "since": since})
        if "actionId" in payload and "tool" not in payload and (action := self.journal.find(payload["actionId"])):
            event.tool = action.tool
        self.events.append(event)
        reverts_unasked = event.actor == "system" and "recovery" in event.payload and not event.correlation_id
        if event.type == names.FAILED or reverts_unasked:
            self.untold = event.id
        if event.type == names.FAILED:
            self.reverted_since_failure = False

    def progress(self, at: str, actor: Actor, kind: str, payload: Json, outcome_of: str | None = None) -> str:
        return self.emit(at, actor, names.PROGRESS, {"kind": kind, **payload}, outcome_of)

    def announce(self, at: str, parsed: ParsedRequest, payload: Json | None = None) -> str:
        """Add the request event of a command that the state machine does not have."""
        fields = {"phase": "requested", **(payload or {}), **parsed.request.signature()}
        return self.progress(at, parsed.actor, parsed.command, fields)

    def notice(self, text: str, replaces: str | None = None) -> None:
        self.notices = [each for each in self.notices if each != replaces]
        if text not in self.notices:
            self.notices = [*self.notices, text][-NOTICES_KEPT:]

    def give_up_redo(self, action: Action) -> None:
        """Take an action out of what a redo of its revert would return."""
        for past in self.redoable:
            past.left -= past.number == action.reverted_by
        under_way = self.work and self.work.revert
        self.redoable = [past for past in self.redoable if past.left or past.number == under_way]
        action.reverted_by = None

    def start_work(self, parsed: ParsedRequest, at: str) -> ActiveRequest:
        if parsed.actor == "human" and parsed.command in _SETS_AGENT_GOING:
            self.was_revived = False
        self.work = ActiveRequest(
            command=parsed.command, request=parsed.request, actor=parsed.actor, scope=parsed.scope, since=at
        )
        self.work.old_rules = parsed.old_rules
        return self.work
