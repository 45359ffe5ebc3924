"""The process of a home's worker."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.worker import Interceptor

from takeback.activities.watches import fail_watches, watches_left_in
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, some
from takeback.interceptors.telemetry.event_sink import EventSink
from takeback.interceptors.telemetry.tracing import EventTracing
from takeback.store.deleted_home_check import is_store_in_place
from takeback.store.home import Home
from takeback.store.shared.configuration import check_reachable
from takeback.store.system.atomic_files import write_file
from takeback.worker.embedded.home_deletion import exit_when_home_is_gone
from takeback.worker.embedded.services import Services
from takeback.worker.gc_schedule import maintain_store
from takeback.worker.observability import trace_settings
from takeback.worker.observability.logs import JsonLog, log_as_text, logger
from takeback.worker.observability.span_delivery import delivery
from takeback.worker.shutdown import Drain
from takeback.worker.workers import make_workers

if TYPE_CHECKING:
    from takeback.worker.observability.monitor import Monitor

BACKGROUND_GRACE = 5.0
SHUTDOWN_TIMEOUT = 1.0


async def serve(
    services: Services,
    on_ready: Callable[[], None],
    grace: float = BACKGROUND_GRACE,
    monitor: "Monitor | None" = None,
    log: JsonLog | None = None,
) -> None:
    """Run the home's workers until SIGINT or SIGTERM, and then end the process.

    Commands that are running go on, and the next worker adopts them.
    """
    loop = asyncio.get_running_loop()
    stopping, hurry = asyncio.Event(), asyncio.Event()
    drain = Drain()
    loop.set_default_executor(ThreadPoolExecutor(64))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lambda: (hurry if stopping.is_set() else stopping).set())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors are never waited for.
    interceptors: list[Interceptor] = [log, drain] if log else [drain]
    if listeners := [each.on_event for each in (log, monitor and monitor.counters) if each]:
        interceptors.append(EventSink(listeners))
    sender = None
    if trace_settings.destination(os.environ):
        from takeback.worker.observability.span_sender import SpanSender, resend_spans

        services.worker.note(spans={})
        delivery.on_change = lambda facts: services.worker.note(spans=facts)
        sender = SpanSender()
        interceptors.append(EventTracing(sender.send))
    runtime = _runtime_that_logs_through_python() if log else None
    client = await services.target.connect(with_logs=True, runtime=runtime)
    workers = make_workers(client, services, interceptors)
    adoption = asyncio.create_task(fail_watches(client, watches_left_in(services.home)))
    running = asyncio.gather(*(worker.run() for worker in workers))
    running.add_done_callback(lambda _: stopping.set())
    gc.freeze()
    on_ready()
    if monitor:
        checks = {"store": lambda: asyncio.to_thread(_check_store, services.home)}
        monitor.follow(client, lambda: "stopping" if stopping.is_set() else "ok", checks)
    queues = [services.home.task_queue, *([] if services.target.embedded else [names.SHARED_QUEUE])]
    resends = [asyncio.create_task(resend_spans(client, queue)) for queue in queues] if sender else []
    maintenance = asyncio.create_task(maintain_store(client, services))
    await stopping.wait()
    maintenance.cancel()
    adoption.cancel()
    if running.done() and (error := running.exception()):
        raise TakebackError("worker_failed", clean(f"The worker cannot serve {services.target}: {error}"))
    await _finish(drain, client, grace, hurry)
    # Not for long: the server may be gone, and all that a worker does is made to survive being cut off.
    endings = [asyncio.create_task(worker.shutdown()) for worker in workers]
    await asyncio.wait([*endings, *resends], timeout=SHUTDOWN_TIMEOUT)
    if sender:
        sender.close()
    logger.info("Stopped.")
    os._exit(0)


async def _finish(drain: Drain, client: Client, grace: float, hurry: asyncio.Event) -> None:
    logger.info("Stopping.")
    if drain.unfinished and os.isatty(2):
        logger.warning("Waiting up to %g s for work on %s. Ctrl-C again stops now.", grace, some(drain.unfinished))
    waits = [asyncio.create_task(drain.finish(client)), asyncio.create_task(hurry.wait())]
    await asyncio.wait(waits, timeout=grace, return_when=asyncio.FIRST_COMPLETED)
    if drain.unfinished:
        logger.warning("Work on %s is cut off. The next worker carries it on.", some(drain.unfinished))


def _check_store(home: Home) -> None:
    """Raise unless the store can be written, and is still this worker's: not an empty folder where a volume was."""
    if not is_store_in_place(home):
        raise TakebackError("store_missing", f"The store in {home.path} is gone, or is another one.")
    write_file(home.path / "store" / "ready", b"ready\n")
    check_reachable()


def _runtime_that_logs_through_python() -> Runtime:
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding)))


async def serve_in_foreground(
    services: Services, on_ready: Callable[[], None], grace: float, address: str | None, json_log: bool
) -> None:
    log = JsonLog() if json_log else None
    monitor = None
    if log:
        log.install()
    else:
        log_as_text()
    if address:  # First, so that a port that is taken does not cost the home its worker.
        from takeback.worker.observability.monitor import Monitor

        monitor = Monitor(address)
        monitor.listen()
    await services.become_the_worker(grace)
    await serve(services, on_ready, grace, monitor, log)


async def _serve_in_background() -> None:
    services = Services(Home.locate(), {}, print)
    exit_when_home_is_gone(services, services.worker)
    await serve(services, lambda: services.worker.note(ready=True))


if __name__ == "__main__":
    log_as_text()
    try:
        asyncio.run(_serve_in_background())
    except TakebackError as error:
        sys.exit(f"Error: {error.reason}")
