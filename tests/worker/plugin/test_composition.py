"""The plugin beside what a user already has: converter, codec, interceptors, tracing, and other workers."""

import json
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from support.harness.foreground_worker import namespace
from support.harness.plugin_worker import PluginWorker, chain
from support.paths import TESTS
from support.workflows import typed_steps
from takeback import RecoveryPlugin

SECRET = "hotel-that-must-not-show"


class Squeeze(PayloadCodec):
    async def encode(self, payloads):
        scrambled = (bytes(byte ^ 90 for byte in zlib.compress(each.SerializeToString())) for each in payloads)
        return [Payload(metadata={"encoding": b"binary/scrambled"}, data=data) for data in scrambled]

    async def decode(self, payloads):
        return [
            Payload.FromString(zlib.decompress(bytes(byte ^ 90 for byte in each.data)))
            if each.metadata.get("encoding") == b"binary/scrambled"
            else each
            for each in payloads
        ]


@pytest.mark.parametrize("cached", [0, 10])
async def test_the_journal_crosses_through_the_users_codec(shared_server, temporal_cli, cached):
    converter = replace(pydantic_data_converter, payload_codec=Squeeze())
    address = shared_server["address"]
    own = namespace(temporal_cli, address)  # The other tests' lists could not read this run.
    plugin_worker = PluginWorker(
        await Client.connect(address, namespace=own, data_converter=converter, plugins=[RecoveryPlugin()])
    )
    plugin_worker.world.fail("book b", 3)
    async with plugin_worker.worker(plugin=None, max_cached_workflows=cached):
        run = await plugin_worker.start("Trip", f"book {SECRET}", "continue", "book a", "book b")
        await run.held()
        await run.do("undo", action="a2")
        await run.do("retry")
        await run.result()
        await run.do("rollback")
    assert (plugin_worker.world.booked, plugin_worker.world.calls[-1].result.hotel) == ([], SECRET)
    histories = [*await chain(plugin_worker.client, run.id), *await chain(plugin_worker.client, f"takeback/{run.id}")]
    assert len(histories) == 4
    assert not any(SECRET.encode() in event.SerializeToString() for history in histories for event in history.events)
    for history in histories[:2]:
        header = history.events[0].workflow_execution_started_event_attributes.header.fields["takeback-carried"]
        assert json.loads(header.data)["luggage"] is None


async def test_types_defaults_binary_values_and_sync_activities_reach_a_compensation(shared_server):
    plugin_worker = PluginWorker(await Client.connect(shared_server["address"], data_converter=pydantic_data_converter))
    typed_steps.seen.clear()
    options = {
        "workflows": [typed_steps.Checkout],
        "activities": [typed_steps.charge, typed_steps.upload, typed_steps.reserve],
    }
    with ThreadPoolExecutor(2) as threads:
        async with plugin_worker.worker(activity_executor=threads, **options):
            run = await plugin_worker.start("Checkout")
            await run.failure()
            assert [label for label, _ in await run.actions()] == ["Charge 12.50 EUR", "upload", "reserve"]
    reserved, uploaded, charged = typed_steps.seen
    assert (charged.args, charged.result) == ({"order": typed_steps.ORDER, "currency": "EUR"}, typed_steps.RECEIPT)
    assert (uploaded.args, uploaded.result) == ({"data": b"\x00\xff"}, b"\xfe")
    assert reserved == (["bolt"], 7)


async def test_the_users_interceptors_see_compensations_and_the_plugin_may_be_given_twice(shared_server):
    seen = []

    class Watcher(Interceptor):
        def intercept_activity(self, next):
            class Inbound(ActivityInboundInterceptor):
                async def execute_activity(self, input):
                    seen.append(input.fn.__name__)
                    return await super().execute_activity(input)

            return Inbound(next)

    plugin_worker = PluginWorker(await Client.connect(shared_server["address"], plugins=[RecoveryPlugin()]))
    with pytest.warns(UserWarning, match="same plugin"):
        worker = plugin_worker.worker(interceptors=[Watcher()])
    async with worker:
        await (await plugin_worker.start("Saga", "book a", "fail now")).failure()
    assert seen[-2:] == ["book", "release"]


async def test_workflows_and_activities_may_be_on_workers_of_their_own(unstarted_worker):
    plugin_worker = unstarted_worker
    only_workflows = plugin_worker.worker(activities=[], max_cached_workflows=10)
    assert only_workflows.config(active_config=True)["no_remote_activities"]
    async with only_workflows, plugin_worker.worker(workflows=[]):
        await (await plugin_worker.start("Saga", "book a", "child Trip,kid,book b", "fail now")).failure()
    assert plugin_worker.world.log == ["book a", "book b", "release b", "release a"]


async def test_a_step_adds_no_history_event(unstarted_worker):
    async def between_first_and_last_step(name):
        run = await plugin_worker.start(name, *(f"book {number}" for number in range(5)))
        await run.result()
        types = [event.event_type for event in (await run.handle.fetch_history()).events]
        steps = [index for index, type in enumerate(types) if type == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED]
        return types[steps[0] : steps[4]]

    plugin_worker = unstarted_worker
    async with plugin_worker.worker(max_cached_workflows=10):
        assert await between_first_and_last_step("Trip") == await between_first_and_last_step("Plain")


@pytest.mark.parametrize("provider", ["sdk", "temporal"])
@pytest.mark.long
def test_spans_go_through_the_users_own_tracer_provider(shared_server, shared_env, provider):
    """In a process of its own, because a provider can be set only once."""
    command = [sys.executable, "-m", "support.workflows.own_tracing", shared_server["address"], provider]
    done = subprocess.run(command, cwd=TESTS, env=shared_env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert (found["spans"], found["traces"], found["service"]) == (found["events"], 1, ["shop"])
    assert set(found["links"]) >= {
        "run started > StartWorkflow:Trip",
        "action book > StartActivity:book",
        "compensation book > StartActivity:release",
    }
