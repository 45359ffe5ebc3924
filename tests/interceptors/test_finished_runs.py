"""A finished run leaves no workflow open, and its first request starts its keeper."""

import asyncio
import os
import re
import shlex
import subprocess
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode

from support.harness.plugin_worker import PluginWorker, eventually, replay
from support.system import build_tools
from support.workflows.short_lived import FailingAttempt
from support.workflows.trips import Chat
from takeback.activities import workflow_lookup
from takeback.activities.finished_runs import awaits_keeper, describe, ending_of, is_open
from takeback.contract import names

MANUAL = Path(__file__).parents[2] / "docs" / "finished-runs.md"


@pytest.fixture
async def served(unstarted_worker):
    async with unstarted_worker.worker(max_cached_workflows=100):
        yield unstarted_worker


@pytest.fixture
def signal_with_start(unstarted_worker, temporal_cli, shared_server, tmp_path):
    """Runs the manual's own command."""
    [(look_up, command)] = re.findall(r"(?s)```sh\n(queue=.*?\n)(temporal .*?)```", MANUAL.read_text())
    program = f'temporal() {{ {shlex.join([str(temporal_cli), "--address", shared_server["address"]])} "$@"; }}\n'

    async def send(run_id, queue=unstarted_worker.queue):
        """With no queue, it is looked up as the manual says."""
        argv = ["sh", "-ec", program + (command if queue else look_up + command).replace("RUN", run_id)]
        path = os.pathsep.join([os.environ["PATH"], build_tools.folder_of("jq")])
        env = {"PATH": path, "HOME": str(tmp_path), "queue": queue or ""}
        await asyncio.to_thread(subprocess.run, argv, env=env, check=True, capture_output=True)
        return unstarted_worker.client.get_workflow_handle(names.keeper_id(run_id))

    return send


async def finished(plugin_worker, *plan, name="Trip", **options):
    run = await plugin_worker.start(name, *plan, **options)
    await run.result()
    return run


async def listed(plugin_worker, id, expected):
    async def rows():
        found = await plugin_worker.operator.runs(f"WorkflowId STARTS_WITH '{id}'")
        return [(each["runId"], each["state"], each["closed"]) for each in found] == expected

    await eventually(rows)


@pytest.mark.parametrize("cached", [100, 0])
async def test_a_finished_run_has_no_workflow_and_is_rolled_back_with_its_code_gone(unstarted_worker, cached):
    served = unstarted_worker
    async with served.worker(max_cached_workflows=cached):
        run = await finished(served, "book a", "book b")
        await listed(served, run.id, [(run.id, "acted", False)])
        assert await describe(served.client, names.keeper_id(run.id)) is None
    async with served.worker(workflows=[Chat], max_cached_workflows=cached):
        status = await run.status()
        assert (status["workflowId"], status["closed"]) == (names.keeper_id(run.id), False)
        assert status["undoUntil"] == (await ending_of(await run.handle.describe()))["undoUntil"]
        assert (await run.do("rollback"))["reverted"] == ["a2", "a1"]
    assert [call.result.hotel for call in served.world.calls] == ["b", "a"]
    await listed(served, run.id, [(run.id, "restored", False)])
    for id in (run.id, names.keeper_id(run.id)):
        await replay(await served.client.get_workflow_handle(id).fetch_history())


async def test_the_manuals_signal_with_start_rolls_back_once(served, signal_with_start):
    run = await finished(served, "book a")
    await signal_with_start(run.id, queue=None)
    await served.called("release a")
    await run.do("close")
    await served.client.get_workflow_handle(names.keeper_id(run.id)).result()
    with pytest.raises(WorkflowFailureError) as failed:
        await (await signal_with_start(run.id)).result()
    status = await run.status()
    assert (status["state"], status["closed"], "is closed" in failed.value.cause.message) == ("restored", True, True)
    assert served.world.log == ["book a", "release a"]


async def test_a_keeper_that_claims_the_journal_in_the_middle_of_a_lookup_is_found(served, monkeypatch):
    run = await finished(served, "book a")

    async def after_another_request(client, ended):
        monkeypatch.undo()
        await run.status()
        return await awaits_keeper(client, ended)

    monkeypatch.setattr(workflow_lookup, "awaits_keeper", after_another_request)
    assert not (await run.status())["closed"]


