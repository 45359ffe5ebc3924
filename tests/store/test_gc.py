"""Garbage collection in a real store: what goes, what stays, and that no race or crash loses anything."""

import errno
import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import markers
import pytest

from support.harness.project import until
from support.in_process.effect_run import EffectRun
from support.in_process.gc_runs import DAY, gc_home  # noqa: F401
from support.servers.aws import aws, new_name  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from support.servers.postgres import database, postgres  # noqa: F401
from support.servers.smtp import make_smtp_server, new_mail, smtp_server  # noqa: F401
from support.system.store_damage import damage
from takeback import Effect, record
from takeback.contract.model.journal import Archive
from takeback.contract.policy.settings import Policy
from takeback.effects import cloud, commands, http, mail, sql
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.base.restored_versions import Aliases
from takeback.effects.revert import reverter
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs import packs, usage_lock
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.maintenance import sweep
from takeback.store.maintenance.gc import GarbageCollection
from takeback.store.maintenance.owners import statuses
from takeback.store.maintenance.verify import verify
from takeback.store.runs.cleanup_lock import is_being_cleaned
from takeback.store.snapshots.chunks import CHUNK
from takeback.store.snapshots.trees import Snapshot
from takeback.store.snapshots.watcher import Watcher
from takeback.store.system.process_id import own_id

# ruff: noqa: F811


def noise(seed, size=20_000):
    return random.Random(seed).randbytes(size)


def dropped(report):
    return [(run["runId"], run["why"]) for run in report.dropped]


def wait_for_the_cache_to_trust(work):
    until(lambda: all(time.time_ns() - status.st_ctime_ns > 3 * 10**7 for status in statuses(work.path)))
    work.act({})


def test_retention_drops_what_closed_long_ago_and_keeps_what_it_shared(gc_home):
    old = gc_home.start("old", {"own": noise(1), "shared": noise(2)}).close()
    recent = gc_home.start("recent", {"own": noise(3)}).close(days_ago=29)
    going = gc_home.start("going", {"shared": noise(2), "large": noise(4, CHUNK + 9)})
    going.act({"shared": None, "large": b""})

    before = {path: path.read_bytes() for path in gc_home.home.path.rglob("*") if path.is_file()}
    foretold = gc_home.gc(dry_run=True)
    assert all(path.read_bytes() == contents for path, contents in before.items())
    report = gc_home.gc()
    assert dropped(report) == dropped(foretold) == [(old.id, "retention")]
    assert report.kept == {"open": 0, "unknown": 1, "closed": 1} and not report.warnings
    assert 20_000 < foretold.freed < 40_000 and report.freed > 20_000
    assert not old.run.folder.exists() and recent.run.folder.exists() and old.files()["own"] == noise(1)
    assert noise(1)[:100] not in gc_home.packed() and gc_home.has(noise(3))
    going.roll_back()
    assert not gc_home.gc(retention=None).dropped and verify(gc_home.home).ok


def test_the_cap_drops_the_oldest_first_and_never_an_open_run(gc_home):
    going = gc_home.start("going", {"a": noise(0, 100_000)})
    going.act({"a": None})
    first, second, third = (gc_home.start(f"r{n}", {"a": noise(n, 100_000)}).close(days_ago=9 - n) for n in (1, 2, 3))
    assert dropped(gc_home.gc(max_size=290_000)) == [(first.id, "max_size"), (second.id, "max_size")]
    assert 200_000 < len(gc_home.packed()) < 210_000

    report = gc_home.gc(max_size=50_000)
    assert dropped(report) == [(third.id, "max_size")] and report.over_cap
    assert "max_size is 50" in report.warnings[0]
    going.roll_back()


def test_a_step_goes_only_once_its_run_has_said_that_it_is_closed(gc_home):
    steps = [StepRecorder(gc_home.home, key * 32, {}) for key in "ab"]
    for number, step in enumerate(steps):
        with Blobs(step.home) as blobs:
            blobs.put(noise(number))
            blobs.commit()
        step.begin(markers.Marker(path=gc_home.folder / "mark", text=""), "Mark").end()
    steps[0].forget()
    assert gc_home.gc().dropped_steps == 0
    report = gc_home.gc(retention=1e-9)
    assert (report.dropped_steps, report.kept_steps) == (1, 1)
    assert [step.folder.exists() for step in steps] == [gc_home.has(noise(0)), gc_home.has(noise(1))] == [False, True]


