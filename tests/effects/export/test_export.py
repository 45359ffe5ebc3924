"""`takeback export`: whatever was stored can be had back."""

import json
import os
import shutil
import sqlite3
import stat
import tarfile
from contextlib import closing
from contextvars import copy_context
from datetime import UTC, datetime
from random import Random

import pytest

from support.checks.trees import tree, write
from support.generators.random_trees import RandomEditor
from support.harness.releases import FOLDER, RECORDED, contents_of
from support.system.store_damage import damage
from takeback.contract.policy.settings import StoreSettings
from takeback.contract.times import parse_time
from takeback.effects.base.recorder import RunRecorder, find_recorder
from takeback.effects.export.destination import ExportFolder
from takeback.effects.export.dumps import DUMPS
from takeback.effects.export.exporter import OUTSIDE, export_at
from takeback.effects.export.points import end_of
from takeback.effects.sql.sqlite import track
from takeback.effects.tracking import state_records
from takeback.store.blobs.store import digest_of
from takeback.store.closing import close_in_store
from takeback.store.home import Home
from takeback.store.maintenance.gc import GarbageCollection
from takeback.store.maintenance.reachability import roots_of
from takeback.store.runs.closed_marker import note_closed
from takeback.store.runs.stored_run import newest_called

pytest_plugins = ["support.in_process.file_run", "support.in_process.journaled_run", "support.in_process.export"]


def texts(folder, name):
    return [path.read_text() for path in sorted(folder.rglob(name))]


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        return [value for (value,) in db.execute("SELECT value FROM t ORDER BY value")]


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize("seed", range(3))
def test_every_point_is_as_the_disk_was(file_run, journaled, export, seed):
    random = Random(seed)
    RandomEditor(random, file_run, "start").change(20)
    run, agent, person = journaled(), RandomEditor(random, file_run, "agent"), RandomEditor(random, file_run, "person")
    seen = {"start": tree(file_run)}
    for number in range(1, 5):
        person.change(2)
        action = run.act(lambda: agent.change(6))
        seen[action.id] = tree(file_run)
        if action.effect and random.random() < 0.5:
            run.move(action)
        seen[datetime.now(UTC).isoformat()] = tree(file_run)
        person.change(2)
        run.checkpoint(f"step {number}")
        seen[f"c{number}"] = seen[f"step {number}"] = tree(file_run)
    for point, expected in seen.items():
        assert tree(export("--at", point)["path"]) == expected, point
    assert tree(export()["path"]) == tree(file_run)


def test_a_prompts_checkpoint_has_what_the_person_wrote_before_it(file_run, journaled, export):
    run = journaled()
    run.act("echo agent > f")
    write(file_run, {"f": "person"})
    with run.run.log.transaction() as log:
        log.state.phase, log.state.checkpoints = "running", 1
        log.add("checkpointed", label="second prompt", automatic=True, at=datetime.now(UTC).isoformat())
    run.act("echo again > f")
    assert texts(export("--at", "c1")["path"], "f") == ["person"]


def test_a_forced_revert_of_rows_keeps_even_a_large_database_once(file_run, journaled, export, monkeypatch):
    monkeypatch.setattr(state_records, "LARGEST_STORED_AGAIN", 0)
    sql(file_run / "shop.db", "CREATE TABLE t(value); INSERT INTO t VALUES (0)")
    run = journaled()
    with run.run.log.transaction() as log:
        run.workspace.track_database(log, f"sqlite:///{file_run / 'shop.db'}")
    for value in (1, 2):
        run.act(lambda value=value: sql(file_run / "shop.db", f"UPDATE t SET value = {value}"))
    sql(file_run / "shop.db", "UPDATE t SET value = 'mine'")
    run.rollback(force=True)
    assert rows(file_run / "shop.db") == [0]
    exported = export("--replaced")
    assert [rows(path) for path in exported["path"].rglob("shop.db")] == [["mine"]]
    assert len(exported["databases"]) == 1 and "--at" in exported["notes"][0]


