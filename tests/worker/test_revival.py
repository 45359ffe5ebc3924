"""A run's undo survives Temporal's own cancel, terminate and delete, and the loss of its database."""

import asyncio
import errno
import os

import pytest
from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError
from temporalio.worker import Interceptor, Replayer, Worker

from support.harness.plugin_worker import eventually
from support.harness.project import is_running, until
from support.in_process.agent_run import AgentRun
from support.in_process.gc_runs import set_store
from support.in_process.pure_run import PureRun
from takeback.contract import names
from takeback.contract.model.agent_state import later
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Batch, Began, Ended
from takeback.contract.rules import revival
from takeback.contract.run import Run
from takeback.store.runs import saved_state
from takeback.worker.revival import describe
from takeback.worker.workers import sandbox
from takeback.workflows.run import RunWorkflow

TASK_COMPLETED = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
NO_UPDATES = ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE


def revive(driver):
    """As a new workflow does, from nothing but the saved text."""
    text = revival.SavedRun.of(driver.state, driver.order).model_dump_json(by_alias=True)
    saved = revival.SavedRun.model_validate_json(text)
    revival.revive(saved.state, driver.now())
    driver.run = Run(saved.state)
    driver.order = saved.order


async def delete(client, run_id):
    """Returns once that execution has gone. Another may have taken its place by then."""
    doomed = (await describe(client, run_id)).run_id
    execution = WorkflowExecution(workflow_id=run_id, run_id=doomed)
    request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=execution)
    await client.workflow_service.delete_workflow_execution(request)
    with pytest.raises(RPCError, match="not found"):
        while await client.get_workflow_handle(run_id, run_id=doomed).describe():
            await asyncio.sleep(0.05)


def lose_database(project):
    project.takeback("down")
    for part in project.home.glob("services/temporal.db*"):
        part.unlink()


def test_a_revert_goes_on_with_the_same_orders_wherever_it_is_cut_off():
    def orders_of_a_rollback(is_cut_off):
        run = PureRun().launched()
        for _ in range(3):
            run.act()
        run.send("rollback")
        while run.order:
            if is_cut_off:
                revive(run)
            run.answer()
        assert set(run.statuses().values()) == {"reverted"}
        return [order.wire() for order in run.orders]

    assert orders_of_a_rollback(is_cut_off=True) == orders_of_a_rollback(is_cut_off=False)


@pytest.mark.parametrize("crashes", ["before", "after"])
def test_a_revived_agent_is_started_again_only_by_a_person(crashes):
    agent = AgentRun(on_failure="escalate")
    if crashes == "before":
        agent.meets("crash")
    revive(agent)
    if crashes == "after":
        agent.meets("crash")
    agent.sleeps()
    assert (agent.state.launch, agent.status["needsPerson"]) == (1, True)
    assert "terminated or lost" in agent.status["failure"]["message"]

    assert agent.ask("retry") == "ok"
    agent.meets("crash").sleeps()
    assert agent.state.launch == 3


def test_a_mail_that_fell_due_meanwhile_can_still_be_undone():
    run = PureRun().launched()
    run.report(Began(id="a1", label="Mail", kind="mail"))
    run.report(Ended(id="a1", outcome="ok", effect=EffectRef(ref="log:0:a1", due=later(run.now(), -600))))
    assert run.run.next_delivery[0] < run.clock
    revive(run)
    assert run.run.next_delivery[0] > run.clock


def test_a_closed_runs_copy_keeps_no_message():
    agent = AgentRun().prompt()
    agent.ask("message", text="x" * 3000 + " the combination is 12-34")
    agent.ask("cancel")
    assert "12-34" in revival.SavedRun.of(agent.state, None).model_dump_json()
    agent.ask("close")
    assert "12-34" not in revival.SavedRun.of(agent.state, None).model_dump_json()


