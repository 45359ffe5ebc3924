"""Repeats `workflow.now()` while code that starts again retraces its steps, so that its deadlines do not move."""

from temporalio import workflow

from takeback.contract.plugin.step_log import StepLog
from takeback.interceptors.code_context import is_users_code
from takeback.workflows.sdk import internals


class CodeClock:
    """Gives the user's code the time in the step log's `clock`, for as long as the code retraces without a pause."""

    def __init__(self, start: float | None) -> None:
        self._start = start
        self._step_log: StepLog | None = None
        self._valid_at = 0.0
        if start is not None:
            internals.intercept_time(self._read)

    def attach(self, step_log: StepLog) -> None:
        self._step_log = step_log
        self.carry_on()

    def carry_on(self) -> None:
        """Let the retracing go on in this workflow task."""
        self._valid_at = workflow.time()

    def _read(self, real: float) -> float | None:
        if not is_users_code() or workflow.unsafe.is_read_only():
            return None
        if self._step_log is None:
            return self._start
        if real != self._valid_at:  # It has really waited, or taken another way.
            self._step_log.clock = None
        return self._step_log.clock
