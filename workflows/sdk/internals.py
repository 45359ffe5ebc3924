"""Every use of a private name of temporalio. No other module may reach into the SDK.

When the upper bound in pyproject.toml is raised, this is the module to check. It is safe in the workflow sandbox.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import temporalio
from temporalio import activity, workflow
from temporalio.common import RawValue

from takeback.contract.library_checks import Library

if TYPE_CHECKING:
    from temporalio.bridge.proto import activity_task, workflow_activation, workflow_completion
    from temporalio.worker import Worker

TEMPORALIO = Library("temporalio", temporalio.__version__, ">=1.38,<1.39")

# The messages between the SDK's Python and its Rust core.
Activation: TypeAlias = "workflow_activation.WorkflowActivation"
ActivationJob: TypeAlias = "workflow_activation.WorkflowActivationJob"
Completion: TypeAlias = "workflow_completion.WorkflowActivationCompletion"
ActivityTask: TypeAlias = "activity_task.ActivityTask"
Activate: TypeAlias = Callable[[Activation], Completion]

_RAW = [RawValue]
QUERY_WITHOUT_A_TASK = "legacy_query"
"""The id of a query that came by itself, and not with a workflow task."""


def activity_name(function: object) -> str | None:
    """None for a dynamic activity, and for what is no activity."""
    definition = TEMPORALIO.get(activity, "_Definition.from_callable")(function) if callable(function) else None
    return TEMPORALIO.get(definition, "name") if definition else None


def workflow_name(workflow_class: type) -> str | None:
    """None for a dynamic workflow, and for what is no workflow."""
    definition = _workflow_definition(workflow_class)
    return TEMPORALIO.get(definition, "name") if definition else None


def run_method(workflow_class: type) -> Callable[..., Any]:
    """The `@workflow.run` method."""
    method: Callable[..., Any] = TEMPORALIO.get(_workflow_definition(workflow_class), "run_fn")
    return method


def handler_types(workflow_class: type, name: str, is_update: bool) -> Sequence[Any] | None:
    """The parameter types of a signal's or an update's method. None if the class has none by that name."""
    handler = TEMPORALIO.get(_workflow_definition(workflow_class), "updates" if is_update else "signals").get(name)
    return (TEMPORALIO.get(handler, "arg_types") or ()) if handler else None


def _workflow_definition(workflow_class: type) -> Any:
    return TEMPORALIO.get(workflow, "_Definition.from_class")(workflow_class)


def set_raw_signal_handler(name: str, handler: Callable[..., None]) -> None:
    """Register a handler that gets its one payload as it is, and any other number of them decoded.

    The public way inspects each handler's signature, which for a run's fifty is a fifth of what a short run costs.
    """
    runtime = _runtime()
    definition = TEMPORALIO.get(workflow, "_SignalDefinition")(name, handler, False, arg_types=_RAW)
    TEMPORALIO.get(runtime, "_signals")[name] = definition
    for job in TEMPORALIO.get(runtime, "_buffered_signals").pop(name, ()):
        TEMPORALIO.get(runtime, "_process_signal_job")(definition, job)


def set_raw_update_handler(name: str, handler: Callable[..., Any], validator: Callable[..., None] | None) -> None:
    definition = TEMPORALIO.get(workflow, "_UpdateDefinition")
    TEMPORALIO.get(_runtime(), "_updates")[name] = definition(name, handler, False, arg_types=_RAW, validator=validator)


def set_raw_query_handler(name: str, handler: Callable[..., Any]) -> None:
    definition = TEMPORALIO.get(workflow, "_QueryDefinition")
    TEMPORALIO.get(_runtime(), "_queries")[name] = definition(name, handler, False, arg_types=_RAW)


def _runtime() -> object:
    return TEMPORALIO.get(workflow, "_Runtime.current")()


def allow_pending_at_exit(task: "asyncio.Task[Any]") -> None:
    """Keep asyncio from logging the task if it is destroyed while pending, as the SDK does for its own handles."""
    task._log_destroy_pending = False  # type: ignore[attr-defined]


@dataclass(frozen=True)
class AskedTimer:
    """A timer that workflow code has asked for, and that has not been set yet."""

    seconds: float
    summary: str | None
    start: Callable[[float, Callable[[], None]], asyncio.TimerHandle]
    """Sets a timer of Temporal's in its place, with a duration and a callback."""
    call_back: Callable[[], object]
    """Tells the code that it has fired."""


def intercept_timers(is_wanted: Callable[[], bool], take: Callable[[AskedTimer], object]) -> Callable[[], None]:
    """Hand this workflow's timers to `take`, which returns their handles. The returned function ends that.

    Interceptors do not see timers, but every sleep and every timeout goes through one method of the event loop.
    """
    loop: Any = asyncio.get_running_loop()
    set_timer = TEMPORALIO.get(loop, "_timer_impl")

    def intercepted(delay: float, options: Any, callback: Any, *args: Any, context: Context | None = None) -> object:
        if delay < 0 or workflow.unsafe.is_read_only() or not is_wanted():  # The SDK refuses the first two.
            return set_timer(delay, options, callback, *args, context=context)
        metadata = TEMPORALIO.get(options, "user_metadata")
        codes_context = copy_context() if context is None else context
        return take(
            AskedTimer(
                seconds=delay,
                summary=workflow.payload_converter().from_payload(metadata.summary, str) if metadata else None,
                start=lambda seconds, on_time: set_timer(seconds, options, on_time),
                call_back=lambda: codes_context.run(callback, *args),
            )
        )

    loop._timer_impl = intercepted
    return lambda: delattr(loop, "_timer_impl")


