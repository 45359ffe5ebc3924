import asyncio

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from support.generators.secrets import leaked, secret
from support.harness.plugin_worker import chain, replay
from support.harness.project import kill, until
from support.servers.otlp_collector import attributes, over_grpc, over_http
from takeback.contract.model.base import RunEvent
from takeback.interceptors.telemetry.spans import span_of


def test_a_run_is_one_readable_trace(lone_project):
    project = lone_project
    project.takeback("up")
    with over_grpc() as collector:
        project.env |= {**collector.env, "OTEL_SERVICE_NAME": "nightly"}
        project.run("sleep 0.3; echo x > private-name; exit 1", "--id", "traced", expect=1)
        project.takeback("rollback", "--yes", "--reason", "bad idea")
        spans = collector.one_span_for_each(project.events())
        assert len(collector.spans) == len(spans)

        root, action, compensation = (spans[f"traced:run:{number}"] for number in (1, 2, 3))
        failure, request, confirmation = (spans[f"traced:recovery:{number}"] for number in (1, 2, 3))
        assert (root.name, root.parent_span_id) == ("run started", b"")
        assert (action.name, compensation.name, request.name) == ("action", "compensation", "execution.progress")
        assert {span.parent_span_id for span in (action, failure, request, confirmation)} == {root.span_id}
        assert action.end_time_unix_nano - action.start_time_unix_nano >= 0.3e9
        assert (failure.status.code, confirmation.status.code) == (Status.STATUS_CODE_ERROR, Status.STATUS_CODE_UNSET)
        assert [link.span_id for link in confirmation.links] == [request.span_id]
        assert compensation.parent_span_id == confirmation.span_id
        assert request.start_time_unix_nano < confirmation.start_time_unix_nano
        assert [attributes(span)["input.value"] for span in (root, action, request, confirmation, compensation)] == [
            "started traced",
            "action a1",
            "rollback requested: bad idea",
            "rollback confirmed: reverted a1",
            "compensation a1",
        ]
        assert attributes(request)["takeback.event.payload.reason"] == "bad idea"
        assert (
            attributes(confirmation).items()
            >= {
                "takeback.run.state": "restored",
                "takeback.event.kind": "restore",
                "takeback.event.actor": "system",
                "takeback.event.correlation_id": "traced:recovery:2",
            }.items()
        )
        assert collector.resources[0]["service.name"] == "nightly"
        assert "private-name" not in str(collector.spans)

        project.takeback("close")
        project.run("echo x > private-name", "--id", "traced", env={"TAKEBACK_TRACE_ARGUMENTS": "1"})
        second = until(lambda: [span for span in collector.spans if span.trace_id != root.trace_id])
        assert "private-name" in attributes(second[0])["takeback.event.payload.label"]


@pytest.mark.long
def test_spans_survive_a_collector_that_is_away_and_a_worker_that_dies_holding_them(lone_project):
    project = lone_project
    with over_http() as collector:
        collector.refusing = True
        worker = project.json("up", env=collector.env)["pids"]["worker"]
        project.run("echo x > one")
        first = project.events()
        kill(worker)
        project.run("echo x > two")
        refused = collector.refused
        until(lambda: collector.refused > refused)
        until(lambda: "spans are waiting, since the collector answered 401" in project.takeback("doctor").stdout)
        collector.refusing = False
        assert collector.one_span_for_each(first).keys().isdisjoint(collector.one_span_for_each(project.events()))


async def test_a_failure_is_exported_as_the_type_of_its_error_and_nothing_else(unstarted_worker, monkeypatch):
    plugin_worker = unstarted_worker
    with over_http() as collector:
        for name, value in {**collector.env, "SHOP_API_KEY": secret("worker")}.items():
            monkeypatch.setenv(name, value)
        async with plugin_worker.worker(max_cached_workflows=10):
            # The step fails, then the workflow, and the rollback that follows has that failure as its reason.
            plan = [f"checkpoint DB_PASS={secret('label')}", "book 12 Elm Street", "book sold-out"]
            saga = await plugin_worker.start("Saga", *plan)
            address = f"12 Elm Street {secret('worker')}"
            plugin_worker.world.fail(f"book {address}")
            trip = await plugin_worker.start("Trip", f"book {address}")
            status = await trip.held()
            await saga.failure()
            events = [await run.events() for run in (saga, trip)]
            spans = [await asyncio.to_thread(collector.one_span_for_each, each) for each in events]
            await replay((await chain(plugin_worker.client, saga.id))[0])
    assert status["failure"]["message"] == "book failed: cannot book 12 Elm Street [redacted]"
    assert leaked(str(events[0])) == []
    assert "Elm Street" not in str(collector.spans)
    assert "sold-out" not in str(collector.spans)
    failures = [span for each in spans for span in each.values() if span.name == "execution.failed"]
    assert [span.status.message for span in failures] == ["SoldOut", "ApplicationError"]
    assert [attributes(span)["error.type"] for span in failures] == ["SoldOut", "ApplicationError"]


def test_a_field_that_an_event_gains_is_exported_only_with_the_arguments():
    payload = {"kind": "message", "answer": ["Elm Street, DB_PASS=x"]}
    at = "2026-01-01T00:00:00+00:00"
    event = RunEvent(
        id="e", run_id="r", actor="human", type="execution.progress", at=at, payload=payload, state="acted"
    )
    assert "Elm" not in str(span_of("key", event, with_arguments=False))
    exported = span_of("key", event, with_arguments=True).attributes
    assert exported["takeback.event.payload.answer"] == ["Elm Street, DB_PASS=[redacted]"]
