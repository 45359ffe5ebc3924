"""What becomes of a run that has ended, and that nobody asks for: its held mail, and what it has stored."""

# ruff: noqa: F811

import asyncio
import json
import time

import pytest

from support.harness.plugin_worker import eventually
from support.harness.two_workers import two_workers  # noqa: F401
from support.servers.smtp import make_smtp_server, smtp_server  # noqa: F401
from support.workflows.journaling_activities import ACTIVITIES, JournalingSteps
from support.workflows.short_lived import BriefStep
from support.workflows.trips import Chat
from takeback import RecoveryPlugin
from takeback.activities.finished_runs import describe, ending_of, is_open
from takeback.activities.namespace_facts import NamespaceReader
from takeback.contract import names
from takeback.effects.revert import stored_steps
from takeback.effects.revert.step_places import RUNS
from takeback.store.home import Home
from takeback.store.shared.step_store import open_store
from takeback.worker import expired_runs
from takeback.worker.expired_runs import ExpiredRuns
from takeback.workflows import held_watch


@pytest.fixture
async def pair(two_workers, smtp_server, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(smtp_server.table())
    return await two_workers("support.workflows.short_lived", start="a", policy=policy, store=tmp_path / "store")


async def open_workflows(pair):
    return [each.id async for each in pair.client.list_workflows(f"TaskQueue = '{pair.queue}'") if is_open(each)]


async def has_queued_its_mail(run):
    pending = (await run.handle.describe()).raw_description.pending_activities
    return any(each.heartbeat_details.payloads for each in pending)


async def test_the_mail_of_a_terminated_workflow_is_named_and_sent_with_no_request(pair, smtp_server):
    run = await pair.begin("Letter", "Overdue", 1, "linger")
    await eventually(lambda: has_queued_its_mail(run))
    pair.a.stop()
    await run.handle.terminate()
    await pair.move_to(pair.b)
    await eventually(lambda: smtp_server.subjects)
    assert "It holds back a1" in pair.b.log() and "ann@b.test" in pair.b.log()
    await eventually(lambda: pair.operator.runs(f"WorkflowId = '{run.id}'", needs_person=True))
    await run.do("close")
    assert smtp_server.subjects == ["Overdue"]


async def test_nothing_stays_open_once_the_mail_has_left_and_gc_expires_what_was_stored(pair, smtp_server, tmp_path):
    store = open_store(tmp_path / "store")
    brief = await pair.begin("BriefLetter", "Brief", 1, "end")
    await brief.result()
    lasting = await pair.begin("Letter", "Lasting", 1, "end")
    await lasting.result()
    await eventually(lambda: len(smtp_server.subjects) == 2)

    async def all_have_ended():
        keepers = [await describe(pair.client, names.keeper_id(run.id)) for run in (brief, lasting)]
        return not any(map(is_open, keepers)) and not await open_workflows(pair)

    await eventually(all_have_ended)
    pair.a.stop()

    def collect(*options):
        return asyncio.to_thread(pair.cli.json, "gc", "--store", store.address, *options)

    async def would_expire():
        return (await collect("--dry-run"))["expired"]

    assert await eventually(would_expire) == [brief.id] and len(stored_steps.runs_in(store)) == 2
    assert (await collect())["expired"] == [brief.id]
    assert [run.workflow_id for run in stored_steps.runs_in(store)] == [lasting.id]
    assert len({name.split("/")[2] for name in store.names_under("plugin/steps/")}) == 1

    await pair.move_to(pair.b)
    assert (await brief.status())["closed"]
    status = await lasting.status()
    assert (status["closed"], status["onClose"]["heldCount"], len(smtp_server.subjects)) == (False, 0, 2)


@pytest.fixture
def journaling(unstarted_worker, project, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(project.home))
    activities = [each for each in ACTIVITIES if asyncio.iscoroutinefunction(each)]
    options = {"workflows": [JournalingSteps], "activities": activities, "max_cached_workflows": 20}
    return lambda plugin=True, **other: unstarted_worker.worker(plugin, **{**options, **other})


async def test_a_mail_whose_terminated_workflow_no_longer_replays_is_named_to_a_person(
    journaling, unstarted_worker, project, monkeypatch
):
    monkeypatch.setattr(held_watch, "_LONGEST_SLEEP", 0.3)
    async with journaling():
        run = await unstarted_worker.begin("JournalingSteps", str(project.path), ["plain: hold a", "wait: "])
        await run.when(lambda status: status["actions"] and status["actions"][0]["outcome"] == "ok")
    await run.handle.terminate()
    told = []
    async with journaling(RecoveryPlugin(notify=told.append), workflows=[Chat]):
        await eventually(lambda: told)
        assert run.id in told[0]["failure"]["message"] and "holds a" in told[0]["failure"]["message"]
        assert await eventually(
            lambda: unstarted_worker.operator.runs(f"WorkflowId = '{told[0]['runId']}'", needs_person=True)
        )
        await unstarted_worker.run(told[0]["runId"]).do("close")


async def test_gc_closes_the_steps_in_the_home_of_only_the_run_whose_window_has_ended(
    journaling, unstarted_worker, project
):
    client = unstarted_worker.client
    async with journaling():
        lasting = await unstarted_worker.begin("JournalingSteps", str(project.path), ["plain: mark lasting"])
        await lasting.result()
    older = names.name_of_execution(lasting.id, (await lasting.handle.describe()).run_id)
    await eventually(lambda: unstarted_worker.operator.runs(f"WorkflowId = '{lasting.id}'"))
    async with journaling(workflows=[BriefStep]):
        args = [str(project.path), "mark brief"]
        await client.execute_workflow("BriefStep", args=args, id=lasting.id, task_queue=unstarted_worker.queue)
        assert await ending_of(await lasting.handle.describe())

        async def is_expired():
            await ExpiredRuns(client).sweep_home(Home(project.home))
            return (project / "brief.forgotten").exists()

        await eventually(is_expired)
        assert (await unstarted_worker.run(older).do("rollback"))["reverted"] == ["a1"]
    assert sorted(path.name for path in project.path.iterdir()) == ["brief", "brief.forgotten", "log"]


async def test_a_worker_expires_a_run_that_temporal_does_not_know_only_on_its_own_server(
    unstarted_worker, tmp_path, monkeypatch
):
    client, store = unstarted_worker.client, open_store(tmp_path / "store")
    here = (await NamespaceReader(client).facts()).id
    for name, namespace_id, days in (("gone", here, 31), ("recent", here, 29), ("elsewhere", "other", 31)):
        owner = {"namespace": client.namespace, "namespace_id": namespace_id, "workflow_id": name}
        store.put(RUNS + name, json.dumps({**owner, "since": time.time() - days * 86400}).encode())
    monkeypatch.setattr(expired_runs, "FIRST_SWEEP_AFTER", 0.05)
    async with unstarted_worker.worker(RecoveryPlugin(store=store.address)):
        await eventually(lambda: len(stored_steps.runs_in(store)) < 3)
    await ExpiredRuns(client).sweep_store(store)
    assert [run.workflow_id for run in stored_steps.runs_in(store)] == ["elsewhere", "recent"]


async def test_a_revert_promises_no_repeat_for_a_sent_mail_and_a_dry_run_sees_a_lost_step(pair, smtp_server, tmp_path):
    async def rollback(run, *options, expect):
        arguments = ("rollback", "--run", run.id, *options)
        return (await asyncio.to_thread(pair.cli.takeback, *arguments, expect=expect)).stdout

    sent = await pair.begin("Letter", "Sent", 1, "wait")
    await eventually(lambda: smtp_server.subjects)
    said = await rollback(sent, "--yes", expect=3)
    assert "Nothing can call it back" in said and "tries again" not in said

    held = await pair.begin("Letter", "Held", 3600, "wait")
    await held.when(lambda status: status["actions"] and status["actions"][0]["outcome"] == "ok")
    (tmp_path / "store").rename(tmp_path / "moved")
    assert "There is no folder" in await rollback(held, "--dry-run", expect=0)
    (tmp_path / "store").mkdir()
    assert "not all of it is there" in await rollback(held, "--dry-run", expect=3)
    assert "The same command tries again" in await rollback(held, "--yes", expect=3)
