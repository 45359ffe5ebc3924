"""Runs one history of a protected workflow: begins its run, runs the user's code, and ends or continues it."""

import asyncio
import json
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError, is_cancelled_exception
from temporalio.worker import ContinueAsNewInput, ExecuteWorkflowInput, WorkflowInboundInterceptor

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.reports import AgentStatusChanged, Checkpointed, Interrupted, Noticed, WorkflowEnded
from takeback.contract.plugin import rewinding, step_matching, timer_matching
from takeback.contract.plugin.abandoned_branch import AbandonedBranch
from takeback.contract.plugin.carryover import archive_oldest_steps, is_unfinished
from takeback.contract.plugin.declared_steps import RecoverableOptions
from takeback.contract.plugin.step_log import HistoryStart, TraceEntry
from takeback.contract.text import some
from takeback.interceptors.code_context import TAKEBACK_CODE, CodeContext, current_context
from takeback.interceptors.lifecycle import failing_step, redelivery
from takeback.interceptors.lifecycle.branch_adoption import adopt
from takeback.interceptors.lifecycle.clock import CodeClock
from takeback.interceptors.lifecycle.handlers import Handlers
from takeback.interceptors.lifecycle.host import LiveHost, is_child
from takeback.interceptors.lifecycle.start import Carried, begin, carryover_for_early_query, run_required_activity
from takeback.interceptors.lifecycle.timers import Timers
from takeback.interceptors.steps import failures
from takeback.interceptors.steps.base import Step
from takeback.workflows import run_transfer
from takeback.workflows.hosts import step_effects
from takeback.workflows.messages import queries
from takeback.workflows.messages.plugin_inbox import PluginInbox, is_ours
from takeback.workflows.messages.visibility import Visibility
from takeback.workflows.reset_watch import ResetWatch
from takeback.workflows.sdk import local_activities
from takeback.workflows.sdk.payloads import deserialize, header, raw, serialize
from takeback.workflows.sdk.waiting import shield_from_cancel, until, yield_to_others


