"""The calls that Temporal Cloud would bill for a quiet run with a console tab on it, and how soon a change shows."""

import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from statistics import median

from apart import apart
from console import SHOWN_AT, delay_of_a_change, time_to_open
from measure import Figure
from playwright.sync_api import Page, sync_playwright
from startup import TAKEBACK, Project
from temporalio.client import Client
from temporalio.worker import Worker

from takeback import RecoveryPlugin
from takeback.worker.embedded import download

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.checks.billed_calls import counted
from support.harness.plugin_worker import sandbox
from support.servers.temporal_cluster import TemporalCluster
from support.system.browser import launch
from support.workflows.quiet import Waiting, note

MINUTES, MOST_A_MINUTE, CHANGES = 2, 10, 15


class WaitingRun:
    def __init__(self, address: str) -> None:
        self._address = address

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        client = await Client.connect(self._address, plugins=[RecoveryPlugin()])
        async with Worker(
            client, task_queue="quiet", workflows=[Waiting], activities=[note], workflow_runner=sandbox()
        ):
            self._handle = await client.start_workflow(Waiting.run, id="waiting", task_queue="quiet")
            yield

    async def take_note(self, text: str) -> None:
        await self._handle.signal(Waiting.take_note, text)


def show(what: str, cluster: TemporalCluster, delay: Callable[[int], float]) -> None:
    time.sleep(5)  # For the calls of the start to be counted.
    before = counted(cluster.metrics_port, "default")
    time.sleep(60 * MINUTES)
    made: Counter[str] = counted(cluster.metrics_port, "default") - before
    print(f"In {MINUTES} minutes: {dict(made)}", file=sys.stderr)
    Figure(f"{what}: billed calls a minute", made.total() / MINUTES, MOST_A_MINUTE, 1.0, "").show()
    delays = [delay(number) for number in range(CHANGES)]
    Figure("until a change shows: the median", median(delays), 0.5, 1.0).show()
    Figure(f"the slowest of {CHANGES}", max(delays), 0.5, 1.0).show()


def delay_of_a_step(page: Page, take_note: Callable[[str], None], number: int) -> float:
    """From before the signal that starts it is sent."""
    watching = page.evaluate_handle(f"text => ({{shown: ({SHOWN_AT})(text)}})", f"Note {number}.")
    time.sleep(1 + number * 0.013)
    sent = time.time()
    take_note(f"{number}.")
    return float(page.evaluate("watching => watching.shown", watching)) - sent


def run(scratch: Path) -> None:
    project = Project(scratch)
    with ExitStack() as stack:
        cluster = TemporalCluster(download.obtain(print), scratch)
        stack.callback(cluster.close)
        asyncio.run(cluster.namespace())
        project.env["TEMPORAL_ADDRESS"] = cluster.address
        stack.callback(project.call, TAKEBACK, "down")
        link = json.loads(project.call(TAKEBACK, "console", "--json"))["url"]
        page = launch(stack.enter_context(sync_playwright())).new_page()

        project.call(TAKEBACK, "run", "--detach", "--id", "sleeping", "--", "sleep", "600")
        try:
            time_to_open(page, f"{link}&run=sleeping", "sleep 600")
            show("a command that sleeps", cluster, lambda number: delay_of_a_change(page, project, number))
        finally:
            project.call(TAKEBACK, "cancel")

        with apart(WaitingRun, cluster.address) as waiting:
            time_to_open(page, f"{link}&run=waiting", "Waiting")
            show("a workflow that waits", cluster, lambda number: delay_of_a_step(page, waiting.take_note, number))
