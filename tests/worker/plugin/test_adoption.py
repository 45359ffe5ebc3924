"""Adding the plugin to workers whose workflows already run, changing its settings, and taking it away again."""

import base64
import gzip
import json
import re
import zlib
from contextlib import suppress

import pytest
from temporalio import activity, workflow
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowHistory, WorkflowUpdateFailedError

from support.harness.plugin_worker import eventually
from support.harness.plugin_worker import replay as replay_history
from support.paths import TESTS
from support.workflows.recorded_histories import WORKFLOWS, Carrier, Depot
from takeback import RecoveryPlugin, irreversible, recoverable

RECORDED = TESTS / "histories" / "plugin"
UNPROTECTED = ["adopted", "off"]
PROTECTED = ["escalation", "keeper", "saga", "saga-child", "uncached", "uncached-child", "chat"]
PROTECTED += ["again-before", "again-after"]
MODES = ["on", "observe", "off"]


@pytest.fixture
def plugin_worker(unstarted_worker):
    unstarted_worker.world = Depot()
    return unstarted_worker


def worker(plugin_worker, mode, workflows=WORKFLOWS, **options):
    return plugin_worker.worker(mode and RecoveryPlugin(mode), workflows, **options)


async def replay(history, mode, workflows=WORKFLOWS):
    await replay_history(history, mode and RecoveryPlugin(mode), workflows)


async def reaches(run, results):
    async def check():
        return await run.handle.query("so_far") == results

    await eventually(check)


async def shape(run):
    """What a history's events are, with the retry policy and the headers of each activity."""
    return [
        (
            EventType.Name(event.event_type),
            scheduled.activity_type.name,
            scheduled.retry_policy,
            [*scheduled.header.fields],
        )
        for event in (await run.handle.fetch_history()).events
        for scheduled in [event.activity_task_scheduled_event_attributes]
    ]


async def test_a_workflow_that_began_with_no_plugin_goes_on_as_it_would_have_and_says_that_it_is_unprotected(
    plugin_worker,
):
    async with worker(plugin_worker, None):
        failed = await plugin_worker.start("FreightSaga", "load x", "load broken")
        await failed.failure()
        run = await plugin_worker.start(
            "Freight", "try load broken", ["load a", "stamp b"], "wait on", "load c", "load broken"
        )
        await reaches(run, ["caught", "a", "b"])
    async with worker(plugin_worker, "on"):
        for each in (failed, run):
            status = await each.status()
            assert (status["protected"], status["can"], "unprotected" in status["notices"][0]) == (False, [], True)
            assert (await each.refusal("rollback")).code == "unprotected"
        with pytest.raises(WorkflowUpdateFailedError) as rejected:
            await run.handle.execute_update("recovery.rollback")
        assert rejected.value.cause.type == "unprotected"
        await run.handle.signal("recovery.rollback")
        await run.handle.signal("go", "on")
        assert (await run.failure()).cause.message == "cannot load broken"
    assert sorted(plugin_worker.world.loaded) == ["a", "c", "x"]
    for each in (failed, run):
        for mode in ("on", None):
            await replay(await each.handle.fetch_history(), mode)


@pytest.mark.parametrize(("name", "mode"), [("Freight", "observe"), ("FreightSaga", "off"), ("PlainFreight", "on")])
async def test_a_run_that_is_not_protected_has_the_history_that_it_would_have_with_no_plugin(plugin_worker, name, mode):
    plan, runs = ["load a", "try dust broken", "bounded b", "local c", "child PlainFreight,stamp d", "load broken"], []
    for each in (None, mode):
        async with worker(plugin_worker, each, max_cached_workflows=10):
            runs.append(await plugin_worker.start(name, *plan))
            await runs[-1].failure()
    assert await shape(runs[1]) == await shape(runs[0])
    assert plugin_worker.world.loaded == ["a", "b", "c"] * 2
    await replay(await runs[1].handle.fetch_history(), None)


