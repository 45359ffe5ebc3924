"""A workflow with the plugin, beside the same one on a worker without it."""

import asyncio
import json
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

from measure import Figure
from plugin_workflows import ByHand, Protected, book, release_by_hand, ticks
from startup import TAKEBACK, project_with_server
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from takeback import RecoveryPlugin

ROUNDS = 15
LONG, SHORT = 2000, 100


@dataclass
class Turn:
    ticks: list[float]
    started: float
    ended: float
    events: int

    def step(self, steps: slice = slice(SHORT)) -> float:
        return mean(later - earlier for earlier, later in pairwise(self.ticks[steps]))


async def turn(client: Client, name: str, steps: int, ending: str) -> Turn:
    ticks.clear()
    started = time.perf_counter()
    handle = await client.start_workflow(name, args=[steps, ending], id=uuid.uuid4().hex, task_queue=name)
    with suppress(WorkflowFailureError):
        await handle.result()
    ended = time.perf_counter()
    assert len(ticks) == steps * (2 if ending == "fail" else 1)
    return Turn(list(ticks), started, ended, (await handle.describe()).history_length)


async def rounds(client: Client, count: int, steps: int, ending: str) -> list[list[Turn]]:
    """With the plugin, and without. They take turns to go first."""
    found: dict[str, list[Turn]] = {"Protected": [], "ByHand": []}
    for number in range(count):
        for name in sorted(found, reverse=number % 2 == 1):
            found[name].append(await turn(client, name, steps, ending))
    return list(found.values())


async def measure(address: str) -> None:
    client = await Client.connect(address)
    async with (
        Worker(client, task_queue="Protected", workflows=[Protected], activities=[book], plugins=[RecoveryPlugin()]),
        Worker(client, task_queue="ByHand", workflows=[ByHand], activities=[book, release_by_hand]),
    ):
        await rounds(client, 1, 20, "fail")
        sagas = await rounds(client, ROUNDS, SHORT, "fail")
        Figure("a step, of 100", *(median(t.step() for t in side) for side in sagas), 1.05).show()
        undoing = (median(t.ended - t.ticks[SHORT - 1] for t in side) for side in sagas)
        Figure("rolling back 100 steps", *undoing, 1.1).show()

        long, one = await rounds(client, 2, LONG, "finish"), await rounds(client, ROUNDS, 1, "finish")
        Figure("a step, of 2,000", *(mean(t.step(slice(None)) for t in side) for side in long), 1.05).show()
        quarter = LONG // 4
        last, first = (mean(t.step(part) for t in long[0]) for part in (slice(-quarter, None), slice(quarter)))
        Figure("the last 500 of those steps, beside the first 500", last, first, 1.05).show()
        per_step = ((many[0].events - few[0].events) / (LONG - 1) for many, few in zip(long, one, strict=True))
        Figure("history events for each step", *(round(each, 2) for each in per_step), 1.0, unit="").show()
        Figure(
            "a whole workflow of one step", *(median(t.ended - t.started for t in side) for side in one), None
        ).show()
        local = await rounds(client, ROUNDS, SHORT, "local")
        Figure("a step that is a local activity", *(median(t.step() for t in side) for side in local), None).show()


def run(scratch: Path) -> None:
    with project_with_server(scratch) as project:
        asyncio.run(measure(json.loads(project.call(TAKEBACK, "up", "--json"))["address"]))
