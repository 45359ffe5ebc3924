"""Offering a batch of spans to an OTLP collector, and what its response means for that batch.

OpenTelemetry's exporters know the settings, but report only success or failure. So their calls are wrapped.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from typing import Any, Literal

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter

from takeback.contract.extras import needing
from takeback.worker.observability.opentelemetry_internals import grpc_exporter
from takeback.worker.observability.trace_settings import protocol

Verdict = Literal["taken", "later", "too_large", "refused", "unclear"]
"""With `unclear`, the fault may be the batch's, or else the collector's or its address's."""

_HTTP: dict[int, Verdict] = {
    **dict.fromkeys((408, 429, 502, 503, 504), "later"),
    # OTLP does not retry these, but they say nothing against the batch: the token or the address is wrong.
    **dict.fromkeys((*range(300, 400), 401, 403, 404, 405, 407), "later"),
    400: "refused",
    413: "too_large",
}
_GRPC: dict[str, Verdict] = {
    **dict.fromkeys(("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"), "later"),
    **dict.fromkeys(("UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED", "NOT_FOUND"), "later"),
    "INVALID_ARGUMENT": "refused",
    "RESOURCE_EXHAUSTED": "too_large",
}
_SESSION_PROVIDERS = [f"OTEL_PYTHON_EXPORTER_OTLP_HTTP{signal}_CREDENTIAL_PROVIDER" for signal in ("", "_TRACES")]


@dataclass(frozen=True)
class ExportResult:
    verdict: Verdict
    reason: str = ""
    """For a person. Not the collector's own words, which may repeat a token."""
    rejected: int = 0
    """Of a batch that was taken in part."""


OnResult = Callable[[ExportResult], None]


class Collector:
    """Sends batches to the collector that the `OTEL_*` settings name."""

    def __init__(self) -> None:
        self._results: list[ExportResult] = []
        self._exporter = (_over_grpc if protocol(os.environ) == "grpc" else _over_http)(self._results.append)

    def offer(self, spans: Sequence[ReadableSpan]) -> ExportResult:
        result = self._export(spans)
        if result.verdict != "unclear":
            return result
        # What refuses even an empty batch has nothing against this one.
        return replace(result, verdict="refused" if self._export([]).verdict == "taken" else "later")

    def _export(self, spans: Sequence[ReadableSpan]) -> ExportResult:
        self._results.clear()
        with suppress(Exception):  # It has been noted, if it came from the call.
            self._exporter.export(spans)
        return self._results[-1] if self._results else ExportResult("too_large", "they could not be put in a request")


def _over_http(on_result: OnResult) -> SpanExporter:
    import requests
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    session = requests.Session()
    if name := next(filter(None, map(os.environ.get, _SESSION_PROVIDERS)), None):
        session = entry_points(group="opentelemetry_otlp_credential_provider")[name].load()()
    request = session.request

    def observed_request(*arguments: Any, **options: Any) -> Any:
        try:
            response = request(*arguments, **options)
        except Exception as error:
            on_result(ExportResult("later", f"the collector cannot be reached ({type(error).__name__})"))
            raise
        on_result(_http_result(response.status_code, response.headers.get("content-type", ""), response.content))
        return response

    session.request = observed_request  # type: ignore[method-assign]
    return OTLPSpanExporter(session=session)


def _http_result(status: int, content_type: str, body: bytes) -> ExportResult:
    if 200 <= status < 300:
        with suppress(DecodeError):
            return _taken(ExportTraceServiceResponse.FromString(body if "protobuf" in content_type else b""))
        return ExportResult("taken")
    # A port that speaks TLS answers plain HTTP with a 400 too, but not in one of OTLP's encodings.
    is_otlp = "protobuf" in content_type or "json" in content_type
    is_foreign = status == 400 and body and not is_otlp
    return ExportResult("unclear" if is_foreign else _HTTP.get(status, "unclear"), f"the collector answered {status}")


def _over_grpc(on_result: OnResult) -> SpanExporter:
    with needing("grpc", "Sending spans over gRPC"):
        import grpc

        def observed_export(export: Callable[[], Any]) -> Any:
            try:
                response = export()
            except grpc.RpcError as error:
                code = error.code().name
                is_throttled = "google.rpc.retryinfo-bin" in dict(error.trailing_metadata() or ())
                verdict = "later" if is_throttled else _GRPC.get(code, "unclear")
                on_result(ExportResult(verdict, f"the collector answered {code}"))
                raise
            on_result(_taken(response))
            return response

        return grpc_exporter(observed_export)


def _taken(response: ExportTraceServiceResponse) -> ExportResult:
    rejected = response.partial_success.rejected_spans
    return ExportResult("taken", "the collector rejected a part of their batch" if rejected else "", max(0, rejected))
