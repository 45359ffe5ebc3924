"""The console in a real browser: how soon a change shows, and how long a large run and a long list take to open."""

import asyncio
import json
import sys
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from measure import Figure
from playwright.sync_api import Page, sync_playwright
from startup import TAKEBACK, Project, project_with_server
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from takeback.contract import names

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.system.browser import launch

FEW, MANY, ROUNDS = 100, 10_000, 9
AGENT = """
import os, sys
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
run = StoredRun(Home.locate(), os.environ["TAKEBACK_LAUNCH"])
workspace, last = Workspace(run), int(sys.argv[1])
for first in range(1, last, 10):
    with run.log.transaction() as log:
        for step in range(first, min(first + 10, last)):
            with open("counter", "w") as file:
                file.write(str(step))
            workspace.record_changes(log)
            workspace.begin_action(log, f"Edit number {step + 1}.")
sys.exit(1)
"""
SHOWN_AT = """text => new Promise(resolve => {
  const look = () => document.body?.textContent.includes(text)
    ? requestAnimationFrame(() => resolve(Date.now() / 1000)) : setTimeout(look, 2);
  look();
})"""


def time_to_open(page: Page, address: str, text: str) -> float:
    page.goto("about:blank")
    started = time.time()
    page.goto(address, wait_until="commit")
    return float(page.evaluate(SHOWN_AT, text)) - started


def a_failed_run(project: Project, actions: int) -> str:
    run_id = f"of-{actions}"
    project.call(TAKEBACK, "run", "--detach", "--id", run_id, "--", sys.executable, "-c", AGENT, str(actions))
    while not (status := json.loads(project.call(TAKEBACK, "status", "--json")))["failure"]:
        time.sleep(2)
    assert status["actionCount"] == actions, status
    return run_id


async def list_runs(project: Project, count: int) -> None:
    """A list reads only Temporal's visibility store, so these need no worker. One in fifty needs a person."""
    client, room = await Client.connect(project.services["address"]), asyncio.Semaphore(20)
    flag = SearchAttributeKey.for_bool(names.NEEDS_PERSON_ATTRIBUTE)

    async def start(number: int) -> None:
        needs = number % 50 == 0
        memo = {
            names.LABEL_MEMO: f"Listed job {number}",
            names.STATE_ATTRIBUTE: "escalated" if needs else "acted",
            names.NEEDS_PERSON_ATTRIBUTE: needs,
            names.AGENT_MEMO: "stopped" if needs else "finished",
        }
        attributes = TypedSearchAttributes([SearchAttributePair(flag, needs)])
        async with room:
            await client.start_workflow(
                names.RUN_WORKFLOW, id=f"job-{number}", task_queue="nobody", memo=memo, search_attributes=attributes
            )

    await asyncio.gather(*map(start, range(count)))
    while (await client.count_workflows("TaskQueue = 'nobody'")).count < count:
        await asyncio.sleep(0.5)


def delay_of_a_change(page: Page, project: Project, number: int) -> float:
    """From the moment that the log has it."""
    label = f"Mark {number}."
    watching = page.evaluate_handle(f"text => ({{shown: ({SHOWN_AT})(text)}})", label)
    time.sleep(0.5 + number * 0.013)  # At ever another point of the console's polling.
    project.call(TAKEBACK, "checkpoint", label)
    shown = float(page.evaluate("watching => watching.shown", watching))
    made = json.loads(project.call(TAKEBACK, "log", "--json"))["checkpoints"][-1]["at"]
    return shown - datetime.fromisoformat(made).timestamp()


def run(scratch: Path) -> None:
    with project_with_server(scratch / "few") as few, project_with_server(scratch / "many") as many:
        runs = [a_failed_run(few, actions) for actions in (FEW, MANY)]
        asyncio.run(list_runs(few, FEW - len(runs)))
        asyncio.run(list_runs(many, MANY))
        with sync_playwright() as playwright:
            page = launch(playwright).new_page()
            addresses = []
            for project in (few, many):
                time_to_open(page, project.services["console"], "Listed job")
                addresses.append(project.services["console"].partition("#")[0])
            views = [(f"{addresses[0]}#run={id}", f"Edit number {id.removeprefix('of-')}.") for id in runs]
            views += [(address, "Listed job") for address in addresses]
            rounds = [[time_to_open(page, *view) for view in views] for _ in range(ROUNDS)]
            small, large, short, long = map(median, zip(*rounds, strict=True))
            Figure(f"opening a run of {MANY:,} actions, beside one of {FEW}", large, small, 2.0).show()
            Figure(f"opening a list of {MANY:,} runs, beside one of {FEW}", long, short, 2.0).show()

            few.call(TAKEBACK, "run", "--detach", "--id", "live", "--", "sleep", "600")
            time_to_open(page, f"{addresses[0]}#run=live", "sleep 600")
            delays = [delay_of_a_change(page, few, number) for number in range(15)]
            few.call(TAKEBACK, "cancel")
    Figure("a change shows, beside the budget: the median", median(delays), 0.5, 1.0).show()
    Figure("the slowest of 15", max(delays), 0.5, 1.0).show()
