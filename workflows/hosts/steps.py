"""The host of a run whose actions are a workflow's steps."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action, Archive, EffectRef
from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.model.orders import Hold, Resume, RetryStep, Revert
from takeback.contract.model.reports import (
    Delivered,
    EffectPart,
    EndedLate,
    Held,
    RevertReport,
    Settled,
    StillFailing,
    Unhandled,
)
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RevertScope
from takeback.contract.plugin import step_entries
from takeback.contract.plugin.carryover import ArchivedSteps, Carryover
from takeback.contract.plugin.step_log import FAILURES_BEFORE_ALERT, StepEffects, StepRecord
from takeback.contract.plugin.step_views import (
    affected,
    cut_off,
    effect_of,
    host_status,
    note_on_revert,
    undeclared_report,
)
from takeback.contract.policy.settings import NOTIFY_ATTEMPTS
from takeback.contract.run import Run
from takeback.contract.text import clean
from takeback.workflows.host_interface import Host
from takeback.workflows.hosts import compensation, step_archive, step_effects
from takeback.workflows.hosts.history_memo import HistoryMemo
from takeback.workflows.hosts.owed import OwedCompensations
from takeback.workflows.messages import queries
from takeback.workflows.messages.plugin_inbox import PluginInbox
from takeback.workflows.messages.visibility import Visibility
from takeback.workflows.recovery import Recovery
from takeback.workflows.sdk import task_boundaries
from takeback.workflows.sdk.local_activities import run_plugin_activity
from takeback.workflows.sdk.payloads import from_json
from takeback.workflows.sdk.waiting import until

BackgroundTask = Callable[[], Coroutine[Any, Any, None]]


class StepHost(Host):
    """Compensates steps. By itself it serves a run whose code has ended, as a keeper does.

    `LiveHost` extends it for a workflow whose code still runs.
    """

    def __init__(
        self, carryover: Carryover, inbox: PluginInbox, visibility: Visibility, channels: Sequence[str]
    ) -> None:
        self.carryover = carryover
        self.state = carryover.state
        self.step_log = carryover.book
        self.inbox = inbox
        self.visibility = visibility
        self.channels = channels
        self._is_compensating_again = False
        self._orders = step_effects.StepOrders(carryover, self._read_reports)
        self.step_archive = step_archive.StepArchive(self.state.setup)
        self.history_memo = HistoryMemo(self.step_log)
        self.owed = OwedCompensations(self)
        self.recovery = Recovery(Run(self.state), self, inbox, visibility)
        if not self.step_log.rules.began_before_0_4:
            task_boundaries.keep_apart(self.landmark)
        queries.set_query_handlers(
            lambda: None if inbox.suspended else carryover, self.live_status
        )  # In place of the plainer ones that a Recovery sets.

    def landmark(self) -> object:
        """A value that changes whenever a request might be decided otherwise than before."""
        return self.state.version

    def live_status(self, asked: Json) -> Json:
        """The fields that only the workflow's running code can add to the status."""
        return {}

    @property
    def is_between_requests(self) -> bool:
        """Whether no request is being carried out. Some may be queued."""
        return self.state.work is None and self.state.follow_up is None

    @property
    def nothing_pending(self) -> bool:
        """Whether nothing is under way that passing the run to another history would cut off."""
        waiting = self.inbox.reports or self._late_steps_are_due
        return self.recovery.is_idle and not self._is_compensating_again and not waiting and self.owed.are_at_rest

    async def hold(self, order: Hold) -> Held:
        return Held()

    async def retry(self, order: RetryStep) -> None:
        raise NotImplementedError("The run refuses a retry once its workflow has ended.")

    async def resume(self, order: Resume) -> Held:
        return Held()

    async def stop(self) -> None:
        return None

    async def revert(self, order: Revert) -> RevertReport:
        record = self.step_log.records[order.action.id]
        work = self.state.work
        kind = work.request.kind if work else None
        is_partial = kind not in (None, order.action.kind) and order.action.is_of(kind)
        if is_partial:
            return await self._revert_part(record, order, kind)
        if self.step_log.rules.began_before_0_4:
            return await self.take_back(record, order.force, 1)
        return await self.owed.revert(record, order.force, holds_code=not (work and work.scope))

    async def take_back(self, record: StepRecord, force: bool, attempt: int) -> RevertReport:
        """Make one attempt at taking a step back. Raises `MayPass` where another is worth making."""
        action = self.state.journal.get(record.id)
        code_has_compensated = record.released_by and action.problem is None and not record.effects
        if record.child_is_run:
            problem = await compensation.roll_back_child(
                record, action.moves, force, not self.step_log.rules.began_before_0_4
            )
            if problem is None:
                self.mark_undone(record)
        elif code_has_compensated:
            problem = None  # The code's own call of the compensation was in flight.
        else:
            problem = await self._compensate(record, force, action.moves, attempt)
        if problem:
            return RevertReport(failed=EffectPart(), problem=problem, final=record.left_for_good or None)
        if record.undeclared and action.effect:
            return undeclared_report(action.effect, for_good=not record.in_doubt)
        return RevertReport(taken=EffectPart(for_good=True), note=note_on_revert(record))

    def settle_owed(self, settled: Settled) -> None:
        self.report(settled)

    async def _revert_part(self, record: StepRecord, order: Revert, kind: str | None) -> RevertReport:
        """Revert one kind of a step's effects. The step still stands, so the code does not run it again."""
        newer = self.owed.resources_after(record)
        if problem := await self._orders.revert(record, kind, order.force, order.action.moves, newer):
            return RevertReport(failed=EffectPart(), problem=problem, final=record.left_for_good or None)
        taken = EffectRef(ref=record.id, summary=f"the {kind} effects of {record.id}")
        return RevertReport(kept=EffectPart(effect=effect_of(record)), taken=EffectPart(effect=taken, for_good=True))

    async def deliver(self, action: Action) -> Delivered:
        up_to = None if self.state.closing else self.state.outbox[action.id]
        return await self._orders.deliver(self.step_log.records[action.id], up_to, action.status == "stuck")

    async def _compensate(self, record: StepRecord, force: bool, moves: int, attempt: int) -> str | None:
        while True:
            self._read_reports()
            before = (record.in_doubt, len(record.late_ends))
            # The step's own comes first: the others compare before they restore, and so do nothing twice.
            is_compensated = record.compensated and before == (False, 0)
            if record.undo and not is_compensated:
                await compensation.compensate(self.step_log, record, attempt)
                record.compensated = record.effects is not None or record.owed is not None
            if record.effects:
                newer = self.owed.resources_after(record)
                if problem := await self._orders.revert(record, None, force, moves, newer):
                    return problem
            if record.undeclared:
                record.partly_undone = True
            else:
                self.mark_undone(record)
            self._read_reports()
            if before == (record.in_doubt, len(record.late_ends)):  # Else an attempt ended meanwhile.
                break
        self.step_log.landed = [id for id in self.step_log.landed if id != record.id]
        if record.undeclared:  # It stays stuck in any case.
            return None
        if record.running or (record.may_land and not force):
            return compensation.MAY_LAND
        record.may_land = False
        return None

    def needs(self, action: Action) -> bool:
        record = self.step_log.records.get(action.id)
        return record is not None and (
            record.in_doubt or record.timed_out or record.id in self.step_log.landed or record.id in self.owed
        )

    async def store_segment(self, archive: Archive) -> str:
        """Archive old steps, which only a keeper does. Those that are no longer in effect are only counted."""
        ref = ""
        if any(action.in_effect for action in archive.actions):
            ref = self.step_archive.add(ArchivedSteps.of(self.step_log, archive.actions))
            await self.step_archive.start()
        self.step_log.let_go(action.id for action in archive.actions)
        owners = {record.owner for record in self.step_log.records.values()}
        self.step_log.messages = {
            number: message for number, message in self.step_log.messages.items() if number in owners
        }
        self.step_log.trace, self.step_log.script = [], []
        return ref

    async def load_segment(self, ref: str) -> Archive:
        archived = await step_archive.fetch(ref)
        self.step_log.records.update(archived.records)
        self.step_log.messages.update(archived.messages)
        return Archive(actions=archived.actions)

    def mark_undone(self, record: StepRecord) -> None:
        record.undone = True
        self.history_memo.note_revert()

    def mark_ended_late(self, record: StepRecord) -> None:
        """Note that an attempt has ended. If that was after its compensation, it needs another."""
        is_taken_back = record.undone or record.released_by or (record.undeclared and record.partly_undone)
        if is_taken_back and record.id not in self.step_log.landed:
            self.step_log.landed.append(record.id)

    def give_up_on_running_steps(self) -> None:
        for ended in cut_off(self.step_log):
            self.report(ended)

    async def notify(self, message: Json) -> None:
        began = await run_plugin_activity(names.NOTIFY_ACTIVITY, message, attempts=NOTIFY_ATTEMPTS)
        self.notified = {e["askedAt"]: self.notified.get(e["askedAt"], began) for e in message["status"]["approvals"]}

    def describe(self) -> Json:
        return host_status(self.state, self.step_log)

    def background_tasks(self) -> list[BackgroundTask]:
        return [self._follow_reports, self._compensate_late_steps, self.owed.follow]

    async def follow(self) -> None:
        await asyncio.gather(*(task() for task in self.background_tasks()))

    async def _follow_reports(self) -> None:
        self.history_memo.update()  # For what the history before this one has left.
        while True:
            await until(lambda: self.inbox.reports and not self.inbox.suspended)
            self._read_reports()

    def _read_reports(self) -> None:
        while self.inbox.reports and not self.inbox.suspended:
            name, fields = self.inbox.reports.popleft()
            record = self.step_log.records.get(str(fields.get("id")))
            if name == names.PARENT_HOLDS_SIGNAL:
                self.step_log.parent_holds = fields.get("holds") is True
            elif name == names.UNHANDLED_SIGNAL:
                with suppress(ValueError):  # Anybody can send a signal by that name.
                    self.report(Unhandled(signal=NamedSignal.model_validate(fields)))
            elif record is None or record.key != fields.get("key"):
                continue  # It is from an earlier run of this id.
            elif name == names.EFFECTS_SIGNAL:
                step_entries.take(self.step_log, record.key, fields.get("entries"))
                self.history_memo.count_signal(fields.get("entries"))
                self._take_effects(record, step_effects.reported(record, fields))
            elif name == names.SAVED_SIGNAL:
                # A later attempt would save what the first had already changed.
                record.saved = record.saved or from_json(fields.get("value"))
            elif isinstance(launch := fields.get("launch"), int) and isinstance(attempt := fields.get("attempt"), int):
                if name == names.ENDED_LATE_SIGNAL:
                    self._take_late_end(record, launch, attempt)
                elif launch == record.launches:
                    self.take_failed_attempt(record, attempt, str(fields.get("message")), bool(fields.get("expected")))

    def take_failed_attempt(self, record: StepRecord, attempt: int, message: str, is_expected: bool = False) -> None:
        """Note a failure that Temporal retries. An expected one, as of a step that polls, needs no person."""
        if record.running:
            record.last_failure = clean(message)
            if attempt >= FAILURES_BEFORE_ALERT and not is_expected:
                self.report(StillFailing(id=record.id, attempts=attempt, message=record.last_failure))

    def _take_effects(self, record: StepRecord, effects: StepEffects | None) -> None:
        if effects:
            record.effects, record.changes, record.dispatched = effects, True, True
            self.state.dispatched = True
            self.report(affected(record))

    def _take_late_end(self, record: StepRecord, launch: int, attempt: int) -> None:
        if (launch, attempt) not in record.late_ends:
            record.late_ends.append((launch, attempt))
            if launch == record.launches and record.last_attempt in (0, attempt):
                record.may_land = False
            self.mark_ended_late(record)

    @property
    def _late_steps_are_due(self) -> bool:
        can_take_request = self.is_between_requests and not self.state.closing
        return bool(self.step_log.landed) and can_take_request and self.state.state not in ("taken-over", "retrying")

    async def _compensate_late_steps(self) -> None:
        """Compensate again each step that ended after its compensation."""
        while True:
            await until(lambda: self._late_steps_are_due)
            self._is_compensating_again = True
            ids, self.step_log.landed = self.step_log.landed, []
            for id in ids:
                self.report(EndedLate(id=id))
            command: names.Command = "rollback" if self.state.state == "restored" else "undo"  # It keeps the state.
            request = Request(reason="A step ended after its compensation.")
            reply = await self.recovery.submit(
                ParsedRequest(command=command, request=request, actor="system", scope=RevertScope(action_ids=ids))
            )
            if reply.code in ("in_progress", "taken_over"):
                self.step_log.landed += ids
            self._is_compensating_again = False
