"""Every change of a run's state. No other module assigns `RunState.state`.

Two tables say which changes there are:

- `state_machine.TRANSITIONS` is the contract. It covers one failure and its recovery.
- `RUN_TRANSITIONS`, below, is what a run adds, so that it can recover again and again and has no dead end.

A run keeps no `Machine`. For each input it sets one up from its own state, and takes back the new state and the events.

Histories replay through this module, so a change to it needs a patch. `docs/state_diagram.py` draws both tables, and a
test checks that random runs make no transition that is in neither.
"""

from dataclasses import dataclass
from typing import get_args

from takeback.contract.json_type import Json
from takeback.contract.model.base import FailureStart, RunFailure, State
from takeback.contract.model.journal import Checkpoint
from takeback.contract.model.placement import StateBeforeLoss
from takeback.contract.model.state import ActiveRequest, ParsedRequest, RunState
from takeback.contract.rules import state_machine
from takeback.contract.rules.state_machine import (
    Machine,
    MachineAction,
    MachineCheckpoint,
    MachineInput,
    MachineResult,
    PendingRevert,
    RevertKind,
)

ANY_STATE: tuple[State, ...] = get_args(State)


@dataclass(frozen=True)
class RunTransition:
    """A change from any of `sources` to one of `targets`. Its `name` and `when` are shown in the docs."""

    name: str
    sources: tuple[State, ...]
    targets: tuple[State, ...]
    when: str


# These four give the state machine an input in a state that its own table does not allow, and have its events.
UNDO_AGAIN = RunTransition(
    name="undo",
    sources=("restored", "handed-back", "retrying"),
    targets=("undoing",),
    when="An undo follows an earlier recovery, or the agent asks for one during a retry.",
)
ROLL_BACK_AGAIN = RunTransition(
    name="rollback",
    sources=("restored", "handed-back", "retrying"),
    targets=("restoring",),
    when="A rollback follows an earlier recovery, or the agent asks for one during a retry.",
)
TAKE_OVER_HEALTHY = RunTransition(
    name="takeover",
    sources=("acted", "handed-back"),
    targets=("taken-over",),
    when="A person takes over although nothing has failed.",
)
LOSE_MACHINE = RunTransition(
    name="machine away",
    sources=("restored", "retrying"),
    targets=("escalated",),
    when="The run's machine stops answering while an earlier failure is open.",
)

# The others are the run's alone. Each has a function below, which does nothing in any other state than its sources.
GO_ON = RunTransition(
    name="agent goes on",
    sources=("restored", "handed-back"),
    targets=("acted",),
    when="No failure is open, and the agent acts, is resumed or ends.",
)
CONTINUE_RETRY = RunTransition(
    name="retry goes on",
    sources=("escalated", "restored"),
    targets=("retrying",),
    when="A revert that the agent asked for during a retry has ended.",
)
REDO_ROLLBACK = RunTransition(
    name="redo",
    sources=("restored",),
    targets=("acted", "escalated"),
    when="A redo has applied an action again.",
)
CANCEL_TAKEOVER = RunTransition(
    name="cancel",
    sources=("taken-over",),
    targets=("acted", "escalated"),
    when="A person cancels instead of handing back.",
)
REGAIN_MACHINE = RunTransition(
    name="machine back",
    sources=("escalated",),
    targets=("acted", "restored", "retrying", "handed-back"),
    when="A machine answers for the run again. The run returns to the state that it had before.",
)
WITHDRAW_FAILURE = RunTransition(
    name="failure withdrawn",
    sources=("escalated",),
    targets=("acted",),
    when="A workflow's code no longer waits for its failed step.",
)
DROP_FAILURES = RunTransition(
    name="workflow cancelled or failed",
    sources=ANY_STATE,
    targets=("acted",),
    when="Temporal cancels a workflow, or its code fails. Its steps' failures are dropped, and its own may follow.",
)
ABANDON_REVERT = RunTransition(
    name="workflow terminated",
    sources=ANY_STATE,
    targets=("acted", "escalated"),
    when="A workflow is terminated or times out during a revert.",
)

RUN_TRANSITIONS = {
    "Every run": (
        UNDO_AGAIN,
        ROLL_BACK_AGAIN,
        TAKE_OVER_HEALTHY,
        GO_ON,
        CONTINUE_RETRY,
        REDO_ROLLBACK,
        CANCEL_TAKEOVER,
    ),
    "A run whose machine is away": (LOSE_MACHINE, REGAIN_MACHINE),
    "A workflow of yours": (WITHDRAW_FAILURE, DROP_FAILURES, ABANDON_REVERT),
}


