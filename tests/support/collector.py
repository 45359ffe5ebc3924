"""An OTLP receiver, over HTTP or gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from support.project import until


def attributes(span):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}


class Collector(service.TraceServiceServicer):
    def __init__(self):
        self.spans, self.resources, self.env = [], [], {}
        self.refusing, self.refused = False, 0

    def Export(self, request, context=None):
        for resource in request.resource_spans:
            self.resources.append(attributes(resource.resource))
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return messages.ExportTraceServiceResponse()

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
        assert {id: span.name for id, span in spans.items()} == {event["id"]: event["type"] for event in events}
        assert len({span.span_id for span in spans.values()}) == len(events)
        assert len({span.trace_id for span in spans.values()}) == 1
        return spans


@contextmanager
def over_http():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            accepted = self.path == "/v1/traces" and not collector.refusing
            collector.refused += not accepted
            if accepted:
                collector.Export(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response(200 if accepted else 500)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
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
