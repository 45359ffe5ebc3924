"""A database that the project names is snapshotted with no `track`."""

# ruff: noqa: F811

import os
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

from support.in_process.agent_calls import AgentCalls, project_tracking, track
from support.in_process.postgres_shop import same
from support.servers.postgres import database, postgres  # noqa: F401
from takeback.contract.policy.settings import Policy, WorkspaceSettings
from takeback.effects import sql
from takeback.effects.sql import postgres as engine

NOTES = "create table notes (id serial primary key, body text); insert into notes (body) values ('one'), ('two')"


@pytest.fixture
def agent(database, tmp_path):
    database.sql(NOTES)
    return AgentCalls(tmp_path, DATABASE_URL=database.url)


def tracked(database, *statements):
    with sql.track(psycopg.connect(database.url, autocommit=True)) as connection:
        for each in statements:
            connection.execute(each)


def test_only_what_changes_in_a_call_is_recorded_and_marked(agent, database):
    assert database.name in agent.protected and "DATABASE_URL" in agent.protected
    database.sql("insert into notes (body) values ('mine')")
    before = database.dump()
    with agent.call():
        database.sql("select nextval('notes_id_seq'); analyze")
    assert agent.effects == []
    with agent.call():
        database.sql("delete from notes")
    with agent.call():
        database.sql(f"drop database {database.name} with (force)", database.server.url())
    database.sql(f"create database {database.name} owner app", database.server.url())
    assert [each.found for each in agent.effects] == [True, True]
    assert agent.rollback(force=True) == []
    same(database.dump(), before)


def test_no_table_is_read_for_writes_elsewhere_and_none_here_is_missed(agent, database, postgres, monkeypatch):
    other, taken, real = postgres.new_database(), [], engine.snapshot
    monkeypatch.setattr(engine, "snapshot", lambda *arguments: taken.append(1) or real(*arguments))
    with psycopg.connect(database.url, autocommit=True) as app:
        with agent.call():
            pass
        taken.clear()
        with agent.call():
            other.sql(NOTES)
        assert not taken or postgres.version < 15
        for statement in ("insert into notes (body) values ('x')", "truncate notes"):
            with agent.call():
                app.execute(statement)  # Its session stays, so the server has not counted it yet.
    assert len(agent.effects) == 2


@pytest.mark.parametrize(
    "statements",
    [
        ["update notes set body = 'new'", "delete from notes where id = 1", "insert into notes default values"],
        ["alter table notes add done bool default false", "update notes set done = true where id = 1"],
        ["create table t (id serial)", "insert into t default values", "alter table notes drop body", "truncate notes"],
        ["update notes set body = 'new'", "alter table notes rename to n", "alter table n rename body to b"],
    ],
)
def test_what_a_tracked_connection_does_is_the_runs_own_and_counts_once(agent, database, statements):
    before = database.dump()
    with agent.call():
        tracked(database, *statements)
    assert [each.found for each in agent.effects] == [False] * len(statements)
    assert agent.rollback() == []
    same(database.dump(), before)


@pytest.mark.parametrize("afterwards", ["update notes set body = body || '!'", "alter table notes drop body"])
def test_what_other_clients_do_before_and_after_it_is_put_in_order(agent, database, afterwards):
    before = database.dump()
    with agent.call():
        database.sql("update notes set body = 'first'")
        tracked(database, "alter table notes add done bool", "update notes set body = 'second' where id = 1")
        database.sql(afterwards)
    assert [each.found for each in agent.effects] == [True, False, False, True]
    assert agent.rollback(force=True) == []
    same(database.dump(), before)


def test_writes_that_take_turns_on_a_row_are_never_called_undone(agent, database):
    with agent.call():
        tracked(database, "update notes set body = 'first'")
        database.sql("update notes set body = 'second'")
        tracked(database, "update notes set body = 'third'")
    assert "irreversible" in agent.rollback(force=True)[0]


def test_a_tracked_connection_counts_once_in_a_found_sqlite_file_too(tmp_path):
    path = tmp_path / "dev.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("create table t (x)")
        agent = AgentCalls(tmp_path, DATABASE_URL=f"sqlite:///{path}")
        with agent.call(), closing(sql.track(sqlite3.connect(path, isolation_level=None))) as db:
            other.execute("insert into t values (1)")
            db.execute("update t set x = 2")
        assert [each.found for each in agent.effects] == [True, False]
        assert agent.rollback(force=True) == []
        assert other.execute("select * from t").fetchall() == []


def test_what_cannot_be_protected_is_named_and_fails_nothing(database, tmp_path):
    def why(url, policy=None):
        agent = AgentCalls(tmp_path, policy=policy, DATABASE_URL=url)
        with agent.call():
            pass
        [entry], [notice] = agent.state.unprotected_databases, agent.notices
        assert entry["name"] in notice and agent.protected == str(agent.workspace) and agent.rollback() == []
        assert "p%40ss" not in agent.journal
        return entry["why"]

    database.sql(NOTES)
    assert "max_database_size" in why(database.url, replace(Policy(), workspace=WorkspaceSettings(max_database_size=1)))
    assert "refuses the login" in why(database.url.replace("dummy", "wrong"))
    assert why(f"postgresql:///shop?host={tmp_path}")
    with psycopg.connect(database.url) as migration:
        migration.execute("lock table notes")
        assert "locked" in why(database.url)
    unasked = database.server.new_database()
    server = int((database.server.data / "postmaster.pid").read_text().split()[0])
    os.kill(server, signal.SIGSTOP)
    try:
        assert "did not answer" in why(unasked.url)
    finally:
        os.kill(server, signal.SIGCONT)
    project_tracking(tmp_path).untrack([engine.name_of(database.url)])
    assert "untrack" in why(database.url)


def test_track_takes_a_found_one_over_and_untrack_lets_it_go_in_an_open_run(agent, database, tmp_path):
    here = project_tracking(tmp_path)
    here.run = agent.run
    with agent.call():
        database.sql("delete from notes where id = 1")
        here.track({engine.name_of(database.url): engine.absolute(database.url)})
        database.sql("delete from notes where id = 2")
        here.untrack([engine.name_of(database.url)])
        database.sql("insert into notes (body) values ('unseen')")
    assert [each.found for each in agent.effects] == [True, False]
    assert agent.state.databases is None


def test_one_that_is_tracked_under_another_name_is_not_found_besides(database, tmp_path):
    (alias := tmp_path / "sockets").symlink_to(database.url.partition("host=")[2].partition("&")[0])
    track(tmp_path, f"{database.url}&host={alias}")
    assert len(AgentCalls(tmp_path, DATABASE_URL=database.url).state.databases) == 1


def test_a_summary_names_deleted_rows_first(agent, database):
    database.sql("; ".join(f"create table {name} (id int)" for name in "abc"))
    with agent.call():
        database.sql("; ".join([*(f"insert into {name} values (1)" for name in "abc"), "delete from notes"]))
    assert agent.effects[0].summary.startswith("deleted 2 rows in notes, inserted 1 row in")