def test_a_commit_that_the_run_made(file_run, journaled, export):
    file_run.sh("git init -q; echo 0 > f; git add f; git commit -qm old")
    run, old = journaled(), file_run.sh("git rev-parse HEAD")
    run.act("echo 1 > f; echo secret > untracked; git commit -qam one")
    run.act("echo 2 > f; git commit -qam two; git gc -q")
    two, one = file_run.sh("git rev-list -2 HEAD").split()
    run.rollback()
    exported = export("--at", one[:7])
    assert exported["point"] == {"kind": "commit", "name": one}
    assert texts(exported["path"], "f") == ["1\n"] and texts(exported["path"], "untracked") == ["secret\n"]
    assert texts(export("--at", two)["path"], "f") == ["2\n"]
    assert export("--at", old, expect=1)["code"] == "unknown_point"


def test_the_first_of_several_commits_in_one_action_with_the_workspace_gone(file_run, journaled, export, monkeypatch):
    file_run.sh("git init -q; echo 0 | tee f g; git add .; git commit -qm old")
    journaled().act("echo 1 > f; git commit -qam one; echo 2 | tee f g h; git add .; git commit -qm two")
    one = file_run.sh("git rev-parse HEAD~")
    monkeypatch.chdir("/")
    shutil.rmtree(file_run)
    copy = export("--run", "run", "--at", one)["path"]
    assert [texts(copy, name) for name in "fgh"] == [["1\n"], ["0\n"], []]


@pytest.mark.parametrize("release", RECORDED)
def test_the_runs_of_an_earlier_release(release, tmp_path):
    with tarfile.open(FOLDER / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    runs = json.loads((tmp_path / "manifest.json").read_text())["runs"]
    compared = 0
    for name, run in runs.items():
        if (stored := newest_called(Home(tmp_path / "home"), run["runId"])) and not stored.attached:
            copy = tmp_path / f"export-{name}"
            exported = export_at(end_of(stored), ExportFolder(str(copy), stored.home))
            if not (exported.missing or exported.outside):
                copy.chmod(0o755)  # The original's place is gone, so the copy is private.
                shutil.rmtree(copy / DUMPS, ignore_errors=True)
                assert contents_of(copy) == contents_of(tmp_path / "work" / name / "project"), name
                compared += 1
    assert compared >= 2


def test_a_label_or_a_time_may_be_an_earlier_runs(file_run, journaled, export):
    first = journaled("first")
    first.act("echo 1 > f")
    first.checkpoint("mine")
    then = datetime.now(UTC).isoformat()
    journaled("second").act("echo 2 > f")
    assert [export("--at", point)["runId"] for point in ("mine", then, "now", "a1")] == ["first"] * 2 + ["second"] * 2
    assert texts(export("--run", "first", "--at", "now")["path"], "f") == ["1\n"]
    for point in ("c1", "a2", "yesterday", "soon", "25:00"):
        refused = export("--at", point, expect=1)
        assert refused["code"] == "unknown_point" and not refused["path"].exists()


def test_every_version_that_was_replaced_outlasts_the_run_and_the_workspace(file_run, journaled, export, monkeypatch):
    write(file_run, {"f": "0"})
    run = journaled()
    assert export("--replaced", expect=1)["code"] == "nothing_replaced"
    *_, last = [run.act(f"printf {number} > f") for number in (1, 2, 3)]
    run.move(last)
    write(file_run, {"f": "the person's"})
    run.move(last, redo=True, force=True)
    write(file_run, {"f": "3"})
    assert len(run.rollback()) == 3 and texts(file_run.path, "f") == ["0"]
    close_in_store(run.run)
    assert digest_of(b"the person's") in set(roots_of(run.run.folder)), "gc would drop it"
    monkeypatch.chdir("/")
    shutil.rmtree(file_run)
    exported = export("--replaced", "--run", "run")
    assert set(texts(exported["path"], "f")) == {"3", "the person's", "2", "1"}
    assert [each["action"] for each in exported["versions"]][-2:] == ["a2", "a1"]
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o700 for path in [exported["path"], *exported["path"].iterdir()])


