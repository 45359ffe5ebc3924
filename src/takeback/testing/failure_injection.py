"""The interceptor that fails the chosen step, and records the others."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    ExecuteWorkflowInput,
    HandleSignalInput,
    HandleUpdateInput,
    Interceptor,
    StartChildWorkflowInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.interceptors import frameworks
from takeback.testing.trial import ActivityCall, Trial
from takeback.workflows.sdk.payloads import from_header

INJECTED = "takeback.InjectedFailure"
"""The type of the `ApplicationError` with which a step is failed."""
_UNDO_ATTEMPTS = 3
"""A check names a compensation that keeps failing, and does not wait for its back-off."""


class FailureInjector(Interceptor):
    def __init__(self) -> None:
        self.trial = Trial("clean")

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Failing(next, self.trial)

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        return type("Watching", (_Watching,), {"injector": self})


class _Failing(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, trial: Trial) -> None:
        super().__init__(next)
        self._trial = trial

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        trial, info = self._trial, activity.info()
        if info.activity_type == names.BEGIN_ACTIVITY:
            trial.runs[info.workflow_id or ""] = None
        if info.activity_type.startswith("takeback."):
            return await self.next.execute_activity(input)
        step = from_header(input.headers.get(names.STEP_HEADER)) or {}
        trial.running[info.activity_type] += 1
        try:
            return await (self._compensate(input, info) if "undoes" in step else self._act(input, info, step))
        finally:
            trial.running[info.activity_type] -= 1

    async def _act(self, input: ExecuteActivityInput, info: activity.Info, step: Json) -> Any:
        _, read = frameworks.read(info.activity_type, input.args)
        label = read.name if step else f"{read.name} in {info.workflow_type}"
        call = ActivityCall(read.name, repr(read.args), info.workflow_id or "", step.get("id"), label)
        key = step.get("key") or f"{info.workflow_run_id}/{info.is_local}/{info.activity_id}"
        if not self._trial.should_fail(key, call):
            return await self.next.execute_activity(input)
        if self._trial.moment == "after":
            await self.next.execute_activity(input)
        raise ApplicationError("takeback.testing has failed this step.", type=INJECTED, non_retryable=True)

    async def _compensate(self, input: ExecuteActivityInput, info: activity.Info) -> Any:
        try:
            result = await self.next.execute_activity(input)
        except Exception as error:
            if activity.info().attempt < _UNDO_ATTEMPTS:
                raise
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from error
        if self._trial.moment == "twice":
            try:
                await self.next.execute_activity(input)
            except Exception as error:
                self._trial.problems.append(f"{info.activity_type} failed the second time: {error!r}")
        return result


class _Watching(WorkflowInboundInterceptor):
    """Notes the workflows that must be ended afterwards, and any bug in their code.

    For a bug, Temporal would repeat the workflow task for ever.
    """

    injector: FailureInjector

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._trial = self.injector.trial
        self._trial.workflows[outbound.info().workflow_id] = None
        super().init(_NotingChildren(outbound, self._trial))

    @contextmanager
    def _noting_bugs(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with suppress(Exception):  # A workflow that has left the cache can be asked nothing.
                if not workflow.is_failure_exception(error):
                    self._trial.bug = self._trial.bug or error
            raise

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        with self._noting_bugs():
            return await self.next.execute_workflow(input)

    async def handle_signal(self, input: HandleSignalInput) -> None:
        with self._noting_bugs():
            return await self.next.handle_signal(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        with self._noting_bugs():
            return await self.next.handle_update_handler(input)


class _NotingChildren(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor, trial: Trial) -> None:
        super().__init__(next)
        self._trial = trial

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> workflow.ChildWorkflowHandle[Any, Any]:
        self._trial.workflows[input.id] = None
        if not input.workflow.startswith("takeback."):
            self._trial.children[input.id] = input.workflow
            self._trial.parents.add(workflow.info().workflow_id)
        return await self.next.start_child_workflow(input)
