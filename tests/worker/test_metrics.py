import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime

import pytest
from temporalio.client import Client

from support.harness.foreground_worker import Port, namespace, served, with_own_namespace
from support.harness.plugin_worker import PluginWorker, eventually, replay
from takeback import RecoveryPlugin


@asynccontextmanager
async def monitored(plugin_worker):
    port = Port()
    plugin_worker.client = await Client.connect(
        plugin_worker.client.service_client.config.target_host, namespace=plugin_worker.client.namespace
    )
    async with plugin_worker.worker(RecoveryPlugin(monitor=port.address)):
        await eventually(lambda: asyncio.to_thread(lambda: port.get("/readyz")[0] == 200))
        yield port
    assert port.get("/healthz")[0] is None


def counts(metrics):
    counters = {name: value for name, value in metrics.items() if "_total" in name or "_count" in name}
    return {name: value for name, value in counters.items() if value}


async def test_each_event_counts_once_though_every_task_replays_and_workers_change(temporal_cli, shared_server):
    address = shared_server["address"]
    plugin_worker = PluginWorker(
        await Client.connect(address, namespace=namespace(temporal_cli, address, searchable=False))
    )
    plugin_worker.world.fail("book c")
    plugin_worker.world.fail("release a")
    async with monitored(plugin_worker) as first:
        run = await plugin_worker.start("Trip", "book a", "book b", "book c")
        await run.held()
        metrics = await asyncio.to_thread(first.metrics_with, runs_waiting_for_person=1, runs_open=1, stuck_actions=0)
        assert counts(metrics) == {"failures_total": 1}
        assert metrics["longest_wait_seconds"] > 0

    async with monitored(plugin_worker) as second:
        await run.do("rollback")
        metrics = await asyncio.to_thread(second.metrics_with, runs_waiting_for_person=1, stuck_actions=1)
        assert counts(metrics) == {"compensations_total reverted": 2, "compensations_total stuck": 1}

        await run.hand_back(result={"hotel": "c", "number": 9})
        metrics = await asyncio.to_thread(second.metrics_with, runs_waiting_for_person=0, stuck_actions=0)
        assert metrics["recovery_seconds_count hand_back"] == 1
        assert metrics["longest_wait_seconds"] == 0
        times = {event["type"]: event["at"] for event in reversed(await run.events())}
        failed, resumed = (datetime.fromisoformat(times[f"execution.{each}"]) for each in ("failed", "resumed"))
        assert metrics["recovery_seconds_sum hand_back"] == pytest.approx((resumed - failed).total_seconds())


@pytest.mark.long
async def test_two_workers_share_the_counts_and_agree_on_the_gauges(temporal_cli, shared_server):
    address = shared_server["address"]
    plugin_worker = PluginWorker(
        await Client.connect(address, namespace=namespace(temporal_cli, address, searchable=True))
    )
    plugin_worker.world.fail("book b")
    async with monitored(plugin_worker) as first, monitored(plugin_worker) as second:
        runs = [await plugin_worker.start("Trip", "book a", "book b", "wait never") for _ in range(4)]
        for run in runs:
            await run.held()
        plugin_worker.world.fail("book b", 0)
        await runs[0].do("retry")
        await runs[1].do("rollback")
        plugin_worker.world.fail("release a")
        await runs[2].do("undo")
        await runs[2].do("undo")
        waiting = sum([(await run.status())["needsPerson"] for run in runs])
        wanted = {"runs_open": 4, "runs_waiting_for_person": waiting, "stuck_actions": 1}
        each = [counts(await asyncio.to_thread(port.metrics_with, **wanted)) for port in (first, second)]
        assert Counter(each[0]) + Counter(each[1]) == {
            "failures_total": 4,
            "recovery_seconds_count retry": 1,
            "recovery_seconds_count rollback": 1,
            "compensations_total reverted": 3,
            "compensations_total stuck": 1,
        }
        await replay(await runs[2].handle.fetch_history())


@pytest.mark.long
def test_limits_and_restarts_of_an_agent_are_counted(lone_project, shared_server):
    project = with_own_namespace(lone_project, shared_server)
    project.beside("agent.sh").write_text(
        "echo >> ../launches; case $(wc -l < ../launches) in 1) exit 75;; 2) exit 1;; esac"
    )
    project.beside("policy.toml").write_text(
        """
        [supervision]
        limit_poll_base = "10ms"
        restart_backoff = "10ms"
        [agents.mine]
        command = "sh ../agent.sh {conversation} {prompt}"
        resume = "sh ../agent.sh {conversation} {prompt}"
        exit_codes = { limit = 75 }
        """
    )
    with served(project) as worker:
        project.takeback("run", "--policy", "../policy.toml", "--agent", "mine", "Go.")
        assert counts(worker.metrics()) == {"limits_hit_total usage": 1, "restarts_total crash": 1}
