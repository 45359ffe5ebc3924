"""A user's program with tracing of its own. Prints what its exporter got of one run."""

import asyncio
import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio.client import Client
from temporalio.contrib.opentelemetry import OpenTelemetryPlugin, TracingInterceptor, create_tracer_provider

from support.harness.plugin_worker import PluginWorker


async def main(address, kind):
    exporter, resource = InMemorySpanExporter(), Resource({"service.name": "shop"})
    provider = TracerProvider(resource=resource) if kind == "sdk" else create_tracer_provider(resource=resource)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    plugin = OpenTelemetryPlugin(add_temporal_spans=True)
    own = {"interceptors": [TracingInterceptor()]} if kind == "sdk" else {"plugins": [plugin]}
    plugin_worker = PluginWorker(await Client.connect(address, **own))
    plugin_worker.world.fail("book b", 3)
    async with plugin_worker.worker():
        run = await plugin_worker.start("Trip", "book a", "book b")
        await run.held()
        for command in ("rollback", "retry"):
            await run.do(command)
        await run.result()
        await run.do("close")
        events = await run.events()
    spans = [span for span in exporter.get_finished_spans() if "takeback.event.id" in span.attributes]
    temporals = {span.context.span_id: span.name for span in exporter.get_finished_spans() if span not in spans}
    links = {(span.name, temporals.get(link.context.span_id)) for span in spans for link in span.links}
    found = {
        "links": [f"{ours} > {theirs}" for ours, theirs in links if theirs],
        "events": sorted(event["id"] for event in events),
        "spans": sorted(id for id, _ in {(s.attributes["takeback.event.id"], s.context.span_id) for s in spans}),
        "traces": len({span.context.trace_id for span in spans}),
        "service": sorted({span.resource.attributes["service.name"] for span in spans}),
    }
    print(json.dumps(found))


asyncio.run(main(*sys.argv[1:]))
