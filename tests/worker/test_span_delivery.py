"""What becomes of a batch of spans by the collector's answer, with the real exporters and no Temporal."""

from contextlib import ExitStack

import pytest
from grpc import StatusCode
from prometheus_client import CollectorRegistry

from support.harness.project import until
from support.servers.otlp_collector import attributes, over_grpc, over_http
from takeback.contract.model.base import RunEvent
from takeback.worker.observability import span_sender
from takeback.worker.observability.metrics import EventCounters
from takeback.worker.observability.span_delivery import delivery, problems_in


class Line:
    """A sender and its collector."""

    def __init__(self, collector):
        self.collector, self.sender, self.facts = collector, span_sender.SpanSender(), {}
        EventCounters(registry := CollectorRegistry())
        self._metric = lambda: registry.get_sample_value("takeback_spans_dropped_total")
        self._dropped_before = self._metric()

    def send(self, *ids):
        for id in ids:
            fields = {"runId": "r", "at": "2026-01-01T00:00:00+00:00", "actor": "system", "state": "acted"}
            self.sender.send("key", RunEvent(id=id, type="execution.progressed", payload={}, **fields))

    @property
    def arrived(self):
        return ids_of(self.collector.spans)

    @property
    def dropped(self):
        return self._metric() - self._dropped_before


def ids_of(spans):
    return [attributes(span)["takeback.event.id"] for span in spans]


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(span_sender, "_FIRST_PAUSE", 0.001)

    def make(answer):
        collector = stack.enter_context(over_grpc() if isinstance(answer, StatusCode) else over_http())
        for name, value in {**collector.env, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        line = Line(collector)
        monkeypatch.setattr(delivery, "on_change", line.facts.update)
        stack.callback(line.sender.close)
        return line

    with ExitStack() as stack:
        yield make


@pytest.mark.parametrize("answer", [400, 422, 500, StatusCode.INVALID_ARGUMENT, StatusCode.INTERNAL])
def test_a_batch_that_is_refused_is_dropped_and_counted_and_later_spans_leave(connect, answer, caplog):
    line = connect(answer)
    line.collector.judge = lambda spans: "bad" in ids_of(spans) and answer
    line.send("bad")
    until(lambda: line.dropped)
    line.send("later")
    until(lambda: line.arrived)
    assert (line.arrived, line.dropped) == (["later"], 1)
    assert "Dropped 1 span" in caplog.text and "has dropped" in problems_in(line.facts)[0]


@pytest.mark.parametrize(
    "answer", [301, 401, 404, 500, "speaks TLS", StatusCode.UNAUTHENTICATED, StatusCode.UNIMPLEMENTED]
)
def test_spans_wait_while_the_token_or_the_address_is_wrong(connect, answer):
    line = connect(answer)
    answers = [answer] * 4
    line.collector.judge = lambda spans: answers and answers.pop()
    line.send("first")
    until(lambda: line.arrived and line.facts.get("whyWaiting", "") is None)
    assert (line.arrived, line.dropped) == (["first"], 0)


@pytest.mark.parametrize("answer", [429, 503, StatusCode.UNAVAILABLE])
def test_what_otlp_retries_is_offered_again(connect, answer, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")  # Less than the exporter's own first pause.
    line = connect(answer)
    answers = [answer]
    line.collector.judge = lambda spans: answers and answers.pop()
    line.send("first")
    until(lambda: line.arrived)
    assert (set(line.arrived), line.dropped) == ({"first"}, 0)


def test_a_batch_that_is_too_large_goes_in_parts(connect):
    line = connect(413)
    line.collector.judge = lambda spans: (len(spans) > 2 or "huge" in ids_of(spans)) and 413
    line.send("a", "huge", "b", "c", "d")
    until(lambda: "d" in line.arrived)
    assert (line.arrived, line.dropped) == (["a", "b", "c", "d"], 1)


@pytest.mark.parametrize("like", [200, StatusCode.OK])
def test_spans_that_a_success_rejects_are_counted(connect, like):
    line = connect(like)
    line.collector.judge = lambda spans: 1
    line.send("only")
    until(lambda: line.dropped)
    assert (line.collector.refused, line.dropped) == (1, 1)


def test_spans_that_find_no_room_to_wait_are_counted(connect, monkeypatch):
    monkeypatch.setattr(span_sender, "BACKLOG", 2)
    line = connect(401)
    line.collector.refusing = True
    line.send("first")
    until(lambda: line.collector.refused)
    line.send("a", "b", "c")
    line.collector.refusing = False
    until(lambda: "c" in line.arrived)
    assert (line.arrived, line.dropped) == (["first", "b", "c"], 1)
