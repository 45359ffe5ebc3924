"""The operations on the store that a long revert adds."""

import time
from collections.abc import Callable
from functools import partial

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.orders import Revert, RevertSeveral, SearchArchive
from takeback.contract.model.reports import RevertReport
from takeback.effects.revert import archive_search, batch, dispatch, out_of_order
from takeback.effects.tracking import revert_status
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.stored_run import StoredRun

_TURN = 10.0
"""Seconds after which it takes on no further action, so that the status moves and a worker can shut down."""


def search(run: StoredRun, fields: Json) -> Json:
    return archive_search.search(Workspace(run), SearchArchive.model_validate(fields)).wire()


def revert_several(run: StoredRun, fields: Json, revert_one: Callable[[StoredRun, Json], Json]) -> list[Json]:
    """The results of the first so many actions. Only an error with the very first is raised."""
    order = RevertSeveral.model_validate(fields)
    if not order.actions:
        for action in order.staying:
            revert_status.note_stuck(run, action.id, action.label, action.problem or "It is irreversible.")
        revert_status.note_over(run)
        return []
    singles, deadline = order.singly(), time.monotonic() + _TURN
    mover = _Mover(Workspace(run), singles)
    results: list[Json] = []
    try:
        for index, single in enumerate(singles):
            if order.spares:  # The agent lives, and stands still for each write.
                results.append(revert_one(run, single.wire()))
            else:
                results.append(revert_status.noted(run, single, partial(mover.result, index)).wire())
            if len(results) >= len(mover.results) and (mover.must_stop or time.monotonic() > deadline):
                break
    except (TakebackError, OSError):
        if not (results or mover.results):
            raise
    return results + [moved.wire() for moved in mover.results[len(results) :]]


class _Mover:
    """Asked for one result after another, it moves as many actions at once as it can."""

    def __init__(self, workspace: Workspace, singles: list[Revert]) -> None:
        self._workspace, self._singles = workspace, singles
        self.results: list[RevertReport] = []
        self.must_stop = False

    def result(self, index: int) -> RevertReport:
        if index == len(self.results):
            folded = batch.carry_out(self._workspace, self._singles[index:])
            pairs = zip(self._singles[index:], folded.results, strict=False)
            noted = [out_of_order.noted(self._workspace.run, single, moved) for single, moved in pairs]
            self.results += noted or [dispatch.carry_out(self._workspace, self._singles[index])]
            self.must_stop = not folded.is_noted
        return self.results[index]
