"""Spans from a user's worker: through their own tracer provider if they have set one, else by the `OTEL_*` settings."""

import os
from collections.abc import Sequence
from functools import partial

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from temporalio.client import Client

from takeback.contract import names
from takeback.contract.model.base import RunEvent
from takeback.interceptors.telemetry.temporal_spans import TemporalSpan
from takeback.interceptors.telemetry.tracing import EventTracing
from takeback.worker.observability import trace_settings
from takeback.worker.observability.opentelemetry_internals import span_processor
from takeback.worker.observability.otlp import ExportResult
from takeback.worker.observability.span_sender import SpanSender, resend_spans
from takeback.workflows.sdk.internals import unwrap_tracer_provider


class PluginTracing(EventTracing):
    def __init__(self) -> None:
        super().__init__(self._pass_on)
        self._sender: SpanSender | None = None

    def start(self) -> bool:
        """Choose where spans go, and return whether this began tracing.

        It is called as the worker starts, since a program may set up its tracing after its client.
        """
        if self._sender is not None:
            return False
        provider = unwrap_tracer_provider(trace.get_tracer_provider())
        if isinstance(provider, TracerProvider):
            offer = partial(_hand_to_processor, span_processor(provider))
            self._sender = SpanSender(offer, provider.resource, provider.sampler)
        elif trace_settings.destination(os.environ):
            self._sender = SpanSender()
        return self._sender is not None

    def _pass_on(self, key: str, event: RunEvent, link: TemporalSpan | None) -> None:
        if self._sender:
            self._sender.send(key, event, link)

    async def resend(self, client: Client, task_queue: str) -> None:
        await resend_spans(client, task_queue, names.PLUGIN_RUNS)

    def close(self) -> None:
        if self._sender:
            self._sender.close()


def _hand_to_processor(processor: SpanProcessor, spans: Sequence[ReadableSpan]) -> ExportResult:
    """Give finished spans to the program's processor. Its provider cannot be asked for spans with given ids."""
    failures = []
    for span in spans:
        try:
            processor.on_end(span)
        except Exception as error:
            failures.append(f"the program's span processor raised {type(error).__name__}")
    return ExportResult("taken", failures[-1] if failures else "", len(failures))
