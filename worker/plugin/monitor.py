"""One port for all the workers that a plugin serves."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.worker import Worker

from takeback.interceptors.telemetry.event_sink import EventSink


class PluginMonitor:
    def __init__(self, address: str) -> None:
        from takeback.worker.observability.monitor import Monitor

        self._monitor = Monitor(address)
        self._workers: list[Worker] = []
        self.happenings = EventSink([self._monitor.tally.hear])

    @contextmanager
    def serving(self, worker: Worker) -> Iterator[None]:
        if not self._workers:
            self._monitor.listen()
            self._monitor.follow(worker.client, self._phase)
        self._workers.append(worker)
        try:
            yield
        finally:
            self._workers.remove(worker)
            if not self._workers:
                self._monitor.close()

    def _phase(self) -> str:
        if any(worker._shutdown_event.is_set() for worker in self._workers):  # The SDK has no public word for it.
            return "stopping"
        return "ok" if all(worker.is_running for worker in self._workers) else "starting"
