"""The right kind of private copy for a run's state."""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.contract.json_type import Json
from takeback.control.movable_runs import check_here
from takeback.control.preview.base import RunCopy
from takeback.control.preview.store_run import Replica
from takeback.control.preview.workflow_run import StepCopy
from takeback.effects.base.context import Rehearsal
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home


@contextmanager
def copy_of(state: Json, home: Home, for_viewer: bool = False) -> Iterator[RunCopy]:
    with Rehearsal() as rehearsal:
        if state["setup"].get("inWorkflow"):
            yield StepCopy(state, home, rehearsal)
        else:
            check_here(state, home)
            with Blobs(home) as blobs:
                yield Replica(state, home, blobs, rehearsal, for_viewer)
