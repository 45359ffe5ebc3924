"""Counting what happens to runs. Each event is counted by the worker on which it first happens, never in a replay."""

from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from takeback.contract import names
from takeback.contract.model.base import RunEvent
from takeback.interceptors.telemetry.event_sink import SeenRun
from takeback.worker.observability.span_delivery import delivery

_RECOVERY_BUCKETS = (1, 5, 15, 60, 300, 900, 1800, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)
_WAYS = ("retry", "rollback", "hand_back")
_LIMITS = {"limit": "usage", "context_reset": "context"}
_CAUSES = ("crash", "hang", "lost")


class EventCounters:
    """Prometheus counters of runs' events.

    Every series exists from the start, since `increase` misses a first count.
    """

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, help: str, label: str, values: tuple[str, ...]) -> dict[str, Counter]:
            family = Counter(f"takeback_{name}", help, [label], registry=registry)
            return {value: family.labels(value) for value in values}

        self._failures = Counter("takeback_failures", "Failures of runs, and of their retries.", registry=registry)
        self._compensations = counter(
            "compensations", "Actions that a revert tried to take back.", "result", ("reverted", "stuck")
        )
        self._limits = counter("limits_hit", "Limits that agents ran into.", "limit", tuple(_LIMITS.values()))
        self._restarts = counter("restarts", "Agents that were started again unasked.", "cause", _CAUSES)
        help = "From a run's first failure until it was recovered."
        recoveries = Histogram("takeback_recovery_seconds", help, ["by"], buckets=_RECOVERY_BUCKETS, registry=registry)
        self._recoveries = {way: recoveries.labels(way) for way in _WAYS}
        registry.register(_DroppedSpans())

    def on_event(self, seen: SeenRun, event: RunEvent, is_new: bool) -> None:
        if event.type == names.FAILED:
            seen.notes.setdefault("failedAt", event.at)
        elif way := _recovered_by(event):
            if "failedAt" in seen.notes:
                seen.notes["ended"] = {event.id: seen.notes.pop("failedAt")}
            if is_new and (failed_at := seen.notes.get("ended", {}).get(event.id)):
                took = datetime.fromisoformat(event.at) - datetime.fromisoformat(failed_at)
                self._recoveries[way].observe(max(0.0, took.total_seconds()))
        if is_new and (counter := self._counter_of(event)):
            counter.inc()

    def _counter_of(self, event: RunEvent) -> Counter | None:
        payload, kind = event.payload, event.payload.get("kind")
        if event.type == names.FAILED:
            return self._failures
        if kind == "compensation":
            return self._compensations["stuck" if payload.get("ok") is False else "reverted"]
        if kind == "restart":
            return self._restarts.get(payload["cause"])
        return self._limits[_LIMITS[kind]] if kind in _LIMITS else None


class _DroppedSpans(Collector):
    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "takeback_spans_dropped", "Spans that will not reach the collector.", delivery.dropped
        )


def _recovered_by(event: RunEvent) -> str | None:
    payload = event.payload
    if payload.get("handBack"):
        return "hand_back"
    if payload.get("phase") != "confirmed":
        return None
    if event.type == names.RETRIED:
        return "retry"
    return "rollback" if payload.get("recovery") == "restore" and not payload.get("failed") else None
