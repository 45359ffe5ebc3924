"""`Recovery` in a workflow that has no store and no process, replayed from the start at every step."""

import asyncio
import uuid

import pytest
from temporalio.worker import Worker

from support.workflows.second_host import Hotel, Saga
from takeback import Operator, TakebackError
from takeback.interceptors.telemetry.tracing import EventTracing
from takeback.worker.workers import sandbox


class Trip:
    def __init__(self, client):
        self.client, self.operator, self.hotel = client, Operator(client), Hotel()
        self.id, self.sent = f"trip-{uuid.uuid4().hex}", []

    async def start(self, *rooms, on_failure="escalate"):
        self.handle = await self.client.start_workflow(
            Saga.run, args=[rooms, on_failure], id=self.id, task_queue=self.id
        )

    async def status_when(self, **expected):
        async with asyncio.timeout(90):
            while not (status := await self.operator.status(self.id)).items() >= expected.items():
                await asyncio.sleep(0.05)
        return status

    async def do(self, command, **fields):
        reply = await self.operator.request(self.id, command, fields)
        return reply["eventId"] and await self.operator.outcome(self.id, reply["eventId"])


@pytest.fixture
async def trip(client):
    trip = Trip(client)
    async with Worker(
        client,
        task_queue=trip.id,
        workflows=[Saga],
        activities=[trip.hotel.book, trip.hotel.release],
        interceptors=[EventTracing(lambda key, event, link: trip.sent.append(event.id))],
        workflow_runner=sandbox(),
        max_cached_workflows=0,
    ):
        yield trip


async def test_retry_then_takeover_and_a_result_from_the_person(trip):
    trip.hotel.refusing = {"book rome", "book oslo"}
    await trip.start("lima", "rome", "oslo")
    assert (await trip.status_when(state="escalated"))["failure"]["message"] == "rome is taken"
    assert (await trip.do("retry"))["type"] == "execution.failed"
    trip.hotel.refusing = {"book oslo"}
    assert (await trip.do("retry"))["payload"]["ok"]
    await trip.status_when(state="escalated", attempts=0)
    await trip.do("takeover")
    await trip.do("handle", id="failure")
    await trip.do("hand_back", result="a tent")
    await trip.status_when(state="acted")
    await trip.do("close")
    assert await trip.handle.result() == ["lima", "rome", "a tent"]
    assert trip.hotel.booked == ["lima", "rome"]
    sent = list(trip.sent)
    assert set(sent) == {event["id"] for event in await trip.operator.events(trip.id)}
    assert trip.sent == sent, "the replay for that query sent spans"


async def test_a_compensation_that_keeps_failing_is_stuck_and_the_others_still_run(trip):
    trip.hotel.refusing = {"release rome", "book oslo"}
    await trip.start("lima", "rome", "invoice", "kyiv", "oslo", on_failure="rollback")
    status = await trip.status_when(state="restored")
    assert trip.hotel.calls == ["release kyiv", "release rome", "release rome", "release lima"]
    assert status["openItems"] == ["failure", "a2", "a3"]
    assert status["actions"][1]["problem"] == "the plugin_worker does not answer"
    trip.hotel.refusing, trip.hotel.calls = set(), []
    await trip.do("rollback")
    assert (trip.hotel.calls, trip.hotel.booked) == (["release rome"], ["invoice"])
    memo = await (await trip.handle.describe()).memo()
    assert (memo["TakebackState"], memo["TakebackNeedsPerson"]) == ("restored", True)


async def test_temporals_cancel_cuts_no_compensation_short(trip):
    await trip.start("lima", "rome")
    await trip.status_when(actionCount=2, can=["undo", "rollback", "takeover", "checkpoint", "close"])
    trip.hotel.open.clear()
    await trip.operator.request(trip.id, "rollback")
    with pytest.raises(TakebackError) as refusal:
        await trip.operator.request(trip.id, "undo")
    assert (refusal.value.code, refusal.value.can) == ("in_progress", ["close"])
    await trip.handle.cancel()
    await trip.status_when(closed=False, pending="rollback")
    trip.hotel.open.set()
    await trip.handle.result()
    assert (trip.hotel.calls, trip.hotel.booked) == (["release rome", "release lima"], [])
