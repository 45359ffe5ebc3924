"""What `takeback workspace` refuses, at first and again as it registers, and how its races end."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from support.checks.trees import tree, write
from support.harness.played_conversation import stored
from support.harness.plugin_worker import eventually
from support.harness.project import Project, until
from support.system.store_damage import damage
from takeback import TakebackError
from takeback.contract.policy.settings import StoreSettings
from takeback.control.client.local import LocalOperator
from takeback.control.workspace import open
from takeback.effects.rebuild.final_state import _newest_first, final_state_of
from takeback.effects.rebuild.writer import aside_for
from takeback.effects.tracking.state_records import state_records_of
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.maintenance.gc import GarbageCollection
from takeback.store.runs import cleanup_lock, saved_state
from takeback.worker.embedded.services import Services


def operator_of(client, home):
    return LocalOperator(client, Services(Home(home), {}, print))


@pytest.fixture
def failed(tmp_path, shared_env, client):
    """A failed run, whose workspace has a parent folder to itself."""
    project = Project(tmp_path / "parent" / "project", shared_env)
    write(project, {"file": "old", "sub/other": "old"})
    project.run(f"echo new > file; test -e {tmp_path}/stay && exec sleep 600; exit 1", "--retry-safe", expect=1)
    run, operator = stored(project), operator_of(client, project.home)
    id = run.spec.run_id

    async def refusal(asking=None):
        with pytest.raises(TakebackError) as refused:
            await (asking or open.open_workspace(operator, id))
        return refused.value

    return SimpleNamespace(
        project=project,
        run=run,
        id=id,
        left=tree(project),
        operator=operator,
        refusal=refusal,
        ask=lambda: asyncio.create_task(open.open_workspace(operator, id, "ann")),
        command=lambda *words: asyncio.to_thread(project.takeback, *words, "--run", id, cwd="/"),
    )


@pytest.fixture
def gate(monkeypatch):
    """Stops a request that has passed its first check, and rebuilt what it had to, just before it registers."""
    made, real = SimpleNamespace(asked=[], opened=threading.Event()), cleanup_lock.lock_in

    def lock_in(run, name, *how):
        made.asked.append(name)
        if name == "orders.lock":
            assert made.opened.wait(200)
        return real(run, name, *how)

    monkeypatch.setattr(cleanup_lock, "lock_in", lock_in)
    made.reached = lambda: eventually(lambda: "orders.lock" in made.asked)
    yield made
    made.opened.set()


async def delete_workflow(client, id):
    request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=WorkflowExecution(workflow_id=id))
    await client.workflow_service.delete_workflow_execution(request)
    while True:
        try:
            await client.get_workflow_handle(id).describe()
        except RPCError:
            return
        await asyncio.sleep(0.1)


async def test_concurrent_requests_share_one_workspace(failed, gate):
    shutil.rmtree(failed.project)
    requests = [failed.ask() for _ in range(33)]  # More than any default pool has threads.
    await eventually(lambda: gate.asked.count("workspace.lock") == 33)
    another_process = asyncio.create_task(failed.command("workspace"))
    gate.opened.set()
    answers = await asyncio.gather(*requests)
    assert [answer["rebuilt"] for answer in answers].count(True) == 1
    assert (
        {answer["path"] for answer in answers} == {(await another_process).stdout.strip()} == {str(failed.project.path)}
    )
    assert tree(failed.project) == failed.left and os.listdir(failed.project.path.parent) == ["project"]


@pytest.mark.parametrize(
    ("winner", "code"),
    [("cleanup", "cleanup_in_progress"), ("close", "closed"), ("deletion", "run_deleted")],
)
async def test_if_cleanup_wins_it_releases_only_what_it_made_and_says_so(failed, gate, tmp_path, winner, code):
    parent = failed.project.path.parent
    shutil.rmtree(parent)
    asking = failed.ask()
    await gate.reached()
    assert tree(aside_for(failed.run)) == failed.left and not failed.project.path.exists()
    with ExitStack() as stack:
        if winner == "cleanup":
            stack.enter_context(cleanup_lock.cleaning(failed.run))
            write(parent, {"theirs": "made meanwhile"})
        elif winner == "close":
            await failed.command("close")
            await failed.operator.wait_until_closed(failed.id)
        else:
            shutil.rmtree(failed.run.folder)
        gate.opened.set()
        refused = await failed.refusal(asking)
        assert refused.code == code and "this request had rebuilt was removed" in refused.reason
        again = await failed.refusal()
        assert again.code == code and "removed" not in again.reason
    assert set(tree(tmp_path)) == ({"", "parent", "parent/theirs"} if winner == "cleanup" else {""})
    assert failed.run.folder.exists() == (winner != "deletion")
    assert not (failed.run.folder / "workspace.json").exists()


async def test_if_cleanup_wins_a_folder_that_was_there_stays(failed, gate):
    asking = failed.ask()
    await gate.reached()
    with cleanup_lock.cleaning(failed.run):
        gate.opened.set()
        refused = await failed.refusal(asking)
    assert refused.code == "cleanup_in_progress" and "removed" not in refused.reason
    assert tree(failed.project) == failed.left
    assert open.opened(failed.run, await failed.operator.status(failed.id)) is None


async def test_cleanup_that_comes_second_leaves_the_folder_that_was_given(failed):
    shutil.rmtree(failed.project)
    await failed.ask()
    write(failed.project, {"mine": "since"})
    given = tree(failed.project)
    await failed.command("close")
    await failed.operator.wait_until_closed(failed.id)
    status = await failed.operator.status(failed.id)
    assert (open.is_offered(status), open.opened(failed.run, status)) == (False, None)
    assert tree(failed.project) == given


@pytest.mark.long
def test_gc_keeps_what_a_rebuild_needs_and_never_takes_a_folder_that_was_given(lone_project):
    project = lone_project
    write(project, {"untouched": "old", "text": "1\n2\n3\n4\n5\n6\n7\n"})
    project.run("sed -i s/1/one/ text; exit 1", "--id", "kept", expect=1)
    project.sh("sed -i s/7/seven/ text")
    project.takeback("rollback", "--yes")
    run, left = stored(project), tree(project)
    shutil.rmtree(project)

    def collect():
        return GarbageCollection(Home(project.home), StoreSettings(retention=0)).run().dropped

    assert not collect()
    project.takeback("workspace", "--run", "kept", cwd="/")
    assert tree(project) == left
    project.takeback("close")
    until(collect)
    assert tree(project) == left and not run.folder.exists()
    assert project.refusal("workspace", "--run", "kept") == "run_deleted"


async def test_a_retry_that_wins_is_seen_as_it_registers(failed, gate, tmp_path):
    asking = failed.ask()
    await gate.reached()
    (tmp_path / "stay").touch()
    await failed.command("retry", "--no-wait")
    gate.opened.set()
    assert (await failed.refusal(asking)).code == "agent_live"
    await failed.command("cancel")


@pytest.mark.long
def test_a_run_with_a_revert_under_way_is_refused_until_it_is_done(project):
    slow = "echo > ../undoing; until [ -e ../finish ]; do sleep 0.1; done"
    project.python(f"from takeback.effects import commands; commands.run(['true'], undo=['sh', '-c', {slow!r}])")
    project.takeback("rollback", "--yes", "--no-wait")
    until(project.beside("undoing").exists)
    try:
        refused = project.json("workspace", expect=1)
        assert refused["code"] == "in_progress" and "rollback" in refused["reason"]
        assert not open.is_offered(project.status())
    finally:
        project.beside("finish").touch()
    project.status_when(lambda status: not status["pending"])
    assert project.json("workspace")["path"] == str(project.path)


@pytest.mark.long
async def test_a_copy_that_a_revert_has_outdated_is_not_given(failed, gate, tmp_path):
    path, moved = failed.project.path, tmp_path / "moved"
    path.rename(moved)
    asking = failed.ask()
    await gate.reached()
    moved.rename(path)
    await failed.command("rollback", "--yes")
    shutil.rmtree(path)
    gate.opened.set()
    refused = await failed.refusal(asking)
    assert refused.code == "in_progress" and "this request had rebuilt was removed" in refused.reason
    assert os.listdir(path.parent) == []
    assert (await failed.ask())["rebuilt"] and (path / "file").read_text() == "old"


@pytest.mark.long
@pytest.mark.parametrize("lost", ["snapshot", "top folder", "revert"])
def test_a_damaged_record_is_refused_and_leaves_nothing(lone_project, lost):
    project = lone_project
    write(project, {"kept": "old"})
    project.run("echo new > made; exit 1", "--id", "spoilt", expect=1)
    project.takeback("undo", "--yes")
    run = stored(project)
    with Blobs(run.home) as blobs:
        snapshot = next(note.snapshot for note in _newest_first(run, blobs) if note.snapshot)
        refs = {
            "snapshot": bytes.fromhex(snapshot),
            "top folder": final_state_of(run, blobs).root.ref,
            "revert": bytes.fromhex(list(state_records_of(run))[-1].receipt),
        }
        contents = blobs.get(refs[lost])
    damage(project.home, contents)
    shutil.rmtree(project)
    around = sorted(os.listdir(project.path.parent))
    refused = project.json("workspace", "--run", "spoilt", cwd="/", expect=1)
    assert refused["code"] == "store_damaged" and "cannot be rebuilt" in refused["reason"]
    assert sorted(os.listdir(project.path.parent)) == around


async def test_a_folder_that_appears_meanwhile_is_never_replaced(failed, gate):
    shutil.rmtree(failed.project)
    asking = failed.ask()
    await gate.reached()
    failed.project.path.mkdir()  # A rename would replace an empty one.
    theirs = failed.project.path.stat()
    gate.opened.set()
    assert (await failed.refusal(asking)).code == "workspace_ambiguous"
    assert os.path.samestat(failed.project.path.stat(), theirs) and os.listdir(failed.project) == []
    assert os.listdir(failed.project.path.parent) == ["project"]


async def test_an_interrupted_request_leaves_nothing(failed, gate):
    shutil.rmtree(failed.project)
    asking = failed.ask()
    await gate.reached()
    asking.cancel()
    await asyncio.sleep(0)
    gate.opened.set()
    with pytest.raises(asyncio.CancelledError):
        await asking
    assert os.listdir(failed.project.path.parent) == []


KILLED = """
import os, signal, sys
from pathlib import Path
from takeback.control.workspace.rebuild import WorkspaceOpener
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun

