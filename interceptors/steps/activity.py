"""A step that is an activity, local or not."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError, RetryState
from temporalio.worker import StartActivityInput, StartLocalActivityInput, WorkflowOutboundInterceptor

from takeback.contract import names
from takeback.contract.model.reports import Released
from takeback.contract.plugin.declared_steps import READ_ONLY
from takeback.contract.plugin.step_log import StepRecord, Stored
from takeback.interceptors import frameworks
from takeback.interceptors.code_context import CodeContext
from takeback.interceptors.frameworks import openai_agents
from takeback.interceptors.frameworks.base import Framework, StepCall
from takeback.interceptors.steps import failures, manual_compensation, retries
from takeback.interceptors.steps.base import Step
from takeback.interceptors.steps.gate import GatedHost
from takeback.interceptors.telemetry.temporal_spans import note_span
from takeback.workflows.hosts import compensation
from takeback.workflows.sdk.payloads import header, raw, serialize

DONE_BY_A_PERSON = "This call failed, and a person has since done it by hand."

Input = StartActivityInput | StartLocalActivityInput

_Cancellation = workflow.ActivityCancellationType


def step_headers(
    input: Input, record: StepRecord, compensates: bool, attempt: int = 1, run_key: str | None = None
) -> dict[str, Any]:
    """Add the step's id and key to the headers of its activity, or of its compensation.

    With a `run_key`, what the step journals travels with that run.
    """
    step = {"id": record.id, "key": record.key, "launch": record.launches}
    if record.cleared or (record.dispatched and record.launches > 1):  # A person has asked for it again.
        step["cleared"] = True
    if record.cleared:
        step["approved"] = True
    if run_key:
        step["run"] = run_key
    if compensates:
        step["undoes"] = f"{record.declared_on}:{record.tool}"
    if attempt > 1:
        step["undoAttempt"] = attempt
    if not (record.changes or compensates):
        return {**input.headers, names.STEP_HEADER: header({**step, "reads": True})}
    return {**input.headers, names.STEP_HEADER: header(step), names.EXECUTION_HEADER: header(workflow.info().run_id)}


def _as_regular(input: StartLocalActivityInput) -> StartActivityInput:
    shared = {each.name: getattr(input, each.name) for each in fields(input) if each.name != "local_retry_threshold"}
    return StartActivityInput(
        **shared,
        task_queue=None,
        heartbeat_timeout=None,
        disable_eager_execution=False,
        versioning_intent=None,
        priority=Priority.default,
    )


class ActivityStep(Step):
    def __init__(
        self, context: CodeContext, input: Input, next: WorkflowOutboundInterceptor, reading: tuple[Framework, StepCall]
    ) -> None:
        super().__init__(context, *reading, input.ret_type)
        self.input = input
        self._next = next
        self._policy: RetryPolicy | None = None
        self._keeps_policy = False
        self._launched_at = 0.0
        self._is_openai_tool = input.arg_types is None and openai_agents.is_tool_call()
        self._fixed_args: Sequence[Any] | None = None
        self._released: StepRecord | None = None
        """The step that this activity compensates, if the code calls a compensation itself."""

    @property
    def must_be_awaited(self) -> bool:
        return super().must_be_awaited or self._released is not None

    @property
    def _attempts(self) -> int:
        return retries.attempts_of(self._policy)

    @property
    def can_stop_retries(self) -> bool:
        # A cancel reaches a running attempt only through its heartbeats. A local activity reports no first failure.
        heartbeats = bool(getattr(self.input, "heartbeat_timeout", None))
        return super().can_stop_retries if heartbeats else self.is_retried and not self.interrupted

    def would_have_retried(self, error: BaseException) -> bool:
        return self.is_retried and retries.were_stopped(error, self._policy)

    def join(self, host: "GatedHost[Step]") -> None:
        super().join(host)
        rules, asked = host.step_log.rules, self.input.retry_policy
        self._keeps_policy = retries.keeps_policy(asked, self.tool, rules, self.framework)
        self.is_retried = self._keeps_policy and retries.attempts_of(asked) != 1 and not rules.began_before_0_4

    def _choose_policy(self) -> RetryPolicy | None:
        rules = self.host.step_log.rules
        final_errors = () if rules.raises_failures else rules.raises
        return retries.policy_for(self.input.retry_policy, self._keeps_policy, self.tool.safe, final_errors)

    def may_start(self) -> bool:
        if not super().may_start():
            return False
        # An activity that can itself be undone, as a deposit that undoes a withdrawal, is a step like any other.
        if self.input.activity not in self.host.compensations or self.tool.undo:
            return True
        self._released = manual_compensation.target(
            self.host.step_log, self.context.owner, self.input.activity, self.input.args
        )
        return not (self._released and (self._released.running or self._released.id in self.host.owed))

    def before_journal(self) -> None:
        if self._released:
            self.tool, self.label = READ_ONLY, f"Undo: {self._released.label}"

    def describe(self, record: StepRecord) -> None:
        input = self.input
        # Temporal runs a local activity again if its worker dies, whatever its policy says.
        once = retries.attempts_of(self._choose_policy()) == 1 and not self.host.step_log.rules.raises_failures
        must_not_repeat = once and not self.tool.safe and self.host.declared_steps.polls
        record.task_queue = input.task_queue if isinstance(input, StartActivityInput) else None
        must_journal = self.tool.is_journaled and self.host.declared_steps.polls  # A local activity journals nothing.
        record.local = isinstance(input, StartLocalActivityInput) and not (must_not_repeat or must_journal)
        timeout = input.start_to_close_timeout or input.schedule_to_close_timeout
        record.timeout = timeout.total_seconds() if timeout else 0

    def start_inner(self) -> "asyncio.Future[Any]":
        if isinstance(self.input, StartLocalActivityInput) and not self.record.local:
            self.input = _as_regular(self.input)
        input, host, released = self.input, self.host, self._released
        if released and (released.undone or released.released_by):
            done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            done.set_result(None)
            return done
        self._policy = self._choose_policy()
        run_key = None if host.step_log.rules.began_before_0_4 else host.state.setup.key
        headers = step_headers(input, released or self.record, compensates=released is not None, run_key=run_key)
        if self.is_retried:
            headers |= retries.header_for(self.record)
        self._launched_at = workflow.time()
        start: Any = (
            self._next.start_activity if isinstance(input, StartActivityInput) else self._next.start_local_activity
        )
        input = replace(
            input,
            args=manual_compensation.arguments(host.step_log, released, input.args) if released else self._arguments(),
            retry_policy=self._policy,
            cancellation_type=_Cancellation.WAIT_CANCELLATION_COMPLETED,
            headers=headers,
        )
        handle: asyncio.Future[Any] = start(input)
        note_span(self.record.id, "action", input.headers)
        if released:
            note_span(released.id, "compensation", input.headers)
        return handle

    def fix_arguments(self) -> None:
        if self.framework is not frameworks.PLAIN:  # Else `given` has them whole.
            self._fixed_args = [raw(serialize(arg)) for arg in self.input.args]

    def answer_to_model(self, words: str) -> Stored | None:
        input = self.input
        answer = self.framework.refusal(input.activity, input.args, words)
        if answer is None and self._is_openai_tool:
            answer = words
        return None if answer is None else json.dumps(answer)

    def _arguments(self) -> Sequence[Any]:
        host, args = self.host, self._fixed_args or self.input.args
        if self.driver_started and self.framework is frameworks.PLAIN:
            args = [
                arg if serialize(arg) == then else raw(then)
                for arg, then in zip(args, self.given.values(), strict=True)
            ]
        if self.tool.effect == "read_only" and self.call.role != "plumbing":
            host.take_tools(self.framework.tools_offered(args, host.activities))
            if host.step_log.noted and (note := host.step_log.note_for_agent()):
                args = self.framework.add_note(args, note)
        return args

    @property
    def on_cancel(self) -> tuple[bool, bool]:
        chosen = self.input.cancellation_type
        return chosen != _Cancellation.ABANDON, chosen == _Cancellation.WAIT_CANCELLATION_COMPLETED

    def cancel_error(self) -> BaseException:
        error = ActivityError(
            "Local Activity cancelled" if isinstance(self.input, StartLocalActivityInput) else "Activity cancelled",
            scheduled_event_id=0,
            started_event_id=0,
            identity="",
            activity_type=self.input.activity,
            activity_id=self.input.activity_id or "",
            retry_state=RetryState.CANCEL_REQUESTED,
        )
        error.__cause__ = CancelledError("Activity cancelled")
        return error

    def may_have_acted(self, error: BaseException) -> bool:
        record = self.record
        if not record.local and failures.never_started(error, self._attempts):
            return False
        if record.changes and failures.timed_out(error):
            used_up = self._attempts == 1 or getattr(error, "retry_state", None) == RetryState.MAXIMUM_ATTEMPTS_REACHED
            record.last_attempt = self._attempts if used_up else 0
            record.timed_out = True
            record.may_land = (record.launches, record.last_attempt) not in record.late_ends
        return True

    def ended(self) -> None:
        """Mark the step as timed out if an earlier attempt had the time to.

        Temporal does not say why earlier attempts failed.
        """
        limits = (self.input.start_to_close_timeout, getattr(self.input, "heartbeat_timeout", None))
        taken = workflow.time() - self._launched_at
        had_time = any(limit and taken >= limit.total_seconds() for limit in limits)
        if (self.record.undo or self.record.is_journaled) and self._attempts != 1 and had_time:
            self.record.timed_out = True

    def succeeded(self) -> None:
        released = self._released
        if released and not (released.undone or released.released_by):
            released.released_by = self.record.id
            released.compensated = released.effects is not None
            problem = compensation.MAY_LAND if released.may_land else None
            if released.effects and released.effects.kinds and not released.effects.irreversible:
                problem = problem or f"The code compensated it, but not what it journaled: {released.effects.summary}"
            self.host.send_report(Released(id=released.id, by=self.record.id, problem=problem))

    @property
    def answers_a_model(self) -> bool:
        return self.framework.answers_a_model(self.input.activity, self.host.tools_offered)

    def deserialize_result(self, result: Stored | None) -> Any:
        return self.framework.adapt_result(self.input.args, super().deserialize_result(result))

    def delivered(self, result: Any) -> None:
        if self.call.role == "plumbing":
            self.host.activities |= frozenset(self.framework.tools_listed(result))

    def result_from(self, answer: Stored | None) -> Stored:
        if answer is None and self.answers_a_model:
            answer = json.dumps(DONE_BY_A_PERSON)
        return json.dumps(self.framework.wrap(self.input.args, json.loads(answer or "null")))
