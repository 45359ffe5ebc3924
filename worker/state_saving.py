"""Writing each run's state to the store as its workflow changes it. Only with the embedded server.

The workflow calls this in the task that makes a decision, so the store has the decision before any activity acts on it.
It adds nothing to the history, and so also serves the runs that an earlier release began.
"""

from contextlib import suppress

from temporalio import workflow
from temporalio.worker import Interceptor, WorkflowInterceptorClassInput

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.revival import SavedRun
from takeback.store import saved_state
from takeback.store.closing import closed_at
from takeback.store.home import Home
from takeback.store.runs import StoredRun


class StateSaving(Interceptor):
    def __init__(self, home: Home) -> None:
        self._home = home

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[names.STATE_SINK] = self._save

    def _save(self, saved: SavedRun) -> None:
        # A run whose folder is gone or damaged learns of that from its activities.
        with workflow.unsafe.sandbox_unrestricted(), suppress(TakebackError, OSError):
            run = StoredRun(self._home, saved.state.setup.key)
            if run.spec.run_id == workflow.info().workflow_id and closed_at(run.folder) is None:
                saved_state.replace(run.folder, saved.model_dump_json(by_alias=True).encode())
