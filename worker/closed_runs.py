"""Asking Temporal which of a home's runs have closed. No answer, or not knowing a run, proves nothing."""

import asyncio
from contextlib import suppress

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.store.home import Home
from takeback.store.maintenance.owners import OPEN, RUNS, UNKNOWN, BlobOwner, OwnerStatus, is_abandoned, owners
from takeback.store.maintenance.reachability import batched
from takeback.worker.revival import STILL_RUNNING

_AT_ONCE = 16


async def ask(client: Client, home: Home) -> dict[str, OwnerStatus]:
    """The status of each of the home's runs, by its key."""
    learned: dict[str, OwnerStatus] = {}
    try:
        for runs in batched((owner for owner in owners(home) if owner.kind == RUNS), _AT_ONCE):
            answers = await asyncio.gather(*(status_of(client, run) for run in runs))
            learned |= {run.key: answer for run, answer in zip(runs, answers, strict=True)}
    except RPCError as error:
        raise TakebackError("unreachable", clean(f"Temporal did not say which runs are open: {error}.")) from None
    return learned


async def status_of(client: Client, owner: BlobOwner) -> OwnerStatus:
    """Whether a run is open or closed, by the store and Temporal together.

    Only its own end closes a run. One that was terminated is open, since its workflow is started again.
    """
    local, run_id = owner.status(), owner.run_id
    if run_id is None or local == OPEN:
        return local
    try:
        found = await client.get_workflow_handle(run_id).describe(rpc_timeout=CALL_TIMEOUT)
        if found.status in STILL_RUNNING and local == UNKNOWN:
            return OPEN
        if found.status not in STILL_RUNNING and local != UNKNOWN:
            return local
        if await _key_of(client, found) != owner.key:  # Ids get reused, here and on other clusters.
            return local
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return _not_found(owner) if local == UNKNOWN else local
    if found.status != WorkflowExecutionStatus.COMPLETED or found.close_time is None:
        return OPEN
    return OwnerStatus("closed", found.close_time.timestamp())


async def _key_of(client: Client, found: WorkflowExecutionDescription) -> str | None:
    if found.workflow_type != names.RUN_WORKFLOW:
        return None
    history = client.get_workflow_handle(found.id, run_id=found.run_id).fetch_history_events(
        page_size=1, rpc_timeout=CALL_TIMEOUT
    )
    payloads = (await anext(history)).workflow_execution_started_event_attributes.input.payloads
    with suppress(Exception):  # It may be encrypted with a key that we do not have.
        (start,) = await client.data_converter.decode(payloads)
        return str(start.get("state", start)["setup"]["key"])
    return None


def _not_found(owner: BlobOwner) -> OwnerStatus:
    """The status of a run that Temporal does not know.

    Its history has expired, it never had one, or it lives on another cluster.
    """
    folder = owner.folder
    with suppress(TakebackError, FileNotFoundError):
        state, rewritten = owner.log_state(), (folder / "spec.json").stat().st_mtime
        if owner.run.unstarted.exists():
            return OPEN
        has_begun = state.actions or state.launch or owner.is_listed
        if not has_begun and is_abandoned(folder):
            return OwnerStatus("closed", rewritten)
        # Release 0.2 closed an attached run by ending its log, and then rewriting its spec.
        has_log_ended = state.gate == "closed" and state.hooked is None
        if has_log_ended and rewritten > (folder / "log").stat().st_mtime:
            return OwnerStatus("closed", rewritten)
    return UNKNOWN
