"""Between the run and the machine.

The run keeps no machine. For each input it sets one up from its own state, and takes back the
state and the events. Setting one up in a state that the last did not end in starts a new episode.
"""

from collections.abc import Iterable

from takeback.contract.model.base import FailureStart, RunFailure, State
from takeback.contract.model.journal import Action, Checkpoint
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.state_machine import (
    Machine,
    MachineAction,
    MachineCheckpoint,
    MachineInput,
    MachineResult,
    reduce,
)


def machine_of(
    run: RunState,
    state: State | None = None,
    actions: Iterable[Action] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Machine:
    """With no `actions`, the machine knows the stuck ones, which are its open items."""
    stuck = run.journal.open_actions if actions is None else []
    at = checkpoint or run.journal.base_checkpoint
    return Machine(
        state=state or run.state,
        run_id=run.setup.run_id,
        checkpoint=MachineCheckpoint(id=at.id, label=at.label),
        actions=[MachineAction(id=a.id, label=a.label, reversible=a.reversible) for a in actions or stuck],
        revert_failed=[action.id for action in stuck],
        failure=run.failure,
        restored=run.restored,
        attempts=run.attempts,
        max_retries=run.setup.recovery.max_retries,
        handled=run.handled,
        earlier_events=run.recovery_events,
    )


def adopt(run: RunState, machine: Machine, ask: ParsedRequest | None = None) -> str | None:
    """Take over a machine's state and events. The first event is signed by `ask`, and its id returned."""
    run.state, run.restored = machine.state, machine.restored
    run.attempts, run.handled = machine.attempts, machine.handled
    if not machine.events:
        return None
    if ask:
        machine.events[0].actor = ask.actor
        machine.events[0].payload.update(ask.request.signature())
    for event in machine.events:
        run.record(event)
    run.recovery_events += len(machine.events)
    return machine.events[0].id


def resting_state(run: RunState) -> State:
    """The state in which a new episode starts."""
    return "escalated" if run.failure else "acted"


def go_on(run: RunState) -> None:
    """The agent acts again, so what was restored or handed back is past."""
    if run.state in ("restored", "handed-back") and not run.failure:
        run.state, run.restored = "acted", False


def fail(run: RunState, failure: RunFailure, at: str) -> None:
    go_on(run)
    adopt(run, reduce(machine_of(run, "acted"), MachineInput(type="FAIL", at=at, failure=failure)))
    run.failure = _opened(run, failure)


def _opened(run: RunState, failure: RunFailure) -> RunFailure:
    event = run.events[-1]
    event.error = failure.error or failure.cause
    opening = FailureStart(event_id=event.id, at=event.at, phase=failure.phase, exit_code=run.exit_code)
    return failure.model_copy(update={"opening": opening})


def settle_retry(run: RunState, failure: RunFailure | None, at: str) -> None:
    """End a retry, with its new failure or none. That failure has its own safety."""
    run.failure = failure or run.failure
    machine = reduce(machine_of(run), MachineInput(type="RETRY_RESULT", at=at, result=MachineResult(ok=not failure)))
    if run.retry_event:
        machine.events[0].correlation_id, run.retry_event = run.retry_event, None
    adopt(run, machine)
    run.failure = failure and _opened(run, failure)


def interrupt_retry(run: RunState, by: str, at: str) -> None:
    if run.state == "retrying" and run.failure:
        message = f"The retry was interrupted by {by}."
        settle_retry(run, run.failure.model_copy(update={"message": message, "cause": "interrupted"}), at)
