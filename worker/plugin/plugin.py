"""`RecoveryPlugin`: it only wires the parts into a worker or a replayer."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, nullcontext
from typing import Any, get_args

from temporalio import workflow
from temporalio.client import ClientConfig
from temporalio.plugin import SimplePlugin
from temporalio.service import ServiceClient
from temporalio.worker import (
    ActivityInboundInterceptor,
    HandleQueryInput,
    Interceptor,
    ReplayerConfig,
    Worker,
    WorkerConfig,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from takeback import __version__
from takeback.activities.plugin_activities import Notifier, Notify, PluginActivities
from takeback.activities.step_effects import step_effects_activity
from takeback.activities.step_keeping import StepKeeping
from takeback.activities.step_reports import signal_run
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.model.base import build_all
from takeback.contract.plugin.declarations import StepDeclaration
from takeback.contract.plugin.declared_steps import Mode
from takeback.contract.policy.settings import Policy
from takeback.interceptors.activity import ActivityInbound
from takeback.interceptors.failing_attempts import FailingAttempts
from takeback.interceptors.telemetry.event_sink import EventSink
from takeback.interceptors.workflow import Deployment, WorkflowInbound
from takeback.store.policy_files import load_one
from takeback.store.shared.step_store import open_store
from takeback.worker.connection.encryption import encodes, encrypted, is_encrypted
from takeback.worker.connection.keys import Keys
from takeback.worker.connection.unsigned_tasks import screen_tasks
from takeback.worker.expired_runs import sweep_on_schedule
from takeback.worker.isolation.server_key import ServerKey, is_embedded
from takeback.worker.patches.early_queries import EarlyQueryGuard
from takeback.worker.plugin.approval_rules import ApprovalGuard, ApprovalRules
from takeback.worker.plugin.collect_declarations import Registration, check_journaled, missing_compensations
from takeback.worker.plugin.effect_interceptor import EffectsInterceptor
from takeback.worker.plugin.monitor import PluginMonitor
from takeback.worker.plugin.sandbox import with_takeback
from takeback.worker.plugin.tracing import PluginTracing
from takeback.workflows.keeper import plugin_workflows
from takeback.workflows.sdk.internals import activity_name


class RecoveryPlugin(SimplePlugin):
    """Makes each `@recoverable` workflow of a worker a run. Give it to the client, or to a worker or a replayer.

    Args:
        mode: "on" protects new runs. "observe" changes nothing, and reports what it would do. "off" protects no
            new run. A run that began protected stays so in every mode.
        tools: Declarations for what has no function to decorate, by its name: an MCP tool, or another
            language's activity.
        notify: Gets a run's status when it needs a person. It may be async, and may be called more than once.
        policy: A policy file, whose `[notify]`, `[http]` and `[mail]` tables are used.
        monitor: "PORT" or "HOST:PORT", on which to answer `/healthz`, `/readyz` and `/metrics` while workers run.
        store: "s3://BUCKET/PREFIX", or a folder that all the workers share, for what takes tracked effects back.
    """

    def __init__(
        self,
        mode: Mode = "on",
        *,
        tools: Mapping[str, StepDeclaration] | None = None,
        notify: Notify | None = None,
        policy: str | os.PathLike[str] | None = None,
        monitor: str | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise ValueError(f'mode must be "on", "observe" or "off", not {mode!r}')
        self._keys = Keys.configured()
        super().__init__(
            "takeback.RecoveryPlugin",
            version=__version__,
            workflow_runner=_with_takeback_passed_through,
        )
        self._monitor = None if monitor is None else PluginMonitor(str(monitor))
        self._mode = mode
        self._tools = dict(tools or {})
        self._policy = Policy() if policy is None else load_one(policy)
        self._store = None if store is None else open_store(store, self._policy.store)
        self._notifier = Notifier(notify, self._policy.notify)
        build_all()

    def _keys_for(self, service: ServiceClient) -> Keys:
        return self._keys.with_server_key(ServerKey.for_address(service.config.target_host))

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        config = super().configure_client(config)
        keys = self._keys_for(config["service_client"])
        if keys.by_id:
            config["data_converter"] = encrypted(config["data_converter"], keys)
        return config

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if _interceptor_in(config):  # It was given to the client too.
            return config
        config = super().configure_worker(config)
        client, workflows = config["client"], list(config.get("workflows", ()))
        if self._keys_for(client.service_client).by_id and not is_encrypted(client.data_converter):
            reason = "An encryption key is in use, which only a client can apply. Give RecoveryPlugin to the client."
            raise TakebackError("bad_worker", reason)
        activities = list(config.get("activities", ()))
        plugins = [*client.config()["plugins"], *config.get("plugins", ())]
        registration = Registration(
            workflows, activities, plugins, self._tools, client.data_converter.payload_converter
        )
        registration.declared_steps.channels = self._notifier.channels
        check_journaled(registration, activities, config.get("activity_executor"))
        activities += missing_compensations(registration, activities)
        approval_rules = ApprovalRules(registration, client.data_converter.payload_converter)
        on_own_server = is_embedded(client.service_client.config.target_host)
        keeping = StepKeeping(client, self._policy.effects, self._store, on_own_server, encodes(client.data_converter))
        tracing = PluginTracing() if workflows else None
        if workflows:
            if not activities and isinstance(plugins[-1], RecoveryPlugin):
                config["no_remote_activities"] = True  # Else it would take other workers' tasks, and fail them.
            activities += PluginActivities(
                keeping, registration.rules, registration.declared_steps, self._notifier
            ).all()
            activities.append(approval_rules.needs_approval)
            deployment = config.get("deployment_config")
            config["workflows"] = workflows + plugin_workflows(bool(deployment and deployment.use_worker_versioning))
        if activities:
            activities.append(step_effects_activity(keeping))
        registration.declared_steps.polls = not config.get("no_remote_activities")
        config["activities"] = activities
        interceptor = _PluginInterceptor(self._mode, registration, keeping, tracing)
        interceptor.approval_rules = approval_rules if self._mode == "on" else None
        interceptor.event_sink = self._monitor.event_sink if self._monitor else None
        interceptor.uncached = config.get("max_cached_workflows") == 0 and registration.declared_steps.polls
        config["interceptors"] = [*config.get("interceptors", ()), interceptor]
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        if _interceptor_in(config):
            return config
        config = super().configure_replayer(config)
        if self._keys.by_id:
            config["data_converter"] = encrypted(config["data_converter"], self._keys)
        workflows = list(config.get("workflows", ()))
        registration = Registration(workflows, (), (), self._tools, config["data_converter"].payload_converter)
        config["workflows"] = workflows + plugin_workflows(versioned=False)
        config["interceptors"] = [
            *config.get("interceptors", ()),
            _PluginInterceptor(self._mode, registration, None, None),
        ]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        config = worker.config(active_config=True)
        _check_polling(config)
        if interceptor := _interceptor_in(config):
            interceptor.query_guard = EarlyQueryGuard(worker)
        screen_tasks(worker, self._keys_for(worker.client.service_client))
        with self._monitor.serving(worker) if self._monitor else nullcontext(), ExitStack() as stack:
            if self._store:
                sweeping = sweep_on_schedule(worker.client, self._store, self._policy.effects)
                stack.callback(asyncio.create_task(sweeping).cancel)
            await self._run_traced(worker, interceptor, next)

    async def _run_traced(
        self, worker: Worker, interceptor: "_PluginInterceptor | None", next: Callable[[Worker], Awaitable[None]]
    ) -> None:
        if interceptor is None or interceptor.tracing is None or not interceptor.tracing.start():
            return await next(worker)
        resending = asyncio.create_task(interceptor.tracing.resend(worker.client, worker.task_queue))
        try:
            await next(worker)
        finally:
            resending.cancel()
            await asyncio.to_thread(interceptor.tracing.close)


class _PluginInterceptor(Interceptor):
    """One worker's interceptor, which wraps its workflows and activities and holds their settings."""

    uncached = False
    query_guard: EarlyQueryGuard | None = None
    event_sink: EventSink | None = None
    approval_rules: ApprovalRules | None = None

    def __init__(
        self, mode: Mode, registration: Registration, keeping: StepKeeping | None, tracing: PluginTracing | None
    ) -> None:
        self._deployment = Deployment(mode, registration.rules, registration.declared_steps)
        self._hints = registration.hints
        self._keeping = keeping
        self.tracing = tracing

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        if self._keeping is None:
            return next
        if self.approval_rules:
            next = ApprovalGuard(next, self.approval_rules)
        client = self._keeping.client
        next = FailingAttempts(next, client)
        return ActivityInbound(EffectsInterceptor(next, self._keeping), client, self._hints, signal_run)

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[names.HINTS_SOURCE] = self._hints
        if self.uncached:
            input.unsafe_extern_functions[names.UNCACHED_WORKER] = bool
        for listener in filter(None, (self.tracing, self.event_sink)):
            listener.workflow_interceptor_class(input)
        return type("RecoveryInbound", (_GuardedInbound,), {"deployment": self._deployment, "interceptor": self})


