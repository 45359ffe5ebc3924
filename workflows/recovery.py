"""Drives a `Run` inside any workflow: requests come in by signal or update, and orders go out to a `Host`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Reply, RunEvent
from takeback.contract.model.orders import (
    EndStage,
    Hold,
    LoadSegment,
    Order,
    PrecheckReport,
    Resume,
    RetryStep,
    Revert,
    RevertSeveral,
    RevertSeveralReport,
    RunPrecheck,
    SearchArchive,
    SetCheckpoint,
    Stop,
)
from takeback.contract.model.reports import (
    Answer,
    Batch,
    Began,
    Checkpointed,
    Delivered,
    Done,
    Ended,
    OrderFailed,
    Precheck,
    Report,
    SegmentLoaded,
)
from takeback.contract.model.state import ParsedRequest
from takeback.contract.plugin.carryover import compress
from takeback.contract.rules import archiving, close, failed_outcome, outbox
from takeback.contract.rules.revert import archive_lookup, selection
from takeback.contract.rules.revert.precheck import PrecheckOrders
from takeback.contract.rules.revival import SavedRun
from takeback.contract.rules.workflow_reports import CANCELLED_BY_TEMPORAL
from takeback.contract.run import Decision, Run
from takeback.contract.views.status import events_page, status_of
from takeback.workflows import history_limits
from takeback.workflows.alerts import send_alerts
from takeback.workflows.host_interface import Host, cause_of
from takeback.workflows.messages.inbox import Inbox, QueuedRequest, decode
from takeback.workflows.messages.unnamed_decisions import tie_to_step
from takeback.workflows.messages.visibility import Visibility
from takeback.workflows.sdk.internals import set_raw_query_handler, set_raw_signal_handler
from takeback.workflows.sdk.waiting import now, uncancel, until, yield_until

_WRITING_COMMANDS = ("undo", "rollback", "redo", "retry", "resume", "hand_back")


def _crashed(task: "asyncio.Task[None]") -> bool:
    return task.done() and not task.cancelled() and task.exception() is not None


class Recovery:
    """Takes a run's requests, has the `Run` decide them, and passes its orders to the host.

    Making one registers the handlers. Requests are answered while `serve` runs.
    """

    def __init__(self, run: Run, host: Host, inbox: Inbox | None = None, visibility: Visibility | None = None) -> None:
        self.run = run
        self._host = host
        host.report = self.report
        self._inbox = inbox or Inbox()
        self._visibility = visibility or Visibility()
        self._tasks: list[asyncio.Task[None]] = []
        self._order: Order | None = None
        self._unanswered: Order | None = None
        """The order that waits for the host, or is with it."""
        self._save_state = None if run.state.setup.in_workflow else workflow.extern_functions().get(names.STATE_SINK)
        self._event_sink = workflow.extern_functions().get(names.EVENT_SINK)
        self._is_unsaved = False
        self._has_cancelled = False
        """Temporal's own cancel has been turned into a request."""
        self._reply: Reply | None = None
        self._deciding = self._delivering = self._has_crashed = False
        self._host_is_closed = False
        self._may_continue_as_new = self._may_span_histories = False
        self._limits = history_limits.HistoryLimits(run.state, host)
        self._draining = self._continuing = False
        self._current_request: QueuedRequest | None = None
        """The request that is being decided."""
        self.needs_new_history = False
        """The state is ready for a new history, although the run is not idle. Nothing more happens in this one."""
        self._archived_at_version = -1
        self._max_events = len(run.state.events) + archiving.EVENTS_PER_HISTORY
        set_raw_query_handler(names.STATUS_QUERY, lambda *query: self.status(decode(query)))
        set_raw_query_handler(names.STATE_QUERY, lambda *_: run.state.wire())
        set_raw_query_handler(names.EVENTS_QUERY, lambda *query: events_page(run.state, decode(query)))
        self._window_was_started = False
        if not run.state.setup.in_workflow:
            set_raw_signal_handler(names.START_WINDOW_SIGNAL, lambda *_: self._start_window())
            set_raw_query_handler(names.SAVED_RUN_QUERY, lambda *_: compress(self._saved_run()))
        self._export(run.state.events, carried=True)

    def status(self, asked: object = None) -> Json:
        return {**status_of(self.run, workflow.info().workflow_id, asked), **self._host.describe()}

    def report(self, report: Report) -> None:
        state = self.run.state
        routine = state.setup.in_workflow and type(report) in (Began, Ended, Checkpointed)
        agent_before = state.agent
        decision = self.run.report(report, now())
        # A revived run reads these from the store again. Only what starts a timer or an order has to be saved.
        starts_something = state.agent != agent_before or state.outbox or decision.order
        is_plain_batch = type(report) is Batch and not starts_something
        self._apply(decision, routine, is_in_store=is_plain_batch or type(report) is SegmentLoaded)

    async def submit(self, parsed: ParsedRequest) -> Reply:
        """Queue a request of the run's own, and return once it has been carried out."""
        queued = QueuedRequest(parsed.command, None, own=parsed)
        self._inbox.requests.append(queued)
        await until(lambda: queued.reply and not self.run.state.work)
        assert queued.reply
        return queued.reply

    def requeue(self, requests: list[Json]) -> None:
        """Queue the requests that the history before this one had not answered, ahead of all others."""
        self._inbox.requests.extendleft(QueuedRequest(each["command"], each["payload"]) for each in reversed(requests))

    def resume_order(self, order: Order | None) -> None:
        """Give the host again the order that was under way when the run's last workflow was cut off."""
        self._order = order
        self._unanswered = order

    def unanswered_requests(self) -> list[Json]:
        return [
            {"command": queued.command, "payload": queued.payload if isinstance(queued.payload, dict | None) else ""}
            for queued in self._inbox.requests
        ]

    def shut(self, reason: str, stop_agent: bool = False) -> None:
        self._apply(self.run.shut(reason, now(), stop_agent))

    def start(self, may_span_histories: bool = False) -> None:
        """Answer requests from now on, until `stop`. `serve` does both.

        With `may_span_histories`, the caller must take the state to a new history once `needs_new_history` is set.
        """
        self._may_span_histories = may_span_histories
        work = self.run.state.work
        is_between_stages = work and work.stages and not self._unanswered
        if may_span_histories and is_between_stages:
            self.report(Done())  # It has continued as new between two stages of a revert.
        self._keep_old_rollback_rule()
        self._visibility.show(self.run.state)
        self._save()
        loops = (
            self._take_requests,
            self._give_orders,
            self._close_after_undo_window,
            self._close_host,
            self._host.follow,
        )
        self._tasks = [asyncio.create_task(task()) for task in loops]
        if self._host.channels or self.run.state.setup.in_workflow:
            self._tasks.append(asyncio.create_task(send_alerts(self.run.state, self._host, self.status)))
        if self.run.state.setup.supervised:
            self._tasks.append(asyncio.create_task(self._wake_when_due()))
        self._tasks.append(asyncio.create_task(self._empty_outbox()))
        if self._may_continue_as_new:
            self._tasks.append(asyncio.create_task(self._continue_at_hard_limit()))
        for task in self._tasks:
            task.add_done_callback(self._note_end)

    def _note_end(self, task: "asyncio.Task[None]") -> None:
        self._has_crashed = self._has_crashed or _crashed(task)

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, condition: Callable[[], object]) -> None:
        """Wait for the condition, and raise the error of any background task that crashes meanwhile."""
        await until(lambda: condition() or self._has_crashed)
        for task in filter(_crashed, self._tasks):
            task.result()  # A bug in one of them fails the workflow task, as it should.

    async def serve(self, continue_as_new: bool = False) -> None:
        """Answer requests until the run is closed or, if allowed, ready to continue as new.

        Temporal's own cancel is taken as a `cancel` request, and cuts no compensation short.
        """
        self._may_continue_as_new = continue_as_new
        self.start(may_span_histories=continue_as_new)
        while not self._can_return:
            try:
                await self.wait(lambda: self._can_return)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:
                    raise  # The worker is only dropping the workflow from its cache.
                if continue_as_new and workflow.patched(names.CANCEL_PATCH):
                    uncancel()
                    self._tasks.append(asyncio.create_task(self._cancel()))
                else:
                    self.shut(CANCELLED_BY_TEMPORAL, stop_agent=True)
        self.stop()
        self._inbox.transferring = self.needs_new_history
        await until(lambda: not self._inbox.callers)

    async def _cancel(self) -> None:
        """Ask for a cancel as soon as the run can take one."""
        state = self.run.state
        await until(lambda: not (state.work or state.is_away))
        if state.agent_live or state.leftovers:
            self._inbox.requests.append(QueuedRequest("cancel", {"reason": CANCELLED_BY_TEMPORAL}))
        self._has_cancelled = True

    @property
    def _can_return(self) -> bool:
        if self.needs_new_history:
            return True
        return self.is_idle and (self._host_is_closed or self._archived_at_version == self.run.state.version)

    @property
    def has_requests(self) -> bool:
        return self._deciding or self._continuing or self._inbox.suspended or bool(self._inbox.requests)

    @property
    def is_idle(self) -> bool:
        """Whether no request is queued or being carried out, and nothing is being delivered."""
        state = self.run.state
        busy = self.has_requests or state.work or state.follow_up or self._delivering
        return not busy and not self._inbox.callers

    @property
    def _wants_archiving(self) -> bool:
        if not self._may_continue_as_new:
            return False
        state = self.run.state
        due = workflow.info().is_continue_as_new_suggested() or len(state.events) > self._max_events
        is_occupied = state.closed or state.work or state.closing
        # Temporal passes a history only one cancel, so the next one needs a new history.
        return (due or self._has_cancelled) and self._limits.may_try and not is_occupied

    def _apply(self, decision: Decision, routine: bool = False, is_in_store: bool = False) -> None:
        """Act on a decision: queue its order, export its events, and show and save the new state."""
        self._order = decision.order or self._order
        self._unanswered = decision.order or self._unanswered
        self._reply = decision.reply or self._reply
        self._export(decision.events)
        self._keep_old_rollback_rule()
        self._visibility.show(self.run.state, routine)
        self._is_unsaved = self._is_unsaved or not is_in_store
        # Saving a large state for each of a hundred batches takes longer than a workflow task may.
        if self._is_unsaved and not self._host.has_more_batches:
            self._is_unsaved = False
            self._save()

    def _saved_run(self) -> SavedRun:
        return SavedRun.of(self.run.state, self._unanswered)

    def _save(self) -> None:
        """Hand the state to the worker, where that keeps a copy in the store."""
        if self._save_state and not workflow.unsafe.is_replaying():
            self._save_state(self._saved_run())

    def _keep_old_rollback_rule(self) -> None:
        """Let a history that went on waiting for a person after a whole rollback replay as it was."""
        state = self.run.state
        if state.is_rolled_back and not self._window_was_started and not workflow.patched(names.ROLLED_BACK_PATCH):
            state.waits_after_rollback = True

    def _start_window(self) -> None:
        """Give such a history today's rule. Its patch stays off for good, so a worker sends this signal."""
        state = self.run.state
        if state.waits_after_rollback:
            self._window_was_started = True
            seen = len(state.events)
            close.start_window(state, now())
            self._export(state.events[seen:])
            self._apply(self.run.wake(now()))

    def _export(self, events: list[RunEvent], carried: bool = False) -> None:
        if (sink := self._event_sink) and events:
            state = self.run.state
            seen_before = carried or workflow.unsafe.is_replaying()
            sink(state.setup.key, events, state.run_events + state.recovery_events, seen_before)

    async def _take_requests(self) -> None:
        """Decide requests one at a time, in their order of arrival.

        Archiving takes its turn here too, so that no request sees it half done.
        """
        requests = self._inbox.requests
        state = self.run.state

        def archive_now() -> bool:
            return self._wants_archiving and self._archived_at_version != state.version

        def is_free() -> bool:
            return not (self.run.settling or self._continuing or self._inbox.suspended)

        def has_something_to_do() -> bool:
            return bool(requests or (state.follow_up and not state.work) or archive_now())

        while True:
            await yield_until(lambda: is_free() and has_something_to_do())
            if not is_free():
                continue
            if self._must_continue and history_limits.has_long_run_patch():
                await self._continue_while_busy()
                continue
            self._deciding = True
            if state.follow_up and not state.work:
                await self._decide(state.follow_up)
            elif requests:
                queued = self._current_request = requests.popleft()
                self._limits.requests += 1
                if not await self._inbox.is_stray(queued):
                    screened = queued.own or self.run.screen(queued.command, queued.payload, now())
                    if queued.number and not isinstance(screened, Reply):
                        await tie_to_step(state, screened, queued.number, self._host.notified)
                    queued.reply = screened if isinstance(screened, Reply) else await self._decide(screened)
            elif archive_now():
                await self._archive()
            self._deciding = False
            self._current_request = None

    async def _decide(self, parsed: ParsedRequest) -> Reply:
        self._choose_rules(parsed)
        was_malformed = parsed.old_rules and isinstance(parsed.request.action, list)
        try:
            needs_precheck = parsed.command in _WRITING_COMMANDS and not was_malformed
            precheck = await self._precheck(parsed) if needs_precheck else Precheck()
        except FailureError as error:
            precheck = Precheck(blocker=cause_of(error))
        await yield_until(lambda: not self.run.settling)
        self._choose_rules(parsed)  # The journal may have grown meanwhile.
        precheck.objection = self._host.objection(parsed)
        hands_back_failure = failed_outcome.hands_back_failed_workflow(self.run.state, parsed)
        if hands_back_failure and workflow.patched(names.STAYS_FAILED_PATCH):
            precheck.objection = None if parsed.request.result is None else failed_outcome.TAKES_NO_RESULT
            parsed = failed_outcome.as_failed(parsed)
        self._reply = None
        self._apply(self.run.decide(parsed, precheck, now()))
        await yield_until(lambda: self._reply is not None)
        assert self._reply
        return self._reply

    def _choose_rules(self, parsed: ParsedRequest) -> None:
        if selection.has_new_rule(self.run.state, parsed) and not workflow.patched(names.REVERT_RULES_PATCH):
            parsed.old_rules = True

    async def _precheck(self, parsed: ParsedRequest) -> Precheck:
        """Bring the journal up to date, and find out what the run must know to decide the request."""
        self._draining = True
        try:
            blocker = await self._host.drain(for_revert=parsed.command in names.REVERTS)
        except FailureError as error:
            blocker = cause_of(error)
        await until(lambda: not self._continuing)
        self._draining = False
        if blocker:
            return Precheck(blocker=blocker)
        state = self.run.state
        in_stages = (
            self._may_span_histories
            and archive_lookup.may_need_stages(state, parsed)
            and history_limits.has_long_run_patch()
        )
        orders = PrecheckOrders(state, parsed, in_stages)
        while orders.order:
            orders.take(await self._carry_out(orders.order))
        return orders.result

    async def _give_orders(self) -> None:
        while True:
            await yield_until(lambda: self._order is not None)
            order, self._order = self._order, None
            assert order
            try:
                answer = await self._carry_out(order)
            except FailureError as error:
                is_redo = isinstance(order, Revert | RevertSeveral) and order.redo
                in_doubt = is_redo and workflow.patched(names.CUT_OFF_PATCH)
                answer = OrderFailed(reason=cause_of(error).reason, may_have_redone=in_doubt)
            self._unanswered = None
            self.report(answer)

    async def _carry_out(self, order: Order) -> Answer:
        match order:
            case Hold():
                return await self._host.hold(order)
            case Revert():
                return await self._host.revert(order)
            case RevertSeveral():
                return RevertSeveralReport(results=await self._host.revert_several(order))
            case SearchArchive():
                return await self._host.search(order)
            case RunPrecheck():
                return PrecheckReport(findings=await self._host.inspect(order.question))
            case LoadSegment():
                self.report(SegmentLoaded(ref=order.ref, archive=await self._host.load_segment(order.ref)))
            case EndStage():
                await self._end_stage()
            case Resume():
                return await self._host.resume(order)
            case RetryStep():
                await self._host.retry(order)
            case Stop():
                await self._host.stop()
            case SetCheckpoint():
                await self._host.set_checkpoint(order)
        return Done()

    async def _close_after_undo_window(self) -> None:
        """Close the run when its undo window ends.

        The timer is set again only when it fires early, not at each event.
        """
        while True:
            await yield_until(lambda: not (self._deciding or self._inbox.suspended) and self.run.window_ends)
            ends = self.run.window_ends
            if ends and ends > workflow.now():
                await workflow.sleep(max(ends - workflow.now(), timedelta(milliseconds=10)), summary="Undo window")
            elif ends and not (self._deciding or self._inbox.suspended):
                self.shut("The undo window has ended.")

    async def _wake_when_due(self) -> None:
        """Wake the run whenever one of its timers is due, such as that of an automatic retry."""
        while True:
            await yield_until(lambda: self.run.wakes_at)
            if (due := self.run.wakes_at) and await self._sleep_until(due):
                self._apply(self.run.wake(now()))

    async def _sleep_until(self, due: datetime) -> bool:
        """Sleep until `due`. False if the run changes that time first."""
        return not await until(lambda: self.run.wakes_at != due, (due - workflow.now()).total_seconds())

    async def _empty_outbox(self) -> None:
        """Deliver each held effect, such as a mail, when it is due."""
        state = self.run.state
        while True:
            await yield_until(lambda: state.outbox and not self.has_requests and self.run.next_delivery)
            if (due := self.run.next_delivery) and await self._falls_due(due):
                self._delivering = True
                try:
                    delivered = await self._host.deliver(state.journal.get(due[1]))
                except FailureError as error:
                    delivered = Delivered(id=due[1], problem=f"Whether it left is not known. {cause_of(error).reason}")
                self._delivering = False
                self.report(delivered)

    async def _falls_due(self, due: tuple[datetime, str]) -> bool:
        """Whether a delivery can start now. If it is not yet due, wait for that and return False."""
        if (left := (due[0] - workflow.now()).total_seconds()) > 0:
            await until(lambda: self.run.next_delivery != due, max(left, 0.01))
            if (workflow.now() - due[0]).total_seconds() > outbox.GRACE:
                outbox.postpone(self.run.state, now())
        return left <= 0 and not self.has_requests

    async def _close_host(self) -> None:
        """Have the host release what it kept, once the run has closed."""
        state = self.run.state

        def only_waits_to_deliver() -> bool:
            return bool(state.setup.attached and state.closing and not state.work)

        await yield_until(lambda: state.closed or only_waits_to_deliver())
        if not state.closed:  # It waits for its mail, while an interactive agent goes on.
            if workflow.patched(names.END_RECORDING_PATCH):
                with suppress(FailureError):
                    await self._host.end_recording()
            await yield_until(lambda: state.closed)
        with suppress(FailureError):  # The run is closed either way.
            await self._host.close()
        self._host_is_closed = True

    async def _archive(self) -> None:
        state = self.run.state
        try:
            if history_limits.has_long_run_patch():
                await self._limits.archive(continuing=True)
                if not self._limits.state_fits():
                    return
            else:
                while (archive := archiving.next_archive_of_release_2(state)) and (
                    ref := await self._host.store_segment(archive)
                ):
                    archiving.drop(state, archive, ref)
        except FailureError as error:
            state.notice(f"Old entries could not be moved to the store: {cause_of(error).reason}")
        self._archived_at_version = state.version
        self._max_events = -1

    async def _end_stage(self) -> None:
        """Archive between two stages of a revert, and continue as new if the history is long.

        The next history then answers this order.
        """
        continues = self._limits.is_over_soft_limit
        await self._limits.archive_for_next_stage(continues)
        if continues and self._limits.state_fits():
            await until(lambda: not self.has_requests and not self._delivering)
            self._continuing = self.needs_new_history = True
            await until(lambda: False)

    @property
    def _is_free_to_continue(self) -> bool:
        state = self.run.state
        is_mid_decision = self._deciding and not self._draining
        return not (state.work or state.closing or self._delivering or is_mid_decision)

    @property
    def _must_continue(self) -> bool:
        if not self._may_continue_as_new or self._continuing:
            return False
        return self._limits.is_over_hard_limit and self._is_free_to_continue

    async def _continue_at_hard_limit(self) -> None:
        """Continue as new whenever the history is over its hard limit.

        `_take_requests` checks too, between requests, because a full queue would never give this task its turn.
        """
        while await until(lambda: self._must_continue) and history_limits.has_long_run_patch():
            await self._continue_while_busy()

    async def _continue_while_busy(self) -> None:
        """Prepare to continue as new although the run is not idle.

        The queued requests go along, and so does one that is only reading the log.
        """
        self._continuing = True
        await self._limits.archive(continuing=True)
        self._continuing = self.needs_new_history = self._is_free_to_continue and self._limits.state_fits(
            self.unanswered_requests()
        )
        if self.needs_new_history and self._current_request:
            self._inbox.requests.appendleft(self._current_request)