def test_what_a_first_attempt_replaced_is_not_forgotten_by_the_second(file_run, journaled, export):
    write(file_run, {"f": "0"})
    run = journaled()
    action = run.act("printf 1 > f")
    for text in ("first edit", "second edit"):
        write(file_run, {"f": text})
        run.move(action, force=True)
        (run.run.folder / "reverts" / "a1-0.result").unlink()  # As if the worker had died before it wrote this.
        action.moves, action.receipt = 0, None
    assert texts(export("--replaced")["path"], "f") == ["first edit", "second edit"]


def test_tracked_paths_and_sqlite_files_outside_the_workspace(file_run, journaled, export):
    data, database = file_run.beside("data"), file_run.beside("shop.db")
    write(data, {"g": "0"})
    sql(database, "CREATE TABLE t(value); INSERT INTO t VALUES (0)")
    run = journaled(tracked=[data])
    with run.run.log.transaction() as log:
        run.workspace.track_database(log, f"sqlite:///{database}")
    run.act(lambda: (write(data, {"g": "1"}), sql(database, "INSERT INTO t VALUES (1)")))
    after = export("--at", "a1")
    run.rollback()
    for exported, text, values in [(export("--at", "start"), "0", [0]), (after, "1", [0, 1]), (export(), "0", [0])]:
        copy = exported["path"] / OUTSIDE / database.relative_to("/")
        assert exported["outside"][str(database)] == str(copy)
        assert (texts(exported["path"], "g"), rows(copy)) == ([text], values)
    replaced = export("--replaced")["path"]
    assert texts(replaced, "g") == ["1"] and [rows(path) for path in replaced.rglob("shop.db")] == [[0, 1]]


def test_a_database_just_after_a_transaction_within_a_command(file_run, journaled, export):
    sql(file_run / "shop.db", "CREATE TABLE t(value)")
    run = journaled()
    with run.run.log.transaction() as log:
        log.state.phase = "running"

    def three_transactions():
        find_recorder.set(lambda: RunRecorder(run.run))
        with closing(track(sqlite3.connect(file_run / "shop.db"))) as db:
            for value in (1, 2, 3):
                db.execute("INSERT INTO t VALUES (?)", [value])
                db.commit()

    run.act(lambda: copy_context().run(three_transactions))
    assert [rows(export("--at", id)["path"] / "shop.db") for id in ("a2", "a3", "a1")] == [[1], [1, 2], [1, 2, 3]]


def test_what_is_missing_is_named_and_the_rest_is_written(file_run, journaled, export):
    write(file_run, {"good": "good", "lost": "lost", "large": "x" * 2000, "logs/a": "ignored"})
    run = journaled(max_file_size=1000, ignore=["logs/"])
    run.act("echo new > new")
    with run.run.log.transaction() as log:
        log.state.databases = [{"name": "postgresql://db/shop", "url": "", "snapshot": None}]
    damage(file_run.home, b"lost")
    exported = export(expect=3)
    assert sorted(os.listdir(exported["path"])) == ["good", "new"]
    assert [each["path"] for each in exported["missing"]] == ["large", "lost", "postgresql://db/shop"]
    assert "logs/" in exported["notes"][-1]


def test_a_damaged_record_forfeits_nothing_else(file_run, journaled, export):
    run = journaled()
    first, _ = run.act("echo 1 > f"), run.act("echo 2 > g")
    run.move(first)
    (run.run.folder / "reverts" / "a1-0.result").write_text("{")
    log = run.run.log.path
    log.write_bytes(b"x" + log.read_bytes())
    exported = export("--at", "a2", expect=3)
    assert sorted(os.listdir(exported["path"])) == ["f", "g"] and "damaged" in exported["missing"][0]["reason"]
    assert texts(export("--replaced", expect=3)["path"], "f") == ["1\n"]


