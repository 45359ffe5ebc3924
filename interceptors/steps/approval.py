"""Keeps a step that needs approval waiting, between its entry in the journal and its launch."""

import asyncio
import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal, Protocol

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.approval import Approval
from takeback.contract.model.reports import ApprovalChanged, Cleared
from takeback.contract.plugin.step_log import StepRecord, Stored
from takeback.interceptors.code_context import CodeContext
from takeback.interceptors.steps.gate import GatedHost
from takeback.interceptors.steps.rejection import Rejected
from takeback.workflows.hosts.compensation import call_of
from takeback.workflows.sdk.local_activities import run_plugin_activity
from takeback.workflows.sdk.payloads import to_json


class _Wait(Protocol):
    """A step's way to wait, which raises once the code no longer wants its answer."""

    async def __call__(self, condition: Callable[[], object], timeout: float | None = None) -> bool: ...


def is_demanded(error: BaseException) -> bool:
    """Whether an activity's worker has refused its first attempt for want of an approval."""
    cause = error.__cause__ if isinstance(error, ActivityError) else error
    return isinstance(cause, ApplicationError) and cause.type == names.NEEDS_APPROVAL and list(cause.details) == [1]


def words_for_model(rejected: Rejected) -> str:
    return f"{rejected.message} The call was not made. Do not make it again, or do the same another way, unless asked."


class ApprovalWait:
    """One step's wait. The approval is for these arguments, and for one launch with its retries."""

    def __init__(self, host: GatedHost[Any], record: StepRecord, context: CodeContext, args: dict[str, Stored]) -> None:
        self._host = host
        self._record = record
        self._context = context
        self._args = args
        self._report("due")

    async def decide(self, always: bool, wait: _Wait) -> Literal["launch", "hold"] | Rejected:
        """Wait until the step may be launched, is rejected, or has to be held again as the failure that it retried."""
        is_needed = always or await self._ask_function(wait)
        while True:
            await wait(lambda: self._may_start or self._has_lost_its_retry)
            if self._has_lost_its_retry:
                self.withdraw()
                return "hold"
            if is_needed:
                approval = await self._ask_people(wait)
                if approval.status in ("rejected", "expired"):
                    return self._rejection(approval)
                await wait(lambda: self._may_start or self._is_void)
                if self._is_void:
                    self.withdraw()
                    continue
            self._record.cleared = True
            self._host.send_report(Cleared(id=self._record.id))
            return "launch"

    def withdraw(self) -> None:
        self._host.approval_arguments.pop(self._record.id, None)
        self._report("withdrawn")

    @property
    def _may_start(self) -> bool:
        host = self._host
        is_let_through = host.admits(self._context) or (host.is_retried(self._record) and host.is_free)
        return is_let_through and not self._has_lost_its_retry

    @property
    def _has_lost_its_retry(self) -> bool:
        return self._host.is_open_failure(self._record) and not self._host.is_retried(self._record)

    @property
    def _is_void(self) -> bool:
        """Whether what people were asked no longer holds: the code is stopped, or rests on steps that were undone."""
        host = self._host
        return bool(host.step_log.false_ground) or host.ending or not host.state.agent_live or self._has_lost_its_retry

    async def _ask_function(self, wait: _Wait) -> bool:
        """Ask the declaration's function. It runs in an activity, so that a later change to it breaks no replay."""
        record = self._record
        args = {name: to_json(value) for name, value in self._args.items()}
        question = {"declaredOn": record.declared_on, "call": {**call_of(self._host.step_log, record), "args": args}}
        asking = asyncio.create_task(_needs_approval(question), context=self._host.own_context.copy())
        await wait(asking.done)
        return asking.result()

    async def _ask_people(self, wait: _Wait) -> Approval:
        host, id = self._host, self._record.id
        timeout = host.step_log.rules.hold_timeout

        def is_over() -> bool:
            return id not in host.state.awaiting_approval or self._is_void

        host.approval_arguments[id] = self._args
        self._report("waiting", (workflow.now() + timedelta(seconds=timeout)).isoformat() if timeout else None)
        if not await wait(is_over, timeout):
            await wait(lambda: is_over() or not host.recovery.has_requests)  # One of them may be the decision.
            if not is_over():
                self._report("expired")
        del host.approval_arguments[id]
        approval = host.state.journal.get(id).approval
        assert approval
        return approval

    def _report(self, status: Any, until: str | None = None) -> None:
        self._host.send_report(ApprovalChanged(id=self._record.id, status=status, until=until))

    def _rejection(self, approval: Approval) -> Rejected:
        tool = self._record.tool
        if approval.status == "expired":
            return Rejected(f"{tool} needs a person's approval, and nobody gave it in time.", expired=True)
        why = f" Reason: {json.dumps(approval.reason, ensure_ascii=False)}." if approval.reason else ""
        return Rejected(f"{tool} was rejected by {approval.by or 'a person'}.{why}", approval.by, approval.reason)


async def _needs_approval(question: Json) -> bool:
    try:
        return bool(await run_plugin_activity(names.APPROVAL_ACTIVITY, question))
    except FailureError:
        return True
