"""The plugin's port for probes and metrics, which all of its workers share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from temporalio.worker import Worker

from takeback.interceptors.telemetry.event_sink import EventSink
from takeback.workflows.sdk.internals import shutdown_check


class PluginMonitor:
    def __init__(self, address: str) -> None:
        from takeback.worker.observability.monitor import Monitor

        self._monitor = Monitor(address)
        self._workers: dict[Worker, Callable[[], bool]] = {}
        """Each with the check of whether it is shutting down."""
        self.event_sink = EventSink([self._monitor.counters.on_event])

    @contextmanager
    def serving(self, worker: Worker) -> Iterator[None]:
        is_stopping = shutdown_check(worker)
        if not self._workers:
            self._monitor.listen()
            self._monitor.follow(worker.client, self._phase)
        self._workers[worker] = is_stopping
        try:
            yield
        finally:
            del self._workers[worker]
            if not self._workers:
                self._monitor.close()

    def _phase(self) -> str:
        if any(is_stopping() for is_stopping in list(self._workers.values())):
            return "stopping"
        return "ok" if all(worker.is_running for worker in list(self._workers)) else "starting"