home, key, call, after = sys.argv[1:]
real = getattr(os, call)
setattr(os, call, lambda *arguments: (after and real(*arguments), os.kill(os.getpid(), signal.SIGKILL)))
WorkspaceOpener(StoredRun(Home(Path(home)), key), None, lambda: None).open()
"""


@pytest.mark.long
async def test_a_crash_leaves_no_half_folder_and_the_next_request_finishes(failed):
    for call, after, is_there in [("lseek", "", False), ("rename", "", False), ("rename", "after", True)]:
        shutil.rmtree(failed.project)
        killed = subprocess.run([sys.executable, "-c", KILLED, failed.project.home, failed.run.key, call, after])
        assert killed.returncode == -signal.SIGKILL
        assert os.listdir(failed.project.path.parent) == [
            "project" if is_there else f".takeback-{failed.run.key}.rebuilding"
        ]
        assert (await failed.ask())["rebuilt"] != is_there
        assert tree(failed.project) == failed.left and os.listdir(failed.project.path.parent) == ["project"]
    await failed.command("rollback", "--yes")
    assert (failed.project / "file").read_text() == "old"


async def test_anything_else_at_the_path_is_ambiguous_and_untouched(failed, tmp_path):
    path, moved = failed.project.path, tmp_path / "moved"
    path.rename(moved)
    others = [
        (lambda: shutil.copytree(moved, path), lambda: shutil.rmtree(path)),
        (lambda: path.symlink_to(moved), path.unlink),
        (lambda: path.symlink_to("nowhere"), path.unlink),
        (path.touch, path.unlink),
        (
            lambda: (path.parent.rmdir(), path.parent.symlink_to(moved)),
            lambda: (path.parent.unlink(), path.parent.mkdir()),
        ),
    ]
    for make, remove in others:
        make()
        around = tree(tmp_path)
        assert (await failed.refusal()).code == "workspace_ambiguous"
        assert tree(tmp_path) == around
        remove()
    moved.rename(path)
    assert not (await failed.ask())["rebuilt"]
    path.rename(moved)
    path.mkdir()
    assert open.opened(failed.run, await failed.operator.status(failed.id)) is None


async def test_another_run_at_work_there_makes_it_ambiguous(failed):
    other = failed.project.start("echo > started; exec sleep 600")
    failed.project.wait_for("started")
    refused = await failed.refusal()
    assert refused.code == "workspace_ambiguous" and other in refused.reason
    failed.project.takeback("cancel")
    assert other in (await failed.ask())["notice"]


@pytest.mark.long
async def test_a_reused_id_is_ambiguous_in_the_old_folder_and_as_it_registers(failed, gate, tmp_path):
    asking = failed.ask()
    await gate.reached()
    await failed.command("close")
    await failed.operator.wait_until_closed(failed.id)
    elsewhere = Project(tmp_path / "elsewhere", failed.project.env)
    elsewhere.run("true", "--id", failed.id)
    gate.opened.set()
    assert (await failed.refusal(asking)).code == "workspace_ambiguous"
    assert failed.project.refusal("workspace") == "workspace_ambiguous"
    assert (await failed.ask())["path"] == str(elsewhere.path)


async def test_another_homes_run_and_another_users_are_refused(failed, client, tmp_path, monkeypatch):
    shutil.rmtree(failed.project)
    stranger = operator_of(client, tmp_path / "another home")
    assert (await failed.refusal(open.open_workspace(stranger, failed.id))).code == "not_owner"
    someone_else = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: someone_else)
    assert (await failed.refusal()).code == "not_owner"
    assert not failed.project.path.exists()


async def test_a_deleted_workflow_is_revived_or_else_told_from_one_that_never_was(failed, client):
    await delete_workflow(client, failed.id)
    assert (await failed.ask())["path"] == str(failed.project.path)
    await delete_workflow(client, failed.id)
    saved_state.discard(failed.run.folder)
    assert (await failed.refusal()).code == "run_deleted"
    assert (await failed.refusal(open.open_workspace(failed.operator, "never-was"))).code == "unknown_run"


async def test_a_workflows_run_has_no_workspace(plugin_worker, client, project):
    plugin_worker.world.fail("book a")
    run = await plugin_worker.start("Trip", "book a")
    await run.held()
    operator = operator_of(client, project.home)
    with pytest.raises(TakebackError) as refused:
        await open.open_workspace(operator, run.id)
    assert refused.value.code == "workspace_missing" and not open.is_offered(await operator.status(run.id))


async def test_with_nothing_stored_it_is_missing_and_the_first_snapshot_is_enough(failed):
    shutil.rmtree(failed.project)
    failed.run.log.path.write_bytes(b"")  # As if no supervisor had ever come up.
    await failed.ask()
    assert (failed.project / "file").read_text() == "old"
    shutil.rmtree(failed.project)
    (failed.run.folder / "first.json").unlink()
    assert (await failed.refusal()).code == "workspace_missing"
    assert os.listdir(failed.project.path.parent) == []