def test_a_copy_that_cannot_be_kept_up_to_date_is_not_used(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    saved_state.replace(tmp_path, b'{"state": {"version": 2}}')
    saved_state.create(tmp_path, {"state": {"version": 1}})
    assert saved_state.read(tmp_path) == {"state": {"version": 2}}
    monkeypatch.setattr(os, "write", full_disk)
    saved_state.replace(tmp_path, b'{"state": {"version": 3}}')
    monkeypatch.undo()
    assert saved_state.read(tmp_path) is None


async def test_a_hundred_batches_with_held_mail_are_saved_once(client):
    held = []

    class Counting(Interceptor):
        def workflow_interceptor_class(self, input):
            input.unsafe_extern_functions[names.STATE_SINK] = lambda saved: held.append(len(saved.state.outbox))

    def batch(number):
        effect = EffectRef(ref=f"log:{number}:a{number}", due="2999-01-01T00:00:00+00:00")
        entries = [
            Began(id=f"a{number}", label="Mail", kind="mail"),
            Ended(id=f"a{number}", outcome="ok", effect=effect),
        ]
        return Batch(number=number, end=number, entries=entries).wire()

    @activity.defn(name=names.READ_ACTIVITY)
    async def read(request: dict) -> dict:
        return {"batches": [batch(number) for number in range(1, 101)]}

    id = os.urandom(16).hex()
    options = {"workflows": [RunWorkflow], "activities": [read], "interceptors": [Counting()]}
    async with Worker(client, task_queue=id, workflow_runner=sandbox(), **options):
        start = {"setup": {"runId": id, "key": id, "label": "mail", "attached": True}}
        run = await client.start_workflow(names.RUN_WORKFLOW, start, id=id, task_queue=id)
        await eventually(lambda: 100 in held)
        await run.terminate()
    assert set(held) == {0, 100}


async def test_temporals_own_cancel_stops_the_command_each_time_and_keeps_the_undo(project, client):
    run_id = project.start("echo x > made; echo $$ > ../pid; sleep 1000", "--retry-safe")
    first_history = client.get_workflow_handle(run_id, run_id=(await describe(client, run_id)).run_id)
    for is_last in (False, True):
        pid = int(project.wait_for("../pid"))
        project.beside("pid").unlink()
        await client.get_workflow_handle(run_id).cancel()
        # While it retries, the first failure is still there.
        status = project.status_when(lambda status: status["state"] == "escalated" and not status["pending"])
        assert status["failure"]["cancelled"]
        assert (is_running(pid), (project / "made").exists(), status["closed"]) == (False, True, False)
        if not is_last:
            await client.get_workflow_handle(run_id).signal("recovery.retry")
    project.takeback("rollback", "--yes")
    assert os.listdir(project) == []
    await Replayer(workflows=[RunWorkflow], workflow_runner=sandbox()).replay_workflow(
        await first_history.fetch_history()
    )


async def test_a_terminated_or_deleted_run_remembers_its_reverts_and_starts_nothing(project, client):
    os.mkfifo(pipe := project.beside("pipe"))
    run_id = project.start(f"echo once >> ../starts; echo x > made; cat {pipe}; exit 1", "--retry-safe")
    project.wait_for("made")
    await client.get_workflow_handle(run_id).terminate()
    pipe.write_text("go on\n")
    stored = project.home / "store" / "runs"
    until(lambda: any(b'"exited"' in log.read_bytes() for log in stored.glob("*/log") if is_of(log, run_id)))

    status = project.status()
    assert (status["closed"], status["state"], status["agent"]["exitCode"]) == (False, "escalated", 1)
    assert revival.NOTICE in status["notices"]

    def listed(*flags):
        return [run for run in project.json("ls", *flags) if run["runId"] == run_id]

    until(lambda: (rows := listed("--needs-person")) and rows == listed(), pause=0.15)
    project.takeback("rollback", "--yes")
    assert os.listdir(project) == []
    until(lambda: run_id not in [run["runId"] for run in project.json("ls", "--needs-person")])

    await delete(client, run_id)
    assert project.json("run", "--detach", "--id", run_id, "--", "true", expect=125)["code"] == "run_exists"
    assert [action["status"] for action in project.status()["actions"]] == ["reverted"]
    until(lambda: [run["runId"] for run in project.json("ls")].count(run_id) == 1, pause=0.15)
    project.takeback("redo", "--yes")
    assert ((project / "made").read_text(), project.beside("starts").read_text()) == ("x\n", "once\n")


async def reset_to_the_start(client, run_id, forgets_requests):
    last = client.get_workflow_handle(run_id, run_id=(await describe(client, run_id)).run_id)
    tasks = (event for event in (await last.fetch_history()).events if event.event_type == TASK_COMPLETED)
    request = ResetWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=run_id, run_id=last.run_id),
        workflow_task_finish_event_id=next(tasks).event_id,
        request_id=last.run_id,
        reset_reapply_exclude_types=[NO_UPDATES] * forgets_requests,
    )
    await client.workflow_service.reset_workflow_execution(request)


