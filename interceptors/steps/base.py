"""One step of the user's code: its state, and what each kind of step defines. `driver.py` runs it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from temporalio.exceptions import ApplicationError

from takeback.contract.plugin.declared_steps import READ_ONLY, UNDECLARED
from takeback.contract.plugin.step_log import StepRecord, Stored
from takeback.interceptors.code_context import CodeContext
from takeback.interceptors.frameworks.base import Framework, StepCall
from takeback.interceptors.steps.approval import ApprovalWait
from takeback.interceptors.steps.gate import GatedHost
from takeback.interceptors.steps.labels import fingerprint, keyed, label_of, named
from takeback.workflows.sdk.payloads import deserialize, serialize
from takeback.workflows.sdk.waiting import until


class StepAbandoned(Exception):
    """The code no longer waits for the step."""


class Step(ABC):
    kind = "activity"
    escalates = True
    is_retried = False
    """Temporal retries it as the code asked. So it may be started again once its retries have been stopped."""
    host: "GatedHost[Step]"
    """Set once `joined`. A call from the workflow's constructor comes before there is one."""
    record: StepRecord
    """Set once `entered`, which waits for the gate."""

    def __init__(self, context: CodeContext, framework: Framework, call: StepCall, result_type: Any) -> None:
        self.context = context
        self.framework = framework
        self.call = call
        self.result_type = result_type
        self.delivery: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.inner: asyncio.Future[Any] | None = None
        """The launch in flight."""
        self.tool = UNDECLARED
        self.joined = self.entered = self.driver_started = False
        # Now, because the code may change an argument after the call.
        self.given = {key: serialize(value) for key, value in keyed(call).items()}
        self.abandoned = False
        """The code has cancelled it."""
        self.interrupted = False
        """The run has cancelled its launch, so it has no answer for the code yet."""
        self.cancel_sent = False
        self.raises_anyway = False
        """A person has chosen that the code gets its error, even if it was interrupted or undone."""
        self.outcome: tuple[Any, BaseException | None] | None = None
        """The result and the error as Temporal gave them, if this history has seen them."""
        self.matched_id: str | None = None
        """The step of the earlier pass that this call was matched with."""
        self._cancel_reason: Any = None
        self.approval: ApprovalWait | None = None

    @abstractmethod
    def start_inner(self) -> "asyncio.Future[Any]": ...

    @abstractmethod
    def cancel_error(self) -> BaseException:
        """Build the error that the code gets when it cancels the step, as it would with no plugin."""

    @property
    def on_cancel(self) -> tuple[bool, bool]:
        """Whether the code's cancel is passed on, and whether the code then waits for the end."""
        return True, True

    def before_journal(self) -> None:
        """Settle `tool` and `label`, which a new record is about to be made from."""
        return None

    def describe(self, record: StepRecord) -> None:
        """Add to a new record what its compensation needs."""
        return None

    def may_have_acted(self, error: BaseException) -> bool:
        """Whether a launch that ended with this error may have had an effect."""
        return True

    def fix_arguments(self) -> None:
        """Make sure that it is launched with its arguments as they are now, whatever the code does to them."""
        return None

    def answer_to_model(self, words: str) -> Stored | None:
        """Build the result that tells a model of a rejection. None if the code has made the call, and gets an error."""
        return None

    @property
    def can_stop_retries(self) -> bool:
        """Whether `interrupt` would now stop retries, and cut off no first attempt that is going well."""
        return self.is_retried and not self.interrupted and self.record.last_failure is not None

    def would_have_retried(self, error: BaseException) -> bool:
        """Whether Temporal would have tried again after this error, but for the cancel."""
        return False

    def error_of_last_attempt(self) -> BaseException:
        """Build the error for a step whose retries were stopped by a cancel, which hides the attempts' own."""
        error = self.cancel_error()
        error.__cause__ = ApplicationError(self.record.last_failure or "Its retries were stopped.")
        return error

    @property
    def retries_are_stopped(self) -> bool:
        return self.is_retried and self.interrupted and not self.inner and not self.record.held

    def ended(self) -> None:
        return None

    def succeeded(self) -> None:
        return None

    def delivered(self, result: Any) -> None:
        return None

    def abandon(self, reason: Any = None) -> None:
        """Note that the code has cancelled the step."""
        self.abandoned = True
        self._cancel_reason = reason
        if not self.driver_started:  # As with no plugin, where the handle's own task is then cancelled.
            self.delivery.cancel()

    @property
    def must_be_awaited(self) -> bool:
        """Whether a revert or an ending has to wait for it."""
        return self.record.changes

    @property
    def outlives_parent(self) -> bool:
        return False

    @property
    def result_is_wanted(self) -> bool:
        return True

    def interrupt(self) -> None:
        """Cancel the launch on the run's order. What comes of the step is then no failure of its own."""
        if self.inner:
            self.interrupted = True
            self.send_cancel()

    def join(self, host: "GatedHost[Step]") -> None:
        self.host = host
        self.joined = True
        self.tool = (
            READ_ONLY if self.call.role != "tool" else host.declared_steps.tool(self.call.declared_on, self.call.name)
        )
        self.label = label_of(self.tool, self.call.name, named(self.tool, keyed(self.call)))
        self.args = {**self.tool.defaults, **named(self.tool, self.given)}
        if self.tool.approve:
            self.fix_arguments()
        if self.tool.undo is None:
            self.args = {name: fingerprint(value) for name, value in self.args.items()}

    def may_start(self) -> bool:
        return self.host.admits(self.context)

    async def wait(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait as `until` does, but raise `StepAbandoned` once the code no longer wants the answer."""
        in_time = await until(lambda: self.abandoned or self.context.discarded or condition(), timeout)
        if self.abandoned or self.context.discarded:
            raise StepAbandoned
        return in_time

    def send_cancel(self) -> None:
        if self.inner and not self.cancel_sent:
            self.cancel_sent = True
            self.inner.cancel(self._cancel_reason)

    def result_from(self, answer: Stored | None) -> Stored:
        """Build the step's result from the JSON that a person gave."""
        return answer or "null"

    def deserialize_result(self, result: Stored | None) -> Any:
        return deserialize(result, self.result_type)
