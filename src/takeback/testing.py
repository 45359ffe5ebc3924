"""Fails a workflow at every step in turn, and checks that its compensations put the world back."""

import asyncio
import copy
import dataclasses
import inspect
import uuid
import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    ExecuteWorkflowInput,
    HandleSignalInput,
    HandleUpdateInput,
    Interceptor,
    StartChildWorkflowInput,
    Worker,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from takeback.activities.finding import CALL_TIMEOUT, find
from takeback.contract import declarations, names
from takeback.contract.errors import TakebackError
from takeback.contract.journal import Action, Journal
from takeback.contract.models import Json
from takeback.contract.parcel import expand
from takeback.contract.state import RunState
from takeback.control.operator import Operator, polling
from takeback.interceptors import frameworks
from takeback.worker.plugin import RecoveryPlugin
from takeback.workflows.values import from_header

__all__ = ["RecoveryCheckFailed", "Report", "check_recovery"]

Drive = Callable[[WorkflowHandle[Any, Any]], Awaitable[object]]
_Moment = Literal["clean", "twice", "before", "after"]

INJECTED = "takeback.InjectedFailure"
"""The type of the `ApplicationError` with which a step is failed."""

_LINES_SHOWN = 20
_VALUE_SHOWN = 300
_CLEAN_UP_SECONDS = 30.0
_WHEN = {
    "clean": "With no failure",
    "twice": "With each compensation run twice",
    "before": "With {step!r} failing before its effect",
    "after": "With {step!r} failing after its effect",
}
_HINTS = {
    "twice": "A compensation is repeated when its reply is lost, so it must be idempotent.",
    "before": "The failed step is compensated too, with call.completed false, though it has done nothing.",
    "after": "The step's reply was lost, so its compensation got call.completed false and no result.",
}


class RecoveryCheckFailed(AssertionError):
    """`moment` is "clean", "twice", "before" or "after". With the last two, `step` is the failed step's label."""

    def __init__(self, message: str, moment: str, step: str | None = None) -> None:
        super().__init__(message)
        self.moment, self.step = moment, step


@dataclass
class Report:
    """What a check that passed has covered."""

    failed: list[tuple[str, str]] = field(default_factory=list)
    """Each step's label, with "before" or "after"."""
    not_failed: list[str] = field(default_factory=list)
    """Steps that were rolled back but could not be made to fail: signals, and work on other task queues."""
    stayed: list[str] = field(default_factory=list)
    """The irreversible and undeclared steps that were reached."""
    unprotected: list[str] = field(default_factory=list)
    """Tools that the journal cannot see."""


async def check_recovery(
    client: Client,
    workflow: type,
    *args: Any,
    snapshot: Callable[[], object],
    reset: Callable[[], object] | None = None,
    drive: Drive | None = None,
    stays: Collection[str] = (),
    timeout: float = 60.0,
    **worker_options: Any,
) -> Report:
    """Run `workflow(*args)` many times, failing each step in turn, and roll it back each time.

    Args:
        client: Connected to a real server.
        workflow: A `@recoverable` class.
        snapshot: Describes the world, as a value that can be copied and compared. It may be async.
        reset: Called before each run. It may be async.
        drive: Sends a run its updates and signals. The run is rolled back once this has returned and no step runs.
        stays: The irreversible and undeclared steps that are expected, by name. Any other fails the check.
        timeout: Seconds for one run with its rollback.
        worker_options: As for `Worker`: `activities`, child `workflows`, `plugins` and so on.

    Raises:
        RecoveryCheckFailed: At the first run that does not put the world back.
    """
    name = _name_of_run(workflow)
    queue, saboteur = f"takeback-testing-{uuid.uuid4().hex}", _Saboteur()
    client, worker = _worker(client, queue, workflow, saboteur, worker_options)
    expected = {stays} if isinstance(stays, str) else set(stays)
    check = _Check(client, queue, name, args, snapshot, reset, drive, expected, timeout, saboteur)
    serving, checking = asyncio.create_task(worker.run()), asyncio.create_task(check.everything())
    try:
        await asyncio.wait([serving, checking], return_when=asyncio.FIRST_COMPLETED)
        if not checking.done():
            serving.result()
        return checking.result()
    finally:
        checking.cancel()
        await asyncio.wait([checking])  # It ends its workflows first.
        if not serving.done():
            # An activity that ignores its cancel must not keep the test from ending.
            await asyncio.wait([asyncio.create_task(worker.shutdown()), serving], timeout=_CLEAN_UP_SECONDS)


