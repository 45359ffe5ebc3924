"""Workers that die by SIGKILL, with the workflow cache off. Many runs go through one line of workers."""

import asyncio
import math
import signal
import uuid
from collections import Counter
from contextlib import contextmanager

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError

from support.harness.plugin_worker import PluginWorker, eventually
from support.servers import otlp_collector
from support.workflows import killed_worker
from takeback.contract import names


def around(*calls):
    return [f"{moment} {call}" for call in calls for moment in ("before", "after")]


class Morgue(PluginWorker):
    """While workers die it asks them nothing, since a query that dies with one is missed only after seconds."""

    def __init__(self, client, address, env, folder, collector):
        super().__init__(client)
        self.address, self.env, self.collector = address, {**env, **collector.env}, collector
        self.ledger, self.prefix = killed_worker.Ledger(folder / "world.db"), uuid.uuid4().hex[:8]

    def id(self, *words):
        return "-".join([self.prefix, *words]).replace(" ", "-")

    @contextmanager
    def killing(self, points, linger):
        self.ledger.create(points)
        with killed_worker.workers(self.address, self.queue, self.ledger, self.env, linger):
            yield
        assert self.ledger.unreached() == []
        assert self.ledger.sql("SELECT DISTINCT status FROM deaths") == [(-signal.SIGKILL,)]

    async def begin(self, id, name, *plan):
        return await self.start(name, *plan, id=id, task_timeout=killed_worker.TIMEOUT)

    async def shows(self, id, state):
        async def check():
            await asyncio.sleep(0.1)  # Many runs are watched at once.
            described = await self.client.get_workflow_handle(id).describe()
            return await described.memo_value(names.STATE_ATTRIBUTE, None) == state

        await eventually(check, 180)

    async def ends(self, run):
        try:
            await run.handle.result()
        except WorkflowFailureError as error:
            return error.cause

    async def saga(self, id):
        run = await self.begin(id, "HiringSaga", "hire a", "hire b", "fail")
        assert (await self.ends(run)).message == "no budget"
        return ["hire a", "hire b", "dismiss b", "dismiss a"]

    async def local(self, id):
        run = await self.begin(id, "HiringSaga", "local hire a", "fail")
        assert (await self.ends(run)).message == "no budget"
        return ["hire a", "dismiss a"]

    async def started_again(self, id):
        run = await self.begin(id, "Hiring", "hire a", "hire reluctant")
        await self.shows(id, "escalated")
        await run.handle.signal("recovery.rollback")
        await self.shows(id, "restored")
        await run.handle.signal("recovery.retry")
        assert await self.ends(run) is None
        return ["hire a", "dismiss a", "hire a", "hire reluctant"]

    async def kept(self, id, name="Hiring"):
        assert await self.ends(await self.begin(id, name, "hire a")) is None
        await self.client.start_workflow(
            names.KEEPER_WORKFLOW,
            id=names.keeper_id(id),
            task_queue=(await self.client.get_workflow_handle(id).describe()).task_queue,
            start_signal="recovery.rollback",
            task_timeout=killed_worker.TIMEOUT,
        )
        await self.shows(names.keeper_id(id), "restored")
        return ["hire a", "dismiss a"]

    async def spans(self, id):
        return await asyncio.to_thread(self.collector.one_span_for_each, await self.operator.events(id))


@pytest.fixture
def morgue(client, shared_server, shared_env, tmp_path):
    with otlp_collector.over_http() as collector:
        yield Morgue(client, shared_server["address"], shared_env, tmp_path, collector)


POINTS = {
    "saga": ["after takeback.begin", *around("hire a", "hire b", "dismiss b", "dismiss a")],
    "local": ["after hire a", "after dismiss a"],
    "started_again": ["after dismiss a", "as it continues as new", "as it begins again"],
    "kept": ["before the keeper is started", "after the keeper is started", "as the keeper begins", "after dismiss a"],
}


