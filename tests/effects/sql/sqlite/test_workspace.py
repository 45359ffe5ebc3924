"""A SQLite file inside the workspace, through the real command: it is reverted once, and nothing is lost unsaid."""

import sqlite3
from contextlib import closing

from support.checks.trees import tree
from support.generators.random_sqlite import dump
from support.harness.sqlite_project import START, roll_back_cleanly, run, shell, values, write
from takeback.effects import sql
from takeback.effects.base.recorder import RunRecorder, find_recorder
from takeback.store.home import Home
from takeback.store.runs.stored_run import open_attached_runs


def test_it_is_reverted_once_as_sql_and_a_persons_rows_stay(project):
    write(project / "app.db", START)
    run(
        project,
        """db = tracked("PRAGMA journal_mode = WAL; UPDATE t SET x = 'new'; ALTER TABLE t ADD y")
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


def test_an_attached_run_and_then_the_run_that_made_the_file_are_rolled_back(project):
    project.run(shell(START))
    first = project.status()["runId"]
    project.takeback("checkpoint", "start")
    (attached,) = [each for each in open_attached_runs(Home(project.home)) if each.spec.workspace == str(project.path)]
    write(project / "app.db", "UPDATE t SET x = 'earlier'")
    token = find_recorder.set(lambda: RunRecorder(attached))
    with closing(sql.track(sqlite3.connect(project / "app.db"))) as db, db:
        db.execute("UPDATE t SET x = 'tracked'")
    find_recorder.reset(token)
    write(project / "app.db", "UPDATE t SET x = 'later'")
    roll_back_cleanly(project)
    assert values(project) == ["old", "old"]
    project.takeback("rollback", "--yes", "--run", first)
    assert tree(project).keys() == {""}
