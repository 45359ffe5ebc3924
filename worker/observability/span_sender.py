"""Exporting spans by the standard `OTEL_*` settings, on a thread of its own, so a dead collector slows nothing."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Sampler
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, StatusCode, TraceFlags, set_span_in_context
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from takeback import __version__
from takeback.contract import names
from takeback.contract.model.base import RunEvent
from takeback.contract.secrets.names import secrets_in
from takeback.interceptors.telemetry.spans import EventSpan, span_of
from takeback.interceptors.telemetry.temporal_spans import TemporalSpan
from takeback.worker.observability.otlp import Collector, ExportResult
from takeback.worker.observability.span_delivery import delivery
from takeback.worker.observability.trace_settings import ARGUMENTS_VARIABLE, is_on

BACKLOG = 100_000
BATCH = 256
RUNS_TO_RESEND = 100
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0

Offer = Callable[[Sequence[ReadableSpan]], ExportResult]


class SpanSender:
    """Turns runs' events into spans, and exports them in batches.

    A batch is kept and offered again, unless the collector refuses that very batch.
    """

    def __init__(
        self, offer: Offer | None = None, resource: Resource | None = None, sampler: Sampler | None = None
    ) -> None:
        self._offer = offer or Collector().offer
        self._with_arguments = is_on(os.environ.get(ARGUMENTS_VARIABLE))
        self._secrets = secrets_in(os.environ)
        self._ids = _GivenIds()
        resource = resource or Resource.create()
        if str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "takeback"}))
        provider = TracerProvider(sampler, resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._tracer = provider.get_tracer("takeback", __version__)
        self._waiting: deque[tuple[str, RunEvent, TemporalSpan | None]] = deque(maxlen=BACKLOG)
        self._overflowed = self._overflow_counted = 0
        self._has_events = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._export, name="spans", daemon=True)
        self._thread.start()

    def send(self, key: str, event: RunEvent, link: TemporalSpan | None = None) -> None:
        self._overflowed += len(self._waiting) == self._waiting.maxlen
        self._waiting.append((key, event, link))
        self._has_events.set()

    def close(self, timeout: float = 2.0) -> None:
        self._closing.set()
        self._has_events.set()
        self._thread.join(timeout)

    def _export(self) -> None:
        while self._waiting or not self._closing.is_set():
            if not self._waiting:
                self._has_events.wait()
                self._has_events.clear()
                self._closing.wait(0.05)  # Events come in bursts.
            taken = [self._waiting.popleft() for _ in range(min(BATCH, len(self._waiting)))]
            built = (
                self._build(span_of(key, event, self._with_arguments, self._secrets), link)
                for key, event, link in taken
            )
            if spans := [span for span in built if span]:
                self._deliver(spans)

    def _deliver(self, spans: list[ReadableSpan]) -> None:
        pause = _FIRST_PAUSE
        while (result := self._offer(spans)).verdict == "later":
            delivery.wait(result.reason)
            self._count_overflow()
            if self._closing.wait(pause):
                return
            pause = min(pause * 2, _LONGEST_PAUSE)
        delivery.wait(None)
        self._count_overflow()
        if result.verdict == "too_large" and (half := len(spans) // 2):
            self._deliver(spans[:half])
            self._deliver(spans[half:])
        elif dropped := result.rejected if result.verdict == "taken" else len(spans):
            delivery.drop(dropped, result.reason)

    def _count_overflow(self) -> None:
        """Report the events that did not fit. `send` cannot, because workflow code calls it, and may do no I/O."""
        if more := self._overflowed - self._overflow_counted:
            self._overflow_counted += more
            delivery.drop(more, f"more than {BACKLOG:,} were waiting")

    def _build(self, source: EventSpan, link: TemporalSpan | None) -> ReadableSpan | None:
        """The SDK's span for an event, or None if the sampler drops it."""

        def in_trace(span_id: int) -> SpanContext:
            return SpanContext(source.trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

        self._ids.source = source
        if not self._tracer.start_span(source.name, Context()).is_recording():
            return None  # Asked as a root, so that a run's spans are kept or dropped together.
        parent = set_span_in_context(NonRecordingSpan(in_trace(source.parent_id))) if source.parent_id else Context()
        links = [Link(in_trace(source.link_id))] if source.link_id else []
        if link:
            links.append(Link(SpanContext(link.trace_id, link.span_id, True, TraceFlags(link.flags))))
        span = self._tracer.start_span(
            source.name, parent, attributes=source.attributes, links=links, start_time=source.start
        )
        if source.error:
            span.set_status(StatusCode.ERROR, source.error)
        span.end(source.end)
        return span if isinstance(span, ReadableSpan) else None


async def resend_spans(client: Client, task_queue: str, among: str = "") -> None:
    """Make recent runs send their spans again, by loading them. The last worker may have died with some unsent."""
    quoted = task_queue.replace("\\", "\\\\").replace("'", "\\'")
    query = f"TaskQueue = '{quoted}'" + (f" AND ({among})" if among else "")
    with suppress(RPCError):
        async for run in client.list_workflows(query, limit=RUNS_TO_RESEND):
            with suppress(RPCError, WorkflowQueryFailedError):
                await client.get_workflow_handle(run.id, run_id=run.run_id).query(names.STATUS_QUERY)


class _GivenIds(IdGenerator):
    source: EventSpan

    def generate_trace_id(self) -> int:
        return self.source.trace_id

    def generate_span_id(self) -> int:
        return self.source.span_id