def test_what_only_grows_goes_with_its_run(gc_home):
    old, store = gc_home.start("old", {"a": b"a"}), gc_home.home.path / "store"
    old.run.lock("reading").acquire([str(old.path)], ["1:dead"])
    Aliases(RunRecorder(old.run), "thing").add("new", "original")
    (gc_home.home.store_folder("conversations") / "c.json").write_text(json.dumps({"run": old.run.key, "told": {}}))
    (gc_home.home.store_folder("tmp") / "scratch").mkdir()
    (store / "runs" / ("0" * 32)).mkdir()
    kinds = ("cache", "locks", "conversations", "restored", "tmp", "ids", "runs")

    def left():
        return [kind for kind in kinds if any(path.name != "guard" for path in (store / kind).iterdir())]

    gc_home.gc()
    assert left() == list(kinds)
    for path in store.rglob("*"):
        os.utime(path, (time.time() - 200 * DAY,) * 2)
    old.close()
    gc_home.gc()
    assert left() == [] and not list((store / "workspaces").glob("*.json"))


@pytest.mark.parametrize("fault", ["gone", "spec.json", "log"])
def test_an_attached_run_that_is_gone_or_damaged_holds_up_no_other(gc_home, fault):
    lost, other = gc_home.start("lost", {"a": b"1"}), gc_home.start("other", {"a": b"1"})
    other.act({"a": b"2"})
    if fault == "gone":
        lost.run.folder.rename(gc_home.folder / "elsewhere")
    else:
        path = lost.run.folder / fault
        path.write_bytes(path.read_bytes().replace(b":", b";"))
    other.undo(then_redo=True)
    gc_home.start("new", {"a": b"1"})


def test_a_run_is_marked_as_being_cleaned_while_it_goes(gc_home):
    old, seen = gc_home.start("old").close(), []
    collection = GarbageCollection(
        gc_home.home, Policy().store, before_dropping=lambda each: seen.append(is_being_cleaned(each.run))
    )
    assert dropped(collection.run()) == [(old.id, "retention")] and seen == [True]


@pytest.mark.parametrize("stage", ["condemn", "drop", "compact"])
@pytest.mark.parametrize("trusting", ["the index", "the cache", "a watcher"])
def test_a_writer_that_comes_between_two_stages_loses_nothing(gc_home, monkeypatch, stage, trusting):
    old = gc_home.start("work", {"deep/a": noise(1)})
    wait_for_the_cache_to_trust(old)
    going, watcher = gc_home.start("other"), Watcher(old.workspace.scope)
    with Blobs(gc_home.home) as blobs:
        watcher.capture(blobs, [str(old.path)])
    old.close()
    made, proceed = [], getattr(sweep, stage)

    def write_first(*arguments):
        if trusting == "a watcher":
            with Blobs(going.run.home) as blobs:
                watcher.capture(blobs, [str(old.path)])
        else:
            made.append(
                gc_home.start("work") if trusting == "the cache" else gc_home.start("copy", {"deep/a": noise(1)})
            )
        return proceed(*arguments)

    monkeypatch.setattr(sweep, stage, write_first)
    gc_home.gc()
    watcher.close()
    assert gc_home.has(noise(1)) and verify(gc_home.home).ok
    for work in made:
        work.act({"deep/a": None})
        work.roll_back()


def test_a_sweep_leaves_the_cache_of_an_open_run_in_force(gc_home, monkeypatch):
    going = gc_home.start("going", {"deep/a": noise(1)})
    wait_for_the_cache_to_trust(going)
    gc_home.start("old", {"a": noise(2)}).close()
    gc_home.gc()
    monkeypatch.setattr(
        "takeback.store.snapshots.capture.open_for_reading", lambda path: pytest.fail(f"it read {path}")
    )
    going.act({})


def test_it_waits_for_a_writer_that_found_its_blob_stored(gc_home, monkeypatch):
    gc_home.start("old", {"a": noise(1), "b": noise(2)}).close()
    going, wait_for_earlier_users = gc_home.start("going"), usage_lock.wait_for_earlier_users
    with ExitStack() as writing:
        writer = writing.enter_context(Blobs(going.run.home))
        writer.put(noise(1))
        for _ in range(2):  # The second must not overlook whom the first gave up on.
            assert "Not all the room is free yet" in gc_home.gc(timeout=0).warnings[0]
        writing.callback(writer.commit)
        monkeypatch.setattr(
            usage_lock,
            "wait_for_earlier_users",
            lambda *arguments: (writing.close(), wait_for_earlier_users(*arguments)),
        )
        assert not gc_home.gc().warnings
    assert gc_home.has(noise(1)) and not gc_home.has(noise(2))


