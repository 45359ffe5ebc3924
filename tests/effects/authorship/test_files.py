"""A person changes files while a watched run does."""

import os
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.checks.trees import next_tick, tree, write
from support.harness.project import until
from takeback.effects.files.ambiguous_changes import MIXED
from takeback.effects.tracking import workspace
from takeback.store.runs.file_versions import COPIES
from takeback.store.runs.trace_record import TraceWriter
from takeback.store.snapshots.capture import capture
from takeback.store.system.atomic_files import append_to
from takeback.store.system.process_id import is_alive

pytest_plugins = ["support.in_process.watched_run"]

TEXT = "".join(f"line {number}\n" for number in range(20))
RACES = """
import contextlib, os, tempfile, threading, time

def work(me):
    for turn in range(20):
        for name in ("shared.log", f"new-{turn}", "lock"):
            with open(name, "a") as file:
                file.write("line")
        with contextlib.suppress(FileNotFoundError):
            os.unlink("lock")
        with tempfile.NamedTemporaryFile("w", dir=".." if turn % 2 else ".", delete=False) as file:
            os.replace(file.name, "a.txt")
            file.write(str(turn))
        os.makedirs(f"{me}/deep")
        with open(f"{me}/deep/file", "w") as file:
            os.rename(me, f"{me}-{turn}")
            file.write("text")
        os.mkfifo(f"{me}-{turn}/pipe")
        os.close(os.open(f"{me}-{turn}/pipe", os.O_RDWR))
        time.sleep(turn % 7 / 1000)

threads = [threading.Thread(target=work, args=[name]) for name in "wxyz"]
[each.start() for each in threads], [each.join() for each in threads]
"""


def edit(line, by):
    return f"sed -i 's/^line {line}$/{by} {line}/' a.txt"


def edited(*lines):
    return "".join(f"{'person' if number in lines else 'line'} {number}\n" for number in range(20))


def test_a_persons_changes_stay_and_are_listed(place, watched):
    write(place.path, {"a.txt": TEXT, "b.txt": "b", "c.txt": "c", "old/kept": "k"})
    run = watched()
    run.shell(f"{edit(1, 'run')}; mkdir made; echo x > made/own; mv old new; cat b.txt > /dev/null; : >> b.txt")
    place.sh("echo mine > b.txt; rm c.txt; echo n > notes; echo n > made/notes; echo n > new/notes")

    assert run.take_back() == {}
    assert sorted(tree(place)) == sorted(
        ["", "a.txt", "b.txt", "notes", "made", "made/notes", "new", "new/notes", "old", "old/kept"]
    )
    assert [(place / name).read_text() for name in ("a.txt", "b.txt")] == [TEXT, "mine\n"]
    added = dict.fromkeys(["notes", "made/notes", "new/notes"], "added")
    assert run.kept == {"b.txt": "modified", "c.txt": "deleted", **added}


@pytest.mark.parametrize("turns", ["pr", "rp", "rpr", "prprp"])
def test_edits_of_one_file_are_merged_in_any_order(place, watched, turns):
    write(place.path, {"a.txt": TEXT})
    run = watched()
    for turn, who in enumerate(turns):
        run.shell(edit(3 * turn, "run")) if who == "r" else place.sh(edit(3 * turn, "person"))

    assert run.take_back() == {}
    assert (place / "a.txt").read_text() == edited(*(3 * turn for turn, who in enumerate(turns) if who == "p"))
    assert run.kept == {"a.txt": "modified"}


def test_what_a_person_wrote_and_the_run_then_destroyed_comes_back(place, watched):
    write(place.path, {"a.txt": TEXT, "src/b.txt": "b"})
    run = watched()
    place.sh(f"cp a.txt ../copy; {edit(1, 'person')}; mkdir new; echo n > new/notes; echo mine >> src/b.txt")
    as_left = tree(place)
    run.shell("cp ../copy a.txt; rm -r new; mv src lib; rm lib/b.txt")

    assert run.take_back() == {}
    assert tree(place) == as_left


