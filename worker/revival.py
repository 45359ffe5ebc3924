"""Starting a run's workflow again, when Temporal has terminated or lost it and the store says that the run is open."""

import base64
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.store.home import Home
from takeback.store.maintenance.owners import RUNS, BlobOwner, names_in
from takeback.store.runs import saved_state
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import KEY, StoredRun, newest_called
from takeback.worker.embedded.services import Services
from takeback.worker.run_start import start_run_workflow

STILL_RUNNING = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_RUNNING = f"WorkflowType = '{names.RUN_WORKFLOW}' AND ExecutionStatus = 'Running'"


async def revive(client: Client, services: Services, run_id: str) -> StoredRun | None:
    """Start the workflow of this home's run if it has none. Returns the run if it now has one.

    Temporal lets one workflow of an id run at a time, so any number of processes may try at once.
    """
    run = newest_called(services.home, run_id)
    if run is None or not run.folder.exists() or run.unstarted.exists():
        return None
    last = await describe(client, run_id)
    is_closed = closed_at(run.folder) is not None
    was_reset = await _end_if_reset(client, run, last)
    if last and is_closed and not was_reset:
        return None
    if last and last.status in STILL_RUNNING and not was_reset:
        return run
    # That a cluster does not know a run may only mean that it is another cluster's.
    saved = saved_state.read(run.folder) if services.target.embedded else None
    has_completed = last is not None and last.status == WorkflowExecutionStatus.COMPLETED
    if has_completed and (saved is None or saved_state.is_closed(saved)):
        return None
    queue = run.home.task_queue
    if saved is None and last:
        saved = await ask_for_state(client, last, run)
        queue = last.task_queue
    if saved is None or (is_closed and not saved_state.is_closed(saved)):
        return None
    with suppress(WorkflowAlreadyStartedError):
        await start_run_workflow(client, _start_from(saved), queue, replaces=last.run_id if last else None)
    return run


async def _end_if_reset(client: Client, run: StoredRun, last: WorkflowExecutionDescription | None) -> bool:
    execution = saved_state.reset_execution(run.folder)
    if execution is None:
        return False
    try:
        handle = client.get_workflow_handle(run.spec.run_id, run_id=execution)
        await handle.terminate(reason="It was reset, and has forgotten requests.", rpc_timeout=CALL_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # Another process has done it.
            raise
    saved_state.forget_reset(run.folder)
    return last is not None and last.run_id == execution


async def revive_all(client: Client, services: Services) -> list[str]:
    """Revive the embedded server's open runs that it does not list as running, or has reset. Returns their ids."""
    if not services.target.embedded:
        return []
    with_state = [owner for owner in not_closed(services.home) if saved_state.exists(owner.folder)]
    expected = {run_id for owner in with_state if (run_id := owner.run_id)}
    if expected:
        expected -= {each.id async for each in client.list_workflows(_RUNNING, rpc_timeout=CALL_TIMEOUT)}
    expected |= {owner.run_id for owner in with_state if owner.run_id and saved_state.reset_execution(owner.folder)}
    return [run_id for run_id in sorted(expected) if await revive(client, services, run_id)]


def not_closed(home: Home) -> Iterator[BlobOwner]:
    """The runs that the store has not marked as closed."""
    keys = (name for name in names_in(home.path / "store" / RUNS) if re.fullmatch(KEY, name))
    runs = (BlobOwner(home, RUNS, key) for key in keys)
    return (owner for owner in runs if closed_at(owner.folder) is None)


async def describe(client: Client, run_id: str) -> WorkflowExecutionDescription | None:
    """The newest workflow with a run's id, if Temporal has one."""
    try:
        return await client.get_workflow_handle(run_id).describe(rpc_timeout=CALL_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def ask_for_state(client: Client, found: WorkflowExecutionDescription, run: StoredRun) -> Json | None:
    """Query a workflow, also a terminated one, for its `SavedRun`. None unless it is this run's, on this machine."""
    if found.workflow_type != names.RUN_WORKFLOW:
        return None
    handle = client.get_workflow_handle(found.id, run_id=found.run_id)
    packed = await handle.query(names.SAVED_RUN_QUERY, rpc_timeout=CALL_TIMEOUT)
    saved: Json = json.loads(zlib.decompress(base64.b64decode(packed)))
    state = saved["state"]
    # `whereabouts` is the stored name for where the run's machine is, and whether it answers.
    placed = state["setup"]["placed"]
    place = placed and (state["whereabouts"]["movedTo"] or placed["place"])
    is_here = not place or place["id"] == run.home.id
    return saved if is_here and state["setup"]["key"] == run.key else None


def _start_from(saved: Json) -> Json:
    """The workflow's input. A long run's state fits in a payload only when it is packed."""
    if "state" not in saved:
        return {"setup": saved["setup"], "revived": None}
    packed = base64.b64encode(zlib.compress(json.dumps(saved).encode())).decode()
    return {"setup": saved["state"]["setup"], "revived": packed}