def test_a_pack_is_not_emptied_under_a_reader_that_has_looked_its_blob_up(gc_home, monkeypatch):
    gc_home.start("old", {"a": noise(1)}).close()
    gc_home.start("going", {"a": noise(2)})
    readers, compact, wanted = [], sweep.compact, [digest_of(noise(2))]

    def look_up_first(*arguments):
        readers.append(Blobs(gc_home.home))
        readers[0].expect(wanted)
        readers.append(readers[0].stored(wanted))
        compact(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sweep, "compact", look_up_first)
        assert "Not all the room is free yet" in gc_home.gc(timeout=0).warnings[0]
    with readers[0] as reader:
        assert reader.stored(wanted) != readers[1] and reader.get(wanted[0]) == noise(2)
    assert not gc_home.gc().warnings and noise(1)[:100] not in gc_home.packed() and gc_home.has(noise(2))


def test_a_process_of_release_0_2_is_waited_for_by_its_lock_and_its_command_puts_the_sweep_off(gc_home):
    gc_home.start("old", {"a": noise(1), "b": noise(2)}).close()
    going = gc_home.start("going")
    going.forget_claims()
    with going.run.log.transaction() as log:
        assert "Not all the room is free yet" in gc_home.gc(timeout=0).warnings[0]
        log.add("noticed", text=digest_of(noise(1)).hex())
        log.state.supervisor = own_id()
    assert f"release 0.2 started {going.id}" in gc_home.gc().warnings[0] and gc_home.has(noise(2))
    with going.run.log.transaction() as log:
        log.state.supervisor = None
    assert not gc_home.gc().warnings
    assert gc_home.has(noise(1)) and not gc_home.has(noise(2))


def test_segments_that_release_0_2_sealed_stay_with_their_run_and_go_with_it(gc_home):
    def seal(work):
        work.act({"a": b"a"})
        at = next(entry["at"] for batch in work.run.log.read(0) for entry in batch["entries"] if "at" in entry)
        action = work.done[0][0].model_copy(update={"started_at": at})
        event = {
            "id": "e1",
            "runId": work.id,
            "actor": "system",
            "type": "t",
            "at": at,
            "payload": {},
            "state": "acted",
        }
        work.forget_claims()
        with Blobs(gc_home.home) as blobs:
            refs = [blobs.put_json(Archive(**part).wire()) for part in ({"actions": [action]}, {"events": [event]})]
            blobs.commit()
        return [bytes.fromhex(ref) for ref in refs]

    going, old = gc_home.start("going"), gc_home.start("old")
    needed, unneeded = seal(going), seal(old)
    old.close()
    gc_home.gc()
    with Blobs(gc_home.home) as blobs:
        assert blobs.stored([*needed, *unneeded]).keys() == set(needed)


def test_damage_that_hides_what_an_open_run_needs_stops_the_sweep(gc_home):
    going = gc_home.start("going", {"a": noise(1)})
    with Blobs(gc_home.home) as blobs:
        snapshot = blobs.get(bytes.fromhex(going.run.log.state().snapshot))
    damage(gc_home.home.path, snapshot)
    assert f"damage hides what 1 run may need ({going.id})" in gc_home.gc().warnings[0] and gc_home.has(noise(1))


def test_a_damaged_tree_of_a_closed_run_does_not_hide_what_a_new_run_stores_again(gc_home, monkeypatch):
    closed, made, condemn = gc_home.start("closed", {"deep/a": noise(1)}).close(days_ago=1), [], sweep.condemn
    with Blobs(gc_home.home) as blobs:
        tree = blobs.get(Snapshot.load(blobs, closed.run.log.state().snapshot).get(f"{closed.path}/deep").ref)
    damage(gc_home.home.path, tree)

    def write_first(*arguments):
        made.append(gc_home.start("new", {"deep/a": noise(1)}))
        return condemn(*arguments)

    monkeypatch.setattr(sweep, "condemn", write_first)
    gc_home.gc()
    made[0].act({"deep/a": None})
    made[0].roll_back()