def test_a_persons_version_between_two_of_the_runs_comes_back_as_stuck(place, watched):
    write(place.path, {"a.txt": "first\n"})
    run = watched()
    run.shell("echo run > a.txt")
    place.sh("echo person >> a.txt")
    run.shell("rm a.txt")

    assert list(run.take_back()) == ["a.txt"]
    assert (place / "a.txt").read_text() == "run\nperson\n"
    assert run.take_back(force=True) == {}
    assert (place / "a.txt").read_text() == "first\n"


@pytest.mark.parametrize("by_hand", ["echo person >> log", "sed -i s/first/person/ log", "chmod 600 log"])
def test_a_file_that_a_person_changes_while_the_run_has_it_open_is_stuck(place, watched, by_hand):
    write(place.path, {"log": "first\n"})
    run = watched()
    run.do("hold", "log")
    run.do("append_held", "log", "run\n")
    place.sh(by_hand)
    run.do("append_held", "log", "run again\n")
    as_left = tree(place)

    assert run.take_back() == {"log": MIXED}
    assert tree(place) == as_left


def test_such_a_file_is_stuck_also_where_the_run_has_moved_it(place, watched):
    run = watched()
    run.do("hold", "draft")
    place.sh("echo person >> draft")
    run.do("rename", "draft", "final")

    assert run.take_back() == {"final": MIXED}
    assert (place / "final").read_text() == "person\n"


def test_an_edit_in_the_moment_after_the_runs_own_is_never_lost(place, watched):
    write(place.path, {f"{number}.txt": TEXT for number in range(10)})
    run = watched()
    for number in range(10):
        run.do("write", f"{number}.txt", f"run\n{TEXT}", at_once=True)
        with open(place / f"{number}.txt", "a") as file:
            file.write("person\n")
        if number % 3 == 0:
            run.checkpoint(None)

    stuck = run.take_back()
    for name in (f"{number}.txt" for number in range(10)):
        assert (place / name).read_text() == "run\n" * (name in stuck) + f"{TEXT}person\n"


def test_an_edit_stays_that_is_made_while_the_tracer_still_notes_what_the_run_left(place, watched):
    write(place.path, {"a.txt": TEXT})
    run = watched()
    run.shell(edit(1, "run"))
    record = Path(run.command.record.path)
    lines = record.read_text().splitlines(keepends=True)
    late = [line for line in lines if '"left"' in line]
    record.write_text("".join(line for line in lines if line not in late))
    place.sh(edit(9, "person"))
    next_tick()

    def capture_slowly(*arguments, **options):
        append_to(record, "".join(late).encode())
        return capture(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "capture", capture_slowly)
        run.checkpoint(None)

    assert run.take_back() == {}
    assert (place / "a.txt").read_text() == edited(9)


def test_a_descriptor_that_stays_open_writes_for_each_action(place, watched):
    write(place.path, {"log": "first\n"})
    run = watched()
    run.do("hold", "log")
    for text in ("one\n", "two\n", "three\n"):
        run.checkpoint(None)
        run.do("append_held", "log", text)
    run.do("release", "log")
    run.checkpoint(None)
    place.sh("sed -i 1izero log")
    *_, last, by_person = run.end().catch_up()

    assert by_person.effect is None
    assert not run.move(last).failed
    assert (place / "log").read_text() == "zero\nfirst\none\ntwo\n"


def test_a_write_through_one_hard_link_is_the_runs_under_all_names(place, watched):
    place.sh("echo first > a; ln a b; echo other > c; ln c d; echo shared > e; ln e ../e")
    before = tree(place)
    run = watched()
    run.shell("echo run >> a; echo run >> ../e")
    place.sh("echo person >> c")

    assert run.take_back() == {}
    assert [name for name, it in tree(place).items() if it != before[name]] in (["c", "d"], ["d", "c"])
    assert run.kept == {"c": "modified", "d": "modified"}


@pytest.mark.parametrize("cause", ["daemon", "killed tracer"])
def test_changes_of_unknown_origin_go_only_when_they_are_named(place, watched, cause):
    run = watched()
    run.shell("echo x > own")
    place.sh("mkdir dist; echo x > dist/built; echo x > notes")
    if cause == "daemon":
        TraceWriter(run.run.folder).note("daemon", name="Docker")
    else:
        os.kill(run.command.link.pid, signal.SIGKILL)
        until(lambda: not any(is_alive(each.tracer) for each in run.command.record.tracer_events()))

    for how in ({}, {"force": True}, {"paths": [str(place.path)]}):
        stuck = run.take_back(**how)
        assert sorted(stuck) == ["dist", "dist/built", "notes"]
    assert ("it talked to Docker" if cause == "daemon" else "the tracer was killed") in stuck["notes"]
    assert run.take_back(paths=[str(place / "dist")]) == {}
    assert os.listdir(place) == ["notes"]
    assert run.kept == {}


