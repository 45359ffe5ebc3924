"""The part of a running workflow's host that its steps use: the gate, and the reporting of what they do."""

import asyncio
from collections.abc import Iterable, Mapping
from contextvars import copy_context
from typing import Any, Generic, Protocol, TypeVar

from temporalio import workflow

from takeback.contract import names
from takeback.contract.model.base import RunFailure, Safety
from takeback.contract.model.reports import (
    ApprovalChanged,
    Checkpointed,
    Ended,
    Failed,
    Launched,
    Report,
    Succeeded,
    Superseded,
    Withdrawn,
)
from takeback.contract.plugin import step_matching
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.declared_steps import DeclaredSteps
from takeback.contract.plugin.step_log import MAIN, StepRecord, Stored, TraceEntry
from takeback.contract.rules import approvals
from takeback.contract.text import clean, redact
from takeback.interceptors.code_context import CodeContext
from takeback.workflows.hosts.steps import StepHost
from takeback.workflows.messages.plugin_inbox import PluginInbox
from takeback.workflows.messages.visibility import Visibility
from takeback.workflows.sdk.waiting import raise_if_evicted, real_time

ACTIONS_PER_CHECKPOINT = 1000
"""Actions between the checkpoints that let a long rollback go in stages."""
NAMES_LISTED = 100


class OpenStep(Protocol):
    """What the gate needs to know of a step."""

    record: StepRecord
    entered: bool
    inner: "asyncio.Future[Any] | None"


S = TypeVar("S", bound=OpenStep)


def _failure_of(record: StepRecord, message: str, safe: bool, error: str | None) -> RunFailure:
    retry: Safety = "safe" if safe else "unsafe"
    return RunFailure(message=clean(message), retry=retry, action_id=record.id, step=record.id, error=error)


