"""Counting the namespace's open and waiting runs, from Temporal's visibility store, so every worker says the same."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.workflows.messages.visibility import REVERTING

_OPEN = f"{names.ALL_RUNS} AND ExecutionStatus = 'Running'"
_WAITING_OR_REVERTING = f"{names.NEEDS_PERSON_ATTRIBUTE} = true OR {names.STATE_ATTRIBUTE} IN {REVERTING!r}"


@dataclass
class RunCounts:
    open: int = 0
    waiting: int = 0
    stuck: int = 0
    longest_wait: float = 0.0
    longest_revert: float = 0.0

    @classmethod
    async def read(cls, client: Client) -> "RunCounts":
        counts = cls(open=(await client.count_workflows(_OPEN, rpc_timeout=CALL_TIMEOUT)).count)
        try:
            await counts._count(client, f"{_OPEN} AND ({_WAITING_OR_REVERTING})")
        except RPCError as error:
            if error.status != RPCStatusCode.INVALID_ARGUMENT:
                raise
            await counts._count(client, _OPEN)  # The attributes are not registered, and memos cannot be searched.
        return counts

    async def _count(self, client: Client, query: str) -> None:
        async for run in client.list_workflows(query, rpc_timeout=CALL_TIMEOUT):
            if await _read(run, names.KEEPER_MEMO):
                continue  # Its keeper is listed too.
            since = await _read(run, names.SINCE_MEMO)
            age = (datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds() if since else 0.0
            if await _read(run, names.NEEDS_PERSON_ATTRIBUTE):
                self.waiting += 1
                self.stuck += await _read(run, names.STUCK_MEMO) or 0
                self.longest_wait = max(self.longest_wait, age)
            elif await _read(run, names.STATE_ATTRIBUTE) in REVERTING:
                self.longest_revert = max(self.longest_revert, age)

    def gauges(self) -> list[Metric]:
        rows = (
            ("runs_open", "Runs that have an open workflow.", self.open),
            ("runs_waiting_for_person", "Runs that need a person.", self.waiting),
            ("stuck_actions", "Actions that stay in effect after a revert, and wait for a person.", self.stuck),
            ("longest_wait_seconds", "How long the run that has waited longest has waited.", self.longest_wait),
            ("longest_revert_seconds", "How long the oldest undo or rollback has been going.", self.longest_revert),
        )
        return [GaugeMetricFamily(f"takeback_{name}", help, value) for name, help, value in rows]


async def _read(run: WorkflowExecution, name: str) -> Any:
    """A value from a run's memo, or else from its search attributes, which show even under another key."""
    with suppress(TakebackError, KeyError):
        return await run.memo_value(name)
    return next((pair.value for pair in run.typed_search_attributes if pair.key.name == name), None)
