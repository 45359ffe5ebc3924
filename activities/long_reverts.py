"""The store's operations for a long revert: searching the archive, and reverting a batch of actions."""

import time
from collections.abc import Callable
from functools import partial

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.orders import Revert, RevertSeveral, SearchArchive
from takeback.contract.model.reports import RevertReport
from takeback.effects.revert import after_older_actions, archive_search, batch, dispatch
from takeback.effects.tracking import revert_status
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.stored_run import StoredRun

_TIME_LIMIT = 10.0
"""Seconds after which it takes on no further action, so that the status moves and a worker can shut down."""


def search(run: StoredRun, fields: Json) -> Json:
    return archive_search.search(Workspace(run), SearchArchive.model_validate(fields)).wire()


def revert_several(run: StoredRun, fields: Json, revert_one: Callable[[StoredRun, Json], Json]) -> list[Json]:
    """Revert as many of the actions as time allows, and return their results in order.

    Only an error with the very first is raised.
    """
    order = RevertSeveral.model_validate(fields)
    if not order.actions:
        for action in order.staying:
            revert_status.note_stuck(run, action.id, action.label, action.problem or "It is irreversible.")
        revert_status.note_over(run)
        return []
    singles = order.singly()
    deadline = time.monotonic() + _TIME_LIMIT
    reverter = _BatchReverter(Workspace(run), singles)
    results: list[Json] = []
    try:
        for index, single in enumerate(singles):
            if order.spares:  # The agent is alive, and is paused for each write.
                results.append(revert_one(run, single.wire()))
            else:
                results.append(revert_status.announcing(run, single, partial(reverter.result, index)).wire())
            if len(results) >= len(reverter.results) and (reverter.must_stop or time.monotonic() > deadline):
                break
    except (TakebackError, OSError):
        if not (results or reverter.results):
            raise
    return results + [result.wire() for result in reverter.results[len(results) :]]


class _BatchReverter:
    """Gives the results one at a time, while it reverts as many actions at once as it can."""

    def __init__(self, workspace: Workspace, singles: list[Revert]) -> None:
        self._workspace, self._singles = workspace, singles
        self.results: list[RevertReport] = []
        self.must_stop = False

    def result(self, index: int) -> RevertReport:
        if index == len(self.results):
            together = batch.carry_out(self._workspace, self._singles[index:])
            pairs = zip(self._singles[index:], together.results, strict=False)
            noted = [after_older_actions.record(self._workspace.run, single, result) for single, result in pairs]
            self.results += noted or [dispatch.carry_out(self._workspace, self._singles[index])]
            self.must_stop = not together.is_noted
        return self.results[index]
