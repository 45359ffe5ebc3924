"""Gives workflows a way to hand over their events, and decides which of them to send."""

import threading
from collections import OrderedDict
from collections.abc import Callable

from temporalio.worker import Interceptor, WorkflowInterceptorClassInput

from takeback.contract import names
from takeback.contract.model.base import RunEvent
from takeback.interceptors.telemetry.temporal_spans import NOTE_SPAN, TemporalSpan, TemporalSpans

RUNS_REMEMBERED = 10_000

Sink = Callable[[str, list[RunEvent], int, bool], None]


def listen(input: WorkflowInterceptorClassInput, sink: Sink) -> None:
    """Add a sink for workflows' events. They know of only one, so each passes the events on to the one before it."""
    earlier = input.unsafe_extern_functions.get(names.EVENT_SINK)

    def both(key: str, events: list[RunEvent], total: int, seen_before: bool) -> None:
        if earlier:
            earlier(key, events, total, seen_before)
        sink(key, events, total, seen_before)

    input.unsafe_extern_functions[names.EVENT_SINK] = both


class EventTracing(Interceptor):
    """Sends each event at least once.

    The first time that this worker meets a run it sends all its events. Later replays send none.
    """

    def __init__(self, send: Callable[[str, RunEvent, TemporalSpan | None], None]) -> None:
        self._send = send
        self._temporal_spans = TemporalSpans()
        self._sent: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        listen(input, self._take)
        input.unsafe_extern_functions[NOTE_SPAN] = self._temporal_spans.note

    def _take(self, key: str, events: list[RunEvent], total: int, seen_before: bool) -> None:
        """Send those of `events` that are new. They are the newest of the `total` that the run has had."""
        with self._lock:
            sent = self._sent.pop(key, 0)
            self._sent[key] = max(sent, total)
            if len(self._sent) > RUNS_REMEMBERED:
                self._sent.popitem(last=False)
        for number, event in enumerate(events, total - len(events) + 1):
            if number > sent or not seen_before:
                self._send(key, event, self._temporal_spans.of(event))