def intercept_time(read: Callable[[float], float | None]) -> None:
    """Let `read`, which is given the real time, answer `workflow.now()` and `time()`, unless it returns None."""
    runtime: Any = _runtime()
    time_ns = TEMPORALIO.get(runtime, "workflow_time_ns")

    def intercepted() -> int:
        seconds = read(time_ns() / 1e9)
        # Not rounded: this way the code gets the very float, and so the very microsecond, that it once had.
        return int(time_ns() if seconds is None else seconds * 1e9)

    runtime.workflow_time_ns = intercepted


def take_buffered_signals() -> list[tuple[str, list[RawValue]]]:
    """Remove and return the signals that wait for the workflow's code to set a handler, oldest first."""
    buffered = TEMPORALIO.get(asyncio.get_running_loop(), "_buffered_signals")
    jobs = sorted((job for each in buffered.values() for job in each), key=lambda job: job.originating_event_id)
    buffered.clear()
    return [(job.signal_name, [RawValue(payload) for payload in job.input]) for job in jobs]


def before_reset(notice: Callable[[], None]) -> None:
    """Call `notice` before each activation that tells of a reset. Call this from a workflow interceptor's `init`.

    The public sign of a reset, a new random seed, comes only after the activation's signals have been handled.
    """

    def look(activation: Activation, activate: Activate) -> Completion:
        if any(job.HasField("update_random_seed") for job in activation.jobs):
            notice()
            # Of the messages that a reset delivers again, a replay gives the updates last, and a worker does not.
            jobs = sorted(map(copy.deepcopy, activation.jobs), key=lambda job: job.HasField("do_update"))
            del activation.jobs[:]
            activation.jobs.extend(jobs)
        return activate(activation)

    around_activations(look)


def around_activations(wrapper: Callable[[Activation, Activate], Completion]) -> None:
    """Have `wrapper` make each of this workflow's activations, from the next one on."""
    instance: Any = _runtime()
    activate = TEMPORALIO.get(instance, "activate")
    instance.activate = lambda activation: wrapper(activation, activate)


def shutdown_check(worker: "Worker") -> Callable[[], bool]:
    """A function that says whether the worker has been asked to shut down."""
    is_set: Callable[[], bool] = TEMPORALIO.get(worker, "_shutdown_event.is_set")
    return is_set


def tear_down_cached_workflows(worker: "Worker") -> None:
    """End the code of the workflows that a stopped worker still has in its cache. Call it in a thread with no loop.

    The SDK leaves that to the garbage collector, which may run their `finally` blocks inside another workflow.
    """
    from temporalio.bridge.proto.workflow_activation import RemoveFromCache, WorkflowActivation, WorkflowActivationJob

    cached = TEMPORALIO.get(worker, "_workflow_worker._running_workflows")
    while cached:
        run_id, running = cached.popitem()
        eviction = WorkflowActivation(run_id=run_id, jobs=[WorkflowActivationJob(remove_from_cache=RemoveFromCache())])
        with suppress(RuntimeError):  # Its code has ignored the cancel.
            TEMPORALIO.get(running, "activate")(eviction)


def unwrap_tracer_provider(provider: object) -> object:
    """The OpenTelemetry provider inside Temporal's replay-safe one. Any other is returned as it is."""
    is_temporals = any(each.__module__.startswith("temporalio.") for each in type(provider).__mro__)
    return TEMPORALIO.get(provider, "_tracer_provider") if is_temporals else provider


class Bridge:
    """One worker's link to the SDK's core. Making this changes nothing: only the `on_` methods patch that worker."""

    def __init__(self, worker: "Worker") -> None:
        methods = "poll_workflow_activation", "poll_activity_task", "complete_workflow_activation"
        TEMPORALIO.require(worker, *(f"_bridge_worker.{name}" for name in (*methods, "request_workflow_eviction")))
        self._bridge: Any = worker._bridge_worker

    def on_activation(self, look: Callable[[Activation], Awaitable[None]]) -> None:
        """Call `look` before each activation is decoded. It may change the activation."""
        self._bridge.poll_workflow_activation = _followed_by(self._bridge.poll_workflow_activation, look)

    def on_activity_task(self, look: Callable[[ActivityTask], Awaitable[None]]) -> None:
        """Call `look` before each activity task is decoded. It may change the task."""
        self._bridge.poll_activity_task = _followed_by(self._bridge.poll_activity_task, look)

    def on_completion(self, look: Callable[[Completion], Awaitable[None]]) -> None:
        """Call `look` before each activation is answered."""
        complete = self._bridge.complete_workflow_activation

        async def look_and_complete(comp: Completion) -> None:
            await look(comp)
            await complete(comp)

        self._bridge.complete_workflow_activation = look_and_complete

    def evict(self, run_id: str) -> None:
        """Drop a workflow from the worker's cache."""
        self._bridge.request_workflow_eviction(run_id)


def _followed_by(poll: Callable[[], Awaitable[Any]], look: Callable[[Any], Awaitable[None]]) -> Callable[[], Any]:
    async def poll_and_look() -> Any:
        task = await poll()
        await look(task)
        return task

    return poll_and_look