def test_it_writes_only_into_a_new_or_empty_folder(file_run, journaled, export):
    write(file_run, {"f": "stored"})
    journaled()
    write(file_run.beside("full"), {"f": "mine"})
    file_run.sh("mkdir ../empty; ln -s empty ../link; ln -s nowhere ../dangling")
    before = tree(file_run.path.parent, skip=["home"])
    for dest in (
        "full",
        "full/f",
        "link",
        "dangling",
        "home/store/inside",
        "full/f/x",
        "project/inside",
        "other/.git/x",
    ):
        assert export(dest=file_run.beside(dest), expect=1)["code"] == "bad_destination"
    assert tree(file_run.path.parent, skip=["home"]) == before
    for dest in ("empty", "new/and/deeper"):
        assert texts(export(dest=file_run.beside(dest))["path"], "f") == ["stored"]


def test_a_closed_run_is_exported_until_gc_drops_it(file_run, journaled, export):
    write(file_run, {"f": "first"})
    run = journaled()
    action = run.act("echo -n agent > f")
    write(file_run, {"f": "person"})
    run.move(action, force=True)
    close_in_store(run.run)
    file_run.blobs._index.close()  # Or gc would wait for it.
    report = GarbageCollection(Home(file_run.home), StoreSettings()).run()
    assert report.kept["closed"] == 1 and not report.warnings
    for flags, text in ((["--at", "start"], "first"), (["--at", "a1"], "agent"), (["--replaced"], "person")):
        assert texts(export(*flags)["path"], "f") == [text]
    assert texts(export(dest=file_run / "inside")["path"], "f") == ["first"]
    note_closed(run.run.folder, 1)
    assert GarbageCollection(Home(file_run.home), StoreSettings()).run().dropped
    assert export("--run", "run", expect=1)["code"] == "run_deleted"


def test_a_project_in_a_private_folder_stays_private(file_run, journaled, export, tmp_path_factory):
    file_run.sh("chmod 755 .; chmod 700 ..; echo key > key; chmod 644 key; mkdir -m 750 ../empty")
    journaled()
    dests = (tmp_path_factory.mktemp("public") / "copy", file_run.beside("beside"), file_run.beside("empty"))
    assert [stat.S_IMODE(export(dest=dest)["path"].stat().st_mode) for dest in dests] == [0o700, 0o755, 0o750]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("14:30", "2026-05-04 14:30"),
        ("15:10:05", "2026-05-03 15:10:05"),
        ("2:30 PM", "2026-05-04 14:30"),
        ("12am", "2026-05-04 00:00"),
        ("yesterday at 9am", "2026-05-03 09:00"),
        ("10 minutes ago", "2026-05-04 14:50"),
        ("an hour ago", "2026-05-04 14:00"),
        ("1h30m", "2026-05-04 13:30"),
        ("2026-05-01", "2026-05-01 00:00"),
        ("2026-05-01 9:05", "2026-05-01 09:05"),
        ("2026-05-01T09:05:01.5Z", "2026-05-01 09:05:01.5+00:00"),
        ("2026-05-01 09:05:00 +02:00", "2026-05-01 07:05+00:00"),
        *((typed, None) for typed in ("", "5", "20260504", "13pm", "2026-13-01", "ago", "9" * 30 + "d", "3 cats ago")),
    ],
)
def test_times_as_people_type_them(typed, meant):
    now = datetime(2026, 5, 4, 15).astimezone()
    assert parse_time(typed, now) == (meant and datetime.fromisoformat(meant).astimezone())


def test_a_real_run_that_has_closed_with_no_temporal(project):
    write(project, {"f": "0"})
    project.takeback("checkpoint", "before")
    project.run("printf 1 > f")
    write(project, {"f": "the person's"})
    project.takeback("rollback", "--force", "--yes")
    project.takeback("close")
    nowhere = {"TEMPORAL_ADDRESS": "127.0.0.1:1"}
    for flags, text in ((["--replaced"], "the person's"), (["--at", "a1"], "1"), (["--at", "before"], "0")):
        assert "1 file" in project.takeback("export", *flags, project.beside(flags[-1]), env=nowhere).stdout
        assert texts(project.beside(flags[-1]), "f") == [text]
