"""What has become of listed runs in workflows other than the listed ones: a keeper, or a newer run of the same id."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from temporalio.client import Client, WorkflowExecution

from takeback.activities.finished_runs import CALL_TIMEOUT, ending_of, how_cut_off, is_open, quoted_for_query
from takeback.activities.workflow_lookup import origin_of_run
from takeback.contract import names

_IDS_IN_A_QUERY = 100


@dataclass
class LaterWorkflows:
    newest: dict[str, WorkflowExecution] = field(default_factory=dict)
    """By workflow id."""

    async def look_up(self, client: Client, page: Sequence[WorkflowExecution]) -> None:
        """Ask the visibility store about a page of executions, in a few queries and not one for each."""
        wanted = []
        for execution in page:
            if "undoUntil" in await ending_of(execution) or how_cut_off(execution):
                wanted += [names.claim_id(execution.run_id), (await origin_of_run(execution))[0]]
            elif execution.workflow_type == names.KEEPER_WORKFLOW:
                wanted.append(await execution.memo_value(names.RUN_MEMO, ""))
        ids = iter({id for id in wanted if id} - self.newest.keys())
        while some := set(islice(ids, _IDS_IN_A_QUERY)):
            await self._find_newest(client, some)

    async def _find_newest(self, client: Client, ids: set[str]) -> None:
        """Temporal lists the newest first. One id may have thousands, so each query is only for those still missing."""
        while ids:
            size = 2 * _IDS_IN_A_QUERY
            found = client.list_workflows(_among(ids), limit=size, page_size=size, rpc_timeout=CALL_TIMEOUT)
            executions = [execution async for execution in found]
            for execution in executions:
                self.newest.setdefault(execution.id, execution)
            ids = ids - self.newest.keys() if len(executions) == size else set()

    def has_keeper(self, execution: WorkflowExecution) -> bool:
        return names.claim_id(execution.run_id) in self.newest

    def name_of(self, execution: WorkflowExecution, run_id: str, origin: str, started: datetime) -> str:
        """The name by which commands reach a run that has ended. Its id may by now be a newer run's."""
        newest = self.newest.get(run_id)
        if newest is None or newest.run_id in (origin, execution.run_id) or newest.start_time <= started:
            return run_id
        has_own_id = is_open(execution) and execution.id != names.keeper_id(run_id)
        return execution.id if has_own_id else names.name_of_execution(run_id, origin)


def _among(ids: Iterable[str]) -> str:
    return f"WorkflowId IN ({', '.join(map(quoted_for_query, ids))}) AND ExecutionStatus != 'ContinuedAsNew'"
