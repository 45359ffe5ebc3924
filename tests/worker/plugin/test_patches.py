"""The plugin patches a worker, or the process, only once a feature needs it. Each case is a process of its own."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, json, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

submit = ThreadPoolExecutor.submit
from takeback import Operator, RecoveryPlugin, TakebackError, recoverable

address, mode, imported = sys.argv[1:]
if imported == "at the top":
    from takeback.effects import commands
seen = {"refusals": []}

def make_folder():
    from takeback.effects import commands
    commands.run(["mkdir", "made"], undo=["rmdir", "made"], check=True)

@activity.defn
async def work() -> None:
    if imported == "in the step":
        from takeback.effects import commands
    with ThreadPoolExecutor(1) as pool:
        job = os.getpid if imported == "never" else make_folder
        may_go = threading.Event()
        submitted = pool.submit(lambda: may_go.wait() and job())
        if imported == "after the submit":
            from takeback.effects import commands
        may_go.set()
        try:
            await asyncio.wrap_future(submitted)
        except TakebackError as error:
            seen["refusals"].append([error.code, os.path.exists("made")])
            await asyncio.wrap_future(pool.submit(job))

@recoverable()
@workflow.defn
class Job:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(work, start_to_close_timeout=timedelta(seconds=60))

    @workflow.query
    def ping(self) -> None: ...

async def main():
    client, id = await Client.connect(address, plugins=[RecoveryPlugin(mode)]), os.urandom(8).hex()
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=id, workflows=[Job], activities=[work], workflow_runner=runner) as worker:
        is_patched = lambda: any(map(callable, vars(worker._bridge_worker).values()))
        run = await client.start_workflow(Job.run, id=id, task_queue=id)
        await run.result()
        seen["worker"] = is_patched()
        await run.query(Job.ping)
        seen["worker after a query"] = is_patched()
        if imported != "never" and mode == "on":
            assert os.path.exists("made")
            operator = Operator(client)
            await operator.outcome(id, (await operator.request(id, "rollback", {}))["eventId"])
            assert not os.path.exists("made")
    print(json.dumps({**seen, "pools": ThreadPoolExecutor.submit is not submit}), flush=True)
    os._exit(0)

asyncio.run(main())
"""


@pytest.fixture
def patched(project, shared_server):
    def run(mode, imported):
        command = [sys.executable, "-c", PROGRAM, shared_server["address"], mode, imported]
        done = subprocess.run(command, cwd=project, env=project.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_a_plain_run_patches_nothing_until_it_is_queried_and_then_only_its_worker(patched):
    assert patched("on", "never") == {"worker": False, "worker after a query": True, "pools": False, "refusals": []}


@pytest.mark.parametrize("mode", ["off", "observe"])
def test_a_plugin_that_protects_nothing_patches_nothing(patched, mode):
    assert not any(patched(mode, "at the top").values())


@pytest.mark.parametrize("imported", ["at the top", "in the step"])
def test_an_effect_in_a_thread_pool_is_journaled(patched, imported):
    seen = patched("on", imported)
    assert seen["pools"] and not seen["refusals"]


@pytest.mark.parametrize("imported", ["in the pool", "after the submit"])
def test_an_effect_that_is_imported_too_late_is_refused_once_and_not_lost(patched, imported):
    assert patched("on", imported)["refusals"] == [["late_import", False]]
