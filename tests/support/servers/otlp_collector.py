"""An OTLP receiver, over HTTP or gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from support.harness.project import until


def attributes(span):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}


class Collector(service.TraceServiceServicer):
    def __init__(self):
        self.spans, self.resources, self.env = [], [], {}
        self.refusing, self.refused = False, 0
        self.judge = lambda spans: None
        """Returns a status to refuse a batch with, or how many of its spans to reject."""

    def verdict_on(self, request):
        spans = [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]
        verdict = 401 if self.refusing else self.judge(spans)
        self.refused += bool(verdict)
        return verdict

    def Export(self, request, context):
        if isinstance(verdict := self.verdict_on(request), grpc.StatusCode):
            context.abort(verdict, "no")
        return self.take(request, verdict)

    def take(self, request, rejected):
        for resource in request.resource_spans:
            self.resources.append(attributes(resource.resource))
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return messages.ExportTraceServiceResponse(partial_success={"rejected_spans": rejected} if rejected else None)

    def one_span_for_each(self, events):
        """By event id, once all have come. Asserts that spans sent again are the same span."""

        def by_event():
            found = {}
            for span in list(self.spans):
                if attributes(span)["takeback.run.id"] == events[0]["runId"]:
                    first = found.setdefault(attributes(span)["takeback.event.id"], span)
                    assert (first.trace_id, first.span_id, first.name) == (span.trace_id, span.span_id, span.name)
            return found

        until(lambda: by_event().keys() >= {event["id"] for event in events})
        spans = by_event()
        types = {event["id"]: event["type"] for event in events}
        assert {id: attributes(span)["takeback.event.type"] for id, span in spans.items()} == types
        assert all((span.name == types[id]) == (":recovery:" in id) for id, span in spans.items())
        assert len({span.span_id for span in spans.values()}) == len(events)
        assert len({span.trace_id for span in spans.values()}) == 1
        return spans


@contextmanager
def over_http():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = messages.ExportTraceServiceRequest.FromString(body)
            verdict = collector.verdict_on(request) if self.path == "/v1/traces" else 404
            if verdict == "speaks TLS":
                status, kind, reply = 400, "text/plain", b"Client sent an HTTP request to an HTTPS server."
            else:
                status, kind = verdict if (verdict or 0) >= 300 else 200, "application/x-protobuf"
                reply = collector.take(request, verdict).SerializeToString() if status == 200 else b""
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        collector.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        yield collector
        server.shutdown()


@contextmanager
def over_grpc():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    service.add_TraceServiceServicer_to_server(collector, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    collector.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    yield collector
    server.stop(None)
