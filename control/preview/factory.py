"""Making the right kind of `PreviewRun` for a run's state."""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.contract.json_type import Json
from takeback.control.movable_runs import check_here
from takeback.control.preview.base import PreviewRun
from takeback.control.preview.store_run import StorePreviewRun
from takeback.control.preview.workflow_run import WorkflowPreviewRun
from takeback.effects.base.context import PreviewState
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home


@contextmanager
def preview_run_of(state: Json, home: Home, for_viewer: bool = False) -> Iterator[PreviewRun]:
    with PreviewState() as preview_state:
        if state["setup"].get("inWorkflow"):
            yield WorkflowPreviewRun(state, home, preview_state)
        else:
            check_here(state, home)
            with Blobs(home) as blobs:
                yield StorePreviewRun(state, home, blobs, preview_state, for_viewer)
