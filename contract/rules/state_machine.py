"""The contract's state machine: one failure and its recovery, as pure functions. `TRANSITIONS` is its table.

A person asks; the system does the work, then confirms what really happened. `reduce` returns a new `Machine`, and an
input that is not allowed returns the one that it was given. A run uses this only through `transitions`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Actor, Event, Failure, Model, State
from takeback.contract.policy.settings import DEFAULT_MAX_RETRIES

RevertKind = Literal["undo", "restore"]
"""The contract's word for a rollback is `restore`."""


class MachineCheckpoint(Model):
    id: str
    label: str


class MachineAction(Model):
    id: str
    label: str
    reversible: bool


class PendingRevert(Model):
    kind: RevertKind
    action_ids: list[str]
    back: State


class MachineResult(Model):
    reverted: list[str] = Field(default_factory=list)
    ok: bool = False
    message: str | None = None


class MachineInput(Model):
    type: str
    at: str = ""
    failure: Failure | None = None
    result: MachineResult = Field(default_factory=MachineResult)
    id: str | None = None
    handled: bool = True


class MachineOptions(Model):
    run_id: str
    checkpoint: MachineCheckpoint
    actions: list[MachineAction] = Field(default_factory=list)
    failure: Failure | None = None
    max_retries: int = DEFAULT_MAX_RETRIES


class Machine(MachineOptions):
    state: State
    reverted: list[str] = Field(default_factory=list)
    revert_failed: list[str] = Field(default_factory=list)
    restored: bool = False
    pending: PendingRevert | None = None
    attempts: int = 0
    handled: list[str] = Field(default_factory=list)
    events: list[Event] = Field(default_factory=list)
    earlier_events: int = Field(default=0, exclude=True)
    """How many events came before those in `events`: numbers go on from one of a run's recoveries to the next."""

    def in_effect(self) -> list[MachineAction]:
        reverted = set(self.reverted)
        return [action for action in self.actions if action.id not in reverted]

    def revertible(self) -> list[str]:
        """The ids of the actions that can still be reverted, newest first."""
        failed = set(self.revert_failed)
        return [a.id for a in reversed(self.in_effect()) if a.reversible and a.id not in failed]

    def open_items(self) -> list[str]:
        failed = set(self.revert_failed)
        left = [a.id for a in self.in_effect() if a.id in failed or (self.restored and not a.reversible)]
        return [names.FAILURE_ITEM, *left] if self.failure else left


def start(options: MachineOptions | Mapping[str, Any]) -> Machine:
    """Make a state machine. It is `escalated` when given a failure, else `acted`."""
    given = MachineOptions.model_validate(_without_nulls(options))
    return Machine(**dict(given), state="escalated" if given.failure else "acted")


def reduce(machine: Machine, input: MachineInput | Mapping[str, Any]) -> Machine:
    """Return the state machine as it is after one input."""
    given = MachineInput.model_validate(_without_nulls(input))
    transition = TRANSITIONS.get(given.type)
    if transition is None or machine.state not in transition.leads:
        return machine
    draft = machine.model_copy()  # Shallow: transitions replace fields, and never change one in place.
    return draft if transition.apply(draft, given) else machine


def _without_nulls(value: Model | Mapping[str, Any]) -> Model | Json:
    return value if isinstance(value, Model) else {k: v for k, v in value.items() if v is not None}


def _emit(machine: Machine, at: str, actor: Actor, type: str, payload: Json, outcome: bool = False) -> None:
    # Nothing is emitted between a request and its outcome, so the request is the event before.
    previous = machine.earlier_events + len(machine.events)
    event = Event(
        id=f"{machine.run_id}:recovery:{previous + 1}",
        run_id=machine.run_id,
        actor=actor,
        type=type,
        at=at,
        payload=payload,
        correlation_id=f"{machine.run_id}:recovery:{previous}" if outcome else None,
    )
    machine.events = [*machine.events, event]


def request_revert(machine: Machine, at: str, kind: RevertKind, ids: list[str]) -> None:
    """Enter `undoing` or `restoring` with no checks: a run chooses the actions by its own rules."""
    machine.pending = PendingRevert(kind=kind, action_ids=ids, back=machine.state)
    machine.state = "undoing" if kind == "undo" else "restoring"
    payload = {
        "recovery": kind,
        "phase": "requested",
        "checkpointId": machine.checkpoint.id,
        "actionIds": ids,
    }
    _emit(machine, at, "human", names.PROGRESS, payload)


def _undo(machine: Machine, input: MachineInput) -> bool:
    newest = [action.id for action in machine.in_effect()[-1:]]
    if not newest or newest != machine.revertible()[:1]:
        return False
    request_revert(machine, input.at, "undo", newest)
    return True


def _restore(machine: Machine, input: MachineInput) -> bool:
    ids = machine.revertible()
    request_revert(machine, input.at, "restore", ids)
    return True if ids else _confirm(machine, input)