@pytest.mark.parametrize("client_lives", [False, True])
def test_a_daemon_casts_doubt_on_a_later_action_only_while_its_client_lives(place, watched, client_lives):
    run = watched()
    client = run.command.process.pid if client_lives else int(place.sh("echo $$"))
    TraceWriter(run.run.folder).note("daemon", name="Docker", pid=client)
    run.shell("echo x > own")
    run.checkpoint(None)
    place.sh("echo x > notes")

    assert list(run.take_back()) == ["notes"] * client_lives
    assert os.listdir(place) == ["notes"]


def test_the_runs_own_processes_are_never_taken_for_another(place, watched):
    write(place.path, {"a.txt": TEXT, "shared.log": "first\n"})
    before = tree(place)
    run = watched()
    run.shell(f"{sys.executable} -BISc '{RACES}'")

    assert run.take_back() == {} and run.kept == {}
    assert tree(place) == before


def test_a_file_that_comes_and_goes_during_a_snapshot_is_the_runs(place, watched, monkeypatch):
    def capture_meanwhile(*arguments, **options):
        run.shell("echo x > draft")
        found = capture(*arguments, **options)
        run.shell("rm draft")
        return found

    run = watched()
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "capture", capture_meanwhile)
        run.checkpoint(None)

    assert run.take_back() == {} and run.kept == {}
    assert not os.listdir(place)


def test_copies_are_made_only_of_what_no_snapshot_has(place, watched):
    write(place.path, {"old/a": "a", "data/ignored": "i", "a.txt": TEXT})
    run = watched(ignore=["data/"])
    place.sh("echo x >> data/ignored")
    run.shell("rm -r old data/ignored; mkdir new; echo x > new/a")
    for line in range(3):
        run.shell(edit(line, "run"))

    assert [copy.read_text() for copy in (run.run.folder / COPIES).iterdir()] == [(place / "a.txt").read_text()]


def rows_in(path):
    with closing(sqlite3.connect(path)) as connection:
        return [row for (row,) in connection.execute("SELECT who FROM rows")]


@pytest.fixture(params=["delete", "wal"])
def database(request, place):
    with closing(sqlite3.connect(place / "app.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = {request.param}; CREATE TABLE rows (who)")
    return place / "app.db"


def insert(database, who):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("INSERT INTO rows VALUES (?)", [who])


def test_a_database_goes_back_to_what_a_person_had_made_of_it(watched, database):
    run = watched()
    insert(database, "person")
    run.do("sql", "app.db", "INSERT INTO rows VALUES ('run')")
    run.do("release", "app.db")

    assert run.take_back() == {}
    assert rows_in(database) == ["person"]


def test_a_database_that_the_run_only_read_keeps_a_persons_rows(watched, database):
    run = watched()
    run.do("sql", "app.db", "SELECT * FROM rows")
    run.do("release", "app.db")
    insert(database, "person")

    assert run.take_back() == {}
    assert rows_in(database) == ["person"]


def test_a_database_that_a_server_writes_while_the_run_has_it_open_is_stuck(watched, database):
    with closing(sqlite3.connect(database, isolation_level=None)) as server:
        server.execute("SELECT * FROM rows").fetchall()
        run = watched()
        run.do("sql", "app.db", "INSERT INTO rows VALUES ('run')")
        next_tick()
        server.execute("INSERT INTO rows VALUES ('person')")
        run.do("release", "app.db")
        run.end()

    assert MIXED in run.take_back().values()
    assert rows_in(database) == ["run", "person"]


def test_a_persons_rows_in_a_tracked_database_are_no_action(watched, database):
    run = watched()
    with run.run.log.transaction() as log:
        run.workspace.track_database(log, f"sqlite:///{database}")
    insert(database, "person")

    assert [action.effect for action in run.end().catch_up()] == [None]
