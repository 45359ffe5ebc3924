"""Polling a run without a query each time.

Temporal Cloud bills each query, and not a description of a workflow. An answer changes only when the history grows, and
a description tells whether it has.
"""

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus

from takeback.contract import names
from takeback.contract.json_type import Json

ASK_AT_LEAST_EVERY = 30.0
"""Only a query shows that a run's worker has gone."""
_FORGET_AFTER = 300.0

Describe = Callable[[str], Awaitable[WorkflowExecutionDescription | None]]
_Progress = dict[str, tuple[str, WorkflowExecutionStatus | None, int] | None]
"""How far each workflow has come, by its id."""


@dataclass(frozen=True)
class _Kept:
    answer: str
    """As text, so that no caller can change it."""
    workflow_id: str
    progress: _Progress | None
    at: float


class KeptAnswers:
    """The last answer of each run to one status query."""

    def __init__(self, describe: Describe) -> None:
        self._describe = describe
        self._kept: dict[str, _Kept] = {}

    async def get(self, run_id: str, ask: Callable[[], Awaitable[Json]]) -> Json:
        """Return what `ask` would. The first time, it only asks, since most callers do so once."""
        kept = self._kept.get(run_id)
        # Before the query, so that an answer is never older than the progress that is kept with it.
        progress = await self._progress(run_id, kept.workflow_id) if kept else None
        now = time.monotonic()
        if kept and kept.progress == progress and now - kept.at < ASK_AT_LEAST_EVERY:
            return dict(json.loads(kept.answer))
        answer = await ask()
        self._kept = {id: each for id, each in self._kept.items() if now - each.at < _FORGET_AFTER}
        self._kept[run_id] = _Kept(json.dumps(answer), answer.get("workflowId") or run_id, progress, now)
        return answer

    async def _progress(self, run_id: str, last_to_answer: str) -> _Progress:
        own = await self._describe(run_id)
        found = {run_id: own}
        if own is None or own.status != WorkflowExecutionStatus.RUNNING:
            for id in {names.keeper_id(run_id), last_to_answer} - {run_id}:
                found[id] = await self._describe(id)
        return {id: (each.run_id, each.status, each.history_length) if each else None for id, each in found.items()}