def _name_of_run(main: object) -> str:
    definition = workflow._Definition.from_class(main) if isinstance(main, type) else None
    if not (definition and definition.name and declarations.run_of(main)):
        raise TypeError(f"check_recovery takes a workflow's class that is marked @recoverable, not {main!r}")
    return definition.name


def _worker(client: Client, queue: str, main: type, saboteur: "_Saboteur", options: Json) -> tuple[Client, Worker]:
    """The user's own RecoveryPlugin may be off, or may page somebody. Only its declarations are kept."""
    config = client.config()
    given = [*config["plugins"], *options.get("plugins", ())]
    tools = {name: tool for each in given if isinstance(each, RecoveryPlugin) for name, tool in each._tools.items()}
    config["plugins"] = [each for each in config["plugins"] if not isinstance(each, RecoveryPlugin)]
    plugins = [each for each in options.get("plugins", ()) if not isinstance(each, RecoveryPlugin)]
    options = {
        **options,
        "workflows": list(dict.fromkeys([main, *options.get("workflows", ())])),
        "plugins": [*plugins, RecoveryPlugin(tools=tools)],
        "interceptors": [*options.get("interceptors", ()), saboteur],
    }
    client = Client(**config)
    return client, Worker(client, task_queue=queue, **options)


@dataclass
class _Call:
    """An activity, with all its attempts."""

    name: str
    args: str
    workflow_id: str
    action_id: str | None
    """None in a child that is no run, and so one step as a whole."""
    label: str
    changes: bool = True


@dataclass
class _Trial:
    """One run of the workflow, and what the worker has seen of it."""

    moment: _Moment
    target: _Call | None = None
    earlier: int = 0
    """How many calls like the target come before it."""
    steady: Collection[tuple[str, str]] = ()
    calls: dict[str, _Call] = field(default_factory=dict)
    victim: _Call | None = None
    workflows: dict[str, None] = field(default_factory=dict)
    runs: dict[str, None] = field(default_factory=dict)
    at_work: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    bug: Exception | None = None
    awaited: str = ""

    def likeness(self, call: _Call) -> tuple[str, str | None]:
        """Parallel steps arrive in any order, so arguments tell them apart, unless those differ from run to run."""
        return call.name, call.args if (call.name, call.args) in self.steady else None

    def dooms(self, key: str, call: _Call) -> bool:
        if key not in self.calls:
            self.calls[key] = call
            if self.target and self.likeness(call) == self.likeness(self.target):
                self.victim = call if self.earlier == 0 else self.victim
                self.earlier -= 1
        return self.calls[key] is self.victim

    def failure(self, summary: str, details: Sequence[str] = ()) -> RecoveryCheckFailed:
        step = self.target.label if self.target else None
        lines = [f"{_WHEN[self.moment].format(step=step)}, {summary}", *(f"  {line}" for line in details)]
        return RecoveryCheckFailed("\n".join(lines), self.moment, step)


class _Saboteur(Interceptor):
    def __init__(self) -> None:
        self.trial = _Trial("clean")

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Failing(next, self.trial)

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        return type("Watching", (_Watching,), {"saboteur": self})


