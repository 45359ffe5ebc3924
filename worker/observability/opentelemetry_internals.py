"""Every use of a private name of OpenTelemetry's SDK and exporters."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.version import __version__

from takeback.contract.library_checks import Library

SDK = Library("opentelemetry-sdk", __version__, ">=1.40,<1.47")


def span_processor(provider: TracerProvider) -> SpanProcessor:
    """The processor that passes a span to all those that the program has added."""
    processor: SpanProcessor = SDK.get(provider, "_active_span_processor")
    return processor


def grpc_exporter(around_export: Callable[[Callable[[], Any]], Any]) -> SpanExporter:
    """An OTLP exporter over gRPC that makes each of its calls through `around_export`."""
    from opentelemetry.exporter.otlp.proto.grpc import trace_exporter, version

    class WrappedExporter(trace_exporter.OTLPSpanExporter):
        """A property wraps the stub, because the exporter makes a new one whenever it connects again."""

        stub: Any = None

        @property
        def _client(self) -> Any:
            return SimpleNamespace(Export=lambda **options: around_export(lambda: self.stub.Export(**options)))

        @_client.setter
        def _client(self, stub: Any) -> None:
            self.stub = stub

    exporter = WrappedExporter()
    if exporter.stub is None:
        library = Library("opentelemetry-exporter-otlp-proto-grpc", version.__version__, ">=1.40,<1.47")
        raise library.lacks("OTLPSpanExporter._client")
    return exporter