def resting_state(run: RunState) -> State:
    """The state of a run in which no recovery is under way."""
    return "escalated" if run.failure else "acted"


# Failures and retries.


def fail(run: RunState, failure: RunFailure, at: str) -> None:
    """Open a failure: FAIL, or `LOSE_MACHINE` if it takes the place of an open one."""
    go_on(run)
    _apply(run, _machine_of(run, "acted"), MachineInput(type="FAIL", at=at, failure=failure))
    run.failure = _with_start(run, failure)


def retry(run: RunState, parsed: ParsedRequest, at: str) -> str | None:
    """Start a retry, and return its event's id. A forced or a fresh one is let past the limit."""
    assert run.failure
    machine = _machine_of(run)
    if parsed.request.force:
        machine.failure = run.failure.model_copy(update={"retry": "safe"})
    if parsed.request.force or parsed.request.fresh:
        machine.max_retries = run.attempts + 1
    return _apply(run, machine, MachineInput(type="RETRY", at=at), parsed)


def remember_retry(run: RunState) -> None:
    """Keep the id of the running retry's event, because other events are about to come between it and its outcome."""
    run.retry_event = run.retry_event or f"{run.setup.run_id}:recovery:{run.recovery_events}"


def settle_retry(run: RunState, failure: RunFailure | None, at: str) -> None:
    """End a retry, with its new failure or none. That failure has its own safety."""
    run.failure = failure or run.failure
    result = MachineInput(type="RETRY_RESULT", at=at, result=MachineResult(ok=not failure))
    machine = state_machine.reduce(_machine_of(run), result)
    if run.retry_event:
        machine.events[0].correlation_id = run.retry_event
        run.retry_event = None
    _adopt(run, machine)
    run.failure = failure and _with_start(run, failure)


def interrupt_retry(run: RunState, by: str, at: str) -> None:
    """End a running retry as failed."""
    if run.state == "retrying" and run.failure:
        message = f"The retry was interrupted by {by}."
        settle_retry(run, run.failure.model_copy(update={"message": message, "cause": "interrupted"}), at)


def continue_retry(run: RunState) -> None:
    _follow(run, CONTINUE_RETRY)
    run.restored = False


def go_on(run: RunState) -> None:
    """Leave a finished rollback or hand-back behind, because the agent acts again."""
    if not run.failure and _follow(run, GO_ON):
        run.restored = False


def _with_start(run: RunState, failure: RunFailure) -> RunFailure:
    """Tie a failure to the event that has just announced it."""
    event = run.events[-1]
    event.error = failure.error or failure.cause
    start = FailureStart(event_id=event.id, at=event.at, phase=failure.phase, exit_code=run.exit_code)
    return failure.model_copy(update={"opening": start})


# Reverts.


def request_revert(run: RunState, work: ActiveRequest, at: str) -> str | None:
    """Start an undo or a rollback of the request's queue, and return its event's id.

    This is UNDO or RESTORE, `UNDO_AGAIN` or `ROLL_BACK_AGAIN`. The run has chosen the actions itself. Even with none it
    waits for a confirmation, because it first has to hold the agent.
    """
    machine = _machine_of(run, work.back, run.journal.by_id(work.checkpoint_id))
    state_machine.request_revert(machine, at, _revert_kind(work), list(work.queue))
    return _adopt(run, machine, work)


def confirm_revert(run: RunState, work: ActiveRequest, action_ids: list[str], totals: Json, at: str) -> None:
    """End an undo or a rollback. Those of `action_ids` that it has not reverted have failed."""
    machine = _machine_of(run, checkpoint=run.journal.by_id(work.checkpoint_id))
    machine.pending = PendingRevert(kind=_revert_kind(work), action_ids=action_ids, back=work.back)
    result = MachineInput(type="CONFIRM", at=at, result=MachineResult(reverted=work.moved))
    machine = state_machine.reduce(machine, result)
    machine.events[-1].payload.update(totals)
    _adopt(run, machine)


def redo_rollback(run: RunState) -> None:
    _follow(run, REDO_ROLLBACK, resting_state(run))
    run.restored = False