class GatedHost(StepHost, Generic[S]):
    """Decides when steps may start and answer, and reports their failures to the run."""

    def __init__(
        self, carryover: Carryover, inbox: PluginInbox, visibility: Visibility, declared_steps: DeclaredSteps
    ) -> None:
        self.declared_steps = declared_steps
        self.activities = frozenset(declared_steps.activities)
        self.compensations = {tool.undo.activity for tool in declared_steps.tools.values() if tool.undo}
        self.tools_offered: set[str] = set()
        self.steps: dict[S, None] = {}
        """The steps under way, in order."""
        self.held: dict[str, S] = {}
        """The failed steps that wait for a person, by id."""
        self.approval_arguments: dict[str, dict[str, Stored]] = {}
        """The whole arguments of the steps that wait for approval, by id."""
        self.own_context = copy_context()
        """For takeback's own calls on behalf of a step, which are no steps themselves."""
        self.needs_reconcile = False
        """A revert has begun, and the code's state has not yet been brought in line with it."""
        self.cancelling = self.ending = False
        self.main_waits = False
        """A handler's steps were undone, and the workflow starts again once the others have answered."""
        self.woken_at = self._traced_at = workflow.info().workflow_start_time.timestamp()
        super().__init__(carryover, inbox, visibility, declared_steps.channels)
        self._list(self.step_log.unprotected, declared_steps.unseen)

    @property
    def is_free(self) -> bool:
        """Whether no person and no revert keeps the code from acting."""
        state, step_log = self.state, self.step_log
        is_held = step_log.paused or self.ending or self.recovery.has_requests
        if is_held or step_log.false_ground or self.needs_reconcile:
            return False
        if step_log.parent_holds and not self.cancelling:  # The parent may be waiting for that cancel to end.
            return False
        return self.is_between_requests and state.state != "taken-over" and state.agent_live

    @property
    def is_open(self) -> bool:
        """Whether the gate is open: steps may start, and the code may have their answers."""
        state = self.state
        if state.failure or state.waiting_failures:
            return state.state == "retrying" and self.step_log.retracing and self.is_free
        return self.is_free

    def admits(self, context: CodeContext) -> bool:
        return self.is_open and not (self.main_waits and context.owner == MAIN)

    def trace(self, entry: TraceEntry) -> None:
        """Add an entry to the trace, with how long the code had waited on timers before it."""
        now = real_time()
        if entry.kind != "call" and not self.step_log.rules.began_before_0_4:
            entry.at = self.step_log.clock or now
        needs_wait = entry.kind != "answer" and not entry.waited
        if needs_wait and not any(step.entered and step.record.id != entry.ref for step in self.steps):
            entry.waited = max(0, (now if entry.kind == "call" else self.woken_at) - self._traced_at)
        self._traced_at = now
        self.step_log.trace.append(entry)

    @property
    def is_unattended(self) -> bool:
        return self.is_free and self.state.state != "retrying"

    @property
    def is_leaving(self) -> bool:
        return self.ending

    @property
    def winding_up(self) -> bool:
        """Whether the workflow is ending, so that failures are no longer held."""
        return self.ending or (self.cancelling and not self.step_log.rules.raises_failures)

    def send_report(self, report: Report) -> None:
        """Report to the run, unless it is passing to another history."""
        raise_if_evicted()
        if not self.inbox.transferring:
            self.report(report)

    def give_up_on_running_steps(self) -> None:
        super().give_up_on_running_steps()
        for action in approvals.unstarted(self.state):
            self.report(ApprovalChanged(id=action.id, status="withdrawn"))
            self.report(Ended(id=action.id, outcome="failed", empty=True))

    def before_action(self, record: StepRecord, declared: bool) -> None:
        if record.changes and not self.state.dispatched:
            self.send_report(Launched(launch=self.state.launch))
        if not declared:
            self._list(self.step_log.undeclared, [record.tool])
        message = self.step_log.messages.get(record.owner)
        if message and message.update_id and not message.checkpoint_id:
            self.send_report(Checkpointed(label=f"{message.name} {message.number}"))
            message.checkpoint_id = self.state.journal.base
        elif self.step_log.steps % ACTIONS_PER_CHECKPOINT == 1 and self.step_log.steps > 1:
            self.send_report(Checkpointed(automatic=True))

    def checkpoint(self, owner: int, label: str) -> None:
        if self.step_log.false_ground or self.ending:
            return
        # A rollback finds a checkpoint by its label, so an old history keeps the label that it had.
        if (redacted := redact(label)) != label and workflow.patched(names.REDACTED_PATCH):
            label = redacted
        if not step_matching.take_checkpoint(self.step_log, owner, label):
            self.send_report(Checkpointed(label=label))
        self.step_log.trace.append(TraceEntry("checkpoint", label, owner))

    def reseed(self, record: StepRecord, earlier: int | None, retraced: bool) -> None:
        """Seed the workflow's random values after a step that was matched.

        They repeat up to the first reverted action, so that calls match, and are new after it.
        """
        if retraced:
            record.seed = (
                earlier if step_matching.retraces(self.step_log) else workflow.random_seed() + self.step_log.steps
            )
            if record.seed is not None:
                workflow.random().seed(record.seed)

    def take_tools(self, offered: Mapping[str, bool]) -> None:
        self.tools_offered.update(offered)
        self.list_unprotected(name for name, seen in offered.items() if not seen)

    def list_unprotected(self, found: Iterable[str]) -> None:
        self._list(self.step_log.unprotected, found)

    def _list(self, listed: list[str], found: Iterable[str]) -> None:
        for name in found:
            if len(listed) < NAMES_LISTED and name not in listed:
                listed.append(clean(name))

    def is_open_failure(self, record: StepRecord) -> bool:
        """Whether the run's failure is this step's, or that of the step that it replaces."""
        failure = self.state.failure
        return failure is not None and (failure.step == record.id or self.step_log.takes_place_of(record, failure.step))

    def is_retried(self, record: StepRecord) -> bool:
        return self.state.state == "retrying" and self.is_open_failure(record)

    def escalate(self, step: S, message: str, safe: bool, error: str | None = None) -> None:
        """Hold a failed step for a person, and report the failure."""
        record = step.record
        record.held, record.verdict = True, None
        self.held[record.id] = step
        failure = _failure_of(record, message, safe, error)
        retry_is_running = any(other.inner and self.is_retried(other.record) for other in self.steps)
        blocks_retry = self.state.state == "retrying" and self.step_log.retracing and not retry_is_running
        self.send_report(
            Superseded(failure=failure) if self.is_retried(record) or blocks_retry else Failed(failure=failure)
        )

    def step_succeeded(self, record: StepRecord) -> None:
        if self.state.failure and self.is_retried(record):
            self.send_report(Succeeded(step=self.state.failure.step))
        elif self.state.failure and self.is_open_failure(record):
            self.send_report(
                Withdrawn(step=self.state.failure.step, reason="The retry that was interrupted has ended well.")
            )

    def step_raised(self, record: StepRecord, message: str, safe: bool, error: str) -> None:
        """Note that a step's error goes to the code, which also ends a retry of it."""
        if self.is_retried(record):
            self.send_report(Superseded(failure=_failure_of(record, message, safe, error)))
        if self.state.failure and self.is_open_failure(record):
            self.send_report(Withdrawn(step=self.state.failure.step, reason="The workflow handles this error itself."))

    def withdraw(self, record: StepRecord, reason: str) -> None:
        record.held, record.verdict = False, None
        self.send_report(Withdrawn(step=record.id, reason=reason))
