"""Passes a finished run to its keeper through its closed history: records the journal, and lets one keeper take it."""

from contextlib import suppress

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.service import RPCError

from takeback.activities import finished_runs
from takeback.activities.finished_runs import CALL_TIMEOUT, describe, ending_of, how_cut_off, is_open, last_holder
from takeback.activities.namespace_facts import NamespaceReader
from takeback.activities.reused_ids import move_aside
from takeback.activities.workflow_lookup import find_orphan, keeper_memo, start_keeper_for
from takeback.contract import names
from takeback.contract.json_type import Json


class Handover:
    def __init__(self, client: Client, namespace: NamespaceReader, channels: list[str]) -> None:
        self._client = client
        self._channels = channels
        self._namespace = namespace

    async def record(self, order: Json) -> Json | None:
        """Return the journal, which puts it in the history. None if the run needs its keeper now."""
        if (await self._namespace.facts()).retention < order["seconds"]:
            return None
        if order["freeId"] and not await move_aside(self._client, order["freeId"]):
            return None
        journal: Json = order["journal"]
        return journal

    async def claim(self, order: Json) -> Json:
        """Give a keeper the run that it was started for.

        The answer has its `start`, or the workflow that the run is `openIn`, or the `problem`.
        """
        client, (keeper_id, keeper_run) = self._client, order["keeper"]
        named = await (
            describe(client, *order["of"]) if order["of"] else finished_runs.execution_named(client, keeper_id)
        )
        if named is None or not keeper_id.startswith(names.KEEPER_PREFIX):
            return {"problem": f"{keeper_id} names no workflow that is retained. Use {names.keeper_id('WORKFLOW_ID')}."}
        ended = await last_holder(client, named, stop_before=keeper_run)
        if is_open(ended):
            return {"openIn": [ended.id, ended.run_id]}
        if (journal := await self._journal_of(ended)) is None:
            return {"problem": f"Run {named.id} is closed, or was never protected. {names.CLOSING_NOTE}"}
        if order["of"] is None and (right_one := await self._keeper_on_runs_queue(ended, keeper_id, keeper_run)):
            return {"openIn": [right_one.id, right_one.run_id]}
        earlier = await self._keeper_of_release_3(ended)
        claimant = (earlier.id, earlier.run_id) if earlier else (keeper_id, keeper_run)
        if await finished_runs.write_claim(client, ended, *claimant) != keeper_run:
            if is_open(holder := await last_holder(client, ended)):
                return {"openIn": [holder.id, holder.run_id]}
            return {"problem": f"Run {named.id} is closed. {names.CLOSING_NOTE}"}
        return {
            "start": {"luggage": journal, "channels": self._channels},
            "memo": await keeper_memo(ended, keeper_id),
            "searchable": any(pair.key.name == names.STATE_ATTRIBUTE for pair in ended.typed_search_attributes),
        }

    async def _keeper_on_runs_queue(
        self, ended: WorkflowExecution, keeper_id: str, keeper_run: str
    ) -> WorkflowExecution | None:
        """Start another keeper if a signal-with-start has put this one on a queue that lacks the compensations."""
        keeper = await describe(self._client, keeper_id, keeper_run)
        if keeper is None or keeper.task_queue == ended.task_queue:
            return None
        if not await finished_runs.awaits_keeper(self._client, ended):
            return None
        return await describe(self._client, (await start_keeper_for(self._client, ended)).id)

    async def _journal_of(self, ended: WorkflowExecutionDescription) -> Json | None:
        """The carryover's payload. That of a workflow which was cut off refers to its history, for a replay."""
        if ending := await ending_of(ended):
            return await finished_runs.recorded_journal(self._client, ended) if "undoUntil" in ending else None
        if not (how := how_cut_off(ended)) or await ended.memo_value(names.KEEPER_MEMO, None):
            return None
        try:
            orphan = await find_orphan(self._client, ended)
        except WorkflowQueryFailedError:
            if await ended.memo_value(names.STATE_ATTRIBUTE, None):
                raise  # It is a run, and may replay once its code is deployed again.
            return None
        chunk = {"workflowId": ended.id, "runId": orphan.handle.run_id, "ended": how}
        return {"pieces": [chunk]} if orphan.status.get("protected") else None

    async def _keeper_of_release_3(self, ended: WorkflowExecutionDescription) -> WorkflowExecution | None:
        """The keeper that release 0.3 has started for a workflow that was cut off. It left no claim."""
        if await ending_of(ended):
            return None
        id = finished_runs.quoted_for_query(names.keeper_id(ended.id))
        query = f"WorkflowId = {id} AND ExecutionStatus != 'Running'"
        with suppress(RPCError):  # The worker's credentials may not list.
            async for keeper in self._client.list_workflows(query, rpc_timeout=CALL_TIMEOUT):
                has_served = await keeper.memo_value(names.STATE_ATTRIBUTE, None)
                if has_served and await keeper.memo_value(names.ORIGIN_MEMO, None) == ended.run_id:
                    return keeper
        return None