@pytest.mark.parametrize("is_terminated", [False, True])
async def test_a_signal_with_start_reaches_a_workflow_that_has_not_finished(served, signal_with_start, is_terminated):
    run = await served.start("Trip", "book a", "wait never")
    await run.when(lambda status: status["actionCount"] and not status["inFlight"])
    if is_terminated:
        await run.handle.terminate()
    await signal_with_start(run.id)
    status = await run.when(lambda status: status["state"] == "restored")
    assert (status["workflowEnded"], served.world.log) == (is_terminated, ["book a", "release a"])


async def test_a_request_after_the_undo_window_undoes_nothing(served, signal_with_start):
    run = await finished(served, "book a", name="Impatient")
    deadline = datetime.fromisoformat((await ending_of(await run.handle.describe()))["undoUntil"])
    await eventually(lambda: datetime.now(UTC) > deadline)
    await listed(served, run.id, [(run.id, "acted", True)])
    await (await signal_with_start(run.id)).result()
    assert ([each["code"] for each in (await run.status())["refusals"]], served.world.booked) == (["closed"], ["a"])


async def test_each_run_of_a_reused_id_is_reached_and_has_one_keeper_ever(served, signal_with_start):
    closed = await finished(served, "book closed")
    id, names_of = closed.id, {}

    async def note(what):
        names_of[what] = names.name_of_execution(id, (await closed.handle.describe()).run_id)

    await note("closed")
    await closed.do("rollback")
    await closed.do("close")
    for what in ("unasked", "asked", "newest"):
        run = await finished(served, f"book {what}", id=id)
        await note(what)
        if what == "asked":
            await run.status()
    await signal_with_start(id)
    await served.called("release newest")

    async def names_listed():
        found = [each["runId"] for each in await served.operator.runs(f"WorkflowId STARTS_WITH '{id}'")]
        return len(found) == len(set(found)) == 4 and found[0] == id and found

    assert (await eventually(names_listed))[2:] == [names_of["unasked"], names_of["closed"]]
    assert (await served.run(names_of["closed"]).refusal("rollback")).code == "closed"
    for what in ("unasked", "asked"):
        await served.run(names_of[what]).do("rollback")
    released = [line.removeprefix("release ") for line in served.world.log if line.startswith("release")]
    assert released == ["closed", "newest", "unasked", "asked"]


async def two_runs_of_one_id(served, old):
    """Returns the name of the old run, and the new one, which is open."""
    name = names.name_of_execution(old.id, (await old.handle.describe()).run_id)
    new = await served.start("Trip", "book new", "wait never", id=old.id)
    await new.when(lambda status: status["actionCount"] and not status["inFlight"])
    return name, new


@pytest.mark.parametrize("is_terminated", [False, True])
async def test_an_old_runs_open_keeper_passes_a_signal_on_to_the_newest(served, signal_with_start, is_terminated):
    old = await finished(served, "book old")
    await old.status()
    name, new = await two_runs_of_one_id(served, old)
    if is_terminated:
        await new.handle.terminate()
    assert await served.operator.events(names.keeper_id(new.id)) == await served.operator.events(new.id)
    await signal_with_start(new.id)
    await new.when(lambda status: status["state"] == "restored")
    assert served.world.booked == ["old"]
    assert (await served.run(name).do("rollback"))["reverted"] == ["a1"]


@pytest.mark.parametrize("way", ["its own name", "the id in its status", "an update"])
async def test_only_a_request_that_names_the_old_run_reaches_it(served, signal_with_start, way):
    old = await finished(served, "book old")
    await old.status()
    name, new = await two_runs_of_one_id(served, old)
    if way == "an update":
        reply = await served.client.get_workflow_handle(names.keeper_id(old.id)).execute_update("recovery.rollback")
        assert (reply["accepted"], served.world.log) == (False, ["book old", "book new"])
        return
    if way == "its own name":
        await signal_with_start(name.removeprefix(names.KEEPER_PREFIX))
    else:
        shown = (await served.run(name).status())["workflowId"]
        await served.client.get_workflow_handle(shown).signal("recovery.rollback")
    await served.called("release old")
    assert (await new.status())["state"] == "acted"