class _Failing(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, trial: _Trial) -> None:
        super().__init__(next)
        self._trial = trial

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        trial, info = self._trial, activity.info()
        if info.activity_type == names.BEGIN_ACTIVITY:
            trial.runs[info.workflow_id or ""] = None
        if info.activity_type.startswith("takeback."):
            return await self.next.execute_activity(input)
        step = from_header(input.headers.get(names.STEP_HEADER)) or {}
        trial.at_work[info.activity_type] += 1
        try:
            return await (self._compensate(input, info) if "undoes" in step else self._act(input, info, step))
        finally:
            trial.at_work[info.activity_type] -= 1

    async def _act(self, input: ExecuteActivityInput, info: activity.Info, step: Json) -> Any:
        _, read = frameworks.read(info.activity_type, input.args)
        label = read.name if step else f"{read.name} in {info.workflow_type}"
        call = _Call(read.name, repr(read.args), info.workflow_id or "", step.get("id"), label)
        key = step.get("key") or f"{info.workflow_run_id}/{info.is_local}/{info.activity_id}"
        if not self._trial.dooms(key, call):
            return await self.next.execute_activity(input)
        if self._trial.moment == "after":
            await self.next.execute_activity(input)
        raise ApplicationError("takeback.testing has failed this step.", type=INJECTED, non_retryable=True)

    async def _compensate(self, input: ExecuteActivityInput, info: activity.Info) -> Any:
        result = await self.next.execute_activity(input)
        if self._trial.moment == "twice":
            try:
                await self.next.execute_activity(input)
            except Exception as error:
                self._trial.problems.append(f"{info.activity_type} failed the second time: {error!r}")
        return result


