"""Runs the user's signal and update handlers in a protected run, and reconciles their state after a revert."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from temporalio import workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import HandleUpdateInput, WorkflowInboundInterceptor

from takeback.contract import names
from takeback.contract.model.reports import Noticed, Succeeded
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RevertScope
from takeback.contract.plugin import rewinding, step_matching, timer_matching
from takeback.contract.plugin.declarations import Call
from takeback.contract.plugin.declared_steps import RecoverableOptions
from takeback.contract.plugin.step_log import MAIN, HandlerMessage, StepLog, StepRecord, TraceEntry
from takeback.interceptors.code_context import TAKEBACK_CODE, CheckpointSetter, CodeContext, current_context
from takeback.interceptors.lifecycle import stored_messages
from takeback.interceptors.lifecycle.host import IN_FLIGHT_TIMEOUT, LiveHost, is_child
from takeback.interceptors.lifecycle.stored_messages import Input
from takeback.interceptors.steps import failures
from takeback.workflows.hosts.compensation import call_of
from takeback.workflows.messages.plugin_inbox import Signal
from takeback.workflows.sdk import internals
from takeback.workflows.sdk.payloads import serialize
from takeback.workflows.sdk.waiting import now, raise_if_evicted, uncancel, until, yield_to_others

_STARTED_AGAIN = "The workflow starts again after a revert. This update goes on without you: do not repeat it."
_LEAVING = "The workflow is ending, or moving to its next history, and has not handled this update."


class HandlerExecution(CheckpointSetter, Protocol):
    """What `Handlers` needs of the `Execution`."""

    host: LiveHost | None
    may_run: bool

    @property
    def has_returned(self) -> bool: ...

    @property
    def continues(self) -> bool: ...

    def end_with(self, error: BaseException) -> None: ...


class Handlers:
    """Records each signal and update, and runs its handler.

    Handlers run from the first task, as with no plugin. Until there is a host, a temporary step log takes their
    entries.
    """

    def __init__(self, next: WorkflowInboundInterceptor, execution: HandlerExecution, messages_seen: int) -> None:
        self._next = next
        self._execution = execution
        self._step_log = StepLog(rules=RecoverableOptions(), messages_seen=messages_seen)
        self._contexts: dict[int, CodeContext] = {}
        self._restarting = False
        self._undone_in_handlers: list[str] = []
        self.late: list[Signal] = []
        """Signals that came after the run had begun to pass to another history."""
        self._packed: list[Signal] = []
        self._kept_at_gate: set[int] = set()
        self._has_ended = False

    @property
    def _host(self) -> LiveHost:
        assert self._execution.host
        return self._execution.host

    def attach(self, step_log: StepLog, carried: list[Signal]) -> None:
        """Switch to the run's real step log, and queue the signals that the history before this one left."""
        early, self._step_log = self._step_log, step_log
        for message in early.messages.values():
            message.checkpoint = self._checkpoint()
        step_log.messages.update(early.messages)
        step_log.messages_seen = max(step_log.messages_seen, early.messages_seen)
        step_log.trace += early.trace
        for name, args in carried:
            step_log.script.append(TraceEntry("message", owner=self._record_message(name, args, None).number))

    async def handle(self, input: Input) -> Any:
        execution = self._execution
        if isinstance(input, HandleUpdateInput):
            await self._admit(input)
        else:
            await until(lambda: execution.may_run)
        name, args = stored_messages.serialized(input)
        host, step_log = execution.host, self._step_log
        if self._has_ended:
            return self._report_unhandled([self._record_message(name, args, None)])
        if execution.continues or (host and host.inbox.transferring):
            return self.late.append((name, args))
        is_late = host is not None and execution.has_returned
        if host and is_late:
            host.send_report(Noticed(text=f"The signal {name} came after the workflow's code had ended."))
        message = self._record_message(name, args, getattr(input, "id", None))
        timer_matching.take_new_message(step_log, name, args)
        entry = TraceEntry("message", owner=message.number)
        # It goes behind what came before it. Code that has returned gets it only if it starts again.
        must_wait = step_matching.next_event(step_log) or (is_late and not step_log.rules.began_before_0_4)
        if message.update_id is None and must_wait:
            return step_log.script.append(entry)
        message.checkpoint = self._checkpoint()
        (host.trace if host else step_log.trace.append)(entry)
        return await self._run(message, input)

    def _checkpoint(self) -> int | None:
        host = self._execution.host
        return host.state.journal.checkpoints_set if host and not host.step_log.rules.began_before_0_4 else None

    def take_late(self, starts_again: bool) -> list[Signal]:
        """Remove and return the signals that the next history has to handle."""
        if starts_again and not self._step_log.rules.began_before_0_4:
            self.late += [(name, list(map(serialize, args))) for name, args in internals.take_buffered_signals()]
        late, self.late = self.late, []
        self._packed += late
        return late

    def end(self) -> None:
        """Report the signals that the code has not handled, and from now on each that comes."""
        step_log = self._step_log
        if self._has_ended or step_log.rules.began_before_0_4:
            return
        self._has_ended = True
        # A handler that the code itself leaves unfinished is the code's business. One that takeback has kept is not.
        kept = self._contexts.keys() & self._kept_at_gate
        waiting = {entry.owner for entry in step_log.script if entry.kind == "message"}
        if self._host.finished_with is not None:  # No pass follows, so what an earlier one has handled is not missed.
            waiting = {number for number in waiting if step_log.messages[number].checkpoint is None}
        messages = [step_log.messages[number] for number in sorted(kept | waiting)]
        messages += [self._record_message(name, args, None) for name, args in self._packed + self.late]
        self.late = []
        self._report_unhandled([message for message in messages if not message.update_id])

    def note_return(self) -> None:
        """Note which handlers wait for a step while the gate is closed, at the moment at which the code ends."""
        host = self._execution.host
        if host and not host.is_open and not host.step_log.rules.began_before_0_4:
            self._kept_at_gate = {step.context.owner for step in host.steps if not step.inner} - {MAIN}

    @property
    def are_catching_up(self) -> bool:
        """Whether one of those handlers is at its steps. Without the gate, it would have got to them before the end."""
        return bool(self._kept_at_gate) and any(step.context.owner in self._kept_at_gate for step in self._host.steps)

    def _report_unhandled(self, messages: list[HandlerMessage]) -> None:
        """As reports in the inbox, they also reach a keeper that is just being started."""
        for signal in rewinding.named(self._step_log, messages):
            workflow.logger.warning("The workflow's code has ended without handling the signal %r.", signal.name)
            self._host.inbox.reports.append((names.UNHANDLED_SIGNAL, signal.wire()))

    async def _admit(self, input: HandleUpdateInput) -> None:
        """Wait until an update may run. Refuse it if this history ends first."""
        execution = self._execution

        def is_leaving() -> bool:
            host = execution.host
            if host and execution.has_returned and not host.step_log.rules.began_before_0_4:
                return host.ending or not (host.needs_reconcile or host.step_log.false_ground) or execution.continues
            return execution.continues or bool(host and host.ending)

        def is_ready() -> bool:
            is_reconciling = execution.host is not None and execution.host.needs_reconcile
            is_out_of_date = is_reconciling or self._step_log.false_ground
            return execution.may_run and not (is_out_of_date or step_matching.next_event(self._step_log))

        waits = not is_ready()
        await until(lambda: is_leaving() or is_ready())
        if is_leaving():
            raise ApplicationError(_LEAVING, type="takeback.NotHandled", non_retryable=True)
        if waits:
            self._validate(input)

    def _validate(self, input: HandleUpdateInput) -> None:
        """Run an update's validator again, because the state has changed since the update came."""
        try:
            self._next.handle_update_validator(input)
        except Exception as error:
            if workflow.is_failure_exception(error):
                raise
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from error

    def _record_message(self, name: str, args: list[str], update_id: str | None) -> HandlerMessage:
        step_log = self._step_log
        step_log.messages_seen += 1
        message = HandlerMessage(step_log.messages_seen, name, args, update_id, at=now())
        step_log.messages[message.number] = message
        return message

    async def _run(self, message: HandlerMessage, input: Input) -> Any:
        """Run a handler, and run it again whenever a revert discards that pass."""
        execution = self._execution
        message.finished = False
        while True:
            current = self._contexts[message.number] = CodeContext(execution, message.number)
            result, error = await self._invoke(current, input)
            if current.acted:  # Its answer waits like a step's, so that it never rests on undone steps.
                await until(lambda: execution.host)
                await until(lambda: self._host.is_open or self._host.ending or self._contexts[message.number].discarded)
            if not current.discarded:
                break
            await until(lambda: self._restarting or self._host.is_open)
            if self._restarting:
                del self._contexts[message.number]
                if message.update_id is None:
                    return None
                raise ApplicationError(_STARTED_AGAIN, type="takeback.StartedAgain", non_retryable=True)
            input = stored_messages.input_for(message, input.headers)
        if execution.host:
            self._settle_retry(message)
        if error and message.update_id and current.acted and not self._step_log.rules.raises_failures:
            error = await self._roll_back_update(message, error)
        message.finished = True
        message.failed = error is not None and message.update_id is not None
        del self._contexts[message.number]
        if error is None:
            return result
        if message.update_id:
            raise error
        execution.end_with(error)  # A signal handler's failure is the workflow's.

    async def _invoke(self, current: CodeContext, input: Input) -> tuple[Any, BaseException | None]:
        """Call the user's handler, and return its result and its error.

        It has no `finally`: the garbage collector would run that within whichever other workflow is running.
        """
        current.task = asyncio.current_task()
        result = failure = None
        current_context.set(current)
        try:
            if isinstance(input, HandleUpdateInput):
                result = await self._next.handle_update_handler(input)
            else:
                await self._next.handle_signal(input)
        except (Exception, asyncio.CancelledError, workflow.ContinueAsNewError) as error:
            raise_if_evicted()
            if failures.is_bug(error) and not current.discarded:
                raise
            failure = error
        current.task = None
        uncancel()
        current_context.set(TAKEBACK_CODE)
        return result, failure

    def _settle_retry(self, message: HandlerMessage) -> None:
        """End a retry whose handler ran again, and never called the step that had failed."""
        state = self._host.state
        failed = self._step_log.records.get(state.failure.step) if state.failure else None
        if failed is None or failed.owner != message.number:
            return
        if state.state == "retrying" and not failed.running:
            self._host.send_report(Succeeded(step=failed.id))

    async def _roll_back_update(self, message: HandlerMessage, error: BaseException) -> BaseException:
        """Roll back the steps of an update whose handler has failed, and return the error for its caller."""
        host = self._host
        await host.settle(lambda step: step.context.owner == message.number, at_once=is_child)
        ids = [record.id for record in self._step_log.in_trace(message.number) if record.dispatched]
        scope = RevertScope(checkpoint_id=message.checkpoint_id or names.START_CHECKPOINT, action_ids=ids)
        request = Request(reason=f"The handler of {message.name} failed: {failures.message_of(error)}")
        while any(host.state.journal.get(id).in_effect for id in ids) and not host.ending:
            await until(lambda: host.is_unattended or host.ending)
            if not host.ending:
                reply = await host.recovery.submit(
                    ParsedRequest(command="rollback", request=request, actor="system", scope=scope)
                )
                if reply.code not in ("in_progress", "taken_over"):
                    break
        await until(lambda: not host.needs_reconcile or host.ending)
        return failures.after_compensations(error, map(host.state.journal.get, ids), self._step_log)

    async def reconcile(self) -> None:
        """After each revert, find the undone steps that the code takes for done.

        The `@on_revert` method corrects what it can. Otherwise the workflow has to start again.
        """
        host, step_log = self._host, self._step_log
        while True:
            await until(lambda: host.needs_reconcile and host.is_between_requests)
            undone, host.undone = host.undone, []
            taken_for_done = [record for record in undone if record.seen and (record.completed or record.child_id)]
            if host.rolled_back:
                step_log.rolled_back += rewinding.passed_by_rollback(step_log, *host.rolled_back)
            host.rolled_back = None
            step_log.false_ground += self._resting_on_passed(undone)
            of_handlers = [record for record in taken_for_done if record.owner != MAIN]
            if not step_log.paused and step_log.rules.hook:  # A handler's own failure.
                self._call_on_revert(of_handlers)
            elif not step_log.paused:
                self._undone_in_handlers += [record.id for record in taken_for_done]
                host.main_waits = bool(self._undone_in_handlers)
            elif step_log.rules.hook and of_handlers == taken_for_done and not step_log.false_ground:
                running = sorted({record.owner for record in taken_for_done} & self._contexts.keys())
                await self._unwind(running)
                self._call_on_revert(of_handlers)
                finished = {record.owner for record in of_handlers} - set(running)
                taken_back = [step_log.messages[owner] for owner in sorted(finished & step_log.messages.keys())]
                host.name_dropped(rewinding.note_dropped(step_log, [m for m in taken_back if not m.update_id]))
                for owner in running:
                    rewinding.rewind_handler(step_log, owner)
                    self.withdraw_undone_failures()
                is_open = running or host.steps or host.state.failure or host.must_stay_held
                step_log.paused = bool(is_open) or not step_log.messages
            else:
                step_log.false_ground += [record.id for record in taken_for_done]
            host.needs_reconcile = bool(host.undone)

    def _resting_on_passed(self, undone: list[StepRecord]) -> list[str]:
        """The undone steps that would run again in place, in code that still has what a rollback has passed."""
        passed = [self._step_log.messages[number] for number in self._step_log.rolled_back]
        hook_corrects_all = self._step_log.rules.hook and all(message.update_id for message in passed)
        if not passed or hook_corrects_all:
            return []
        at_work = {MAIN, *self._contexts}
        return [record.id for record in undone if record.owner in at_work and record.changes and not record.error_seen]

    async def keep_passed_messages(self) -> None:
        """Let the messages that a rollback has passed stand, once the code goes on with no need to start again."""
        host, step_log = self._host, self._step_log
        while True:
            await until(lambda: (step_log.rolled_back or step_log.replay) and host.is_free)
            step_log.rolled_back, step_log.replay = [], []

    async def start_again_when_answered(self) -> None:
        """Start the workflow again after a handler has failed, once other callers have their answers.

        With no `@on_revert` method, the failed handler may have left state behind.
        """
        host = self._host
        while True:
            await until(lambda: self._undone_in_handlers)
            await until(
                lambda: not self._contexts and not host.in_flight(lambda step: step.must_be_awaited), IN_FLIGHT_TIMEOUT
            )
            self._step_log.false_ground += self._undone_in_handlers
            self._undone_in_handlers = []
            host.main_waits = False

    def withdraw_undone_failures(self) -> None:
        """Drop each queued failure whose step has been undone, since it needs no decision."""
        for failure in list(self._host.state.waiting_failures):
            if (record := self._step_log.records.get(failure.step)) and record.undone:
                self._host.withdraw(record, "It was undone.")

    async def _unwind(self, owners: Sequence[int]) -> None:
        await self._host.settle(lambda step: step.context.owner in owners)
        discarded = [self._contexts[owner] for owner in owners if owner in self._contexts]
        for each in discarded:
            each.discarded = True
            if each.task:
                each.task.cancel()
        await until(lambda: not any(each.task for each in discarded))

    async def unwind_updates(self) -> None:
        """Unwind the running updates before the workflow starts again.

        Their callers get an error, since an update cannot outlive its history.
        """
        self._restarting = True
        await self._unwind([owner for owner in self._contexts if self._step_log.messages[owner].update_id])
        await yield_to_others()

    def _call_on_revert(self, records: list[StepRecord]) -> None:
        on_revert = getattr(workflow.instance(), self._step_log.rules.hook or "", None)
        if on_revert and records and not self._host.ending:
            token = current_context.set(CodeContext(self._execution))
            on_revert([Call(**call_of(self._step_log, record)) for record in records])
            current_context.reset(token)

    def redeliver(self, message: HandlerMessage) -> "asyncio.Task[None]":
        task = asyncio.create_task(self._redeliver(message))
        task.add_done_callback(self._end_on_error)
        return task

    async def _redeliver(self, message: HandlerMessage) -> None:
        await until(lambda: stored_messages.has_handler(message))
        input = stored_messages.input_for(message, {})
        try:
            if isinstance(input, HandleUpdateInput):
                self._validate(input)
            await self._run(message, input)
        except Exception as error:
            if not workflow.is_failure_exception(error):  # A failure was for a caller, who has had it.
                raise
            self._settle_retry(message)
            step_matching.drop_message(self._step_log, message.number)

    def _end_on_error(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._execution.end_with(error)
