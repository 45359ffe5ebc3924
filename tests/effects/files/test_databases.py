"""Files that another program is using: SQLite, PostgreSQL and a dev server's cache."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from support.checks.trees import tree, write
from support.harness.project import Project
from support.servers.postgres import running_postgres

pytest_plugins = ["support.in_process.file_run"]

CREATE = "pragma journal_mode = wal; create table t (x); insert into t values (1)"


def sql(statements, close=False):
    """A command. Unless it closes the database, its changes are only in the write-ahead log."""
    end = "db.close()" if close else "os._exit(0)"
    return f"""{sys.executable} -Sc 'import os, sqlite3; db = sqlite3.connect("app.db"); \
db.executescript("{statements}"); {end}'"""


def rows(project):
    with closing(sqlite3.connect(project / "app.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [x for (x,) in db.execute("select x from t")]


@contextmanager
def held_open(project):
    code = "import sqlite3; db = sqlite3.connect('app.db'); db.execute('select * from t'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Sc", code], cwd=project, **pipes) as holder:
        holder.stdout.readline()
        try:
            yield holder
        finally:
            holder.kill()


def test_a_database_returns_with_its_log_but_not_while_it_is_open(project):
    project.sh(sql(CREATE))
    before = tree(project)
    assert "app.db-wal" in before
    project.run(sql("insert into t values (2)"))
    with held_open(project) as holder:
        in_use = tree(project)
        problem = project.json("undo", "--force", expect=3)["problems"][0]["problem"]
        assert f"app.db: process {holder.pid} has this database open" in problem
        assert tree(project) == in_use
    project.takeback("undo")
    assert rows(project) == [1]


@pytest.mark.parametrize("closed_before", [False, True])
@pytest.mark.parametrize(
    "agent", [sql("delete from t"), sql("delete from t", close=True), "rm app.db*"], ids=["log", "main", "removed"]
)
def test_a_database_and_its_side_files_move_as_one(file_run, closed_before, agent):
    file_run.sh(sql(CREATE, closed_before))
    before = tree(file_run)
    file_run.undo_cleanly(file_run.act(agent))
    assert tree(file_run) == before
    assert rows(file_run) == [1]


@pytest.mark.parametrize("person_closes", [False, True])
@pytest.mark.parametrize("agent_closes", [False, True])
def test_rows_that_a_person_added_are_never_half_reverted(file_run, agent_closes, person_closes):
    file_run.sh(sql(CREATE, close=True))
    before, changeset = tree(file_run), file_run.act(sql("insert into t values (2)", agent_closes))
    file_run.sh(sql("insert into t values (3)", person_closes))
    theirs = tree(file_run)
    assert file_run.undo(changeset).stuck == changeset.changes.keys()
    assert tree(file_run) == theirs
    forced = file_run.undo_cleanly(changeset, force=True)
    assert tree(file_run) == before
    file_run.redo(forced)
    assert rows(file_run) == [1, 2, 3]


def test_only_reading_a_database_afterwards_is_no_conflict(file_run):
    file_run.sh(sql(CREATE, close=True))
    changeset = file_run.act(sql("insert into t values (2)", close=True))
    file_run.sh(sql("select * from t"))
    file_run.undo_cleanly(changeset)
    assert rows(file_run) == [1]


@pytest.mark.server
def test_a_running_postgresql_is_named_and_never_written_even_with_force(shared_env):
    with running_postgres() as server:
        project = Project(server.workspace, shared_env)
        write(project, {"a": "old"})
        ran = project.run(f"echo new > a; : > pgdata/marker; {server.psql} -c 'create table t as select 7; checkpoint'")
        assert "Not protected: pgdata" in ran.stderr
        for flags in ([], ["--force"]):
            problem = project.json("rollback", "--yes", *flags, expect=3)["problems"][0]["problem"]
            assert "pgdata" in problem and "PostgreSQL" in problem
        assert (project / "a").read_text() == "old"
        assert (server.data / "marker").exists()
        assert project.sh(f"{server.psql} -c 'select * from t'") == "7"


@pytest.mark.parametrize("agent", ["echo new > pg/base/1", "rm pg/base/1", "mv pg moved; mkdir pg"])
def test_a_data_folder_whose_server_was_started_afterwards_is_not_written(file_run, agent):
    write(file_run, {"pg/PG_VERSION": "15", "pg/base/1": "old"})
    changeset = file_run.act(agent)
    write(file_run, {"pg/PG_VERSION": "15", "pg/postmaster.pid": "1"})
    live = tree(file_run / "pg")
    assert "PostgreSQL" in file_run.problems(file_run.undo(changeset, force=True))
    assert tree(file_run / "pg") == live


def test_a_dev_servers_cache_causes_no_conflict(project):
    project.run(
        "mkdir -p node_modules/.vite node_modules/m .next/cache; echo 1 | tee node_modules/.vite/a .next/cache/b"
    )
    write(project, {"node_modules/.vite/a": "rebuilt", ".next/cache/c": "new", "node_modules/m/__pycache__/x": "x"})
    project.takeback("rollback", "--yes")
    assert tree(project).keys() == {""}


def test_a_cache_does_not_keep_a_read_only_folder_from_going(file_run):
    file_run.undo_cleanly(file_run.act("mkdir -p made/__pycache__; : > made/__pycache__/x; chmod 555 made"))
    assert tree(file_run).keys() == {""}
