"""One episode of trouble, as a pure state machine.

A person asks; the system does the work, then confirms what really happened. `reduce` returns a new
machine, and an input that is not allowed returns the one that it was given.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import Field

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Actor, Event, Failure, Model, State
from takeback.contract.policy.settings import DEFAULT_MAX_RETRIES


class MachineCheckpoint(Model):
    id: str
    label: str


class MachineAction(Model):
    id: str
    label: str
    reversible: bool


class PendingRevert(Model):
    kind: Literal["undo", "restore"]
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
    """How many events came before those in `events`: numbers go on across a run's episodes."""

    def in_effect(self) -> list[MachineAction]:
        reverted = set(self.reverted)
        return [action for action in self.actions if action.id not in reverted]

    def revertible(self) -> list[str]:
        """Newest first."""
        failed = set(self.revert_failed)
        return [a.id for a in reversed(self.in_effect()) if a.reversible and a.id not in failed]

    def open_items(self) -> list[str]:
        failed = set(self.revert_failed)
        left = [a.id for a in self.in_effect() if a.id in failed or (self.restored and not a.reversible)]
        return [names.FAILURE_ITEM, *left] if self.failure else left


def start(options: MachineOptions | Mapping[str, Any]) -> Machine:
    """A machine that is `escalated` when given a failure, else `acted`."""
    given = MachineOptions.model_validate(_without_nulls(options))
    return Machine(**dict(given), state="escalated" if given.failure else "acted")


def reduce(machine: Machine, input: MachineInput | Mapping[str, Any]) -> Machine:
    """The machine after one input."""
    given = MachineInput.model_validate(_without_nulls(input))
    states, transition = _TRANSITIONS.get(given.type, ((), _refuse))
    if machine.state not in states:
        return machine
    draft = machine.model_copy()  # Shallow: transitions replace fields, and never change one in place.
    return draft if transition(draft, given) else machine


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


def _refuse(machine: Machine, input: MachineInput) -> bool:
    return False


def _request_revert(machine: Machine, at: str, kind: Literal["undo", "restore"], ids: list[str]) -> None:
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
    _request_revert(machine, input.at, "undo", newest)
    return True


def _restore(machine: Machine, input: MachineInput) -> bool:
    ids = machine.revertible()
    _request_revert(machine, input.at, "restore", ids)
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
    machine.state, machine.failure, machine.attempts, machine.handled = "escalated", input.failure, 0, []
    _emit(machine, input.at, "agent", names.FAILED, _failure_payload(input.failure))
    return True


def _retry(machine: Machine, input: MachineInput) -> bool:
    failure = machine.failure
    if failure is None or failure.retry != "safe" or machine.attempts >= machine.max_retries:
        return False
    machine.state, machine.attempts = "retrying", machine.attempts + 1
    payload = {"phase": "requested", "actionId": failure.action_id, "attempt": machine.attempts}
    _emit(machine, input.at, "human", names.RETRIED, payload)
    return True


def _retry_result(machine: Machine, input: MachineInput) -> bool:
    failure = machine.failure
    if failure is None:
        return False
    if input.result.ok:
        machine.state, machine.failure = "acted", None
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
    machine.state, machine.failure = "escalated", failure
    payload = {**_failure_payload(failure), "attempt": machine.attempts}
    _emit(machine, input.at, "agent", names.FAILED, payload, outcome=True)
    return True


def _take_over(machine: Machine, input: MachineInput) -> bool:
    if not machine.open_items():
        return False
    pause(machine, input.at)
    return True


def pause(machine: Machine, at: str) -> None:
    """Enter `taken-over` with no questions asked: a run may also be taken over while it is healthy."""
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


_TRANSITIONS: dict[str, tuple[tuple[State, ...], Callable[[Machine, MachineInput], bool]]] = {
    "UNDO": (("acted", "escalated"), _undo),
    "RESTORE": (("acted", "escalated"), _restore),
    "CONFIRM": (("undoing", "restoring"), _confirm),
    "FAIL": (("acted",), _fail),
    "RETRY": (("escalated", "restored"), _retry),
    "RETRY_RESULT": (("retrying",), _retry_result),
    "TAKE_OVER": (("escalated", "restored"), _take_over),
    "HANDLE": (("taken-over",), _handle),
    "HAND_BACK": (("taken-over",), _hand_back),
}