def _confirm(machine: Machine, input: MachineInput) -> bool:
    pending = machine.pending
    if pending is None:
        return False
    listed = set(input.result.reverted)
    reverted = [id for id in pending.action_ids if id in listed]
    failed = [id for id in pending.action_ids if id not in listed]
    machine.reverted = [*machine.reverted, *reverted]
    machine.revert_failed = [*machine.revert_failed, *failed]
    machine.restored = machine.restored or pending.kind == "restore"
    machine.state = pending.back if pending.kind == "undo" else "restored"
    machine.pending = None
    payload = {"recovery": pending.kind, "phase": "confirmed", "checkpointId": machine.checkpoint.id}
    payload_lists = {"reverted": reverted, "failed": failed}
    _emit(machine, input.at, "system", names.PROGRESS, {**payload, **payload_lists}, outcome=True)
    return True


def _failure_payload(failure: Failure) -> Json:
    return {"actionId": failure.action_id, "message": failure.message, "retry": failure.retry}


def _fail(machine: Machine, input: MachineInput) -> bool:
    if input.failure is None:
        return False
    machine.state = "escalated"
    machine.failure = input.failure
    machine.attempts = 0
    machine.handled = []
    _emit(machine, input.at, "agent", names.FAILED, _failure_payload(input.failure))
    return True


def _retry(machine: Machine, input: MachineInput) -> bool:
    failure = machine.failure
    if failure is None or failure.retry != "safe" or machine.attempts >= machine.max_retries:
        return False
    machine.state = "retrying"
    machine.attempts += 1
    payload = {"phase": "requested", "actionId": failure.action_id, "attempt": machine.attempts}
    _emit(machine, input.at, "human", names.RETRIED, payload)
    return True


def _retry_result(machine: Machine, input: MachineInput) -> bool:
    failure = machine.failure
    if failure is None:
        return False
    if input.result.ok:
        machine.state = "acted"
        machine.failure = None
        payload = {
            "phase": "confirmed",
            "actionId": failure.action_id,
            "attempt": machine.attempts,
            "ok": True,
        }
        _emit(machine, input.at, "system", names.RETRIED, payload, outcome=True)
        return True
    if input.result.message is not None:
        failure = failure.model_copy(update={"message": input.result.message})
    machine.state = "escalated"
    machine.failure = failure
    payload = {**_failure_payload(failure), "attempt": machine.attempts}
    _emit(machine, input.at, "agent", names.FAILED, payload, outcome=True)
    return True


def _take_over(machine: Machine, input: MachineInput) -> bool:
    if not machine.open_items():
        return False
    pause(machine, input.at)
    return True


def pause(machine: Machine, at: str) -> None:
    """Enter `taken-over` with no checks: a run may also be taken over while it is healthy."""
    machine.state = "taken-over"
    _emit(machine, at, "human", names.PAUSED, {"takeover": True, "open": machine.open_items()})


def _handle(machine: Machine, input: MachineInput) -> bool:
    if input.id is None or input.id not in machine.open_items():
        return False
    others = [id for id in machine.handled if id != input.id]
    if not input.handled:
        machine.handled = others
    elif input.id not in machine.handled:
        machine.handled = [*others, input.id]
    return True


def _hand_back(machine: Machine, input: MachineInput) -> bool:
    items = machine.open_items()
    if not set(items) <= set(machine.handled):
        return False
    machine.state = "handed-back"
    checkpoint_id = machine.checkpoint.id if machine.restored else None
    payload = {"handBack": True, "fromCheckpointId": checkpoint_id, "handled": items}
    _emit(machine, input.at, "human", names.RESUMED, payload)
    return True


@dataclass(frozen=True)
class MachineTransition:
    leads: Mapping[State, tuple[State, ...]]
    """The states in which the input is allowed, each with those that it can lead to."""
    apply: Callable[[Machine, MachineInput], bool]
    """Changes a draft of the state machine, or returns False to refuse the input."""
    when: str
    """For the docs."""


TRANSITIONS = {
    "UNDO": MachineTransition(
        {"acted": ("undoing",), "escalated": ("undoing",)},
        _undo,
        "An undo is asked for, and the newest action in effect can be reverted.",
    ),
    "RESTORE": MachineTransition(
        {"acted": ("restoring",), "escalated": ("restoring",)},
        _restore,
        "A rollback is asked for. With nothing to revert, CONFIRM follows at once.",
    ),
    "CONFIRM": MachineTransition(
        {"undoing": ("acted", "escalated"), "restoring": ("restored",)},
        _confirm,
        "The revert has ended. An undo returns to the state that it came from.",
    ),
    "FAIL": MachineTransition({"acted": ("escalated",)}, _fail, "The agent or a step has failed."),
    "RETRY": MachineTransition(
        {"escalated": ("retrying",), "restored": ("retrying",)},
        _retry,
        "A retry is asked for, the failure is `safe`, and attempts are left.",
    ),
    "RETRY_RESULT": MachineTransition(
        {"retrying": ("acted", "escalated")}, _retry_result, "The retry has succeeded, or has failed."
    ),
    "TAKE_OVER": MachineTransition(
        {"escalated": ("taken-over",), "restored": ("taken-over",)},
        _take_over,
        "A person takes over, and an item is open.",
    ),
    "HANDLE": MachineTransition({"taken-over": ("taken-over",)}, _handle, "A person ticks or unticks an open item."),
    "HAND_BACK": MachineTransition(
        {"taken-over": ("handed-back",)}, _hand_back, "A person hands back, and every open item is ticked."
    ),
}
