"""A namespace in which only some workers have a payload codec."""

import os

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec

from support.harness.foreground_worker import in_own_namespace
from support.harness.plugin_worker import eventually
from support.workflows.journaling_activities import JournalingSteps
from takeback import TakebackError
from takeback.contract import names
from takeback.control.client import listing
from takeback.control.client.operator import Operator
from takeback.control.operations.session import Session


class Wrapping(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"binary/x"}, data=each.SerializeToString()) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(p.data) if p.metadata["encoding"] == b"binary/x" else p for p in payloads]


def with_codec(client):
    converter = DataConverter(payload_codec=Wrapping())
    return Client(client.service_client, namespace=client.namespace, data_converter=converter)


async def test_both_lists_have_the_other_runs_and_say_what_is_missing(client):
    client = await in_own_namespace(client)
    queue = os.urandom(8).hex()
    start = {"task_queue": queue, "memo": {names.NEEDS_PERSON_ATTRIBUTE: False}}
    plain = await client.start_workflow(names.RUN_WORKFLOW, id=f"plain-{queue}", **start)
    coded = await with_codec(client).start_workflow(names.RUN_WORKFLOW, id=f"coded-{queue}", **start)
    operator, query, unreadable = Operator(client), f"TaskQueue = '{queue}'", {}

    async def both_are_seen():
        return (runs := await operator.runs(query, unreadable=unreadable)) and unreadable and runs

    try:
        assert [run["runId"] for run in await eventually(both_are_seen)] == [plain.id]
        assert {id: error.code for id, error in unreadable.items()} == {coded.id: "missing_codec"}
        page = await listing.page_of_runs(client, listing.RunSearch(queue), "")
        assert [run["runId"] for run in page["runs"]] == [plain.id]
        assert unreadable[coded.id].reason in page["notListed"]
        with pytest.raises(TakebackError, match=r"binary/x.*--codec-endpoint"):
            await operator.runs(query)
    finally:
        await plain.terminate()
        await coded.terminate()


async def test_a_plugins_run_names_a_codec_too_many_and_needs_no_worker_of_the_home(
    unstarted_worker, tmp_path, monkeypatch
):
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "home"))
    client = unstarted_worker.client
    async with unstarted_worker.worker(workflows=[JournalingSteps]):
        run = await unstarted_worker.begin("JournalingSteps", str(tmp_path), ["wait: "])
        with pytest.raises(TakebackError, match=r"cannot decode the request.*leave out --codec-endpoint") as refused:
            await Operator(with_codec(client)).request(run.id, "takeover")
        assert refused.value.code == "undecoded"

        address = client.service_client.config.target_host
        session = Session(False, {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": client.namespace})
        try:
            async with session.open_run(run.id) as (operator, _):
                assert (await operator.status(run.id))["inWorkflow"] and not session.services.worker.pid
        finally:
            session.services.worker.stop()
