"""Deletes what a plugin's runs have stored, once Temporal shows that they can no longer be undone.

A run that is closed deletes its own. This is for those that nobody has asked for: they have no workflow to do it.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError

from takeback.activities.finished_runs import (
    CALL_TIMEOUT,
    awaits_keeper,
    describe,
    ending_of,
    is_open,
    last_holder,
    quoted_for_query,
)
from takeback.activities.namespace_facts import NamespaceReader
from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.effects.base.recorder import Tables
from takeback.effects.revert import stored_steps
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.revert.stored_steps import RunInStore
from takeback.store.home import Home
from takeback.store.shared.step_store import StepStore

FIRST_SWEEP_AFTER, SWEEP_INTERVAL = 300.0, 24 * 3600.0
_STAMPS = "plugin/collected/"


class ExpiredRuns:
    def __init__(self, client: Client, dry_run: bool = False) -> None:
        self._client = client
        self._dry_run = dry_run
        self._namespace = NamespaceReader(client)
        self._listed: dict[str, list[tuple[str | None, WorkflowExecution]]] = {}
        self.dropped: list[str] = []
        """The ids of their workflows."""

    async def sweep_store(self, store: StepStore, tables: Tables | None = None) -> None:
        for run in await asyncio.to_thread(stored_steps.runs_in, store):
            await self._expire(run, [partial(stored_steps.expire, store, run.key, tables)])

    async def sweep_home(self, home: Home) -> None:
        """Close the steps that lie in the home. They are then dropped as any closed step is."""
        for run, keys in await asyncio.to_thread(stored_steps.runs_in_home, home):
            await self._expire(run, [StepRecorder.for_preview(home, key).forget for key in keys])

    async def _expire(self, run: RunInStore, deletions: list[Callable[[], object]]) -> None:
        if not await self._is_over(run):
            return
        self.dropped.append(run.workflow_id)
        for delete in () if self._dry_run else deletions:
            await asyncio.to_thread(delete)

    async def _is_over(self, run: RunInStore) -> bool:
        if run.namespace != self._client.namespace:
            return False
        ids = (run.workflow_id, names.keeper_id(run.workflow_id))
        newest = [(await _key_of(each), each) for id in ids if (each := await describe(self._client, id))]
        if await self._any_goes_on(run, newest) or await self._any_goes_on(run, listed := await self._all_of(run)):
            return False
        if any(key == run.key for key, _ in (*newest, *listed)):
            return True
        # Temporal has no trace of it. That says something only if this is its server, and it can have expired there.
        facts = await self._namespace.facts()
        return bool(facts.retention) and facts.id == run.namespace_id and time.time() - run.since > facts.retention

    async def _any_goes_on(self, run: RunInStore, executions: Sequence[tuple[str | None, WorkflowExecution]]) -> bool:
        for key, execution in executions:
            is_starting = key is None and is_open(execution) and execution.workflow_type == names.KEEPER_WORKFLOW
            if is_starting or (key == run.key and await self._goes_on(execution)):
                return True
        return False

    async def _goes_on(self, execution: WorkflowExecution) -> bool:
        if not (described := await describe(self._client, execution.id, execution.run_id)):
            return False
        holder = await last_holder(self._client, described)
        deadline = (await ending_of(holder)).get("undoUntil")
        if is_open(holder):
            return True
        if await awaits_keeper(self._client, holder):
            return deadline is None or datetime.fromisoformat(deadline) > datetime.now(UTC)
        return await last_holder(self._client, holder) is not holder  # A keeper has claimed it only just now.

    async def _all_of(self, run: RunInStore) -> list[tuple[str | None, WorkflowExecution]]:
        """The executions of its id and their keepers, since the id may have been used again."""
        if (id := run.workflow_id) not in self._listed:
            own, keeper, older = map(quoted_for_query, (id, names.keeper_id(id), f"{names.keeper_id(id)}/"))
            query = f"WorkflowId IN ({own}, {keeper}) OR WorkflowId STARTS_WITH {older}"
            found = self._client.list_workflows(
                f"({query}) AND ExecutionStatus != 'ContinuedAsNew'", rpc_timeout=CALL_TIMEOUT
            )
            listed = [(await _key_of(each), each) async for each in found]
            if len(listed) < 10:
                return listed
            self._listed[id] = listed  # A cron workflow has a run in the store for each of thousands of firings.
        return self._listed[id]


async def _key_of(execution: WorkflowExecution) -> str | None:
    key: str | None = await execution.memo_value(names.KEY_MEMO, None)
    return key


async def sweep_on_schedule(client: Client, store: StepStore, tables: Tables) -> None:
    """Sweep the store once a day. The workers take turns by a stamp in it, and two at once do no harm."""
    stamp = _STAMPS + client.namespace.encode().hex()
    while True:
        await asyncio.sleep(FIRST_SWEEP_AFTER * random.uniform(1, 2))
        try:
            last = await asyncio.to_thread(store.get, stamp)
            if not 0 <= time.time() - (int(last) if last and last.isdigit() else 0) < SWEEP_INTERVAL:
                await asyncio.to_thread(store.put, stamp, b"%d" % time.time())
                await ExpiredRuns(client).sweep_store(store, tables)
        except (TakebackError, RPCError) as error:
            logging.getLogger("takeback").warning("Expired runs stay in the store for now: %s", explain(error).reason)
