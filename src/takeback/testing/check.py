"""Runs the workflow once for each failure, rolls it back, and compares the world with what it was."""

import asyncio
import copy
import inspect
import uuid
import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action, Journal
from takeback.contract.model.state import RunState
from takeback.control.client.operator import Operator, polling
from takeback.testing.differences import differences_between, few
from takeback.testing.failure_injection import FailureInjector
from takeback.testing.trial import HINTS, Moment, Report, Trial

_SHORTEST_PAUSE = 0.05
"""The worker is in this process, so each query holds up the workflow that is waited for."""

Drive = Callable[[WorkflowHandle[Any, Any]], Awaitable[object]]
CLEAN_UP_SECONDS = 30.0


class _JournalReader(Operator):
    async def journal(self, run_id: str) -> Journal:
        """Return all of a run's actions. Its status has only the newest."""
        return RunState.model_validate(await self._state(run_id)).journal


@dataclass
class Check:
    client: Client
    queue: str
    workflow: str
    args: Sequence[Any]
    snapshot: Callable[[], object]
    reset: Callable[[], object] | None
    drive: Drive | None
    stays: set[str]
    timeout: float
    injector: FailureInjector
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        self.operator = _JournalReader(self.client, patience=2 * self.timeout)

    async def run_trials(self) -> Report:
        first, second = await self._run_trial(Trial("clean")), await self._run_trial(Trial("twice"))
        calls = list(first.calls.values())
        first.stable_calls = {(c.name, c.args) for c in calls} & {(c.name, c.args) for c in second.calls.values()}
        if not calls:
            raise first.failure("the workflow ran no activity on this worker, so there is no step to fail.")
        self._note_not_failed(first.idle_children())
        seen: Counter[object] = Counter()
        for call in calls:
            moments: tuple[Moment, ...] = ("before", "after") if call.changes else ("before",)
            for moment in moments:
                trial = await self._run_trial(Trial(moment, call, seen[first.match_key(call)], first.stable_calls))
                self.report.failed.append((call.label, moment))
                self._note_not_failed([*(each.label for each in trial.extra_calls(first)), *trial.idle_children()])
            seen[first.match_key(call)] += 1
        return self.report

    def _note_not_failed(self, steps: list[str]) -> None:
        self.report.not_failed += [step for step in dict.fromkeys(steps) if step not in self.report.not_failed]

    async def _run_trial(self, trial: Trial) -> Trial:
        id = f"{self.workflow}-{uuid.uuid4().hex[:12]}"
        self.injector.trial = trial
        trial.workflows[id] = None
        running = asyncio.create_task(self._run(trial, id))
        deadline = asyncio.get_running_loop().time() + self.timeout
        try:
            while not (await asyncio.wait([running], timeout=0.05))[0]:
                if trial.bug:
                    raise trial.failure(f"the workflow's code raised {trial.bug!r}, and cannot go on.") from trial.bug
                if asyncio.get_running_loop().time() > deadline:
                    details = [f"still running: {name}" for name in +trial.running]
                    raise trial.failure(f"{self.timeout:g} s passed while waiting for {trial.awaited}.", details)
            running.result()
        finally:
            running.cancel()
            await asyncio.wait_for(self._end_workflows(trial), CLEAN_UP_SECONDS)
        return trial

    async def _run(self, trial: Trial, id: str) -> None:
        trial.awaited = "reset and snapshot"
        if self.reset:
            await _result_of(self.reset)
        before = await self._take_snapshot()
        trial.awaited = "the workflow to end (one that waits for messages needs drive=)"
        handle = await self.client.start_workflow(self.workflow, args=self.args, id=id, task_queue=self.queue)
        await self._wait_until_idle(trial, handle)
        if trial.target and not trial.failed_call:
            raise trial.failure("that step was not reached. The workflow must take the same steps in each run.")
        changed_nothing = trial.moment == "clean" and not differences_between(before, await self._take_snapshot())
        trial.awaited = "the rollback"
        await self._roll_back(id)
        journals = {run: await self.operator.journal(run) for run in {id: None, **trial.runs}}
        trial.awaited = "snapshot"
        differences = differences_between(before, await self._take_snapshot())
        statuses = [await self.operator.status(run) for run in journals]
        trial.awaited = "the workflow to close"
        await self._close(handle, statuses[0])
        self._update_report(trial, journals, statuses)
        self._judge(trial, journals, statuses, differences)
        undone = (a for journal in journals.values() for a in journal.actions if a.reversible and not a.empty)
        if changed_nothing and any(undone):
            raise trial.failure("the snapshot was the same after the workflow as before it, so it proves nothing.")

    async def _take_snapshot(self) -> object:
        return copy.deepcopy(await _result_of(self.snapshot))  # It may be the very object that the steps change.

    async def _wait_until_idle(self, trial: Trial, handle: WorkflowHandle[Any, Any]) -> None:
        """Wait until the workflow has ended, it or a child is held, or `drive` has no more for it."""
        driving = asyncio.ensure_future(self.drive(handle)) if self.drive else None
        if driving:
            trial.awaited = "drive to return and the steps to end"
        try:
            async for _ in polling(quickest=_SHORTEST_PAUSE):
                driven = driving is not None and driving.done()
                if driving and driven and (error := driving.exception()) and not trial.failed_call:
                    raise trial.failure(f"drive raised {error!r} before any step was failed.") from error
                status = await self.operator.status(handle.id)
                children = [await self.operator.status(run) for run in list(trial.runs) if run != handle.id]
                await self._approve([status, *children])
                ended = status["workflowEnded"] or status["closed"]
                held = [each for each in children if each["failure"] and not each["workflowEnded"]]
                failure = next((each["failure"] for each in (status, *held) if each["failure"]), None)
                if failure and not trial.failed_call:
                    raise trial.failure(f"the workflow failed by itself: {failure['message']}")
                has_ended_by_itself = ended and (trial.failed_call or not driving)
                if failure or has_ended_by_itself or (driven and (ended or not _is_busy(status))):
                    return
        finally:
            if driving:
                driving.cancel()
                driving.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _approve(self, statuses: list[Json]) -> None:
        """Approve every step that waits, since a check is about what happens once it has run."""
        for status in statuses:
            if waiting := [each["id"] for each in status.get("approvals", ())]:
                with suppress(TakebackError):  # The run has moved on, or is busy. The next look tells.
                    await self.operator.request(status["runId"], "approve", {"action": waiting})

    async def _roll_back(self, id: str) -> None:
        async for _ in polling(quickest=_SHORTEST_PAUSE):
            status = await self.operator.status(id)
            if status["pending"]:
                continue
            back = status["state"] == "restored" and status["failure"]
            if status["closed"] or (status["workflowEnded"] and back):  # A saga does it by itself.
                return
            try:
                reply = await self.operator.request(id, "rollback", {"to": names.START_CHECKPOINT})
                await self.operator.outcome(id, reply["eventId"])
            except TakebackError as error:
                if error.code == "in_progress":
                    continue
                if error.code not in ("nothing_to_do", "closed"):
                    raise
            return

    async def _close(self, handle: WorkflowHandle[Any, Any], status: Json) -> None:
        """Let the workflow end in an orderly way, so that its code does not stay in the worker's cache."""
        with suppress(TakebackError, WorkflowFailureError), warnings.catch_warnings():
            # A handler that is held ends with the workflow, and that is no fault of the user's.
            warnings.simplefilter("ignore", workflow.UnfinishedUpdateHandlersWarning)
            warnings.simplefilter("ignore", workflow.UnfinishedSignalHandlersWarning)
            if not (status["workflowEnded"] or status["closed"]):
                await self.operator.request(handle.id, "cancel")
                await self.operator.request(handle.id, "close")
            await handle.result()

    def _update_report(self, trial: Trial, journals: Mapping[str, Journal], statuses: list[Json]) -> None:
        """Add what the journals say to the trial's calls and to the report."""
        self.report.unprotected = sorted(set(self.report.unprotected).union(*(s["unprotected"] for s in statuses)))
        for call in trial.calls.values():
            if call.workflow_id in journals and (action := journals[call.workflow_id].find(call.action_id)):
                call.label, call.changes = action.label, not action.empty
        if trial.moment == "clean":
            seen = {(call.workflow_id, call.action_id) for call in trial.calls.values()}
            actions = ((run, action) for run, journal in journals.items() for action in journal.actions)
            self.report.not_failed = [a.label for run, a in actions if a.kind != "child" and (run, a.id) not in seen]

    def _judge(
        self, trial: Trial, journals: Mapping[str, Journal], statuses: list[Json], differences: list[str]
    ) -> None:
        """Fail the check if anything differs, is stuck, or has stayed unexpectedly."""
        tools = {(call.workflow_id, call.action_id): call.name for call in trial.calls.values()}
        undeclared = {name for status in statuses for name in status["undeclared"]}
        stuck, stayed = [], []
        for run, journal in journals.items():
            for action in journal.actions:
                if action.in_effect and not action.reversible:
                    stayed.append(tools.get((run, action.id), action.label))
                elif action.in_effect and not _is_reported_by_child(action, journals):
                    stuck.append(f"stuck: {action.label}: {action.problem or 'It was not compensated.'}")
        self.report.stayed = sorted({*self.report.stayed, *stayed})
        unexpected = [
            f"stays: {name} is {'not declared' if name in undeclared else 'irreversible'}"
            for name in dict.fromkeys(stayed)
            if name not in self.stays
        ]
        details = [*few([f"differs: {line}" for line in differences]), *few(stuck), *trial.problems]
        if details and trial.moment in HINTS:
            details.append(HINTS[trial.moment])
        details += unexpected
        if undeclared.intersection(stayed) - self.stays:
            details.append("A step that works only through tracked clients takes @reversible(undo=takeback.journaled).")
        if unexpected or (stayed and differences):
            details.append("Name the steps that are meant to stay in stays=, and leave their effects out of snapshot.")
        if details:
            raise trial.failure("the rollback did not put everything back.", details)

    async def _end_workflows(self, trial: Trial) -> None:
        """Terminate the trial's workflows that still run.

        Parents come before their children, so that none starts another meanwhile.
        """
        done: set[str] = set()
        while id := next((id for id in list(trial.workflows) if id not in done), None):
            done.add(id)
            try:
                found = await self.client.get_workflow_handle(id).describe(rpc_timeout=CALL_TIMEOUT)
                # A child's id may have been in use, by a workflow that is none of ours.
                ours = found.task_queue == self.queue or found.parent_id in trial.workflows
                if ours and found.status == WorkflowExecutionStatus.RUNNING:
                    reason = "takeback.testing has finished with it."
                    await self.client.get_workflow_handle(id).terminate(reason=reason, rpc_timeout=CALL_TIMEOUT)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise


def _is_busy(status: Json) -> bool:
    running = status["inFlight"] or any(action["outcome"] == "running" for action in status["actions"])
    return bool(running or status["pending"] or status["agent"]["status"] == "starting")


def _is_reported_by_child(action: Action, journals: Mapping[str, Journal]) -> bool:
    """Whether the action is a child run whose own journal says what is left in effect."""
    summary = action.effect.summary if action.effect and action.kind == "child" else ""
    return any(summary.endswith(f" run {run}") and journal.anything_in_effect for run, journal in journals.items())


async def _result_of(function: Callable[[], object]) -> object:
    return await result if inspect.isawaitable(result := function()) else result
