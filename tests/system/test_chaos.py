"""The chaos harness: a short storm, and for each of its checks a broken world that makes it fail."""

import gzip
import json
import os
import smtplib
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from temporalio.client import WorkflowHistory

from chaos import checks, person, plan, replaying
from chaos.deeds import CHANGED, Job
from chaos.disks import Disk
from chaos.world import Sight, World
from support.harness.project import environment_for
from support.paths import TESTS
from support.servers.smtp import new_mail


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_faults_of_every_kind_break_no_promise():
    command = [sys.executable, (TESTS / "chaos"), "--faults", "25", "--seed", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as storm:
        try:
            said = storm.communicate()[0]
        finally:
            storm.terminate()
    assert storm.returncode == 0, said
    assert "25 faults struck" in said and all(kind in said for kind in plan.FAULTS)


def test_the_plan_follows_from_the_seed():
    assert plan.faults(7, 200) == plan.faults(7, 200) != plan.faults(8, 200)
    assert plan.script(7, 3) == plan.script(7, 3) != plan.script(8, 3)
    assert {fault.kind for fault in plan.faults(7, len(plan.FAULTS))} == plan.FAULTS.keys()
    assert [sum(shares) for shares in zip(*plan.FAULTS.values(), strict=True)] == [100, 100]
    assert {plan.script(7, number, plugin_only=True).way for number in range(20)} == {"workflow"}


def moment(second):
    return datetime.fromtimestamp(second, UTC).isoformat()


def action(label, status="done", kind="http", ended=20, **more):
    fields = {"outcome": "ok", "summary": "a change", "reversible": True, "problem": None, "endedAt": moment(ended)}
    return {"id": "a1", "label": label, "status": status, "kind": kind, **fields, **more}


def said(at, what, deed=None, pid=1):
    return {"at": at, "pid": pid, "what": what, "deed": deed}


def event(id, type="execution.progress", at=0, answers=None, **payload):
    return {"id": id, "type": type, "at": moment(at), "correlationId": answers, "payload": payload}


def fails(findings):
    return bool(list(findings))


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """A world, and a run's job in it."""
    env = environment_for(tmp_path, "unused")
    for name in os.environ.keys() - env.keys():
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    deeds = ["edit0", "create1", "delete2", "commit3", "insert4", "post5", "mail6"]
    places = {"workspace": str(tmp_path / "project"), "database": str(tmp_path / "shop.db")}
    (tmp_path / "job.json").write_text(json.dumps({"id": "r", "deeds": deeds, **places}))
    (tmp_path / "witness").touch()
    with World() as world:
        world.furnish(job := Job(tmp_path))
        yield world, job


def test_a_look_at_the_world_finds_each_kind_of_mark_and_each_repeat(scene):
    world, job = scene
    before = world.look(job)
    assert set(before.marks.values()) == {0} and not fails(checks.the_tree_is_back(before, before.tree))

    for deed in (*job.deeds[:4], "commit3"):
        job.do(deed)
    with closing(sqlite3.connect(job.facts["database"])) as database, database:
        database.executemany("INSERT INTO insert4 VALUES (?)", [[CHANGED]] * 2)
    world.shop.calls["r", "post5"] += [("charges", "1", None), ("charges", "2", None)]
    with smtplib.SMTP("127.0.0.1", world.post.port, "a.test") as server:
        for _ in range(2):
            server.send_message(new_mail("r mail6", From="shop@a.test"))
    sight = world.look(job)
    assert list(sight.marks.values()) == [1, 1, 1, 2, 2, 2, 2]
    assert len(list(checks.nothing_is_repeated(sight, {}))) == 4
    assert len(list(checks.nothing_is_repeated(sight, {"mail6": 1}))) == 3
    assert fails(checks.the_tree_is_back(sight, before.tree))
    assert fails(checks.a_persons_work_is_kept(sight, {"src/edit0": before.tree["src/edit0"]}))
    assert not fails(checks.a_persons_work_is_kept(sight, {"src/untouched": before.tree["src/untouched"]}))

    world.shop.calls["r", "post5"] += [("refunds", "1", "key"), ("refunds", "1", "key")]
    assert (world.look(job).marks["post5"], world.look(job).refunds["post5"]) == (1, 1)
    world.shop.calls["r", "post5"] += [("refunds", "1", "another key")]
    assert "post5 was refunded under 2 keys" in checks.nothing_is_repeated(world.look(job), {})

    for file in (job.workspace / ".git" / "objects").glob("??/*"):
        file.unlink()
    damaged = world.look(job)
    assert fails(checks.the_tree_is_back(damaged, damaged.tree))


def test_a_second_start_and_two_launches_at_once():
    one = [said(1, "start"), said(2, "tick")]
    two = [*one, said(3, "start", pid=2), said(4, "tick", pid=2)]
    assert not fails(checks.nothing_starts_twice(Sight(testimony=two), 2))
    assert fails(checks.nothing_starts_twice(Sight(testimony=two), 1))
    assert fails(checks.nothing_starts_twice(Sight(testimony=[*two, said(5, "tick", pid=1)]), 2))


@pytest.mark.parametrize(
    ("deed", "label", "kind"),
    [("post1", "POST /charges/post1", "http"), ("edit1", "do edit1", "files"), ("edit1", "sh", "files")],
)
def test_a_false_reverted_and_a_false_done(deed, label, kind):
    testimony = [said(10, "begin", deed), said(11, "done", deed)]
    there, gone = (Sight(marks={deed: times}, testimony=testimony) for times in (1, 0))
    done, stuck, reverted = ([action(label, status, kind)] for status in ("done", "stuck", "reverted"))
    assert fails(checks.reverted_is_true(reverted, there)) and fails(checks.reverted_is_true([], there))
    assert fails(checks.nothing_is_lost(done, gone, False))
    for actions, sight in ((done, there), (stuck, there), (stuck, gone), (reverted, gone)):
        assert not fails(checks.reverted_is_true(actions, sight)) and not fails(
            checks.nothing_is_lost(actions, sight, True)
        )


def test_an_action_from_before_a_deed_does_not_answer_for_it():
    sight = Sight(marks={"edit1": 1}, testimony=[said(10, "begin", "edit1"), said(11, "done", "edit1")])
    actions = [action("sh", "done", "files", ended=5), action("sh", "reverted", "files", ended=20)]
    assert fails(checks.reverted_is_true(actions, sight))


def test_a_held_mail_is_lost_only_once_the_run_has_closed():
    actions, sight = [action("Mail: r mail1", kind="mail")], Sight(marks={"mail1": 0})
    assert not fails(checks.nothing_is_lost(actions, sight, False)) and fails(
        checks.nothing_is_lost(actions, sight, True)
    )


@pytest.mark.parametrize(("at", "is_broken"), [(9, False), (15, True), (21, False)])
@pytest.mark.parametrize("is_workflow", [False, True])
def test_an_act_in_a_takeover(at, is_broken, is_workflow):
    events = [event("1", at=10, kind="hold", gated=True), event("2", "execution.resumed", at=20)]
    sight = Sight(testimony=[said(at, "begin", "edit1")])
    assert fails(checks.no_act_in_a_takeover(events, sight, is_workflow)) == is_broken


@pytest.mark.parametrize(
    ("deed", "ordered", "is_broken"), [("fail1", 9, False), ("fail1", 11, True), ("book1", 9, True)]
)
def test_only_a_read_that_was_ordered_before_a_takeover_may_begin_in_it(deed, ordered, is_broken):
    step = event("2", kind="action", label=deed, startedAt=moment(ordered), endedAt=moment(16))
    events, sight = [event("1", at=10, kind="hold", gated=True), step], Sight(testimony=[said(15, "begin", deed)])
    assert fails(checks.no_act_in_a_takeover(events, sight, True)) == is_broken


async def test_a_run_with_no_way_on(monkeypatch):
    assert fails(checks.there_is_a_way_on({"closed": False, "can": []}))
    assert not fails(checks.there_is_a_way_on({"closed": False, "can": ["close"]}))
    assert fails(checks.what_stays([action("POST post1", "stuck")]))
    assert not fails(checks.what_stays([action("POST post1", "reverted"), action("mail2", "stuck")]))

    async def never():
        return None

    monkeypatch.setattr(person, "IMPATIENCE", 0)
    monkeypatch.setattr(person, "PATIENCE", 0)
    with pytest.raises(person.Broken, match="no way on"):
        await person.Person(None, person.Weather(), print).patiently("an end", never)


def test_a_request_that_acts_twice_or_is_never_confirmed():
    sound = [event("1", reason="request-1"), event("2", answers="1")]
    assert not fails(checks.each_request_acts_once(sound, {"request-1": "1"}))
    assert fails(checks.each_request_acts_once(sound[:1], {"request-1": "1"}))
    assert fails(checks.each_request_acts_once([*sound, event("3", reason="request-1")], {"request-1": "1"}))


def test_a_payment_with_no_approval_of_its_own_and_two_winners_of_one_race():
    retried, two = ([said(1, "key", "first"), said(2, "key", key)] for key in ("first", "second"))
    assert not fails(checks.nothing_is_paid_unapproved(Sight(testimony=retried), 1))
    assert fails(checks.nothing_is_paid_unapproved(Sight(testimony=retried), 0))
    assert fails(checks.nothing_is_paid_unapproved(Sight(testimony=two), 1))
    events = [event("1", kind="approval", phase="requested"), event("2", kind="approval", phase="confirmed")]
    assert not fails(checks.each_step_is_decided_once(events, ["approve"]))
    assert fails(checks.each_step_is_decided_once(events, ["approve", "reject"]))


@pytest.mark.parametrize(
    "second",
    [
        [],
        [("2", "execution.progress", "t", "b"), ("2", "execution.progress", "t", "c")],
        [("2", "execution.failed", "t", "b")],
        [("2", "execution.progress", "t", "a")],
        [("2", "execution.progress", "u", "b")],
        [("2", "execution.progress", "t", "b"), ("3", "execution.progress", "t", "c")],
    ],
)
def test_spans_that_do_not_match_the_events(second):
    events, first = [event("1"), event("2")], ("1", "execution.progress", "t", "a")
    assert not fails(checks.each_event_has_one_span(events, {first, ("2", "execution.progress", "t", "b")}))
    assert fails(checks.each_event_has_one_span(events, {first, *second}))


async def test_a_history_that_the_code_would_not_have_made():
    recorded = gzip.decompress(((TESTS / "histories") / "supervised.json.gz").read_bytes()).decode()
    history = WorkflowHistory.from_json("run", recorded)
    assert await replaying.failure_of(history) is None
    scheduled = next(each for each in history.events if each.HasField("activity_task_scheduled_event_attributes"))
    scheduled.activity_task_scheduled_event_attributes.activity_type.name = "another"
    assert "Nondeterminism" in str(await replaying.failure_of(history))


@pytest.mark.parametrize("may_mount", [True, False])
def test_a_full_disk_fails_a_real_write(tmp_path, monkeypatch, may_mount):
    if not may_mount:
        monkeypatch.setattr(Disk, "_mount", lambda *_: False)
    script = "trap '' XFSZ; while read name; do head -c 9000 /dev/zero 2>/dev/null > $name; echo $?; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with closing(Disk(tmp_path / "disk")) as disk, subprocess.Popen(["sh", "-c", script], **pipes) as writer:

        def can_write(name):
            print(disk.path / name, file=writer.stdin, flush=True)
            return writer.stdout.readline() == "0\n"

        assert can_write("before") and disk.fill([writer.pid]) and not can_write("during")
        disk.free([writer.pid])
        assert can_write("after")
