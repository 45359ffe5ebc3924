"""Steps that reach another workflow: starting a child, and signalling one that is no child."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.exceptions import CancelledError, ChildWorkflowError, RetryState
from temporalio.worker import SignalExternalWorkflowInput, StartChildWorkflowInput

from takeback.contract import names
from takeback.contract.plugin.step_log import StepRecord, Stored
from takeback.interceptors import frameworks
from takeback.interceptors.code_context import CodeContext
from takeback.interceptors.frameworks.base import StepCall
from takeback.interceptors.steps import retries
from takeback.interceptors.steps.base import Step
from takeback.interceptors.telemetry.temporal_spans import note_span
from takeback.workflows.sdk.payloads import header, raw, serialize

Child = workflow.ChildWorkflowHandle[Any, Any]
_Cancellation = workflow.ChildWorkflowCancellationType


class ChildStep(Step):
    kind = "child"

    def __init__(
        self, context: CodeContext, input: StartChildWorkflowInput, start: Callable[[Any], Awaitable[Child]]
    ) -> None:
        framework, call = frameworks.read(input.workflow, input.args)
        if framework is frameworks.PLAIN:
            call = StepCall(input.workflow, input.args, "workflow")
        super().__init__(context, framework, call, input.ret_type)
        self.input = input
        self._start = start
        self.child: Child | None = None
        """Set while the child runs."""
        self.last_child: Child | None = None
        self.told_to_hold = self.awaited = False

    @property
    def outlives_parent(self) -> bool:
        return self.input.parent_close_policy == workflow.ParentClosePolicy.ABANDON

    @property
    def result_is_wanted(self) -> bool:
        return self.awaited or not self.outlives_parent

    @property
    def is_from_journal(self) -> bool:
        return self.entered and self.record.id == self.matched_id

    @property
    def can_stop_retries(self) -> bool:
        return super().can_stop_retries and not self.record.child_is_run  # That one is held with its parent.

    def describe(self, record: StepRecord) -> None:
        record.child_id, record.task_queue = self.input.id, self.input.task_queue
        record.child_is_run = self.tool.effect == "run"
        record.child_repeats = bool(self.input.retry_policy or self.input.cron_schedule)

    def fix_arguments(self) -> None:
        self.input = replace(self.input, args=[raw(serialize(arg)) for arg in self.input.args])

    def answer_to_model(self, words: str) -> Stored | None:
        answer = self.framework.refusal(self.input.workflow, self.input.args, words)
        return None if answer is None else json.dumps(answer)

    def start_inner(self) -> "asyncio.Future[Any]":
        input, rules = self.input, self.host.step_log.rules
        kept = retries.keeps_policy(input.retry_policy, self.tool, rules, self.framework)
        self.is_retried = bool(input.retry_policy) and kept and retries.attempts_of(input.retry_policy) != 1
        self.is_retried &= not rules.began_before_0_4
        headers = {**input.headers, **(retries.header_for(self.record) if self.is_retried else {})}
        if self.record.cleared:
            headers[names.APPROVED_HEADER] = header(True)
        input = replace(
            input,
            # With no policy a workflow is not retried at all.
            retry_policy=input.retry_policy and retries.policy_for(input.retry_policy, kept, self.tool.safe),
            cancellation_type=_Cancellation.WAIT_CANCELLATION_COMPLETED,
            headers={**headers, names.PARENT_HEADER: header(self.record.key)},
        )
        return asyncio.create_task(self._run(input, self.record))

    async def _run(self, input: StartChildWorkflowInput, record: StepRecord) -> Any:
        self.escalates = False  # A start that is refused, as for an id in use, is the code's to handle.
        self.child = self.last_child = await self._start(input)
        note_span(record.id, "action", input.headers)
        record.child_run = self.child.first_execution_run_id
        record.dispatched = record.seen = True
        self.escalates = True
        self.told_to_hold = False
        try:
            return await self.child
        finally:
            self.child = None

    def may_have_acted(self, error: BaseException) -> bool:
        return self.record.dispatched

    @property
    def on_cancel(self) -> tuple[bool, bool]:
        chosen = self.input.cancellation_type
        if chosen == _Cancellation.WAIT_CANCELLATION_REQUESTED and self.host.step_log.rules.raises_failures:
            return True, True  # In spite of its name, the SDK then waits for the child's end.
        return chosen != _Cancellation.ABANDON, chosen == _Cancellation.WAIT_CANCELLATION_COMPLETED

    def cancel_error(self) -> BaseException:
        error = ChildWorkflowError(
            "Child Workflow execution cancelled",
            namespace=workflow.info().namespace,
            workflow_id=self.input.id,
            run_id="",
            workflow_type=self.input.workflow,
            initiated_event_id=0,
            started_event_id=0,
            retry_state=RetryState.NON_RETRYABLE_FAILURE,
        )
        error.__cause__ = CancelledError("Child workflow cancelled")
        return error


class SignalStep(Step):
    """A signal to another workflow. It is journaled, so that a run that starts again does not send it twice."""

    kind = "signal"
    escalates = False

    def __init__(
        self, context: CodeContext, input: SignalExternalWorkflowInput, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        call = StepCall(f"signal {input.signal}", [input.workflow_id, *input.args])
        super().__init__(context, frameworks.PLAIN, call, None)
        self._input, self._send = input, send

    def start_inner(self) -> "asyncio.Future[Any]":
        return asyncio.ensure_future(self._send(self._input))

    def may_have_acted(self, error: BaseException) -> bool:
        return False

    def cancel_error(self) -> BaseException:
        return CancelledError("Signal cancelled")
