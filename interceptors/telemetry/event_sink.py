"""Passes each event of a run to listeners, once and in order, for logs and metrics."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.worker import Interceptor, WorkflowInterceptorClassInput

from takeback.contract.model.base import RunEvent
from takeback.interceptors.telemetry.tracing import RUNS_REMEMBERED, listen


@dataclass
class SeenRun:
    """What a worker knows of a run. A replay builds it again."""

    key: str
    events: int = 0
    last_live_event: int = 0
    """The last event that happened here. A query's replay can run ahead of it."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For listeners, which may need earlier events to understand one."""


Listener = Callable[[SeenRun, RunEvent, bool], None]
"""The last argument is true if the event is happening now. It may have come once before, in a replay."""


class EventSink(Interceptor):
    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners
        self._runs: OrderedDict[str, SeenRun] = OrderedDict()
        self._lock = threading.Lock()

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        listen(input, self._take)

    def _take(self, key: str, events: list[RunEvent], total: int, seen_before: bool) -> None:
        if total == 1:  # A run hands its first event over as one that it has carried along.
            seen_before = workflow.unsafe.is_replaying()
        with self._lock:
            seen = self._runs[key] = self._runs.get(key) or SeenRun(key)
            self._runs.move_to_end(key)
            if len(self._runs) > RUNS_REMEMBERED:
                self._runs.popitem(last=False)
            for number, event in enumerate(events, total - len(events) + 1):
                if number > seen.events + 1:
                    seen.notes.clear()  # Other workers have carried it on, beyond what it retains.
                is_new = (
                    not seen_before and number > seen.last_live_event
                )  # Not so in a workflow task that is tried again.
                if is_new or number > seen.events:
                    seen.events = max(seen.events, number)
                    if is_new:
                        seen.last_live_event = number
                    for listener in self._listeners:
                        listener(seen, event, is_new)
