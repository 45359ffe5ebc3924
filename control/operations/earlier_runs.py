"""Finding a folder's earlier runs that still have changes in effect.

A checkpoint after a run starts a new one, which must not hide them.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.client.local import LocalOperator
from takeback.control.operations.session import Session

if TYPE_CHECKING:  # `status` imports this module, and is quicker without the models.
    from takeback.contract.model.state import RunState

RUNS_CONSIDERED = 50


async def open_status(operator: LocalOperator, run_id: str) -> Json:
    """Return a run's status, which is empty if the run is closed or gone."""
    with suppress(TakebackError):
        status = await operator.status(run_id)
        return {} if status["closed"] else status
    return {}


async def with_changes(session: Session, operator: LocalOperator) -> Json | None:
    """Return the status of the newest earlier run that has something in effect."""
    for run in islice(session.runs_here(), 1, RUNS_CONSIDERED):
        status = {} if run.is_superseded else await open_status(operator, run.spec.run_id)
        if status.get("attached"):  # Its newest edits are in no action yet.
            with suppress(TakebackError):
                state = await _whole_state(session, operator, run.spec.run_id)
                status["anythingInEffect"] = state.journal.anything_in_effect
        if status.get("anythingInEffect"):
            await operator.check_unmoved(run)
            return status
    return None


async def hint(session: Session, operator: LocalOperator, given: str | None, depth: int = 1) -> str:
    """Return a hint about an earlier run, for a command that named none.

    There is one only if a checkpoint began one of the `depth` newest runs right after another.
    """
    runs = islice(session.runs_here(), depth + 1) if given is None else ()
    for later, earlier in pairwise(runs):
        began_at_a_checkpoint = later.attached and later.log.state().hooked is None
        if began_at_a_checkpoint and not earlier.is_superseded:
            status = await open_status(operator, earlier.spec.run_id)
            return _pointer_to(status) if status.get("anythingInEffect") else ""
    return ""


async def mention(session: Session, operator: LocalOperator, given: str | None) -> None:
    """Print the `hint`, if there is one."""
    if not session.screen.as_json and (text := await hint(session, operator, given)):
        session.screen.note(text)


async def hint_for_refusal(session: Session, operator: LocalOperator) -> str:
    """Return a hint about an earlier run, for a revert that named no run and found nothing in the newest."""
    with suppress(TakebackError):
        if status := await with_changes(session, operator):
            return _pointer_to(status)
    return ""


def _pointer_to(status: Json) -> str:
    id = status["runId"]
    return f"An earlier run here, {id} ({status['label']}), has changes in effect. Reach it with --run {id}."


async def runs_back_to(session: Session, operator: LocalOperator, to: str) -> list[str]:
    """Return the runs that a rollback to an earlier run's checkpoint reverts, newest first.

    The last has the checkpoint.

    Empty where the newest run is meant, or no run has it.
    """
    from takeback.contract.model.journal import checkpoint_number
    from takeback.contract.model.state import RunState

    runs = list(islice(session.runs_here(), 2))
    if len(runs) < 2 or _has(RunState.model_validate(await operator.state(runs[0].spec.run_id)), to):
        return []  # That needed no look at the store.
    newer: list[RunState] = []
    is_start = to == names.START_CHECKPOINT
    async for state in _states(session, operator):
        if newer and is_start and not _is_hidden_by(state, newer[-1]):
            break
        # Ids such as c2 mean something only within the newest run.
        if _has(state, to) and not (newer and checkpoint_number(to)):
            return _ids(newer, state, to)
        newer.append(state)
    return _ids(newer[:-1], newer[-1], to) if newer and is_start else []


def _has(state: "RunState", name: str) -> bool:
    """Whether a run has a checkpoint of that name.

    A run that began at `checkpoint LABEL` knows its first checkpoint by that label, rather than as `start`.
    """
    found = state.journal.checkpoint(name)
    return found is not None and (found.label == name or found.origin != "start" or state.setup.kind != "attached")


def _is_hidden_by(earlier: "RunState", later: "RunState") -> bool:
    """Whether the earlier run had changes in effect when the later one began."""
    was_reverted_since = any(past.at > later.journal.checkpoints[0].at for past in earlier.redoable)
    return not earlier.closed and (earlier.journal.anything_in_effect or was_reverted_since)


def _ids(newer: list["RunState"], last: "RunState", to: str) -> list[str]:
    between = [state for state in newer if state.journal.anything_in_effect or state.agent_live]
    if closed := next((state.setup.run_id for state in between if state.closed), None):
        id = last.setup.run_id
        reason = (
            f"{to} is a checkpoint of run {id}. The later run {closed} is closed, so its changes cannot be undone. "
            f"To take back only the changes of {id}, add --run {id}."
        )
        raise TakebackError("closed", reason)
    return [state.setup.run_id for state in (*between, last)] if newer else []


async def _states(session: Session, operator: LocalOperator) -> AsyncIterator["RunState"]:
    """Yield the states of this folder's runs, newest first, as far as they can be had here.

    A conversation that went on after another run comes once.
    """
    for run in {run.key: run for run in islice(session.runs_here(), RUNS_CONSIDERED)}.values():
        if run.is_superseded:
            return
        try:
            state = await _whole_state(session, operator, run.spec.run_id)
        except TakebackError:
            return
        yield state


async def _whole_state(session: Session, operator: LocalOperator, run_id: str) -> "RunState":
    async with session.preview_run(operator, run_id) as preview_run:
        if preview_run.state.setup.attached and not preview_run.state.closed:
            preview_run.catch_up()
        preview_run.load_archive()
    return preview_run.state