class _GuardedInbound(WorkflowInbound):
    """Turns the guard against early queries on when a run is first queried. Until then the worker is not patched."""

    interceptor: _PluginInterceptor

    async def handle_query(self, input: HandleQueryInput) -> Any:
        info = workflow.info()
        is_takebacks = self.execution is not None or info.workflow_type in (
            names.KEEPER_WORKFLOW,
            names.ARCHIVE_WORKFLOW,
        )
        if is_takebacks and (guard := self.interceptor.query_guard):
            guard.protect(info.workflow_id, info.run_id, info.get_current_history_length())
        return await super().handle_query(input)


def _interceptor_in(config: Mapping[str, Any]) -> _PluginInterceptor | None:
    return next((each for each in config.get("interceptors", ()) if isinstance(each, _PluginInterceptor)), None)


def _with_takeback_passed_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    if runner is None:
        runner = SandboxedWorkflowRunner()
    if isinstance(runner, SandboxedWorkflowRunner):
        return with_takeback(runner)
    return runner


def _check_polling(config: WorkerConfig) -> None:
    """Raise if the worker would poll for activities although it has only takeback's, and so fail others' tasks."""
    registered = [activity_name(function) or "" for function in config.get("activities", ())]
    has_only_takebacks = registered and all(name.startswith("takeback.") for name in registered)
    if has_only_takebacks and not config.get("no_remote_activities"):
        reason = (
            "This worker has no activities of its own. Give it no_remote_activities=True, or list RecoveryPlugin last."
        )
        raise TakebackError("bad_worker", reason)