async def test_a_signal_that_has_waited_since_before_the_newer_run_is_the_old_runs(unstarted_worker, signal_with_start):
    served = unstarted_worker
    async with served.worker():
        old = await finished(served, "book old")
        await old.status()
    await signal_with_start(old.id)
    await served.start("Trip", "wait never", id=old.id)
    async with served.worker():
        await served.called("release old")


async def mistype(served, run, queue):
    id = names.keeper_id(run.id)
    return await served.client.start_workflow(
        names.KEEPER_WORKFLOW, id=id, task_queue=queue, start_signal="recovery.undo"
    )


@pytest.mark.parametrize("has_finished", [True, False])
async def test_a_keeper_on_a_queue_with_no_worker_is_cleared_and_sets_nothing_off(served, has_finished):
    run = await served.start("Trip", "book a", "book b", *["wait end"] * (not has_finished))
    if has_finished:
        await run.result()
    stray = await mistype(served, run, "typo")
    if not has_finished:
        await run.handle.signal("go", "end")
        await run.result()
    status = await served.run(stray.id).status()
    assert (status["workflowId"], status["state"], served.world.booked) == (stray.id, "acted", ["a", "b"])
    await served.client.get_workflow_handle(stray.id).signal("recovery.rollback")
    await served.called("release a")


async def test_a_keeper_on_another_workers_queue_leaves_the_run_to_one_on_its_own(served):
    run, other = await finished(served, "book a"), PluginWorker(served.client)
    async with other.worker(max_cached_workflows=10):
        stray = await mistype(served, run, other.queue)
        await eventually(lambda: "release a" in served.world.log + other.world.log)
        assert other.world.log == []
        await stray.result()
    assert (await run.when(lambda status: not status["pending"]))["actions"][0]["status"] == "reverted"


async def test_a_keeper_that_may_not_be_cleared_does_not_block_the_run(served, monkeypatch):
    async def refuse(*_, **__):
        raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

    run = await finished(served, "book a")
    stray = await mistype(served, run, "typo")
    monkeypatch.setattr(served.client.workflow_service, "terminate_workflow_execution", refuse)
    assert (await served.run(stray.id).status())["workflowId"] != stray.id
    assert (await run.do("rollback"))["reverted"] == ["a1"]


async def test_a_keeper_starts_at_once_if_the_history_would_go_before_the_undo_window_ends(client):
    request = RegisterNamespaceRequest(namespace=uuid.uuid4().hex)
    request.workflow_execution_retention_period.FromSeconds(86400)
    await client.workflow_service.register_namespace(request)
    served = PluginWorker(Client(client.service_client, namespace=request.namespace))

    async def is_known():
        with suppress(RPCError):
            return await served.client.count_workflows("")

    await eventually(is_known)
    async with served.worker(max_cached_workflows=100):
        long, short = await finished(served, "book a"), await finished(served, "book b", name="Impatient")
    keepers = [await describe(served.client, names.keeper_id(run.id)) for run in (long, short)]
    assert (is_open(keepers[0]), keepers[1]) == (True, None)


async def test_a_keeper_starts_at_once_if_the_retention_may_not_be_read(served, monkeypatch):
    async def refuse(*_, **__):
        raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

    monkeypatch.setattr(served.client.workflow_service, "describe_namespace", refuse)
    run = await finished(served, "book a")
    assert is_open(await describe(served.client, names.keeper_id(run.id)))


async def test_a_keepers_id_means_the_attempt_before_one_that_is_open(unstarted_worker):
    served = unstarted_worker

    async def is_between_attempts():
        newest = await run.handle.describe()
        return newest.run_id != newest.raw_info.first_run_id

    async with served.worker(workflows=[FailingAttempt], max_cached_workflows=10):
        run = await served.begin("FailingAttempt", "a", retry_policy=RetryPolicy(timedelta(hours=1)))
        await eventually(is_between_attempts)
        assert await describe(served.client, names.keeper_id(run.id)) is None
        assert (await served.run(names.keeper_id(run.id)).do("rollback"))["reverted"] == ["a1"]
    await run.handle.terminate()
