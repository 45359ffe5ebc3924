"""Runs one step of the user's code: passes the gate, journals and launches it, and delivers its answer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, CancelledError, is_cancelled_exception

from takeback.contract.model.reports import Began, Ended, Restarted
from takeback.contract.plugin import step_matching
from takeback.contract.plugin.declared_steps import READ_ONLY, UNDECLARED
from takeback.contract.plugin.step_log import StepRecord, Stored, TraceEntry, step_names
from takeback.contract.plugin.step_views import declare, effect_of, reused
from takeback.interceptors.code_context import CodeContext, drives_step
from takeback.interceptors.frameworks.base import Framework, StepCall
from takeback.interceptors.steps import approval, failures
from takeback.interceptors.steps.gate import GatedHost
from takeback.interceptors.steps.labels import fingerprint, keyed, label_of, named
from takeback.interceptors.steps.rejection import Rejected, with_own_class
from takeback.workflows.sdk.payloads import deserialize, deserialize_error, serialize, serialize_error
from takeback.workflows.sdk.waiting import raise_if_evicted, until

DONE_BY_A_PERSON = "This call failed, and a person has since done it by hand."


class _Abandoned(Exception):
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
        self.joined = self.entered = self._driver_started = False
        # Now, because the code may change an argument after the call.
        self.given = {key: serialize(value) for key, value in keyed(call).items()}
        self._abandoned = self._interrupted = self._cancel_sent = self._raises_anyway = False
        self._outcome: tuple[Any, BaseException | None] | None = None
        """The result and the error as Temporal gave them, if this history has seen them."""
        self._matched_id: str | None = None
        self._cancel_reason: Any = None
        self._approval: approval.ApprovalWait | None = None

    @abstractmethod
    def start_inner(self) -> "asyncio.Future[Any]": ...

    @abstractmethod
    def cancel_error(self) -> BaseException:
        """Build the error that the code gets when it cancels the step, as it would with no plugin."""

    @property
    def on_cancel(self) -> tuple[bool, bool]:
        """Whether the code's cancel is passed on, and whether the code then waits for the end."""
        return True, True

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
        return self.is_retried and not self._interrupted and self.record.last_failure is not None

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
        return self.is_retried and self._interrupted and not self.inner and not self.record.held

    def end_retries(self, raises: bool, answer: Stored | None) -> None:
        """Give a step whose retries are stopped the error or the result that a person has chosen."""
        record = self.record
        self._interrupted = False
        record.held, record.verdict, record.answer = True, "raise" if raises else "done", answer
        if raises:
            error = self._outcome and self._outcome[1]
            if error is None or is_cancelled_exception(error):
                error = self.error_of_last_attempt()
            self._outcome, record.error = (None, error), serialize_error(error)

    def ended(self) -> None:
        return None

    def succeeded(self) -> None:
        return None

    def begin(self, host: Callable[[], "GatedHost[Step] | None"]) -> None:
        """Start the step. With the gate open, the launch starts within the call, as it does with no plugin."""
        self.context.acted = True
        if ready := host():
            self._join(ready)
            if self._may_start() and not self.context.discarded and not ready.step_log.script:
                self._start_anew(None)
        asyncio.create_task(self._drive(host)).add_done_callback(self._settle)

    def abandon(self, reason: Any = None) -> None:
        """Note that the code has cancelled the step."""
        self._abandoned = True
        self._cancel_reason = reason
        if not self._driver_started:  # As with no plugin, where the handle's own task is then cancelled.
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
            self._interrupted = True
            self._send_cancel()

    def _join(self, host: "GatedHost[Step]") -> None:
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

    def _may_start(self) -> bool:
        return self.host.admits(self.context)

    def _settle(self, driver: "asyncio.Task[Any]") -> None:
        if self.joined:
            self.host.steps.pop(self, None)
        error = None if driver.cancelled() else driver.exception()
        if self.delivery.done():
            return
        if isinstance(error, Exception):
            self.delivery.set_exception(error)
        else:
            self.delivery.cancel()

    async def _drive(self, host: Callable[[], "GatedHost[Step] | None"]) -> None:
        self._driver_started = True
        drives_step.set(True)
        if not self.joined:
            await until(host)
            self._join(host())  # type: ignore[arg-type]
        self.host.steps[self] = None
        try:
            if not self.entered:
                await self._wait(self._may_start)
                self._enter()
            while not await self._advance():
                pass
        except _Abandoned:
            raise_if_evicted()
            if self._approval:
                self._approval.withdraw()
                self._report_end("failed")
                self.host.step_raised(self.record, f"{self.record.tool} was not started.", True, "CancelledError")
            if self.entered and self.record.held and not self.context.discarded:
                self.host.withdraw(self.record, "The workflow no longer waits for the step.")
            self._deliver_cancel()

    async def _wait(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        in_time = await until(lambda: self._abandoned or self.context.discarded or condition(), timeout)
        if self._abandoned or self.context.discarded:
            raise _Abandoned
        return in_time

    def _enter(self) -> None:
        """Match the call with one of the earlier pass, if the code has started again. Otherwise start it."""
        host = self.host
        match = (
            step_matching.match(host.step_log, self.context.owner, self.call.name, self.args)
            if host.step_log.script
            else None
        )
        earlier = match.record if match else None
        self._matched_id = earlier.id if earlier else None
        is_new = match is None or match.verdict == "strays"
        if (
            is_new
            and self.tool.effect != "read_only"
            and step_matching.left_its_path(host.step_log, self.context.owner)
        ):
            return self._hold_unstarted(earlier)
        if match is None or earlier is None:
            return self._start_anew(None)
        if match.verdict in ("again", "strays"):
            self._start_anew(earlier)
        else:
            self.record = earlier
            self.entered = True
            host.trace(TraceEntry("call", earlier.id, earlier.owner))
            if match.verdict == "differs" and (earlier.result or earlier.error):
                message = (
                    f"{earlier.tool} was already called as {earlier.id}, with other arguments, and that still stands. "
                    "Force a retry to call it again, or take over and hand back to count it as done."
                )
                step_matching.keep_for_exact_call(host.step_log, earlier)
                host.escalate(self, message, safe=False)
            elif match.verdict == "differs":
                self._interrupted = True
            elif not match.retraced and not earlier.held:
                host.send_report(reused(earlier))
        host.reseed(self.record, earlier.seed, match.retraced)

    def _hold_unstarted(self, replacing: StepRecord | None) -> None:
        self._journal(replacing)
        self._report_end("failed")
        step_matching.leave_path(self.host.step_log, self.context.owner)
        message = (
            f"{self.record.tool} was not started: the code has started again, and has taken another way than the one "
            "whose steps still stand. Force a retry to let it, or roll back further."
        )
        self.host.escalate(self, message, safe=False)

    async def _advance(self) -> bool:
        """Take the step one stage on, and return whether the code has its answer."""
        host, record = self.host, self.record
        if self.inner:
            await self._await_end(self.inner)
            if self._abandoned or self.context.discarded:
                self._deliver_after_cancel()
                return True
        elif self._approval:
            await self._await_approval(self._approval)
        elif record.held:
            await self._await_verdict()
        else:
            await self._wait(
                lambda: (
                    host.admits(self.context) and step_matching.may_answer(host.step_log, self._matched_id or record.id)
                )
            )
            has_no_answer = (self._interrupted or record.undone) and not self._raises_anyway
            if record.held:  # A person has ended its retries meanwhile.
                return False
            if record.undone and not self._raises_anyway and not host.winding_up:
                self._start_anew(record)
            elif host.winding_up and has_no_answer:
                raise _Abandoned
            elif self._interrupted and not self.result_is_wanted:
                await self._wait(lambda: self.result_is_wanted)
            elif self._interrupted and not (self.tool.safe or self.is_retried or not record.dispatched):
                self._interrupted = False
                host.escalate(self, f"{record.tool} was cut off, and its outcome is unknown.", safe=False)
            elif self._interrupted:
                self._restart()
            else:
                self._deliver()
                return True
        return False

    def _journal(self, replacing: StepRecord | None) -> None:
        host, step_log, tool = self.host, self.host.step_log, self.tool
        was_traced, self.entered = self.entered, True
        step_log.steps += 1
        id, key = step_names(host.state.setup.key, step_log.steps)
        is_settled = replacing and (replacing.undone or replacing.completed or replacing.error_seen)
        if replacing and replacing.held and not is_settled:
            key = replacing.key  # A retry, though its arguments have changed.
        record = self.record = step_log.records[id] = StepRecord(
            id, self.call.name, self.call.declared_on, self.label, key, self.args, self.context.owner
        )
        record.changes = tool.effect != "read_only"
        record.undo = tool.undo
        record.declared_irreversible = tool.effect == "irreversible"
        self.describe(record)
        declare(record, tool, self.kind, step_log.rules)
        if replacing:
            record.replaces = replacing.id
            replacing.redone = True
            replacing.held, replacing.verdict = False, None
            if was_traced:
                step_log.trace = [
                    entry for entry in step_log.trace if entry.kind != "call" or entry.ref != replacing.id
                ]
        host.before_action(record, declared=tool.effect != "undeclared")
        host.trace(TraceEntry("call", id, record.owner))
        reversible = record.undo is not None or record.child_is_run or record.is_journaled
        host.send_report(
            Began(
                id=id,
                label=record.label,
                kind=self.kind,
                tool=record.tool,
                reversible=reversible,
                empty=not record.changes,
            )
        )

    def _start_anew(self, replacing: StepRecord | None) -> None:
        self._journal(replacing)
        self._launch()

    def _restart(self) -> None:
        self.host.send_report(Restarted(id=self.record.id, empty=not self.record.changes))
        self._launch()

    def _launch(self) -> None:
        record = self.record
        if self.tool.approve and not (record.cleared or record.dispatched):
            args = {**self.tool.defaults, **named(self.tool, self.given)}
            self._approval = approval.ApprovalWait(self.host, record, self.context, args)
            return
        record.running = True
        record.launches += 1
        record.error = record.last_failure = None
        record.compensated = record.partly_undone = False
        self._interrupted = self._cancel_sent = False
        self.host.steps[self] = None
        try:
            self.inner = self.start_inner()
        except Exception:
            # The SDK refused the call itself, as it would have with no plugin.
            record.running = False
            self.host.steps.pop(self)
            self._report_end("failed")
            raise

    async def _await_approval(self, pending: approval.ApprovalWait) -> None:
        host, record = self.host, self.record
        decision = await pending.decide(self.tool.approve == "always", self._wait)
        self._approval = self._outcome = None
        self._interrupted = False
        if decision == "launch":
            return self._launch()
        self._report_end("failed")
        if isinstance(decision, Rejected):
            record.result = self.answer_to_model(approval.words_for_model(decision))
            record.error = None if record.result else serialize_error(decision)
            host.step_raised(record, decision.message, True, failures.type_of(decision))
        else:
            record.held = True

    def _send_cancel(self) -> None:
        if self.inner and not self._cancel_sent:
            self._cancel_sent = True
            self.inner.cancel(self._cancel_reason)

    async def _await_end(self, inner: "asyncio.Future[Any]") -> None:
        """Wait for the launch to end, and record its outcome.

        It waits even if the code does not, so that no compensation overtakes its step.
        """
        await until(lambda: inner.done() or self._abandoned)
        raise_if_evicted()
        if not inner.done():
            passes_on, waits = self.on_cancel
            if passes_on:
                self._send_cancel()
            if not waits or self.context.discarded:
                self._deliver_cancel()
            await until(inner.done)
        host, record = self.host, self.record
        error = CancelledError("Cancelled") if inner.cancelled() else inner.exception()
        self.inner = None
        self._outcome = (None if error else inner.result(), error)
        if not record.running:
            return  # The run has given up on it, because the workflow is ending.
        record.running = False
        self.ended()
        host.mark_ended_late(record)
        if error is None:
            self._take_result(inner.result())
        else:
            self._take_error(error)

    def _take_result(self, result: Any) -> None:
        record = self.record
        record.result = serialize(result)
        record.completed = self.framework.tool_succeeded(result)
        value = self.framework.unwrap(result) if record.undo and record.completed else None
        record.value = None if value is result else serialize(value)
        record.dispatched = True
        record.may_land = self._interrupted = False
        self._report_end("ok" if record.completed else "failed")
        self.succeeded()
        self.host.step_succeeded(record)

    def _take_error(self, error: BaseException) -> None:
        host, record, rules = self.host, self.record, self.host.step_log.rules
        is_refused = approval.is_demanded(error)
        if is_refused and not (self._abandoned or self.context.discarded or record.undone):
            self.tool = replace(self.tool, approve="always")
            self.fix_arguments()
            return self._launch()
        record.dispatched = (not is_refused and self.may_have_acted(error)) or record.dispatched
        cancelled = is_cancelled_exception(error)
        self._report_end("unknown" if record.dispatched and (cancelled or failures.timed_out(error)) else "failed")
        self._interrupted = self._interrupted and (cancelled or self.would_have_retried(error))
        if self._interrupted:
            return
        if not workflow.is_failure_exception(error):
            raise error
        record.error = serialize_error(error)
        message = f"{record.tool} failed: {failures.message_of(error)}"
        safe = self.tool.safe or not record.dispatched
        goes_to_code = rules.on_failure != "escalate" or not self.escalates or failures.is_named(error, rules.raises)
        child_was_cancelled = cancelled and self.kind == "child"  # Somebody has done that on purpose.
        if goes_to_code or self._abandoned or host.winding_up or child_was_cancelled:
            host.step_raised(record, message, safe, failures.type_of(error))
        else:
            host.escalate(self, message, safe, failures.type_of(error))

    def _report_end(self, outcome: Any) -> None:
        record = self.record
        empty = not (record.changes and record.dispatched)
        self.host.send_report(
            Ended(id=record.id, outcome=outcome, effect=None if empty else effect_of(record), empty=empty)
        )

    async def _await_verdict(self) -> None:
        """Wait for a person to decide on a failed step, and carry that out."""
        host, record = self.host, self.record
        host.held[record.id] = self
        if not await self._wait(lambda: record.verdict, host.step_log.rules.hold_timeout):
            await self._wait(lambda: record.verdict or host.is_unattended)
            if record.verdict is None:
                host.withdraw(record, "Nobody stepped in within hold_timeout, so the workflow gets the error.")
                record.verdict, record.held = "raise", True
        await self._wait(lambda: host.is_free)
        verdict = record.verdict
        del host.held[record.id]
        needs_new_record = record.undone or record.completed or record.args != self.args or self.kind == "child"
        if verdict == "again" and needs_new_record:
            return self._start_anew(record)
        if verdict == "done" and record.undone:
            self._journal(record)
        record.held, record.verdict = False, None
        if verdict == "again":
            self._restart()
        elif verdict == "done":
            self._take_as_done(record.answer, is_new=self.record is not record)
        else:
            self._take_as_raised()

    def result_from(self, answer: Stored | None) -> Stored:
        """Build the step's result from the JSON that a person gave."""
        return answer or "null"

    def _take_as_done(self, answer: Stored | None, is_new: bool) -> None:
        host, record = self.host, self.record
        host.step_log.note(record)
        self._outcome = None
        if record.completed:  # It stood already, with other arguments.
            if answer:
                record.result, record.value = self.result_from(answer), answer
            return host.send_report(reused(record))
        if not is_new:
            host.send_report(Restarted(id=record.id, empty=not record.changes))
        record.result = self.result_from(answer)
        record.value = answer or "null"
        record.error = None
        record.args = self.args
        record.completed = record.dispatched = True
        record.may_land = False
        self._report_end("ok")
        self.succeeded()

    def _take_as_raised(self) -> None:
        record = self.record
        error = self._outcome[1] if self._outcome else None
        if error is None and record.error and not record.completed:
            error = deserialize_error(record.error)
        self._outcome = None, error or ApplicationError(f"{record.tool} was not called again.", non_retryable=True)
        self._raises_anyway = True

    def _deliver(self) -> None:
        host, record = self.host, self.record
        if self._outcome is None:
            failed = record.error is not None and record.result is None
            self._outcome = (
                (None, with_own_class(deserialize_error(record.error or "")))
                if failed
                else (self.deserialize_result(record.result), None)
            )
        record.seen = True
        if self._matched_id:
            step_matching.answered(host.step_log, self._matched_id)
        host.trace(TraceEntry("answer", record.id, record.owner))
        result, error = self._outcome
        if error:
            self.delivery.set_exception(error)
        else:
            self.delivery.set_result(result)

    def deserialize_result(self, result: Stored | None) -> Any:
        return deserialize(result, self.result_type)

    def _deliver_after_cancel(self) -> None:
        """Answer code that has cancelled the step.

        A step that finished anyway swallows the cancel only if the code asked for that, and never a cancel of the
        workflow. Under `raise` it swallows that too, and a step that had ended before the cancel swallows none.
        """
        finished = self._outcome and self._outcome[1] is None
        swallows = finished and (workflow.cancellation_reason() is not None or not self.on_cancel[1])
        if self.host.step_log.rules.raises_failures:
            swallows = not self._cancel_sent or self._interrupted
        if self.record.held and not self.context.discarded:
            self.host.withdraw(self.record, "The workflow no longer waits for the step.")
        if self.context.discarded or swallows or not self.host.is_free:
            self._deliver_cancel()
        elif not self.delivery.done():
            self._deliver()

    def _deliver_cancel(self) -> None:
        if self.delivery.done():
            return
        if self.context.discarded:
            self.delivery.cancel()
        else:
            self.delivery.set_exception(self.cancel_error())
