"""The interceptor around users' workflows. It decides once whether a history is protected, and routes each call."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ContinueAsNewInput,
    ExecuteWorkflowInput,
    HandleSignalInput,
    HandleUpdateInput,
    SignalExternalWorkflowInput,
    StartActivityInput,
    StartChildWorkflowInput,
    StartLocalActivityInput,
    StartNexusOperationInput,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from takeback.contract import names
from takeback.contract.plugin.declared_steps import DeclaredSteps, Mode, RecoverableOptions
from takeback.interceptors import frameworks
from takeback.interceptors.code_context import TAKEBACK_CODE, CodeContext, current_context
from takeback.interceptors.failing_attempts import tell_parent_of_last_failure
from takeback.interceptors.lifecycle.clock import CodeClock
from takeback.interceptors.lifecycle.execution import Execution
from takeback.interceptors.lifecycle.start import carried_header
from takeback.interceptors.observe_mode import WHY_UNPROTECTED, StepObserver
from takeback.interceptors.steps import driver, failures
from takeback.interceptors.steps.activity import ActivityStep, Input, step_headers
from takeback.interceptors.steps.child import ChildStep, SignalStep
from takeback.interceptors.steps.handles import ActivityHandle, ChildHandle
from takeback.interceptors.telemetry.temporal_spans import note_span
from takeback.workflows.hosts.compensation import compensating
from takeback.workflows.messages.plugin_inbox import PluginInbox, is_ours
from takeback.workflows.reset_watch import ResetWatch, current_watch
from takeback.workflows.sdk.payloads import header
from takeback.workflows.sdk.waiting import raise_if_evicted, until


@dataclass(frozen=True)
class Deployment:
    """What this worker was started with. A protected run goes by its own record instead."""

    mode: Mode
    rules: Mapping[str, RecoverableOptions]
    declared_steps: DeclaredSteps


class WorkflowInbound(WorkflowInboundInterceptor):
    deployment: Deployment

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        info = outbound.info()
        self._rules = self.deployment.rules.get(info.workflow_type)
        self._decided = info.workflow_type in (names.KEEPER_WORKFLOW, names.ARCHIVE_WORKFLOW)
        self.execution: Execution | None = None
        self.observer: StepObserver | None = None
        self._outbound = outbound
        self._inbox = None
        super().init(WorkflowOutbound(outbound, self))
        self._carried = None if self._decided else carried_header(info)
        self.resets = ResetWatch()
        if self._carried and self._carried.seed is not None:
            workflow.random().seed(self._carried.seed)  # Before the constructor, which may draw ids too.
        self._clock = CodeClock(self._carried.clock if self._carried else None)
        if self._rules:  # Now, because an update that comes with the start is looked up before any code runs.
            self._inbox = PluginInbox(self._validate)

    def _validate(self, *_: object) -> None:
        """Reject a recovery update in an unprotected run. A rejection leaves nothing in the history."""
        if self.execution is None and (self._decided or self.deployment.mode != "on"):
            raise ApplicationError(WHY_UNPROTECTED[self.deployment.mode], type="unprotected")

    def decide(self) -> Execution | None:
        """Decide, at the first call, whether this history is protected. Returns None if it is not."""
        if not self._decided:
            self._decided = True
            carried, mode = self._carried, self.deployment.mode
            protects = (self._rules is not None and mode == "on") or bool(carried and carried.needed)
            # In a replay the marker in the history decides, whatever the worker's settings are now.
            if (protects or workflow.unsafe.is_replaying()) and workflow.patched(names.PROTECTED_PATCH):
                self.execution = Execution(
                    self.next,
                    self._inbox or PluginInbox(),
                    carried,
                    self._rules or RecoverableOptions(),
                    self.resets,
                    self._clock,
                )
            elif self._rules:
                self.observer = StepObserver(mode, self._rules, self.deployment.declared_steps)
        return self.execution

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        execution = self.decide()
        tell_parent_of_last_failure()
        if execution:
            return await execution.execute(input, self._outbound.continue_as_new)
        current_watch.set(self.resets)
        if self.observer is None:
            return await self.next.execute_workflow(input)
        try:
            result = await self.next.execute_workflow(input)
        except (Exception, asyncio.CancelledError) as error:
            raise_if_evicted()
            if not failures.is_bug(error):
                self.observer.ended(error)
            raise
        self.observer.ended(None)
        return result

    async def handle_signal(self, input: HandleSignalInput) -> None:
        execution = self.decide()
        if execution is None or is_ours(input.signal):
            return await self.next.handle_signal(input)
        await execution.handlers.handle(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        execution = self.decide()
        if execution is None or is_ours(input.update):
            return await self.next.handle_update_handler(input)
        return await execution.handlers.handle(input)


class WorkflowOutbound(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor, inbound: WorkflowInbound) -> None:
        super().__init__(next)
        self._inbound = inbound

    def _protected(self) -> tuple[Execution, CodeContext] | None:
        """The execution and the code context of a call to journal. None for one that passes as it is."""
        execution, current = self._inbound.decide(), current_context.get()
        if execution is None or current is TAKEBACK_CODE or execution.task.done():
            return None
        raise_if_evicted()
        return execution, current or execution.main

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        return self._start(input, self.next.start_activity)

    def start_local_activity(self, input: StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        return self._start(input, self.next.start_local_activity)

    def _start(
        self, input: Input, start: Callable[[Any], workflow.ActivityHandle[Any]]
    ) -> workflow.ActivityHandle[Any]:
        protected = self._protected()
        if protected is None:
            if started := compensating.get():
                record, attempt = started
                input = replace(input, headers=step_headers(input, record, compensates=True, attempt=attempt))
            elif input.activity == names.STEP_EFFECTS_ACTIVITY:
                input = replace(
                    input, headers={**input.headers, names.EXECUTION_HEADER: header(workflow.info().run_id)}
                )
            handle: workflow.ActivityHandle[Any] = self._inbound.resets.once_cleared(lambda: start(input))
            if started:
                note_span(record.id, "compensation", input.headers)
            if observer := self._inbound.observer:
                observer.watch_activity(input.activity, input.args, input.retry_policy, handle)
            return handle
        execution, current = protected
        framework, _ = reading = frameworks.read(input.activity, input.args)
        parts = framework.split(input.activity, input.args)
        if parts is None:
            steps = [ActivityStep(current, input, self.next, reading)]
        else:
            inputs = [_part(input, number, args) for number, args in enumerate(parts)]
            steps = [
                ActivityStep(current, each, self.next, frameworks.read(each.activity, each.args)) for each in inputs
            ]
        for step in steps:
            driver.begin(step, lambda: execution.host)
        return ActivityHandle(steps, None if parts is None else framework.merge)

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> workflow.ChildWorkflowHandle[Any, Any]:
        protected = self._protected()
        if protected is None:
            await self._inbound.resets.cleared()
            handle = await self.next.start_child_workflow(input)
            if observer := self._inbound.observer:
                observer.watch_child(input.workflow, input.args, input.retry_policy, handle)
            return handle
        execution, current = protected
        await until(lambda: execution.host)
        assert execution.host
        step = ChildStep(current, input, self.next.start_child_workflow)
        driver.begin(step, lambda: execution.host)
        execution.host.children.watch(step)
        return await ChildHandle(step).started()

    async def signal_external_workflow(self, input: SignalExternalWorkflowInput) -> None:
        protected = self._protected()
        if protected is None:
            await self._inbound.resets.cleared()
            return await self.next.signal_external_workflow(input)
        execution, current = protected
        step = SignalStep(current, input, self.next.signal_external_workflow)
        driver.begin(step, lambda: execution.host)
        await ActivityHandle([step])

    async def start_nexus_operation(
        self, input: StartNexusOperationInput[Any, Any]
    ) -> workflow.NexusOperationHandle[Any]:
        if protected := self._protected():
            execution = protected[0]
            await until(lambda: execution.host and execution.host.is_open)
            assert execution.host
            execution.host.list_unprotected([f"{input.service}/{input.operation_name} (Nexus)"])
        return await self.next.start_nexus_operation(input)

    def continue_as_new(self, input: ContinueAsNewInput) -> NoReturn:
        if execution := self._inbound.execution:
            if current_context.get() is TAKEBACK_CODE:
                input = replace(input, headers={**input.headers, **execution.extra_headers})
            else:
                execution.asked_to_continue = (
                    input  # It is raised as usual, and given again once the journal is packed.
                )
        self.next.continue_as_new(input)


def _part(input: Input, number: int, args: Any) -> Input:
    return replace(input, args=args, activity_id=input.activity_id and f"{input.activity_id}-{number}")