class _Watching(WorkflowInboundInterceptor):
    """Notes what must be ended afterwards, and a bug, for which Temporal would repeat the workflow task for ever."""

    saboteur: _Saboteur

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._trial = self.saboteur.trial
        self._trial.workflows[outbound.info().workflow_id] = None
        super().init(_NotingChildren(outbound, self._trial))

    @contextmanager
    def _noting_bugs(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with suppress(Exception):  # A workflow that has left the cache can be asked nothing.
                if not workflow.is_failure_exception(error):
                    self._trial.bug = self._trial.bug or error
            raise

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        with self._noting_bugs():
            return await self.next.execute_workflow(input)

    async def handle_signal(self, input: HandleSignalInput) -> None:
        with self._noting_bugs():
            return await self.next.handle_signal(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        with self._noting_bugs():
            return await self.next.handle_update_handler(input)


class _NotingChildren(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor, trial: _Trial) -> None:
        super().__init__(next)
        self._trial = trial

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> workflow.ChildWorkflowHandle[Any, Any]:
        self._trial.workflows[input.id] = None
        return await self.next.start_child_workflow(input)


@dataclass
class _Check:
    client: Client
    queue: str
    workflow: str
    args: Sequence[Any]
    snapshot: Callable[[], object]
    reset: Callable[[], object] | None
    drive: Drive | None
    stays: set[str]
    timeout: float
    saboteur: _Saboteur
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        self.operator = Operator(self.client, patience=2 * self.timeout)

    async def everything(self) -> Report:
        first, second = await self._try(_Trial("clean")), await self._try(_Trial("twice"))
        calls = list(first.calls.values())
        first.steady = {(c.name, c.args) for c in calls} & {(c.name, c.args) for c in second.calls.values()}
        if not calls:
            raise first.failure("the workflow ran no activity on this worker, so there is no step to fail.")
        seen: Counter[object] = Counter()
        for call in calls:
            moments: tuple[_Moment, ...] = ("before", "after") if call.changes else ("before",)
            for moment in moments:
                await self._try(_Trial(moment, call, seen[first.likeness(call)], first.steady))
                self.report.failed.append((call.label, moment))
            seen[first.likeness(call)] += 1
        return self.report

    async def _try(self, trial: _Trial) -> _Trial:
        id = f"{self.workflow}-{uuid.uuid4().hex[:12]}"
        self.saboteur.trial, trial.workflows[id] = trial, None
        running = asyncio.create_task(self._run(trial, id))
        deadline = asyncio.get_running_loop().time() + self.timeout
        try:
            while not (await asyncio.wait([running], timeout=0.05))[0]:
                if trial.bug:
                    raise trial.failure(f"the workflow's code raised {trial.bug!r}, and cannot go on.") from trial.bug
                if asyncio.get_running_loop().time() > deadline:
                    details = [f"still running: {name}" for name in +trial.at_work]
                    raise trial.failure(f"{self.timeout:g} s passed while waiting for {trial.awaited}.", details)
            running.result()
        finally:
            running.cancel()
            await asyncio.wait_for(self._end_workflows(trial), _CLEAN_UP_SECONDS)
        return trial

    async def _run(self, trial: _Trial, id: str) -> None:
        trial.awaited = "reset and snapshot"
        if self.reset:
            await _result_of(self.reset)
        before = await self._look()
        trial.awaited = "the workflow to end (one that waits for messages needs drive=)"
        handle = await self.client.start_workflow(self.workflow, args=self.args, id=id, task_queue=self.queue)
        await self._until_still(trial, handle)
        if trial.target and not trial.victim:
            raise trial.failure("that step was not reached. The workflow must take the same steps in each run.")
        unmoved = trial.moment == "clean" and not _differences(before, await self._look())
        trial.awaited = "the rollback"
        await self._roll_back(id)
        journals = {run: await self._journal(run) for run in {id: None, **trial.runs}}
        trial.awaited = "snapshot"
        differences = _differences(before, await self._look())
        statuses = [await self.operator.status(run) for run in journals]
        trial.awaited = "the workflow to close"
        await self._close(handle, statuses[0])
        self._learn(trial, journals, statuses)
        self._judge(trial, journals, statuses, differences)
        undone = (a for journal in journals.values() for a in journal.actions if a.reversible and not a.empty)
        if unmoved and any(undone):
            raise trial.failure("the snapshot was the same after the workflow as before it, so it proves nothing.")

    async def _look(self) -> object:
        return copy.deepcopy(await _result_of(self.snapshot))  # It may be the very object that the steps change.

    async def _until_still(self, trial: _Trial, handle: WorkflowHandle[Any, Any]) -> None:
        """Until the workflow has ended, it or a child is held, or `drive` has no more for it."""
        driving = asyncio.ensure_future(self.drive(handle)) if self.drive else None
        if driving:
            trial.awaited = "drive to return and the steps to end"
        try:
            async for _ in polling():
                driven = driving is not None and driving.done()
                if driving and driven and (error := driving.exception()) and not trial.victim:
                    raise trial.failure(f"drive raised {error!r} before any step was failed.") from error
                status = await self.operator.status(handle.id)
                children = [await self.operator.status(run) for run in list(trial.runs) if run != handle.id]
                ended = status["workflowEnded"] or status["closed"]
                held = [each for each in children if each["failure"] and not each["workflowEnded"]]
                failure = next((each["failure"] for each in (status, *held) if each["failure"]), None)
                if failure and not trial.victim:
                    raise trial.failure(f"the workflow failed by itself: {failure['message']}")
                if failure or (ended and (trial.victim or not driving)) or (driven and (ended or not _is_busy(status))):
                    return
        finally:
            if driving:
                driving.cancel()
                driving.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _roll_back(self, id: str) -> None:
        async for _ in polling():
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
        """If it were terminated, its code would stay in the worker's cache, and be torn down by the collector."""
        with suppress(TakebackError, WorkflowFailureError), warnings.catch_warnings():
            # A handler that is held ends with the workflow, and that is no fault of the user's.
            warnings.simplefilter("ignore", workflow.UnfinishedUpdateHandlersWarning)
            warnings.simplefilter("ignore", workflow.UnfinishedSignalHandlersWarning)
            if not (status["workflowEnded"] or status["closed"]):
                await self.operator.request(handle.id, "cancel")
                await self.operator.request(handle.id, "close")
            await handle.result()

    async def _journal(self, run_id: str) -> Journal:
        async def query() -> Any:
            return await (await find(self.client, run_id)).query(names.STATE_QUERY)

        return RunState.model_validate_json(expand((await self.operator._call(run_id, query))["packed"])).journal

    def _learn(self, trial: _Trial, journals: Mapping[str, Journal], statuses: list[Json]) -> None:
        self.report.unprotected = sorted(set(self.report.unprotected).union(*(s["unprotected"] for s in statuses)))
        for call in trial.calls.values():
            if call.workflow_id in journals and (action := journals[call.workflow_id].find(call.action_id)):
                call.label, call.changes = action.label, not action.empty
        if trial.moment == "clean":
            seen = {(call.workflow_id, call.action_id) for call in trial.calls.values()}
            actions = ((run, action) for run, journal in journals.items() for action in journal.actions)
            self.report.not_failed = [a.label for run, a in actions if a.kind != "child" and (run, a.id) not in seen]

    def _judge(
        self, trial: _Trial, journals: Mapping[str, Journal], statuses: list[Json], differences: list[str]
    ) -> None:
        tools = {(call.workflow_id, call.action_id): call.name for call in trial.calls.values()}
        undeclared = {name for status in statuses for name in status["undeclared"]}
        stuck, stayed = [], []
        for run, journal in journals.items():
            for action in journal.actions:
                if action.in_effect and not action.reversible:
                    stayed.append(tools.get((run, action.id), action.label))
                elif action.in_effect and not _told_by_child(action, journals):
                    stuck.append(f"stuck: {action.label}: {action.problem or 'It was not compensated.'}")
        self.report.stayed = sorted({*self.report.stayed, *stayed})
        unexpected = [
            f"stays: {name} is {'not declared' if name in undeclared else 'irreversible'}"
            for name in dict.fromkeys(stayed)
            if name not in self.stays
        ]
        details = [*_few([f"differs: {line}" for line in differences]), *_few(stuck), *trial.problems]
        if details and trial.moment in _HINTS:
            details.append(_HINTS[trial.moment])
        details += unexpected
        if unexpected or (stayed and differences):
            details.append("Name the steps that are meant to stay in stays=, and leave their effects out of snapshot.")
        if details:
            raise trial.failure("the rollback did not put everything back.", details)

    async def _end_workflows(self, trial: _Trial) -> None:
        """Parents come before their children, so that none starts another behind this."""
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


def _told_by_child(action: Action, journals: Mapping[str, Journal]) -> bool:
    """A child is stuck for what is left in it, and its own journal says better what that is."""
    summary = action.effect.summary if action.effect and action.kind == "child" else ""
    return any(summary.endswith(f" run {run}") and journal.anything_in_effect for run, journal in journals.items())


async def _result_of(function: Callable[[], object]) -> object:
    return await result if inspect.isawaitable(result := function()) else result


def _differences(before: object, after: object, path: str = "snapshot") -> list[str]:
    if before == after:
        return []
    found = []
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            if key not in after:
                found.append(f"{path}[{key!r}] was {_shown(before[key])}, and is gone")
            elif key not in before:
                found.append(f"{path}[{key!r}] is new: {_shown(after[key])}")
            else:
                found += _differences(before[key], after[key], f"{path}[{key!r}]")
    elif dataclasses.is_dataclass(before) and type(before) is type(after):
        for name in (each.name for each in dataclasses.fields(before) if each.compare):
            found += _differences(getattr(before, name), getattr(after, name), f"{path}.{name}")
    elif isinstance(before, list | set | frozenset) and isinstance(after, list | set | frozenset):
        found += [f"{path} has lost {_shown(item)}" for item in before if item not in after]
        found += [f"{path} has gained {_shown(item)}" for item in after if item not in before]
    return found or [f"{path} was {_shown(before)}, and is now {_shown(after)}"]


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _VALUE_SHOWN else f"{text[:_VALUE_SHOWN]}…"


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], f"and {more} more"] if more > 0 else lines