@pytest.mark.long
async def test_a_kill_at_any_point_loses_and_repeats_nothing_and_each_event_has_one_span_in_the_runs_own_trace(morgue):
    cases = {morgue.id(story, point): (story, point) for story, points in POINTS.items() for point in points}
    with morgue.killing([(id, point) for id, (_, point) in cases.items()], linger=1):
        expected = await asyncio.gather(*(getattr(morgue, story)(id) for id, (story, _) in cases.items()))
        stories, traces = {}, set()
        exported = await asyncio.gather(*map(morgue.spans, cases))
        for (id, (story, point)), changes, spans in zip(cases.items(), expected, exported, strict=True):
            assert morgue.ledger.changes(id) == changes, (story, point)
            traces |= {span.trace_id for span in spans.values()}
            kinds = sorted(otlp_collector.attributes(span)["takeback.event.kind"] for span in spans.values())
            if "late" in kinds:  # On a busy machine an attempt can outlive its timeout, and is then compensated again.
                continue
            # The world ignores a repeat under one key, so this is what shows that only Temporal's retries made any.
            # A local activity has no history of its attempts, and starts them again with its workflow task.
            attempts = Counter(morgue.ledger.calls(id))
            assert story == "local" or set(attempts.values()) == {1}, (story, point, attempts)
            # A run in which an attempt has timed out stays open, in case that still lands.
            told = [kind for kind in kinds if kind != "close"]
            assert stories.setdefault(story, told) == told, (story, point)
        assert stories.keys() == POINTS.keys()
        assert len(traces) == len(cases)

        # A workflow id that is used again has new keys, and a new trace.
        used = next(iter(cases))
        morgue.collector.spans.clear()
        assert await morgue.saga(used) * 2 == morgue.ledger.changes(used)
        await eventually(lambda: {span.trace_id for span in morgue.collector.spans} - traces)


@pytest.mark.long
async def test_a_kill_while_the_journal_is_recorded_or_claimed_loses_and_repeats_nothing(morgue):
    cases = [(morgue.id(point), point) for point in around(names.RECORD_ACTIVITY, names.CLAIM_ACTIVITY)]
    with morgue.killing(cases, linger=0):
        for id, _ in cases:  # In turn, since a run whose step has timed out starts its keeper at once.
            assert await morgue.kept(id, "PatientHiring") == morgue.ledger.changes(id)
            assert [call for call, _, _ in morgue.ledger.calls(id)].count("hire a") == 1


async def test_a_step_that_is_not_safe_is_never_run_again_and_its_outcome_is_unknown(morgue):
    cases = {
        morgue.id(name, point): (name, *point.split(" ", 1))
        for name in ("Hiring", "HiringSaga")
        for point in around("poach b", "announce b")
    }
    cases[morgue.id("local")] = ("Hiring", "after", "announce b")
    with morgue.killing([(id, f"{moment} {call}") for id, (_, moment, call) in cases.items()], linger=math.inf):
        runs = [
            await morgue.begin(id, name, f"local {call}" if id.endswith("local") else call, "hire c")
            for id, (name, _, call) in cases.items()
        ]
        await eventually(lambda: morgue.ledger.sql("SELECT * FROM deaths"))
        for run, (name, moment, call) in zip(runs, cases.values(), strict=True):
            changes = [call] if moment == "after" else []
            if name == "Hiring":
                status = await run.held()
                assert (status["failure"]["retry"], (await run.refusal("retry")).code) == ("unsafe", "unsafe")
                assert (await run.handle.describe()).status == WorkflowExecutionStatus.RUNNING
            else:
                await run.failure()
                status = await run.when(lambda status: status["needsPerson"])
                changes += ["dismiss b"] if changes == ["poach b"] else []
            [action] = status["actions"]
            assert (action["outcome"], action["status"]) == ("unknown", "done" if name == "Hiring" else "stuck")
            assert [each for each, _, _ in morgue.ledger.calls(run.id) if each != "dismiss b"] == [call]
            assert morgue.ledger.changes(run.id) == changes
            await morgue.spans(run.id)
