"""Writing each run's state to the store as its workflow changes it. Only with the embedded server.

The workflow calls this in the task that makes a decision, so the store has the decision before any activity acts on it.
It adds nothing to the history, and so also serves the runs that an earlier release began.

An execution that Temporal's reset has made knows less than that state. It is kept from running, until a revival
replaces it.
"""

from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.rules.revival import SavedRun
from takeback.store.home import Home
from takeback.store.runs import saved_state
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import StoredRun, newest_called

_NOTE_RESET = "takeback_note_reset"


class _RefusingResets(WorkflowInboundInterceptor):
    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        info = workflow.info()
        if info.original_execution_run_id != info.run_id and workflow.extern_functions()[_NOTE_RESET]():
            # This fails each workflow task, so the execution neither acts nor answers.
            raise RuntimeError("This run was reset, and takeback starts it again from its saved state.")
        return await super().execute_workflow(input)


class StateSaving(Interceptor):
    def __init__(self, home: Home) -> None:
        self._home = home

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[names.STATE_SINK] = self._save
        input.unsafe_extern_functions[_NOTE_RESET] = self._note_reset
        return _RefusingResets

    def _note_reset(self) -> bool:
        """Mark the run in the store as reset, if it has a state to be revived from. Returns whether it has."""
        info = workflow.info()
        with workflow.unsafe.sandbox_unrestricted(), suppress(TakebackError, OSError):
            run = newest_called(self._home, info.workflow_id)
            if run and saved_state.read(run.folder):
                saved_state.note_reset(run.folder, info.run_id)
                return True
        return False

    def _save(self, saved: SavedRun) -> None:
        # A run whose folder is gone or damaged learns of that from its activities.
        with workflow.unsafe.sandbox_unrestricted(), suppress(TakebackError, OSError):
            run = StoredRun(self._home, saved.state.setup.key)
            if run.spec.run_id == workflow.info().workflow_id and closed_at(run.folder) is None:
                saved_state.replace(run.folder, saved.model_dump_json(by_alias=True).encode())
