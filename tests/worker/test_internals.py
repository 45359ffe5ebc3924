"""The private names of temporalio, OpenTelemetry and psutil are still there, and it is said clearly if one is not."""

import os
from types import SimpleNamespace

import psutil
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from temporalio import activity, workflow
from temporalio.bridge.worker import Worker as BridgeWorker
from temporalio.contrib.opentelemetry import create_tracer_provider
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from takeback import RecoveryPlugin, TakebackError
from takeback.store.system import psutil_internals
from takeback.worker.observability import opentelemetry_internals
from takeback.workflows.sdk import internals


@activity.defn(name="Book")
async def book() -> None: ...


@workflow.defn(name="Journey")
class Trip:
    @workflow.run
    async def run(self) -> None: ...

    @workflow.signal
    def extend(self, days: int) -> None: ...

    @workflow.update
    def rename(self, name: str) -> None: ...


def a_worker(client, **options):
    runner = UnsandboxedWorkflowRunner()
    return Worker(client, task_queue=os.urandom(8).hex(), workflows=[Trip], workflow_runner=runner, **options)


def test_the_definitions_of_activities_and_workflows_are_read():
    assert (internals.activity_name(book), internals.activity_name(print)) == ("Book", None)
    assert (internals.workflow_name(Trip), internals.workflow_name(dict)) == ("Journey", None)
    assert internals.run_method(Trip) is Trip.run
    assert internals.handler_types(Trip, "extend", is_update=False) == [int]
    assert internals.handler_types(Trip, "rename", is_update=True) == [str]
    assert internals.handler_types(Trip, "extend", is_update=True) is None


def test_a_time_that_is_repeated_is_exactly_the_one_that_the_code_once_read(monkeypatch):
    runtime = SimpleNamespace(workflow_time_ns=lambda: 0)
    monkeypatch.setattr(internals, "_runtime", lambda: runtime)
    once = [(1_800_000_000 * 10**9 + step * 1_000_037) / 1e9 for step in range(1000)]
    recorded = iter(once)
    internals.intercept_time(lambda real: next(recorded))
    assert [runtime.workflow_time_ns() / 1e9 for _ in once] == once


def test_the_span_processor_is_found_also_inside_temporals_provider():
    for provider in (TracerProvider(), create_tracer_provider()):
        assert opentelemetry_internals.span_processor(internals.unwrap_tracer_provider(provider)).on_end


def test_a_process_has_the_same_start_for_every_caller():
    assert psutil_internals.start_time(psutil.Process()) == psutil_internals.start_time(psutil.Process()) is not None


async def test_a_shutdown_is_seen(client):
    async with a_worker(client) as worker:
        is_stopping = internals.shutdown_check(worker)
        assert not is_stopping()
    assert is_stopping()


async def test_a_worker_does_not_start_on_an_sdk_that_lacks_a_name(client, monkeypatch):
    worker = a_worker(client, plugins=[RecoveryPlugin()])
    with monkeypatch.context() as patch, pytest.raises(TakebackError, match=r"request_workflow_eviction.*supports"):
        patch.delattr(BridgeWorker, "request_workflow_eviction")
        await worker.run()


def test_an_exporter_that_keeps_its_stub_elsewhere_is_refused(monkeypatch):
    monkeypatch.setattr(OTLPSpanExporter, "__init__", lambda self: None)
    with pytest.raises(TakebackError, match=r"_client.*supports"):
        opentelemetry_internals.grpc_exporter(lambda export: export())
