"""The host of a workflow whose code still runs: what each of the run's orders does to the steps."""

import json
from collections.abc import Callable

from temporalio import workflow

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import AgentStatus, Refusal
from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.model.orders import Hold, Resume, RetryStep
from takeback.contract.model.reports import (
    AgentStatusChanged,
    Dropped,
    Held,
    Noticed,
    Overruled,
    Settled,
    Succeeded,
)
from takeback.contract.model.requests import Request, parse
from takeback.contract.model.state import ParsedRequest
from takeback.contract.plugin import next_pass
from takeback.contract.plugin.carryover import Carryover
from takeback.contract.plugin.declared_steps import DeclaredSteps
from takeback.contract.plugin.step_log import StepRecord
from takeback.contract.rules import approvals
from takeback.contract.rules.agent.reports import WHOLE_AGENT
from takeback.contract.text import some
from takeback.interceptors.lifecycle.child_runs import ChildRuns
from takeback.interceptors.steps import hand_back_result, verdicts
from takeback.interceptors.steps.base import Step
from takeback.interceptors.steps.child import ChildStep
from takeback.interceptors.steps.gate import GatedHost
from takeback.interceptors.steps.shown_arguments import with_arguments
from takeback.workflows.hosts.steps import BackgroundTask
from takeback.workflows.messages.plugin_inbox import PluginInbox
from takeback.workflows.messages.visibility import Visibility
from takeback.workflows.sdk.waiting import end_workflow_task, until

IN_FLIGHT_TIMEOUT = 30.0
"""Seconds that a hold waits for the steps in flight."""
_FORCEABLE: tuple[names.Command, ...] = ("resume", "retry")
_MOST_PREVIEWED = 1000


def _any(step: Step) -> bool:
    return True


def is_child(step: Step) -> bool:
    return isinstance(step, ChildStep)