@pytest.mark.parametrize("fault", ["UPDATE blobs SET offset = 40", "DELETE FROM blobs"])
def test_it_destroys_nothing_that_a_wrong_index_has_lost_sight_of(gc_home, fault):
    gc_home.start("old", {"a": noise(2)}).close()
    gc_home.start("going", {"a": noise(1)})
    with closing(sqlite3.connect(gc_home.packs / "index.db")) as db, db:
        db.execute(f"{fault} WHERE digest = ?", (digest_of(noise(1)),))
    gc_home.gc()
    assert verify(gc_home.home).ok and gc_home.has(noise(1))


def test_only_one_works_at_a_time(gc_home):
    with usage_lock.maintenance_lock(gc_home.packs, 0), pytest.raises(usage_lock.Busy, match="Another gc"):
        gc_home.gc(timeout=0)


WRITES = {"rename", "unlink", "rmdir", "mkdir", "write", "ftruncate", "truncate", "executemany", "fdatasync"}


def gc_that_meets(gc_home, fault, nth):
    """In a process of its own. Returns whether it got through without that many writes."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    left = [nth]

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in WRITES:
            left[0] -= 1
            if left[0] == 0:
                fault()

    try:
        sys.setprofile(watch)
        gc_home.gc()
    finally:
        os._exit(left[0] <= 0)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run_out_of_room():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fault", [die, run_out_of_room])
def test_a_fault_at_any_write_loses_nothing_and_the_next_one_finishes(gc_home, fault):
    gc_home.start("old", {"a": noise(1), "b": noise(2)}).close()
    going = gc_home.start("going", {"a": noise(1), "c": noise(3)})
    going.act({"a": None, "c": b""})
    shutil.copytree(gc_home.home.path, saved := gc_home.folder / "saved")
    for nth in range(1, 200):
        shutil.rmtree(gc_home.home.path)
        shutil.copytree(saved, gc_home.home.path)
        if gc_that_meets(gc_home, fault, nth):
            break
        assert verify(gc_home.home).ok and gc_home.has(noise(1)) and gc_home.has(noise(3)), nth
        gc_home.gc()
        assert verify(gc_home.home).ok and noise(2)[:100] not in gc_home.packed(), nth
    assert 15 < nth < 199
    going.roll_back()


def test_with_no_room_to_copy_it_still_empties_the_packs_that_nobody_needs(gc_home, monkeypatch):
    monkeypatch.setattr(packs, "FULL_PACK", 10_000)
    gc_home.start("old", {"a": noise(1)}).close()
    gc_home.start("mixed", {"a": noise(2), "b": noise(3)}).close()
    going = gc_home.start("going", {"a": noise(2)})
    going.act({"a": None})
    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(packs, "write_all", lambda *_: run_out_of_room())
        gc_home.gc()
    assert noise(1)[:100] not in gc_home.packed()
    going.roll_back()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 5))])
def test_writers_and_reverts_race_two_collectors(gc_home, monkeypatch, seed):
    """All draw on a few contents, so that what one run has just let go of is what another is about to store."""
    monkeypatch.setattr(packs, "FULL_PACK", 3000)
    working, reports = threading.Event(), []

    def work(name):
        dice = random.Random(f"{seed}{name}")

        def some_files():
            return {f"{dice.choice('de')}/{dice.choice('ab')}": noise(dice.randrange(25), 500) for _ in range(2)}

        for _ in range(6 if seed else 4):
            run = gc_home.start(name, some_files())
            run.workspace.watcher = Watcher(run.workspace.scope) if dice.random() < 0.5 else None
            for _ in range(4):
                run.undo(then_redo=True) if run.done and dice.random() < 0.3 else run.act(some_files())
            seen = len(reports)
            until(lambda: len(reports) > seen, pause=0.002)  # noqa: B023
            run.roll_back()
            if run.workspace.watcher:
                run.workspace.watcher.close()
            run.close()

    def collect():
        while working.is_set():
            reports.append(gc_home.gc())

    with ThreadPoolExecutor(5) as pool:
        working.set()
        collectors = [pool.submit(collect) for _ in range(2)]
        try:
            list(pool.map(work, "xyz"))
        finally:
            working.clear()
            for each in collectors:
                each.result()
    assert sum(len(report.dropped) for report in reports) >= 9 and not any(report.warnings for report in reports)
    assert verify(gc_home.home).ok
    gc_home.gc()
    assert gc_home.packed() == b""


class Scrambled(Effect):
    """Its field names a blob in a way that nobody else can read."""

    kind = "marker.scrambled"
    numbers: list[int]

    @property
    def summary(self):
        return "scrambled"

    def check(self, site):
        return []

    def revert(self, site):
        with Blobs(site.recorder.home) as blobs:
            blobs.get(bytes(reversed(self.numbers)))


@pytest.mark.parametrize("claims", [True, pytest.param(False, marks=pytest.mark.long)], ids=["now", "as in 0.2"])
def test_every_kind_of_effect_is_taken_back_and_redone_after_a_gc(
    tmp_path, gc_home, shop, aws, database, smtp_server, claims
):
    import psycopg

    rules = (
        f'[http]\nallow_hosts = ["{shop.host}"]\n[[http.rules]]\nmethod = "PUT"\nurl = "/documents/*"\nrestore = true\n'
    )
    effect_run = EffectRun(tmp_path, smtp_server.table() + "\n" + rules, {})
    s3, bucket, file, made = aws.client(aws.session(), "s3"), new_name(), effect_run.workspace / "db", tmp_path / "made"
    s3.create_bucket(Bucket=bucket)
    s3.put_object(Bucket=bucket, Key="k", Body=noise(1, CHUNK + 5))
    httpx.put(f"{shop.url}/documents/1", json={"text": "old"})
    rows = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 900) INSERT INTO {} SELECT i, {} FROM n"
    )
    for table in ("rows", "tracked"):
        database.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, v text); {rows.format(table, 'md5(i::text)')}")
    for path in (file, tmp_path / "tracked.db"):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v); {rows.format('t', 'hex(randomblob(700))')}")

    def world():
        with closing(sqlite3.connect(file)) as one, closing(sqlite3.connect(tmp_path / "tracked.db")) as other:
            dumps = list(one.iterdump()), list(other.iterdump()), database.dump()
        body = s3.get_object(Bucket=bucket, Key="k")["Body"].read()
        return dumps, body, httpx.get(f"{shop.url}/documents/1").json()

    def collect():
        gc_home.start(new_name(), {"garbage": noise(9)}).close()
        if not claims:
            (effect_run.run.folder / "claims").unlink(missing_ok=True)
        assert not gc_home.gc().warnings and not gc_home.has(noise(9))

    before, workspace = world(), Workspace(effect_run.run)
    with effect_run.recording():
        with sql.track(psycopg.connect(database.url)) as db:
            db.execute("DELETE FROM rows WHERE id > 5")
            db.execute("ALTER TABLE rows DROP COLUMN v")
        with closing(sql.track(sqlite3.connect(file))) as db, db:
            db.execute("DELETE FROM t")
        http.track(httpx.Client()).put(f"{shop.url}/documents/1", json={"text": "new"})
        aws.client(cloud.track(aws.session()), "s3").put_object(Bucket=bucket, Key="k", Body=b"new")
        with effect_run.run.log.transaction() as log:
            for url in (database.url, f"sqlite:///{tmp_path}/tracked.db"):
                workspace.databases.track(log, url)
        collect()
        database.sql("DELETE FROM tracked")
        with closing(sqlite3.connect(tmp_path / "tracked.db")) as db, db:
            db.execute("DELETE FROM t")
        with effect_run.run.log.transaction() as log:
            workspace.databases.record_changes(log, None)
            log.state.databases = None
        after, redoable = world(), effect_run.effects
        commands.run(["mkdir", str(made)], undo=["rmdir", str(made)])
        mail.send(new_mail("Sent after a gc"), hold="1h")
        if claims:
            with Blobs(effect_run.recorder.home) as blobs:
                effect = Scrambled(numbers=list(reversed(blobs.put(noise(2)))))
                blobs.commit()
            record(effect, "Scramble").end()
    collect()
    letter_effect = next(each for each in effect_run.effects if each.kind == "mail")
    assert reverter.deliver(effect_run.recorder, letter_effect).problem is None and smtp_server.subjects == [
        "Sent after a gc"
    ]
    assert [problem[:11] for problem in effect_run.rollback()] == ["It was sent"]
    assert world() == before and not made.exists()
    collect()
    assert not any(effect_run.move(each, redo=True) for each in redoable if each.kind.startswith("sql."))
    assert world()[0][:2] == after[0][:2]
    with psycopg.connect(database.url) as db:  # Its dump had the triggers too, which no redo brings back.
        assert db.execute("SELECT * FROM rows ORDER BY id").fetchall() == [(id,) for id in range(1, 6)]
        assert db.execute("SELECT * FROM tracked").fetchall() == []
    assert verify(gc_home.home).ok
