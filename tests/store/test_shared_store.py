"""The lease and the uploads, against a real S3 server."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from support.harness.team import aws_environment
from support.servers.aws import isolate
from support.servers.cuttable_proxy import CuttableProxy
from support.servers.s3 import BUCKET, dying_before_the_body, s3  # noqa: F401
from takeback.activities import closing as closing_in_store
from takeback.activities import movable_runs
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import Policy, StoreSettings, SupervisionSettings
from takeback.control.client.request_redaction import OutgoingRequest
from takeback.control.movable_runs import upload_start
from takeback.control.operations import restore_home
from takeback.control.runs import start
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.tracking.workspace import Workspace
from takeback.store import machine_id
from takeback.store.home import Home
from takeback.store.maintenance.backup import back_up
from takeback.store.path_locks import PathLock
from takeback.store.runs import effect_log
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.messages import MessageTexts
from takeback.store.runs.stored_run import RunSpec, StoredRun
from takeback.store.shared.configuration import bucket_of
from takeback.store.shared.lease import Lease
from takeback.store.shared.uploader import SharedRun
from takeback.store.snapshots.capture import no_progress
from takeback.store.system.atomic_files import write_json
from takeback.store.system.process_id import own_id
from takeback.supervision.failover import adoption
from takeback.supervision.process import control


@pytest.fixture
def settings(s3, tmp_path, monkeypatch):  # noqa: F811
    isolate(monkeypatch, tmp_path)
    for name, value in aws_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    return StoreSettings(url=f"s3://{BUCKET}/{os.urandom(6).hex()}", endpoint=s3.endpoint, region="us-east-1")


@pytest.fixture
def workspace(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "notes").write_text("first\n")
    return folder


@pytest.fixture
def run(settings, workspace, tmp_path):
    environment = {"HOME": "/home/first", "MODE": "dry"}
    spec = RunSpec("r", "r", str(workspace), command=["true"], environment=environment)
    made = StoredRun.create(Home(tmp_path / "a"), replace(spec, supervision=SupervisionSettings(lease=0.2)))
    SharedRun.create(made, settings)
    start.take_first_snapshot(made, Policy(), no_progress)
    upload_start(made)
    return made


@pytest.fixture
def take(run, settings, tmp_path, monkeypatch):
    """By a home on what counts as another machine."""
    monkeypatch.setattr(machine_id, "_disk_of", lambda _: os.urandom(8).hex())

    def by(home, run_id="r"):
        adoption.take(StoredRun(Home(tmp_path / home), run.key), run_id, bucket_of(settings), lambda: True)
        return StoredRun(Home(tmp_path / home), run.key)

    return by


def act(run, change):
    with run.log.transaction() as log:
        Workspace(run).begin_action(log, "edit")
        change()
        Workspace(run).record_changes(log, keep_counting=False)
    SharedRun.of(run).upload()


def code_of(call, *arguments):
    with pytest.raises(TakebackError) as raised:
        call(*arguments)
    return raised.value.code


def test_of_many_who_take_a_lease_at_once_one_has_it(run, settings):
    for _ in range(5):
        record, etag = Lease(bucket_of(settings), run.key).read()

        def attempt(number, record=record, etag=etag):
            return Lease(bucket_of(settings), run.key).take(replace(record, token=os.urandom(8).hex()), etag)

        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(attempt, range(6))) == 1


def test_a_store_that_ignores_conditions_is_refused(settings):
    bucket = bucket_of(settings)
    bucket.probe()

    def drop_conditions(params, **_):
        params.pop("IfMatch", None)

    events = bucket._s3.meta.events
    events.register("provide-client-params.s3.PutObject", drop_conditions)
    try:
        assert code_of(bucket.probe) == "store_unsafe"
    finally:
        events.unregister("provide-client-params.s3.PutObject", drop_conditions)
    assert not bucket.names_under("")


def test_a_run_arrives_whole_from_few_objects_and_its_old_holder_is_fenced(run, workspace, take, settings):
    large = os.urandom(3 << 20)

    def change():
        (workspace / "large").write_bytes(large)
        (workspace / "link").symlink_to("notes")
        for number in range(200):
            (workspace / f"f{number}").write_text(str(number))

    act(run, change)
    assert len(bucket_of(settings).names_under("runs/")) == 3
    shutil.rmtree(workspace)
    taken = take("b")
    assert (workspace / "large").read_bytes() == large and os.readlink(workspace / "link") == "notes"
    assert taken.log.path.read_bytes().startswith(run.log.path.read_bytes())
    assert (taken.spec.environment["MODE"], taken.spec.environment["HOME"]) == ("dry", os.environ["HOME"])
    assert take("b").log.state().epoch == 1

    with run.log.transaction() as log:
        log.add("noticed", text="late")
    assert code_of(SharedRun.of(run).upload) == code_of(SharedRun.of(run).renew) == names.MOVED_AWAY


def test_a_run_in_format_1_is_taken_and_is_then_closed_to_that_release(run, workspace, take, settings):
    bucket, name = bucket_of(settings), f"runs/{run.key}/lease"
    stored, etag = bucket.get(name)
    bucket.put(name, json.dumps({**json.loads(stored), "format": 1}).encode(), replacing=etag)
    shutil.rmtree(workspace)
    take("b")
    assert (workspace / "notes").exists() and json.loads(bucket.get(name)[0])["format"] == 2


def test_a_lease_that_changes_is_not_taken(run, workspace, take, monkeypatch):
    shutil.rmtree(workspace)
    monkeypatch.setattr(adoption.time, "sleep", lambda _: SharedRun.of(run).renew())
    monkeypatch.setattr(adoption.time, "monotonic", lambda: 0)
    assert code_of(take, "b") == "lease_held"
    assert not workspace.exists()


def test_only_the_runs_own_workflow_with_the_teams_key_gets_it(run, workspace, take, monkeypatch):
    shutil.rmtree(workspace)
    assert code_of(take, "b", "another-workflow") == "cannot_take"
    monkeypatch.setenv(names.STORE_KEY_VARIABLE, "x" * 32)
    assert code_of(take, "b") == "store_damaged"
    monkeypatch.setenv(names.STORE_KEY_VARIABLE, "short")
    assert code_of(take, "b") == "no_store_key"


def test_a_run_that_comes_back_puts_its_old_copy_aside(run, workspace, take, tmp_path):
    workspace.rename(tmp_path / "disk of a")
    second = take("b")
    act(second, lambda: (workspace / "notes").write_text("second\n"))
    shutil.rmtree(workspace)
    (tmp_path / "disk of a").rename(workspace)
    (workspace / "mine").write_text("a person's\n")
    back = take("a")
    assert [path.read_text() for path in workspace.iterdir()] == ["second\n"]
    assert [path.read_text() for path in tmp_path.glob("project.before-move-*/mine")] == ["a person's\n"]
    adoption.leave(back, 0)  # Word of its first move comes late.
    assert back.log.state().gate == "open"


@pytest.mark.parametrize("use", ["an edit", "a later run", "a run around it"])
def test_a_run_does_not_come_back_to_a_folder_that_somebody_has_gone_on_with(run, workspace, take, tmp_path, use):
    workspace.rename(tmp_path / "disk of a")
    take("b")
    shutil.rmtree(workspace)
    (tmp_path / "disk of a").rename(workspace)
    adoption.leave(run, 0)
    if use == "an edit":
        os.utime(workspace / "notes", (closed_at(run.folder) + 1,) * 2)
    elif use == "a later run":
        later = StoredRun.create(run.home, RunSpec("later", "later", str(workspace), command=["true"]))
        start.take_first_snapshot(later, Policy(), no_progress)
        later.register()
    else:
        PathLock(run.home, "f" * 32, "other", "launch").acquire([str(tmp_path)], [own_id()])
    assert code_of(take, "a") == "cannot_take" and not list(tmp_path.glob("project.before-move-*"))
    if use != "a run around it":
        workspace.rename(tmp_path / "mine")
        assert take("a").log.state().gate == "open" and (workspace / "notes").exists()


def test_a_closed_run_leaves_no_credential_in_the_bucket_or_on_a_machine_that_it_has_left(
    run, workspace, take, settings
):
    shutil.rmtree(workspace)
    taken = take("b")
    lease = Lease(bucket_of(settings), run.key)
    write_json(run.home.store_folder("arriving") / run.key / "spec.json", {"MODE": "dry"})
    adoption.leave(run, 0)
    closing_in_store.clean_up_closed(run.home)
    assert not [path for path in run.home.path.rglob("spec.json") if "dry" in path.read_text()]
    assert lease.read(), "the run is still open on the other machine"

    closing_in_store.close(taken)  # The bucket could not be reached then.
    closing_in_store.clean_up_closed(taken.home)
    assert list(lease.bucket.names_under(lease.folder)) == []


def test_a_tracked_file_is_brought_along_but_another_of_its_name_is_never_adopted(run, workspace, take, tmp_path):
    outside = tmp_path / "profile"
    outside.write_text("the run's\n")
    with run.log.transaction() as log:
        Workspace(run).track(log, [str(outside)])
    act(run, lambda: outside.write_text("changed\n"))
    shutil.rmtree(workspace)
    outside.write_text("another machine's\n")
    assert code_of(take, "b") == "cannot_take"
    SharedRun.of(run).renew()
    outside.unlink()
    take("b")
    assert outside.read_text() == "changed\n"


def test_what_a_revert_notes_is_uploaded_before_it_goes_on_and_with_the_files_of_that_moment(run, workspace, take):
    with pytest.raises(KeyboardInterrupt), movable_runs.under_lease(run, names.REVERT_ACTIVITY):
        (workspace / "notes").write_text("reverted\n")
        write_json(run.folder / "reverts" / "a1-0.result", {})
        (workspace / "notes").write_text("reverted further\n")
        write_json(run.folder / "reverts" / "a2-0.result", {}, durable=False)
        SharedRun.of(run).upload()  # As the guard does, at any moment.
        raise KeyboardInterrupt
    shutil.rmtree(workspace)
    assert os.listdir(take("b").folder / "reverts") == ["a1-0.result"]
    assert (workspace / "notes").read_text() == "reverted\n"


def test_an_upload_that_failed_is_made_up_for(run, workspace, take, s3):  # noqa: F811
    shared = SharedRun.of(run)
    with closing(CuttableProxy(s3.port)) as gate:
        shared.local_lease.begin(replace(shared.terms, endpoint=f"http://{gate.address}"))
        gate.cut()
        assert code_of(act, run, lambda: (workspace / "notes").write_text("second\n")) == names.STORE_UNREACHABLE
        assert shared.local_lease.uploaded < run.log.path.stat().st_size
        gate.mend()
        SharedRun.of(run).upload()
    shutil.rmtree(workspace)
    take("b")
    assert (workspace / "notes").read_text() == "second\n"


@pytest.mark.parametrize(
    ("address", "moves"),
    [
        ("https://localhost.example.com/items/1", True),
        ("postgresql:///shop?host=db.example.com&password=p", True),
        ("http://127.0.0.1:8000/items/1", False),
        ("http://shop.localhost/items/1", False),
        ("postgresql:///shop?host=%2Frun%2Fpostgresql&password=p", False),
    ],
)
def test_a_run_with_an_effect_on_its_own_machine_stays_there(run, workspace, take, address, moves):
    with run.log.transaction() as log:
        fields = {"kind": "other", "data": {"url": RunRecorder(run).vault.conceal(address)}, "summary": ""}
        effect_log.end(log, replace(effect_log.begin(log, "change", "k", fields), outcome="ok"))
    SharedRun.of(run).upload()
    shutil.rmtree(workspace)
    assert take("b").folder.exists() if moves else code_of(take, "b") == "cannot_take"


def test_a_launch_whose_order_was_lost_never_starts(run):
    control.abandon(run, 1)
    control.launch_again(run, 1)
    *_, batch = run.log.read(0)
    assert (batch["entries"][-1]["trouble"], batch["entries"][-1]["failure"]["retry"]) == ({"kind": "lost"}, "safe")
    assert run.log.state().supervisor is None


def test_a_home_from_a_backup_fetches_what_it_lacks(run, workspace, take, tmp_path):
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    act(run, lambda: (workspace / "notes").write_text("second\n"))
    restored = StoredRun(Home(tmp_path / "backup"), run.key)
    assert code_of(SharedRun.of(restored).renew) == names.MOVED_AWAY
    assert take("backup").log.state().actions == 1


@pytest.mark.parametrize("sent", ["before", pytest.param("during", marks=pytest.mark.long), "after"])
def test_a_restored_home_learns_of_what_left_no_trace_in_the_log(run, take, tmp_path, monkeypatch, sent):
    def deliver(when):
        if when == sent:
            with movable_runs.under_lease(run, names.DELIVER_ACTIVITY):
                write_json(run.folder / "effects" / "mail" / "fate.json", {"state": "sent"})

    def listdir(path, real=os.listdir):
        found = real(path)
        if path == run.folder:
            deliver("during")
        return found

    deliver("before")
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", listdir)
        backup = back_up(run.home, tmp_path / "copy")
    deliver("after")
    restore_home.restore(home := Home(tmp_path / "restored"), backup, no_progress)
    if sent != "before":
        shared = SharedRun.of(StoredRun(home, run.key))
        assert code_of(shared.renew) == code_of(shared.upload) == names.MOVED_AWAY
    taken = take("restored")
    assert (taken.folder / "effects" / "mail" / "fate.json").exists()
    assert SharedRun.of(taken).terms.epoch == (0 if sent == "before" else 1)
    SharedRun.of(taken).renew()


def test_a_machine_that_dies_in_a_renewal_leaves_the_lease_whole(run, settings):
    lease = Lease(bucket_of(settings), run.key)
    before = lease.read()
    with dying_before_the_body(lease.bucket._s3):
        lease.renew(before[0].token)
    assert lease.read() == before


async def test_a_messages_text_is_in_the_shared_store_before_its_request_is_sent(run, take, workspace):
    place = {"machine": {"id": run.home.id}, "overview": {"key": run.key}}
    status = {"runId": "r", "inWorkflow": False, "agent": {"name": "coder"}, **place}
    fields = {"text": "Use password=hunter2"}
    payload = await OutgoingRequest("message", fields, run.home, None).payload(status)
    shutil.rmtree(workspace)
    assert MessageTexts(take("b").folder).read(payload["stored"]["ref"]) == "Use password=hunter2"
    # The first machine still has its copy, and Temporal may not know yet that the run has left it.
    with pytest.raises(TakebackError, match="not on this machine"):
        await OutgoingRequest("message", fields, run.home, None).payload(status)
    assert len(list(MessageTexts(run.folder).folder.iterdir())) == 1
