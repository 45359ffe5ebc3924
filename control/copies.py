"""The right kind of private copy for a run's state."""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.contract.models import Json
from takeback.control.replica import Replica
from takeback.control.run_copy import RunCopy
from takeback.control.sharing import check_here
from takeback.control.step_copy import StepCopy
from takeback.effects.site import Rehearsal
from takeback.store.blobs import Blobs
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
