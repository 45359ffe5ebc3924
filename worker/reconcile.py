"""Bringing the store and Temporal into agreement on which runs are open, whatever has happened to either."""

import asyncio
import time
from contextlib import suppress

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from takeback.activities import closing
from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.store.maintenance.owners import BlobOwner
from takeback.store.runs import saved_state
from takeback.worker import closed_runs, revival
from takeback.worker.embedded.services import Services
from takeback.worker.observability.logs import logger

REVIVE_EVERY = 60.0
RECONCILE_EVERY = 3600.0
_FAILURES = (TakebackError, OSError, RPCError, WorkflowQueryFailedError)


async def keep_reconciled(client: Client, services: Services) -> None:
    """Reconcile when the worker starts and every hour. In between, only revive, which costs one list."""
    due = time.monotonic()
    while True:
        with suppress(*_FAILURES):  # Temporal or the store is away, and the next round tries again.
            if time.monotonic() >= due and await reconcile(client, services):
                due = time.monotonic() + RECONCILE_EVERY
            await revival.revive_all(client, services)
        await asyncio.sleep(REVIVE_EVERY)


async def reconcile(client: Client, services: Services) -> bool:
    """Close or revive each of the home's open runs, as needed. Returns whether Temporal answered for all."""
    is_answered = True
    for owner in await asyncio.to_thread(lambda: list(revival.not_closed(services.home))):
        try:
            await _reconcile(client, services, owner)
        except RPCError:
            is_answered = False
        except _FAILURES as error:
            logger.warning("Housekeeping has passed over %s: %s", owner.name, explain(error).reason)
    for warning in await asyncio.to_thread(closing.clean_up_closed, services.home):
        logger.warning("%s", warning)
    return is_answered


async def _reconcile(client: Client, services: Services, owner: BlobOwner) -> None:
    if (run_id := owner.run_id) is None:
        return
    status = await closed_runs.status_of(client, owner)
    if status.state == "closed":
        await asyncio.to_thread(closing.close_late, owner.run, status.since)
    elif not owner.run.is_superseded and await revival.revive(client, services, run_id):
        await _upgrade(client, services, owner, run_id)


async def _upgrade(client: Client, services: Services, owner: BlobOwner, run_id: str) -> None:
    """Give an open run what release 0.3 did not: a saved state, and an undo window after a whole rollback."""
    saved = saved_state.read(owner.folder)
    if saved is None and (found := await revival.describe(client, run_id)):
        is_embedded = services.target.embedded
        if is_embedded or await found.memo_value(names.NEEDS_PERSON_ATTRIBUTE, False):
            saved = await revival.ask_for_state(client, found, owner.run)
        if saved and is_embedded:
            saved_state.create(owner.folder, saved)
    if saved and saved.get("state", {}).get("waitsAfterRollback"):
        await client.get_workflow_handle(run_id).signal(names.START_WINDOW_SIGNAL, rpc_timeout=CALL_TIMEOUT)
