"""The worker of one home. It serves that home's task queue, because only this machine has its files."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError
from temporalio.worker import Interceptor, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from takeback.activities.run_activities import run_activities
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.models import Model
from takeback.contract.text import clean
from takeback.interceptors.tracing import EventTracing
from takeback.store.home import Home
from takeback.worker import trace_settings
from takeback.worker.services import Services
from takeback.workflows.run_workflow import RunWorkflow

MOST_ACTIVITIES = 1000
"""Each live run keeps one waiting on its log."""
RUNS_TO_RESEND = 100
SHUTDOWN_PATIENCE = 1.0


def sandbox() -> SandboxedWorkflowRunner:
    passed_through = ("takeback", "pydantic", "pydantic_core", "annotated_types")
    return SandboxedWorkflowRunner(restrictions=SandboxRestrictions.default.with_passthrough_modules(*passed_through))


def make_worker(client: Client, home: Home, interceptors: Sequence[Interceptor] = ()) -> Worker:
    _build_models(Model)
    return Worker(
        client,
        task_queue=home.task_queue,
        workflows=[RunWorkflow],
        activities=run_activities(home),
        interceptors=interceptors,
        workflow_runner=sandbox(),
        max_concurrent_activities=MOST_ACTIVITIES,
        max_cached_workflows=200,
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        # How long a run waits for a worker that has died, before its next task goes to the new one.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )


def _build_models(base: type[Model]) -> None:
    """Now, and not in the middle of the first workflow task."""
    for model in base.__subclasses__():
        model.model_rebuild()
        _build_models(model)


async def serve(services: Services, on_ready: Callable[[], None]) -> None:
    """Ends the process at SIGINT or SIGTERM. Commands that are running go on, and the next worker adopts them."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(64))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors are never waited for.
    sender = None
    if trace_settings.destination(os.environ):
        from takeback.worker.telemetry import SpanSender

        sender = SpanSender()
    client = await services.target.connect(with_logs=True)
    worker = make_worker(client, services.home, [EventTracing(sender.send)] if sender else [])
    running = asyncio.create_task(worker.run())
    running.add_done_callback(lambda _: stopping.set())
    gc.freeze()
    on_ready()
    chores = [asyncio.create_task(_resend_spans(client, services.home))] if sender else []
    await stopping.wait()
    if running.done() and (error := running.exception()):
        raise TakebackError("worker_failed", clean(f"The worker cannot serve {services.target}: {error}"))
    # Not for long: the server may be gone, and all that a worker does is made to survive being cut off.
    await asyncio.wait([asyncio.create_task(worker.shutdown()), *chores], timeout=SHUTDOWN_PATIENCE)
    if sender:
        sender.close()
    os._exit(0)


async def _resend_spans(client: Client, home: Home) -> None:
    """The last worker may have died with spans unsent. Loading a run sends its events again."""
    with suppress(RPCError):
        async for run in client.list_workflows(f"TaskQueue = '{home.task_queue}'", limit=RUNS_TO_RESEND):
            with suppress(RPCError, WorkflowQueryFailedError):
                await client.get_workflow_handle(run.id, run_id=run.run_id).query(names.STATUS_QUERY)


async def serve_in_foreground(services: Services, on_ready: Callable[[], None]) -> None:
    _configure_logging()
    await services.become_the_worker()
    await serve(services, on_ready)


def _configure_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")


async def _serve_in_background() -> None:
    services = Services(Home.locate(), {}, print)
    await serve(services, lambda: services.worker.note(ready=True))


if __name__ == "__main__":
    _configure_logging()
    try:
        asyncio.run(_serve_in_background())
    except TakebackError as error:
        sys.exit(f"Error: {error.reason}")
