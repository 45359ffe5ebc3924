"""A SQLite file inside the workspace, through the real command: it is reverted once, and nothing is lost unsaid."""

import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from support.random_sqlite import dump
from support.trees import tree
from takeback.effects import sql
from takeback.effects.ledger import RunLedger, chosen
from takeback.store.home import Home
from takeback.store.runs import open_attached_runs

START = "CREATE TABLE t (id INTEGER PRIMARY KEY, x); INSERT INTO t VALUES (1, 'old'), (2, 'old')"
PRELUDE = """
import os, sqlite3
from takeback.effects import sql
def bare(script): db = sqlite3.connect("app.db"); db.executescript(script); db.close()
def tracked(script): db = sql.track(sqlite3.connect("app.db")); db.executescript(script); return db
"""


def write(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def values(project):
    with closing(sqlite3.connect(project / "app.db")) as db:
        return [x for (x,) in db.execute("SELECT x FROM t")]


def run(project, code):
    project.takeback("run", "--", sys.executable, "-c", PRELUDE + code)


def shell(script, path="app.db"):
    code = f"import sqlite3; db = sqlite3.connect({path!r}); db.executescript({script!r}); db.close()"
    return shlex.join([sys.executable, "-Sc", code])


def roll_back_cleanly(project):
    project.takeback("rollback", "--dry-run")
    assert not project.json("rollback", "--yes").get("problems")


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_it_is_reverted_once_as_sql_and_a_persons_rows_stay(project, mode):
    write(project / "app.db", START)
    run(
        project,
        f"""db = tracked("PRAGMA journal_mode = {mode}; UPDATE t SET x = 'new'; ALTER TABLE t ADD y")
open("notes", "w").close(); os._exit(0)""",
    )
    diff = project.takeback("diff").stdout
    assert "+ t: id=1, x='new'" in diff and "notes" in diff and "app.db-" not in diff and "not tracked" not in diff
    write(project / "app.db", "INSERT INTO t (x) VALUES ('mine')")
    roll_back_cleanly(project)
    assert tree(project).keys() == {"", "app.db"}
    assert values(project) == ["old", "old", "mine"]


def test_a_file_that_the_program_created_goes_and_comes_back(project):
    run(project, f'bare("PRAGMA journal_mode = WAL; {START}"); tracked("DELETE FROM t WHERE id = 1").close()')
    after = dump(project / "app.db")
    roll_back_cleanly(project)
    assert tree(project).keys() == {""}
    project.takeback("redo", "--dry-run")
    project.takeback("redo")
    assert dump(project / "app.db") == after


@pytest.mark.parametrize(
    "rest",
    [
        """bare("UPDATE t SET x = 'later'; CREATE TABLE u (y)")""",
        """bare("CREATE TABLE u (y)"); tracked("INSERT INTO u VALUES (1)")""",
        """os.rename("app.db", "moved.db")""",
        f"""os.remove("app.db"); tracked("{START}")""",
    ],
    ids=["after", "between", "moved", "made again"],
)
def test_what_else_the_run_does_to_the_file_is_reverted_too(project, rest):
    write(project / "app.db", START)
    before = dump(project / "app.db")
    run(project, f"""tracked("UPDATE t SET x = 'new'").close(); {rest}""")
    roll_back_cleanly(project)
    assert tree(project).keys() == {"", "app.db"}
    assert dump(project / "app.db") == before


def test_changes_that_cannot_be_told_apart_are_stuck_until_forced(project):
    write(project / "app.db", START)
    before = dump(project / "app.db")
    run(project, 'for n in range(2): tracked(f"UPDATE t SET x = {n}"); bare(f"UPDATE t SET x = -1 - {n}")')
    assert "app.db" in project.takeback("rollback", "--yes", expect=3).stdout
    project.takeback("rollback", "--yes", "--force")
    assert dump(project / "app.db") == before


def test_an_attached_run_and_then_the_run_that_made_the_file_are_rolled_back(project):
    project.run(shell(START))
    first = project.status()["runId"]
    project.takeback("checkpoint", "start")
    (attached,) = [each for each in open_attached_runs(Home(project.home)) if each.spec.workspace == str(project.path)]
    write(project / "app.db", "UPDATE t SET x = 'earlier'")
    token = chosen.set(lambda: RunLedger(attached))
    with closing(sql.track(sqlite3.connect(project / "app.db"))) as db, db:
        db.execute("UPDATE t SET x = 'tracked'")
    chosen.reset(token)
    write(project / "app.db", "UPDATE t SET x = 'later'")
    roll_back_cleanly(project)
    assert values(project) == ["old", "old"]
    project.takeback("rollback", "--yes", "--run", first)
    assert tree(project).keys() == {""}


@pytest.mark.parametrize("path", ["app.db", "../app.db"])
def test_a_tracked_database_is_protected_from_any_client_and_journaled_once(project, path):
    project.takeback("track", f"sqlite:///{path}")
    project.run(shell(START, path))
    first, before = project.status()["runId"], dump(project / path)
    code = f"""db = sql.track(sqlite3.connect({path!r})); db.executescript("UPDATE t SET x = 'new'")"""
    project.run(f"{shlex.join([sys.executable, '-c', PRELUDE + code])}; {shell('ALTER TABLE t DROP x', path)}")
    assert project.takeback("diff").stdout.count("SQLite database") == 1
    roll_back_cleanly(project)
    assert dump(project / path) == before
    project.takeback("rollback", "--yes", "--run", first)
    assert not (project / path).exists()