class Execution:
    def __init__(
        self,
        next: WorkflowInboundInterceptor,
        inbox: PluginInbox,
        carried: Carried | None,
        rules: RecoverableOptions,
        resets: ResetWatch,
        clock: CodeClock,
    ) -> None:
        self._clock = clock
        self._next = next
        self._inbox = inbox
        self._carried = carried
        self._resets = resets
        # After a reset, what this history began with is out of date, and a later reset would take it for the journal.
        queries.set_query_handlers(
            lambda: None if resets.has_noticed_one else carryover_for_early_query(carried, rules)
        )
        self.host: LiveHost | None = None
        self.may_run = not (carried and carried.needed)
        """Whether the user's code may run. It runs from the first task, unless it has earlier steps to match."""
        self.handlers = Handlers(next, self, carried.messages_seen if carried else 0)
        self.main = CodeContext(self)
        self._timers = Timers(self.main)
        self.asked_to_continue: ContinueAsNewInput | None = None
        self.extra_headers: Json = {}
        self._input: ExecuteWorkflowInput | None = None
        self._early_checkpoints: list[tuple[int, str]] = []
        self._outcome: tuple[Any, BaseException | None] | None = None
        info = workflow.info()
        seed = carried.seed if carried and carried.seed is not None else workflow.random_seed()
        self._history_start = HistoryStart(info.workflow_type, info.task_queue, [], seed, workflow.time())
        self.task = asyncio.create_task(self._run_history())

    async def execute(
        self, input: ExecuteWorkflowInput, continue_as_new: Callable[[ContinueAsNewInput], NoReturn]
    ) -> Any:
        self._input = input
        self._continue_as_new = continue_as_new
        self._history_start.args = [serialize(arg) for arg in input.args]
        self._main = asyncio.create_task(self._run_main())
        self._main.add_done_callback(self._take_outcome)
        return await shield_from_cancel(self.task)

    def checkpoint(self, owner: int, label: str) -> None:
        if self.host:
            self.host.checkpoint(owner, label)
        else:
            self._early_checkpoints.append((owner, label))

    def end_with(self, error: BaseException) -> None:
        self._set_outcome((None, error))

    async def _run_history(self) -> Any:
        """Begin the run and its background tasks, and supervise it until this history ends."""
        current_context.set(TAKEBACK_CODE)
        local_activities.choose_local_or_regular()
        begun = asyncio.create_task(self._begin())
        await until(lambda: self._has_bug or (begun.done() and self._input))
        self._raise_bug()
        host = begun.result()
        handlers = self.handlers
        with suppress(Exception):
            host.result_type = typing.get_type_hints(self._input and self._input.run_fn).get("return")
        following = redelivery.background_tasks(
            host, self._timers, self._clock, handlers.redeliver, lambda: self.has_returned
        )
        for task in (
            handlers.reconcile(),
            handlers.start_again_when_answered(),
            *following,
            handlers.keep_passed_messages(),
        ):
            asyncio.create_task(task).add_done_callback(self._take_crash)
        self._clock.attach(host.step_log)
        if not self.may_run:
            await yield_to_others()  # A message that came with the start goes before the main method again.
            self.may_run = True
        return await self._resets.run(self._supervise(host, self._main), partial(self._adopt, host))

    async def _adopt(self, host: LiveHost, branch: AbandonedBranch) -> Any:
        """Start again after a reset, with the journal of the branch that it has abandoned."""
        return await self._reenter(*await adopt(host, self.handlers, self._resets, branch))

    async def _begin(self) -> LiveHost:
        start_record, payload, carryover = await begin(self._carried)
        self._encodes = start_record.encodes
        step_log = carryover.book
        if carryover.state.agent == "starting":
            carryover.state.agent = "running"
        step_log.rules.hook = start_record.rules.hook
        self._inbox.put_first(payload.signals)
        inherited = {names.KEEPER_MEMO: None} if names.KEEPER_MEMO in workflow.info().raw_memo else {}
        visibility = Visibility(start_record.searchable, {names.LABEL_MEMO: carryover.state.setup.label, **inherited})
        host = self.host = LiveHost(carryover, self._inbox, visibility, start_record.catalogue)
        if payload.reenters:
            step_log.trace.pop()
        step_log.trace.append(TraceEntry("leg", leg=self._history_start))
        self.handlers.attach(step_log, [signal for signal in payload.signals if not is_ours(signal[0])])
        self._timers.attach(step_log)
        self._resets.guard(host, payload.signals, self._carried.messages_seen if self._carried else 0)
        host.recovery.start()
        for owner, label in self._early_checkpoints:
            host.checkpoint(owner, label)
        return host

    @property
    def has_returned(self) -> bool:
        return self._outcome is not None

    @property
    def continues(self) -> bool:
        return self._outcome is not None and isinstance(self._outcome[1], workflow.ContinueAsNewError)

    @property
    def _has_bug(self) -> bool:
        return self._outcome is not None and failures.is_bug(self._outcome[1])

    def _raise_bug(self) -> None:
        """Raise the code's own bug, if it has one.

        That fails the workflow task, as with no plugin, and nothing is compensated.
        """
        if self._outcome and self._outcome[1] and self._has_bug:
            raise self._outcome[1]

    async def _run_main(self) -> Any:
        assert self._input
        current_context.set(self.main)
        await until(lambda: self.may_run)
        return await self._next.execute_workflow(self._input)

    def _set_outcome(self, outcome: tuple[Any, BaseException | None]) -> None:
        if self._outcome is None or failures.is_bug(outcome[1]):
            self._outcome = outcome
            self.handlers.note_return()

    def _failure(self) -> BaseException | None:
        self._raise_bug()
        return self._outcome[1] if self._outcome and not self.continues else None

    def _take_outcome(self, main: "asyncio.Task[Any]") -> None:
        try:
            error = main.exception()
        except asyncio.CancelledError as cancel:
            error = cancel
        self._set_outcome((None if error else main.result(), error))

    def _take_crash(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            crash = RuntimeError(f"Putting the workflow right after a revert failed: {error}")
            crash.__cause__ = error
            self._set_outcome((None, crash))

    async def _supervise(self, host: LiveHost, main: "asyncio.Task[Any]") -> Any:
        """Wait until the workflow must end, start again or continue as new, and do that."""
        state, step_log = host.state, host.step_log

        def cancel_is_due() -> bool:
            if workflow.cancellation_reason() is None:
                return False
            if step_log.rules.raises_failures and self.has_returned and host.is_free:
                return False  # With no plugin, the workflow would have ended by now.
            is_new = not host.cancelling or step_log.false_ground or not state.agent_live
            return bool(is_new) and host.is_between_requests and not host.needs_reconcile

        def may_start_again() -> bool:
            if not step_log.false_ground:
                return False
            is_decided = state.failure is None or state.state == "retrying"
            is_held = step_log.paused or step_log.parent_holds or state.state == "taken-over"
            is_busy = host.needs_reconcile or not host.is_between_requests
            return is_decided and state.agent_live and not (is_held or is_busy)

        def in_flight() -> list[Step]:
            return host.in_flight(lambda step: step.must_be_awaited and not step.outlives_parent)

        def is_finished() -> bool:
            return host.is_between_requests and (state.closed or host.finished_with is not None)

        def has_something_to_do() -> bool:
            if self._has_bug or is_finished() or cancel_is_due() or may_start_again():
                return True
            return self.has_returned and host.admits(self.main) and not self.handlers.are_catching_up

        while True:
            await host.recovery.wait(has_something_to_do)
            self._raise_bug()
            if is_finished():
                return await self._end(host, *_outcome_by_request(host))
            if cancel_is_due():
                if not self._pass_on_cancel(host, main):
                    return await self._end(host, None, asyncio.CancelledError())
            elif may_start_again():
                # Continue-as-new would lose their outcomes, and to cancel a child would compensate it.
                if children := list(filter(is_child, in_flight())):
                    host.send_report(
                        Noticed(text=f"It starts again once {some(step.record.id for step in children)} has ended.")
                    )
                await host.recovery.wait(
                    lambda: not may_start_again() or cancel_is_due() or (host.nothing_pending and not in_flight())
                )
                if may_start_again() and not cancel_is_due():
                    if not self.has_returned and (error := await failing_step.raise_in_place(host, self._failure)):
                        return await self._end(host, None, error)
                    return await self._start_again(host)
            elif self.continues:
                await host.recovery.wait(lambda: host.nothing_pending)
                if host.is_open:
                    return await self._continue(host)
            elif self._outcome:
                return await self._end(host, *self._outcome)

    def _pass_on_cancel(self, host: LiveHost, main: "asyncio.Task[Any]") -> bool:
        """Pass the workflow's cancel on to the code. False if it must not run again, even to clean up."""
        step_log = host.step_log
        is_out_of_date = step_log.false_ground or host.main_waits or host.must_stay_held
        may_clean_up = not (is_out_of_date or host.cancelling or self._outcome) and host.state.agent_live
        if not host.cancelling:
            host.cancelling = True
            host.send_report(Interrupted())
        step_log.paused = False
        if may_clean_up:
            host.send_report(AgentStatusChanged(status="running"))
            for step in host.held.values():
                step.record.verdict = "raise"
            main.cancel()
        return may_clean_up

    async def _end(self, host: LiveHost, result: Any, error: BaseException | None) -> Any:
        """Compensate if that is due, start a keeper if anything is left to undo, and end the workflow."""
        state, recovery = host.state, host.recovery
        host.ending = True
        self.handlers.end()
        rules = host.step_log.rules
        is_saga = rules.on_failure == "rollback" and host.finished_with is None
        compensates = is_saga or (host.cancelling and not rules.raises_failures)
        if error and not state.closed and not rules.raises_failures:
            # To cancel a child compensates it. Where the effects are to be kept, its own close policy ends it.
            await host.settle(
                lambda step: compensates or not is_child(step), at_once=lambda step: host.cancelling or is_child(step)
            )
            await recovery.wait(lambda: host.is_between_requests and state.state != "taken-over")
        if not state.closed:
            host.give_up_on_running_steps()
            cancelled = error is not None and host.cancelling and is_cancelled_exception(error)
            failure = (
                "The workflow was cancelled."
                if cancelled
                else error and f"The workflow failed: {failures.message_of(error)}"
            )
            host.visibility.waits_for_end = error is None and not rules.began_before_0_4
            host.send_report(
                WorkflowEnded(failure=failure, error=error and failures.type_of(error), compensate=compensates)
            )
            await recovery.wait(lambda: host.nothing_pending)
            if error and not compensates:
                await failing_step.take_back_again(host)
            host.step_log.unfinished = bool(failure and compensates) and is_unfinished(host.carryover)
            if error and compensates:
                error = failures.after_compensations(error, state.journal.actions, host.step_log)
        host.step_log.trace = timer_matching.without_timers(host.step_log.trace)
        forgets_first = not host.step_log.rules.began_before_0_4 and not (state.closed or _needs_keeper(host))
        if forgets_first:  # It takes time, and a signal that comes meanwhile needs a run that is still open.
            await step_effects.forget(host.step_log, state.setup.key)
            await recovery.wait(lambda: host.nothing_pending)
        if _needs_keeper(host) and not state.closed:
            # The server takes signals for as long as the workflow is open, and its code would never see them.
            at_once = rules.raises_failures or (error is None and host.step_log.messages_seen > 0)
            await run_transfer.hand_to_keeper(host, at_once=at_once, may_wait=not self.continues)
            for name, _ in self.handlers.late:
                workflow.logger.warning("The signal %r came after the workflow's code had ended.", name)
        else:
            if not state.closed:
                recovery.shut("The workflow has ended with nothing in effect.")
            await recovery.wait(lambda: state.closed and recovery.is_idle)
            recovery.stop()
            host.visibility.upsert({})
            if not forgets_first:
                await step_effects.forget(host.step_log, state.setup.key)
        if error:
            raise error
        return result

    async def _start_again(self, host: LiveHost) -> Any:
        """Continue as new with the original arguments, so that the code forgets the steps that were undone."""
        host.ending = True
        await self.handlers.unwind_updates()
        await host.recovery.wait(lambda: host.nothing_pending)
        self.handlers.withdraw_undone_failures()
        history_start, dropped = rewinding.rewind(host.step_log)
        host.name_dropped(dropped)
        host.step_log.retracing = host.state.state == "retrying"
        host.give_up_on_running_steps()
        return await self._reenter(host, history_start)

    async def _reenter(self, host: LiveHost, history_start: HistoryStart) -> Any:
        await self._pack_header(
            host, reenters=True, seed=history_start.seed if step_matching.retraces(host.step_log) else None
        )
        if workflow.cancellation_reason() is not None:
            return await self._end_cancelled(host)
        workflow.continue_as_new(
            args=[raw(arg) for arg in history_start.args],
            workflow=history_start.workflow,
            task_queue=history_start.task_queue,
        )

    async def _continue(self, host: LiveHost) -> Any:
        """Carry out the user's own continue-as-new, with the run's state in a header."""
        asked = self.asked_to_continue
        assert asked
        changes_type = asked.workflow not in (None, workflow.info().workflow_type)
        if changes_type and host.declared_steps.tool("workflow", asked.workflow or "").effect != "run":
            await self._end(host, None, None)
            self._continue_as_new(asked)
        host.ending = True
        for message in host.step_log.messages.values():
            message.finished = True
        host.give_up_on_running_steps()
        if any(record.changes for record in host.step_log.records.values()):
            host.send_report(Checkpointed(label="continue-as-new", automatic=True))
        step_matching.drop_unneeded_calls(host.step_log)
        timer_matching.forget_unreachable(host.step_log)
        archive_oldest_steps(host.state, host.step_log, host.step_archive)
        await self._pack_header(host, reenters=False)
        has_ignored_cancel = host.cancelling and host.step_log.rules.raises_failures
        if workflow.cancellation_reason() is not None and not has_ignored_cancel:
            return await self._end_cancelled(host)
        self._continue_as_new(replace(asked, headers={**asked.headers, **self.extra_headers}))

    async def _pack_header(self, host: LiveHost, reenters: bool, seed: int | None = None) -> None:
        """Pack the run's state into the header for the next history."""
        payload = await run_transfer.pack(host)
        payload.reenters = reenters
        carried = Carried(
            sent_by=workflow.info().run_id,
            needed=reenters or bool(host.step_log.script),
            messages_seen=host.step_log.messages_seen,
            seed=seed,
            clock=host.step_log.clock,
        )
        while True:
            await self._resets.cleared()
            payload.signals += [*self._inbox.take_all(), *self.handlers.take_late(reenters)]
            if not self._encodes:
                carried.luggage = payload
                break
            carried.sealed = await run_required_activity(names.PACK_ACTIVITY, payload.model_dump_json(by_alias=True))
            await until(lambda: not self._inbox.callers)
            if not (self._inbox.requests or self._inbox.reports or self.handlers.late):
                break
        carried.needed = carried.needed or bool(payload.signals)
        self.extra_headers = {names.CARRIED_HEADER: header(carried.wire())}

    async def _end_cancelled(self, host: LiveHost) -> Any:
        """End the workflow here, because continue-as-new would lose its cancel."""
        self._inbox.transferring = False
        host.cancelling = True
        self.extra_headers = {}
        host.recovery.start()
        host.send_report(Interrupted())
        return await self._end(host, None, asyncio.CancelledError())


def _needs_keeper(host: LiveHost) -> bool:
    state = host.state
    may_change = host.step_log.may_hear_of_late_end
    return state.journal.anything_in_effect or may_change or state.state == "taken-over" or bool(state.unhandled)


def _outcome_by_request(host: LiveHost) -> tuple[Any, BaseException | None]:
    """The result or the error of a workflow that a person has closed, or finished by hand."""
    work = host.finished_with
    if work and not work.request.raise_:
        return deserialize(json.dumps(work.request.result), host.result_type), None
    if workflow.cancellation_reason() is not None:
        return None, asyncio.CancelledError()
    return None, ApplicationError("An operator has ended the run.", type="takeback.Cancelled", non_retryable=True)