async def test_observing_reports_what_protection_would_have_done(plugin_worker):
    plan = ["load a", "bounded b", "weigh b", "stamp c", "dust d", "load broken"]
    async with worker(plugin_worker, "observe"):
        held, undone = await plugin_worker.start("Freight", *plan), await plugin_worker.start("FreightSaga", *plan)
        await held.failure(), await undone.failure()
        statuses = [await held.status(), await undone.status()]
        assert (await held.refusal("rollback")).code == "unprotected"
    bound = ["load: 3", "weigh: 3", "stamp: 1", "dust: 1"]
    assert [(status["protected"], status["mode"], status["undeclared"]) for status in statuses] == [
        (False, "observe", ["dust"])
    ] * 2
    assert [status["observed"] for status in statuses] == [
        {"wouldBound": bound, "wouldHold": ["a6 load: cannot load broken"], "wouldUndo": [], "wouldLeave": []},
        {
            "wouldBound": bound,
            "wouldHold": [],
            "wouldUndo": ["a6 Load broken", "a2 Load b", "a1 Load a"],
            "wouldLeave": ["a5 dust", "a4 Stamp c"],
        },
    ]
    assert sorted(plugin_worker.world.loaded) == ["a", "a", "b", "b"]


@workflow.defn(name="Freight", sandboxed=False)
class Unmarked(Carrier):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@recoverable(on_failure="rollback", max_retries=0)
@workflow.defn(name="Freight", sandboxed=False)
class Remarked(Carrier):
    @workflow.run
    async def run(self, plan: list) -> list:
        return await self.follow(plan)


@pytest.mark.parametrize(
    ("mode", "workflows"),
    [("off", WORKFLOWS), ("on", [Unmarked])],
    ids=["off", "unmarked"],
)
async def test_a_run_that_began_protected_is_served_to_its_end_also_as_it_starts_again(plugin_worker, mode, workflows):
    plugin_worker.world.failing["load c"] = 1
    async with worker(plugin_worker, "on"):
        run = await plugin_worker.start("Freight", "load a", "stamp b", "load c")
        await run.held()
    async with worker(plugin_worker, mode, workflows):
        await run.do("rollback")
        assert plugin_worker.world.loaded == []
        await run.do("retry")
        assert (await run.result(), plugin_worker.world.log.count("stamp b")) == (["a", "b", "c"], 1)
        assert (await run.status())["protected"]
        await run.do("rollback")
        assert plugin_worker.world.loaded == []

        new = await plugin_worker.start("Freight", "load d", "load broken")
        await new.failure()
    assert plugin_worker.world.loaded == ["d"]
    await replay(await new.handle.fetch_history(), None)


async def test_a_run_goes_by_the_settings_and_declarations_that_it_began_with(plugin_worker):
    world = plugin_worker.world

    @irreversible(label="Heave {crate}")
    @activity.defn(name="load")
    async def heave(crate: str) -> str:
        return await world.load(crate)

    async with worker(plugin_worker, "on"):
        old = await plugin_worker.start("Freight", "load a", "wait on", "load b", "load broken")
        await reaches(old, ["a"])
    async with worker(plugin_worker, "on", [Remarked], activities=[heave, world.unload]):
        await old.handle.signal("go", "on")
        assert (await old.held())["maxRetries"] == 2
        await old.do("rollback")
        assert await old.actions() == [(f"Load {crate}", "reverted") for crate in ("a", "b", "broken")]

        new = await plugin_worker.start("Freight", "load c", "load broken")
        await new.failure()
        assert await new.actions() == [("Heave c", "stuck"), ("Heave broken", "stuck")]
    assert world.loaded == ["c"]


def recorded(name):
    found = json.loads(gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes()))
    return WorkflowHistory.from_json(found["workflowId"], found["history"])


@pytest.mark.parametrize("name", UNPROTECTED + PROTECTED)
async def test_a_recorded_history_replays_in_every_mode_and_with_no_plugin_only_if_it_is_unprotected(name):
    for mode in MODES:
        await replay(recorded(name), mode)
    if name in UNPROTECTED:
        await replay(recorded(name), None)
    else:
        with pytest.raises((workflow.NondeterminismError, RuntimeError)):
            await replay(recorded(name), None)


def texts_in(data):
    """With what is encoded within it, to any depth."""
    yield data
    for word in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data):
        with suppress(ValueError):
            inner = base64.b64decode(word)
            with suppress(zlib.error):
                inner = zlib.decompress(inner)
            yield from texts_in(inner)


def test_every_recorded_history_is_replayed_and_tells_of_no_machine():
    assert {path.name for path in RECORDED.iterdir()} == {f"{name}.json.gz" for name in UNPROTECTED + PROTECTED}
    for path in RECORDED.iterdir():
        for text in texts_in(gzip.decompress(path.read_bytes())):
            assert not re.search(rb'site-packages|\.py", line|"identity": "(?!someone)', text), path.name
