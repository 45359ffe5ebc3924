"""A run in which nothing happens costs few of the calls that Temporal Cloud bills, and misses nothing for that."""

import asyncio
import math
import time
from contextlib import ExitStack
from datetime import timedelta

from playwright.sync_api import expect, sync_playwright
from temporalio.client import Client

from support.checks.billed_calls import counted
from support.harness.console_page import DESKTOP, Screen
from support.harness.plugin_worker import eventually
from support.harness.project import kill, until
from support.harness.two_workers import two_workers  # noqa: F401
from support.system.browser import launch
from support.system.privileges import forbidding
from takeback.contract import names
from takeback.workflows.hosts.store_host import WATCH_HEARTBEAT_TIMEOUT

# ruff: noqa: F811

MOST_A_MINUTE = 10
WATCHED_FOR = 13


def billed(pair, metric="action"):
    return counted(pair.cluster.metrics_port, pair.client.namespace, metric)


def until_only_polled(pair):
    """Until the console has looked ten times in a row without a billed call."""

    def looks():
        return billed(pair, "service_requests")["DescribeWorkflowExecution"]

    def is_quiet():
        before, first = billed(pair), looks()
        until(lambda: looks() >= first + 10, pause=0.3)
        return billed(pair) == before

    until(is_quiet)


async def test_a_quiet_run_with_a_console_tab_makes_at_most_ten_billed_calls_a_minute(two_workers):
    own_namespace = {"module": "support.workflows.quiet", "retention": timedelta(days=30)}
    of_workflow, of_command = await two_workers(**own_namespace), await two_workers(start="", **own_namespace)
    pairs = (of_workflow, of_command)
    workflow_run = await of_workflow.begin("Waiting")

    def watch():
        with ExitStack() as stack:
            for pair in pairs:
                stack.callback(pair.cli.takeback, "down")
            ids = (workflow_run.id, of_command.cli.start("sleep 600"))
            stack.callback(of_command.cli.takeback, "cancel", expect=None)
            chromium = launch(stack.enter_context(sync_playwright()))
            links = [pair.cli.json("console")["url"] for pair in pairs]
            tabs = [Screen(chromium, link, DESKTOP).visit(run=id) for link, id in zip(links, ids, strict=True)]
            for pair in pairs:
                until_only_polled(pair)

            started, before = time.monotonic(), [billed(pair) for pair in pairs]
            time.sleep(WATCHED_FOR)  # What is counted is what happens while nothing does.
            made = [billed(pair) - earlier for pair, earlier in zip(pairs, before, strict=True)]
            most = math.ceil((time.monotonic() - started) / 60 * MOST_A_MINUTE)
            assert all(each.total() <= most for each in made), made
            assert {"grpc_QueryWorkflow", "grpc_RecordActivityTaskHeartbeat"} <= set(before[1] + made[1])

            signal = of_workflow.client.get_workflow_handle(workflow_run.id).signal("take_note", "of the change")
            asyncio.run_coroutine_threadsafe(signal, loop).result()
            of_command.cli.takeback("checkpoint", "Note of the change")
            for tab in tabs:
                expect(tab.text("Note of the change").first).to_be_visible()

    loop = asyncio.get_running_loop()
    await asyncio.to_thread(watch)


async def test_the_next_worker_does_not_wait_for_the_timeout_of_a_dead_ones_watch(lone_project):
    project, started = lone_project, time.monotonic()
    services = project.json("up", preexec_fn=forbidding("unshare", "seccomp"))  # So that it has a key, too.
    run_id = project.start("until [ -e ../go ]; do sleep 0.05; done")
    handle = (await Client.connect(services["address"])).get_workflow_handle(run_id)

    async def watch():
        pending = (await handle.describe()).raw_description.pending_activities
        return next((each for each in pending if each.activity_type.name == names.WATCH_ACTIVITY), None)

    async def is_noted():
        found, notes = await watch(), (project.home / "services/watches").glob("*")
        return found and any(found.activity_id.encode() in note.read_bytes() for note in notes)

    async def retried():
        found = await watch()
        return found if found and found.attempt > 1 else None

    project.status_when(lambda status: status["actions"])
    await eventually(is_noted)
    kill(services["pids"]["worker"])
    project.takeback("up")
    failure = (await eventually(retried)).last_failure
    has_timed_out = time.monotonic() - started > WATCH_HEARTBEAT_TIMEOUT.total_seconds()
    assert failure.HasField("application_failure_info") or has_timed_out, failure
    project.beside("go").touch()
    project.status_when(lambda status: status["agent"]["status"] == "finished")