async def test_temporals_reset_neither_forgets_a_revert_nor_repeats_one(project, client):
    project.run("touch one; takeback checkpoint; touch two; takeback checkpoint; touch three")
    run_id = project.status()["runId"]
    for forgets_requests, left in ((True, ["one", "two"]), (False, ["one"])):
        project.takeback("undo", "--yes")
        await reset_to_the_start(client, run_id, forgets_requests)
        statuses = [action["status"] for action in project.status()["actions"]]
        assert (statuses.count("done"), sorted(os.listdir(project))) == (len(left), left)
    until(lambda: [run["runId"] for run in project.json("ls")].count(run_id) == 1, pause=0.15)


async def test_temporals_cancel_in_a_revert_leaves_the_run_open(project, client):
    os.mkfifo(pipe := project.beside("pipe"))
    project.python(
        f"""
        from takeback.effects import commands
        commands.run(["true"], undo=["sh", "-c", "echo x > ../undoing; cat {pipe}"])
        open("made", "w").close()
        """
    )
    run_id = project.status()["runId"]
    with project.spawn("undo", "--kind", "command", "--yes") as undo:
        project.wait_for("../undoing")
        await client.get_workflow_handle(run_id).cancel()
        pipe.write_text("go on\n")
        assert undo.wait() == 0, undo.stderr.read()
    project.takeback("rollback", "--yes")
    assert os.listdir(project) == []


def is_of(log, run_id):
    return f'"run_id": "{run_id}"' in log.with_name("spec.json").read_text()


@pytest.mark.long
@pytest.mark.parametrize("how", ["terminated", "deleted", "terminated, with no saved state"])
async def test_a_rollback_that_is_cut_off_goes_on_and_does_nothing_twice(project, client, how):
    os.mkfifo(pipe := project.beside("pipe"))
    project.python(
        f"""
        from takeback.effects import commands
        for name, wait in (("a", ""), ("b", "cat {pipe}"), ("c", "")):
            commands.run(["true"], undo=["sh", "-c", f"echo {{name}} >> ../undone; {{wait}}"])
        """
    )
    run_id = project.status()["runId"]
    with project.spawn("rollback", "--yes") as rollback:
        until(lambda: project.beside("undone").exists() and "b" in project.beside("undone").read_text())
        if "no saved state" in how:
            [log] = [log for log in project.home.glob("store/runs/*/log") if is_of(log, run_id)]
            saved_state.discard(log.parent)
        await (delete(client, run_id) if how == "deleted" else client.get_workflow_handle(run_id).terminate())
        assert project.status()["state"] == "restoring"
        pipe.write_text("go on\n")
        assert rollback.wait() == 0, rollback.stderr.read()
    assert project.beside("undone").read_text().split() == ["c", "b", "a"]
    assert not project.status()["anythingInEffect"]


@pytest.mark.long
def test_runs_outlive_the_servers_database_and_gc_keeps_the_open_ones(lone_project):
    project = lone_project
    project.takeback("checkpoint", "mine")
    for name in ("one", "two"):
        (project / name).write_text(name)
        project.takeback("checkpoint", name)
    project.takeback("undo", "--yes")
    run_id = project.status()["runId"]
    set_store(project, 'retention = "1ms"\nmax_size = "1 kB"')
    lose_database(project)

    assert project.json("gc")["dropped"] == []
    assert [(run["runId"], run["closed"]) for run in project.json("ls")] == [(run_id, False)]
    project.takeback("redo", "--yes", "--run", run_id)
    assert sorted(os.listdir(project)) == ["one", "two"]
    project.takeback("rollback", "--to", "one", "--yes")
    project.takeback("close")

    lose_database(project)
    assert project.refusal("rollback", "--to", "start", "--yes") == "closed"
    assert (project.status()["closed"], os.listdir(project)) == (True, ["one"])


@pytest.mark.long
async def test_a_worker_revives_a_run_unasked_so_that_it_closes_with_its_window(lone_project):
    project = lone_project
    project.beside("policy.toml").write_text('[recovery]\nundo_window = "1s"\n')
    project.run(
        "echo x > made; exit 1", "--policy", project.beside("policy.toml"), expect=1, env={"TOKEN": "hush-hush"}
    )
    run_id = project.status()["runId"]
    client = await Client.connect(project.json("up")["address"])
    await client.get_workflow_handle(run_id).terminate()
    project.takeback("down")

    client = await Client.connect(project.json("up")["address"])
    while (await describe(client, run_id)).status != WorkflowExecutionStatus.RUNNING:
        await asyncio.sleep(0.05)
    await client.get_workflow_handle(run_id).signal("recovery.rollback")
    [folder] = (project.home / "store" / "runs").iterdir()
    await eventually((folder / "closed").exists)
    assert os.listdir(project) == [] and "hush-hush" not in (folder / "spec.json").read_text()
