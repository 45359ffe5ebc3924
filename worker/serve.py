"""The worker of one home. It serves that home's task queue, because only this machine has its files."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Interceptor, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from takeback.activities.run_activities import run_activities
from takeback.contract.errors import TakebackError
from takeback.contract.models import build_all
from takeback.contract.text import clean
from takeback.interceptors.tracing import EventTracing
from takeback.store.home import Home
from takeback.worker import trace_settings
from takeback.worker.passthrough import with_takeback
from takeback.worker.services import Services
from takeback.workflows.run_workflow import RunWorkflow

MOST_ACTIVITIES = 1000
"""Each live run keeps one waiting on its log."""
SHUTDOWN_PATIENCE = 1.0


def sandbox() -> SandboxedWorkflowRunner:
    return with_takeback(SandboxedWorkflowRunner())


def make_worker(client: Client, home: Home, interceptors: Sequence[Interceptor] = ()) -> Worker:
    build_all()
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


async def serve(services: Services, on_ready: Callable[[], None]) -> None:
    """Ends the process at SIGINT or SIGTERM. Commands that are running go on, and the next worker adopts them."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(64))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors are never waited for.
    sender = None
    if trace_settings.destination(os.environ):
        from takeback.worker.telemetry import SpanSender, resend_spans

        sender = SpanSender()
    client = await services.target.connect(with_logs=True)
    worker = make_worker(client, services.home, [EventTracing(sender.send)] if sender else [])
    running = asyncio.create_task(worker.run())
    running.add_done_callback(lambda _: stopping.set())
    gc.freeze()
    on_ready()
    chores = [asyncio.create_task(resend_spans(client, services.home.task_queue))] if sender else []
    await stopping.wait()
    if running.done() and (error := running.exception()):
        raise TakebackError("worker_failed", clean(f"The worker cannot serve {services.target}: {error}"))
    # Not for long: the server may be gone, and all that a worker does is made to survive being cut off.
    await asyncio.wait([asyncio.create_task(worker.shutdown()), *chores], timeout=SHUTDOWN_PATIENCE)
    if sender:
        sender.close()
    os._exit(0)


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
