"""Finds the spans of Temporal's own tracing that a run's spans link to, in the headers where that tracing puts them.

It makes no span in a replay, so a step's span is remembered by the worker, and is no part of the run's state.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from temporalio import workflow
from temporalio.api.common.v1 import Payload

from takeback.contract.model.base import RunEvent

NOTE_SPAN = "takeback.note_span"
"""The name under which a worker gives its workflows `TemporalSpans.note`."""
_HEADER = "_tracer-data"
_TRACEPARENT = re.compile(rb'"traceparent": ?"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})')
_STEPS_REMEMBERED = 10_000

Kind = Literal["action", "compensation"]


class TemporalSpan(NamedTuple):
    trace_id: int
    span_id: int
    flags: int


def note_span(action_id: str, kind: Kind, headers: Mapping[str, Payload]) -> None:
    """Tell the worker of the headers of a step or a compensation that has been started, and so has been traced."""
    if _HEADER in headers and (note := workflow.extern_functions().get(NOTE_SPAN)):
        note(action_id, kind, headers)


class TemporalSpans:
    """Its methods are called from within a workflow."""

    def __init__(self) -> None:
        self._started: OrderedDict[tuple[str, object, object], TemporalSpan] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, action_id: str, kind: Kind, headers: Mapping[str, Payload]) -> None:
        if not (span := _span_in(headers)):
            return
        key = (workflow.info().run_id, action_id, kind)
        with self._lock:
            if workflow.unsafe.is_replaying() and key in self._started:
                return
            self._started[key] = span
            if len(self._started) > _STEPS_REMEMBERED:
                self._started.popitem(last=False)

    def of(self, event: RunEvent) -> TemporalSpan | None:
        """The span that has started an event's step or compensation, or else the one that has started the workflow."""
        info = workflow.info()
        key = (info.run_id, event.payload.get("actionId"), event.payload.get("kind"))
        return self._started.get(key) or _span_in(info.headers)


def _span_in(headers: Mapping[str, Payload]) -> TemporalSpan | None:
    found = _HEADER in headers and _TRACEPARENT.search(headers[_HEADER].data)
    return TemporalSpan(*(int(part, 16) for part in found.groups())) if found else None