class LiveHost(GatedHost[Step]):
    def __init__(
        self, carryover: Carryover, inbox: PluginInbox, visibility: Visibility, declared_steps: DeclaredSteps
    ) -> None:
        self.undone: list[StepRecord] = []
        """The steps that the latest revert undid, until the code's state has been reconciled."""
        self.rolled_back: tuple[int, int] | None = None
        """If that was a rollback: its checkpoint's number, and how many messages had come."""
        self.result_type: object = None
        self.finished_with: ParsedRequest | None = None
        """The hand-back with which a person has finished the whole workflow."""
        self._goes_on_later = False
        """A person has let the code go on, and it waits until it is known which steps stand."""
        self.children = ChildRuns(self._is_held)
        super().__init__(carryover, inbox, visibility, declared_steps)

    @property
    def nothing_pending(self) -> bool:
        return super().nothing_pending and self.children.are_told

    def landmark(self) -> object:
        """While a step is in flight a request waits for it in any case, so parallel steps cost no event as they end."""
        is_at_work = any(step.inner for step in self.steps)
        return None if is_at_work else self.state.version, *self.state.awaiting_approval

    def mark_undone(self, record: StepRecord) -> None:
        if not record.undone:
            self.undone.append(record)
            self.step_log.note(record)
        super().mark_undone(record)

    @property
    def must_stay_held(self) -> bool:
        """Whether a person's revert has left a step of which the code can take neither that it stands nor is gone."""
        return self.owed.hold_code or (not self.step_log.rules.began_before_0_4 and bool(self._partly_undone()))

    def settle_owed(self, settled: Settled) -> None:
        self.needs_reconcile = self.needs_reconcile or bool(self.undone)
        if settled.problem and settled.ends_retry:  # They let it go on in the belief that the step would be undone.
            self._goes_on_later = False
        super().settle_owed(settled)

    def in_flight(self, chosen: Callable[[Step], bool] = _any) -> list[Step]:
        return [step for step in self.steps if step.inner and chosen(step)]

    async def settle(
        self, chosen: Callable[[Step], bool] = _any, at_once: Callable[[Step], bool] | None = None
    ) -> None:
        """Wait for steps to end, and cancel those that take long. Their own timeouts bound the rest."""

        def meant(step: Step) -> bool:
            return chosen(step) and step.must_be_awaited and not step.outlives_parent

        for step in self.in_flight(meant):
            if step.can_stop_retries or (at_once and at_once(step)):
                step.interrupt()
        await until(lambda: not self.in_flight(meant), IN_FLIGHT_TIMEOUT)
        for step in self.in_flight(meant):
            step.interrupt()
        await until(lambda: not self.in_flight(meant))

    async def hold(self, order: Hold) -> Held:
        work = self.state.work
        assert work
        if order.purpose == "takeover":
            still = await self._wait_for_steps()
            if still:
                self.send_report(Noticed(text=f"Still in flight at the takeover: {some(s.record.id for s in still)}."))
            return Held(agent="held", gated=not still)
        self.needs_reconcile = True
        if work.scope is None:
            self.step_log.paused = True
            self._goes_on_later = False
            self.step_log.replay = []
            if work.command == "rollback":
                target = self.state.journal.by_id(work.checkpoint_id) or self.state.journal.base_checkpoint
                self.rolled_back = (target.number, self.step_log.messages_seen)
            to_revert = self.in_flight(lambda step: step.record.id in work.queue)
            for step in to_revert:
                if isinstance(step, ChildStep):
                    step.interrupt()
            await until(
                lambda: not any(isinstance(step, ChildStep) and step.inner for step in to_revert), IN_FLIGHT_TIMEOUT
            )
            for step in await self._wait_for_steps():
                if step in to_revert:
                    step.interrupt()
        if any(self.step_log.records[id].local for id in work.queue):
            await end_workflow_task()  # What a local activity remembered comes only with the next task.
        return Held()

    async def stop(self) -> None:
        # To cancel a child that is a run would compensate it, and a cancel keeps the effects. It is held instead.
        for step in self.in_flight(lambda step: not step.record.child_is_run):
            step.interrupt()
        work = self.state.work
        if work and work.completes:
            self.finished_with = work
        await self._wait_for_steps()

    async def _wait_for_steps(self) -> list[Step]:
        """Wait for the steps in flight, and return those that have not ended in time."""
        deadline = workflow.time() + IN_FLIGHT_TIMEOUT

        def running() -> list[Step]:
            return self.in_flight(lambda step: step.must_be_awaited and not step.record.child_is_run)

        await until(lambda: not running() and self.children.are_told, IN_FLIGHT_TIMEOUT)
        busy = await self.children.still_at_work(deadline)
        return [*running(), *busy]

    async def retry(self, order: RetryStep) -> None:
        self._unpause()
        if order.step == WHOLE_AGENT:  # It was cancelled, and goes on from where it stood.
            return self.send_report(Succeeded(step=WHOLE_AGENT))
        record = self._failed_step(order.step)
        if record.held:
            record.verdict = "again"
        starts_again = bool(self.step_log.false_ground or self.step_log.has_script)
        # A step whose last retry was cancelled waits at the gate and not for a verdict, so the gate has to open for it.
        self.step_log.retracing = starts_again or (not record.held and workflow.patched(names.RETRY_AFTER_CANCEL_PATCH))

    def _failed_step(self, step: str) -> StepRecord:
        """Find the failed step, or the one that has taken its place."""
        records = self.step_log.records
        later = (record for record in reversed(records.values()) if self.step_log.takes_place_of(record, step))
        return next(later, records[step])

    async def resume(self, order: Resume) -> Held:
        work = self.state.work
        if work and work.completes:
            self.finished_with = work
            return Held()
        self._unpause()
        decides_for_all = order.step is None and (order.raise_ or order.result is not None)
        for step in self._stopped_steps():
            if decides_for_all or (order.step and step.record is self._failed_step(order.step)):
                has_result = order.result is not None and not hand_back_result.returns_nothing(step)
                verdicts.end_retries(step, order.raise_, json.dumps(order.result) if has_result else None)
                if order.raise_:
                    self._let_fail(step.record)
        if order.step and (record := self._failed_step(order.step)).held:
            record.verdict = "raise" if order.raise_ else "done"
            record.answer = None if order.result is None else json.dumps(order.result)
            if order.raise_:
                self._let_fail(record)
        return Held(agent="running")

    def _let_fail(self, failed: StepRecord) -> None:
        """Note that a step's error may end the workflow, if undone steps would run again before the code gets it."""
        step_log = self.step_log
        message = step_log.messages.get(failed.owner)
        if step_log.rules.began_before_0_4 or (message and message.update_id):  # An update rolls itself back.
            return
        waiting = (step.record for step in self.steps if step.entered and step.record is not failed)
        step_log.false_ground += [record.id for record in waiting if record.undone and not record.held]
        if step_log.false_ground or self._goes_on_later:
            step_log.failing_step, step_log.steps_at_hand_back = failed.id, step_log.steps

    def name_dropped(self, signals: list[NamedSignal]) -> None:
        # One more event could change how an older history replays.
        if signals and not self.step_log.rules.began_before_0_4:
            self.send_report(Dropped(signals=signals))

    def _unpause(self) -> None:
        work = self.state.work
        self.step_log.replay += work.request.replay if work else []
        is_forced = work is not None and work.request.force and self.step_log.paused
        again = [record for record in self._partly_undone() if is_forced and record.only_undeclared_part_stands]
        for record in again:
            self.mark_undone(record)
            self.needs_reconcile = True
            self.send_report(Overruled(id=record.id))
        self.step_log.paused = self._goes_on_later = bool(again) or self.owed.hold_code
        if self.state.agent in ("stopped", "starting") and not self.state.over:
            self.send_report(AgentStatusChanged(status="running"))

    async def _go_on_later(self) -> None:
        step_log = self.step_log

        def is_due() -> bool:
            return (
                self._goes_on_later and self.is_between_requests and not (self.needs_reconcile or self.owed.hold_code)
            )

        while True:
            await until(is_due)
            step_log.paused = self._goes_on_later = False
            if self.state.state == "retrying" and (step_log.false_ground or step_log.has_script):
                step_log.retracing = True

    def objection(self, parsed: ParsedRequest) -> Refusal | None:
        failure = self.state.failure
        if refusal := next_pass.check_replay(self.state, self.step_log, parsed.request):
            return refusal
        if parsed.command in _FORCEABLE and not parsed.request.force and (reason := self._why_force(parsed.command)):
            return Refusal(code="unsafe", reason=reason)
        gives_result = parsed.command == "hand_back" and not parsed.request.raise_
        if gives_result and failure is None and parsed.request.result is not None:
            return hand_back_result.check_stopped(self._stopped_steps(), self._retried_steps(), parsed.request.result)
        if not gives_result or failure is None or self.state.over:
            return None
        if failure.step == WHOLE_AGENT:
            return hand_back_result.check("the workflow", self.result_type, parsed.request.result)
        record = self._failed_step(failure.step)
        if record.running:
            return Refusal(code="in_progress", reason=f"A retry of {record.id} is still in flight. Wait for its end.")
        return hand_back_result.check_step(self.held.get(record.id), record, parsed.request.result)

    def _why_force(self, command: names.Command) -> str | None:
        """Why the code may go on only by force, if that is so. The same holds for a resume and for a retry."""
        if partly_undone := self._partly_undone():
            again = some(record.id for record in partly_undone if record.only_undeclared_part_stands)
            repeats = f", which runs {again} again and repeats whatever that did unrecorded" if again else ""
            return (
                f"{some(record.id for record in partly_undone)} was undone only in part, "
                "and the workflow would go on as though all of it stood. "
                f"Take over, put it right and hand back, or force the {command}{repeats}."
            )
        if landed := self._landed_after_revert():
            return (
                f"{some(landed)} may have taken effect after its revert, and would run again. "
                f"Once it has ended, repeat the revert, or force the {command}."
            )
        return None

    def _stopped_steps(self) -> list[Step]:
        return [step for step in self.steps if step.retries_are_stopped]

    def _retried_steps(self) -> list[Step]:
        return self.in_flight(lambda step: step.is_retried)

    async def _stop_retries(self) -> None:
        """Keep Temporal from trying a step again for as long as a person, or the parent's, holds the run."""

        def to_stop() -> list[Step]:
            return self.in_flight(lambda step: step.can_stop_retries) if self._is_held() else []

        while True:
            await until(to_stop)
            for step in to_stop():
                step.interrupt()

    def live_status(self, asked: Json) -> Json:
        waiting = with_arguments(approvals.waiting(self.state), self.approval_arguments)
        stopped = [step.record.id for step in self._stopped_steps()]
        waits_for_owed = self._goes_on_later and self.owed.hold_code
        refused = list(_FORCEABLE) if self._why_force("resume") else []
        return {
            "approvals": waiting,
            "retriesStopped": stopped,
            "waitsForOwed": waits_for_owed,
            "onlyWithForce": refused,
            "withForce": next_pass.preview(self.state, self.step_log, Request(force=True)) if refused else None,
            **self._result_schema(),
            **self._rehearse(asked.get("rehearse")),
        }

    def _rehearse(self, asked: object) -> Json:
        """Preview the code's next pass for a request `{command, fields}`, and say what this host has against it."""
        if not isinstance(asked, dict) or asked.get("command") not in ("resume", "retry", "hand_back"):
            return {}
        request = parse(asked["command"], asked.get("fields"))
        if isinstance(request, Refusal):
            return {"objection": request.wire()}
        parsed = ParsedRequest(command=asked["command"], request=request)
        objection = self.objection(parsed)
        preview = next_pass.preview(self.state, self.step_log, request, _MOST_PREVIEWED, self._tried_again_by(parsed))
        return {**preview, "objection": objection and objection.wire()}

    def _tried_again_by(self, parsed: ParsedRequest) -> list[str]:
        """The steps whose stopped retries would go on: all but those on which a hand-back decides."""
        stopped, failure = [step.record.id for step in self._stopped_steps()], self.state.failure
        if parsed.command != "hand_back" or not stopped:
            return stopped
        if failure is None:
            return [] if parsed.request.raise_ or parsed.request.result is not None else stopped
        if failure.step == WHOLE_AGENT:
            return []
        return [id for id in stopped if id != self._failed_step(failure.step).id]

    def _result_schema(self) -> Json:
        failure = self.state.failure
        if failure is None or self.state.state != "taken-over":
            return {}
        record = None if failure.step == WHOLE_AGENT else self._failed_step(failure.step)
        hint = hand_back_result.type_for_step(self.held.get(record.id), record) if record else self.result_type
        return {"resultSchema": hand_back_result.schema_of(hint)}

    def _stuck_records(self) -> list[StepRecord]:
        found = (self.step_log.records.get(action.id) for action in self.state.journal.open_actions)
        return [record for record in found if record]

    def _landed_after_revert(self) -> list[str]:
        stuck = [] if self.step_log.rules.began_before_0_4 else self._stuck_records()
        return [record.id for record in stuck if record.may_stand_after_its_revert]

    def _partly_undone(self) -> list[StepRecord]:
        """Those that wait for a person. An owed step is left to its compensation's attempts."""
        partly = (record for record in self._stuck_records() if record.partly_undone)
        return [record for record in partly if not self.state.journal.get(record.id).owed]

    def background_tasks(self) -> list[BackgroundTask]:
        own = (self._report_agent_status, self.children.follow, self._go_on_later, self._stop_retries)
        return [*super().background_tasks(), *own]

    def _agent_status(self) -> AgentStatus:
        state = self.state
        is_changing = not self.is_between_requests or self.needs_reconcile or self.ending
        if is_changing or state.agent not in ("running", "held", "waiting"):
            return state.agent
        has_open_failure = state.failure and state.state != "retrying"
        if self.step_log.paused or state.state == "taken-over" or has_open_failure:
            return "held"
        return "waiting" if self.step_log.parent_holds else "running"

    async def _report_agent_status(self) -> None:
        """Report the agent's status whenever it changes."""
        state, step_log = self.state, self.step_log
        while True:
            await until(
                lambda: self._agent_status() != state.agent or (step_log.retracing and state.state != "retrying")
            )
            step_log.retracing = step_log.retracing and state.state == "retrying"
            if self._agent_status() != state.agent:
                self.report(AgentStatusChanged(status=self._agent_status()))

    def _is_held(self) -> bool:
        state, step_log = self.state, self.step_log
        stepping_in = state.work is not None and state.work.command in ("takeover", "cancel")
        held = step_log.paused or step_log.parent_holds or state.state == "taken-over" or not state.agent_live
        return (stepping_in or held) and not self.ending
