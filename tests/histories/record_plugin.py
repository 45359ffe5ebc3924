"""Records the plugin's histories that the tests replay: `python tests/histories/record_plugin.py [--again] [NAME...]`.

A history that is already here stays as it is, because users have such histories too. `--again` replaces it.
"""

import asyncio
import gzip
import json
import sys
import tempfile
from pathlib import Path

from temporalio.client import Client
from temporalio.converter import DataConverter

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.harness.plugin_worker import PluginWorker, eventually
from support.harness.project import Project, environment_for
from support.workflows.recorded_histories import WORKFLOWS, Depot
from support.workflows.recorded_homes import Untraced
from takeback import RecoveryPlugin
from takeback.worker.embedded import download

FOLDER = Path(__file__).with_name("plugin")
UNEVEN = ["load a", "try load broken", ["load b", "stamp c"], "wait on", ["load d", "dust e"], "load broken"]


def worker(plugin_worker, plugin=True, cached=1000):
    return plugin_worker.worker(plugin, WORKFLOWS, max_cached_workflows=cached, identity="someone")


async def keeper_of(plugin_worker, run):
    handle = plugin_worker.client.get_workflow_handle((await run.status())["workflowId"])
    await run.send("close")
    await handle.result()
    return handle


async def adopted(plugin_worker):
    async with worker(plugin_worker, None, cached=0):
        run = await plugin_worker.start("Freight", *UNEVEN, id="adopted")
        await eventually(lambda: has_results(run, 4))
    async with worker(plugin_worker):
        await run.handle.signal("go", "on")
        await run.failure()
    return {"adopted": run.handle}


async def has_results(run, count):
    return len(await run.handle.query("so_far")) == count


async def off(plugin_worker):
    async with worker(plugin_worker, RecoveryPlugin("off")):
        run = await plugin_worker.start("FreightSaga", *UNEVEN, id="off")
        await run.handle.signal("go", "on")
        await run.failure()
    return {"off": run.handle}


async def escalation(plugin_worker):
    plugin_worker.world.failing.update(["load b", "stamp c"])
    async with worker(plugin_worker):
        run = await plugin_worker.start(
            "Freight", ["load a", "weigh a"], "load b", "stamp c", "local d", id="escalation"
        )
        await run.held()
        await run.do("retry")
        await run.when(lambda status: status["needsPerson"] and "stamp" in status["failure"]["message"])
        await run.hand_back(result="by hand")
        assert await run.result() == ["a", "a", "b", "by hand", "d"]
        await run.do("undo")
        await run.do("rollback")
        return {"escalation": run.handle, "keeper": await keeper_of(plugin_worker, run)}


async def saga(plugin_worker, id="saga", cached=1000):
    async with worker(plugin_worker, cached=cached):
        run = await plugin_worker.start(
            "FreightSaga", "load a", "child FreightSaga,load b", ["load c", "load broken"], id=id
        )
        await run.failure()
        assert plugin_worker.world.loaded == []
    return {id: run.handle, f"{id}-child": plugin_worker.client.get_workflow_handle(f"{id}-child")}


async def uncached(plugin_worker):
    return await saga(plugin_worker, "uncached", cached=0)


async def again(plugin_worker):
    plugin_worker.world.failing["load c"] = 1
    async with worker(plugin_worker):
        run = await plugin_worker.start("Freight", "load a", "wait on", "stamp b", "load c", id="again")
        first = plugin_worker.client.get_workflow_handle(run.id, run_id=(await run.handle.describe()).run_id)
        await run.handle.signal("go", "on")
        await run.held()
        await run.do("rollback")
        await run.do("retry")
        assert (await run.result(), plugin_worker.world.log.count("stamp b")) == (["a", "on", "b", "c"], 1)
    return {"again-before": first, "again-after": run.handle}


async def chat(plugin_worker):
    plugin_worker.world.failing["load c"] = 1
    async with worker(plugin_worker):
        run = await plugin_worker.start("FreightChat", "wait bye", id="chat")
        await run.handle.execute_update("turn", ["load a"])
        await run.handle.execute_update("turn", ["load b"])
        await run.do("rollback")
        turn = asyncio.create_task(run.handle.execute_update("turn", ["load c"]))
        await run.held()
        await run.do("retry")
        await turn
        await run.handle.signal("go", "bye")
        assert await run.result() == ["a", "c", "bye"]
    return {"chat": run.handle}


STORIES = {story.__name__: story for story in (adopted, off, escalation, saga, uncached, again, chat)}


def scrubbed(value):
    """A sticky queue's name and a stack trace would tell of this machine. A replay reads neither."""
    if isinstance(value, list):
        return [scrubbed(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {key: scrubbed(each) for key, each in value.items() if key != "stackTrace"}
    if "identity" in kept:
        kept["identity"] = "someone"
    if kept.get("kind") == "TASK_QUEUE_KIND_STICKY":
        kept["name"] = "sticky"
    return kept


async def record(address, name, replace):
    converter = DataConverter(failure_converter_class=Untraced)
    plugin_worker = PluginWorker(await Client.connect(address, identity="someone", data_converter=converter))
    plugin_worker.world, plugin_worker.queue = Depot(), name
    for file_name, handle in (await STORIES[name](plugin_worker)).items():
        path, history = FOLDER / f"{file_name}.json.gz", await handle.fetch_history()
        if replace or not path.exists():
            text = json.dumps({"workflowId": handle.id, "history": scrubbed(history.to_json_dict())}, indent=1)
            path.write_bytes(gzip.compress(text.encode(), mtime=0))
            print(path.name)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), environment_for(Path(folder), download.obtain(print)), warm=False)
        try:
            address = project.json("up")["address"]
            for name in [word for word in sys.argv[1:] if word != "--again"] or STORIES:
                asyncio.run(record(address, name, "--again" in sys.argv))
        finally:
            project.takeback("down")