def _revert_kind(work: ActiveRequest) -> RevertKind:
    return "undo" if work.command == "undo" else "restore"


# Takeovers.


def take_over(run: RunState, work: ActiveRequest, at: str) -> str | None:
    """Enter `taken-over`, and return its event's id: TAKE_OVER, or `TAKE_OVER_HEALTHY`."""
    run.handled = []
    machine = _machine_of(run)
    state_machine.pause(machine, at)
    return _adopt(run, machine, work)


def handle(run: RunState, item: str | None, is_handled: bool) -> None:
    """Tick or untick an open item."""
    _apply(run, _machine_of(run), MachineInput(type="HANDLE", id=item, handled=is_handled))


def hand_back(run: RunState, parsed: ParsedRequest, at: str) -> str | None:
    """Enter `handed-back`, and return its event's id."""
    return _apply(run, _machine_of(run), MachineInput(type="HAND_BACK", at=at), parsed)


def cancel_takeover(run: RunState) -> None:
    if _follow(run, CANCEL_TAKEOVER, resting_state(run)):
        run.handled = []


# A machine that is away.


def lose_machine(run: RunState, failure: RunFailure, at: str) -> None:
    """Escalate because the run's machine is away, and keep how the run stood for its return."""
    if run.state == "retrying":
        remember_retry(run)
    before = StateBeforeLoss(state=run.state, failure=run.failure, attempts=run.attempts, restored=run.restored)
    run.whereabouts.aside = before
    fail(run, failure, at)


def regain_machine(run: RunState) -> None:
    """Put back what `lose_machine` has kept, if anything."""
    if before := run.whereabouts.aside:
        _follow(run, REGAIN_MACHINE, before.state)
        run.failure = before.failure
        run.attempts = before.attempts
        run.restored = before.restored
        run.whereabouts.aside = None


# A user's workflow.


def withdraw_failure(run: RunState) -> None:
    """Close the open failure with no decision. A revert that is under way then ends in `acted` too."""
    _follow(run, WITHDRAW_FAILURE)
    if run.work:
        run.work.back = "acted"


def drop_failures(run: RunState) -> None:
    _follow(run, DROP_FAILURES)
    run.failure = None
    run.waiting_failures = []
    run.attempts = 0
    run.handled = []
    run.restored = False


def abandon_revert(run: RunState, work: ActiveRequest) -> None:
    _follow(run, ABANDON_REVERT, resting_state(run))
    run.restored = run.restored and work.command != "redo"


# The two functions that assign the state, and their helpers.


def _follow(run: RunState, transition: RunTransition, target: State | None = None) -> bool:
    """Make a transition if it starts from the run's state. One with several targets needs a `target`."""
    if run.state not in transition.sources:
        return False
    run.state = target or transition.targets[0]
    return True


def _adopt(run: RunState, machine: Machine, parsed: ParsedRequest | None = None) -> str | None:
    """Copy a state machine's state and events to the run, and return the first event's id.

    That event gets the sender and the reason of `parsed`.
    """
    run.state = machine.state
    run.restored = machine.restored
    run.attempts = machine.attempts
    run.handled = machine.handled
    if not machine.events:
        return None
    if parsed:
        machine.events[0].actor = parsed.actor
        machine.events[0].payload.update(parsed.request.signature())
    for event in machine.events:
        run.record(event)
    run.recovery_events += len(machine.events)
    return machine.events[0].id


def _apply(run: RunState, machine: Machine, input: MachineInput, parsed: ParsedRequest | None = None) -> str | None:
    return _adopt(run, state_machine.reduce(machine, input), parsed)


def _machine_of(run: RunState, state: State | None = None, checkpoint: Checkpoint | None = None) -> Machine:
    """Set a state machine up from the run. Of the actions it knows only the stuck ones, which are its open items."""
    stuck = run.journal.open_actions
    checkpoint = checkpoint or run.journal.base_checkpoint
    return Machine(
        state=state or run.state,
        run_id=run.setup.run_id,
        checkpoint=MachineCheckpoint(id=checkpoint.id, label=checkpoint.label),
        actions=[MachineAction(id=each.id, label=each.label, reversible=each.reversible) for each in stuck],
        revert_failed=[action.id for action in stuck],
        failure=run.failure,
        restored=run.restored,
        attempts=run.attempts,
        max_retries=run.setup.recovery.max_retries,
        handled=run.handled,
        earlier_events=run.recovery_events,
    )
