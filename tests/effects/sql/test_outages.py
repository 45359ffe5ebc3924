"""A tracked database that cannot be read for a while."""

import shutil

import pytest

from support.in_process.agent_calls import AgentCalls, track
from support.in_process.postgres_shop import same
from support.servers.postgres import PASSWORD, running_postgres
from takeback.effects.sql.databases import outages

NOTES = "create table notes (id int primary key); insert into notes values (1), (2)"


class Server:
    def __init__(self, postgres):
        self.postgres, self.start = postgres, postgres.start
        self.database = postgres.new_database()

    def stop(self):
        self.postgres._call("pg_ctl", "stop", "--wait", "--mode=fast")

    def remove(self):
        self.postgres.stop()
        for each in self.postgres.data.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()

    def make_anew(self):
        self.start()
        self.database.sql(f"create role app login password '{PASSWORD}'", self.postgres.url())
        self.database.sql(f"create database {self.database.name} owner app", self.postgres.url())

    def ids(self):
        return [id for (id,) in self.database.sql("select id from notes order by id")]


@pytest.fixture(scope="module")
def own_server():
    with running_postgres() as postgres:
        yield Server(postgres)


@pytest.fixture
def server(own_server, tmp_path):
    if not (own_server.postgres.data / "postmaster.pid").exists():
        own_server.start()
    own_server.database.sql(f"drop table if exists notes; {NOTES}")
    track(tmp_path, own_server.database.url)
    return own_server


def test_a_server_that_one_call_removes_and_the_next_makes_anew_gets_its_contents_back(server, tmp_path):
    before, agent = server.database.dump(), AgentCalls(tmp_path)
    with agent.call():
        server.remove()
    with agent.call():
        server.make_anew()
        server.database.sql("create table fresh (id int)")
    assert agent.rollback() == []
    same(server.database.dump(), before)


def test_a_rollback_is_stuck_while_the_server_is_gone_and_fills_the_one_that_a_person_makes(server, project):
    database, before = server.database, server.database.dump()
    project.takeback("track", database.url)
    run = project.start("echo > ../started; until [ -e ../go ]; do sleep .05; done")
    project.wait_for("../started")
    server.remove()
    project.beside("go").touch()
    project.status_when(lambda status: status["agent"]["status"] == "finished", "--run", run)
    assert "Roll back again when it can" in project.takeback("rollback", "--yes", expect=3).stdout
    server.make_anew()
    assert "notes" in project.takeback("rollback", "--dry-run").stdout
    project.takeback("rollback", "--yes")
    same(database.dump(), before)


def test_what_the_run_did_before_it_stopped_the_server_needs_force_only_if_someone_has_written_since(server, tmp_path):
    for persons in ([], [3]):
        agent = AgentCalls(tmp_path)
        with agent.call():
            server.database.sql("delete from notes where id = 1")
            server.stop()
        server.start()
        for id in persons:
            server.database.sql(f"insert into notes values ({id})")
            assert "may be yours" in agent.rollback()[0]
            assert server.ids() == [2, 3]
        assert agent.rollback(force=bool(persons)) == []
        assert server.ids() == [1, 2]


def test_after_a_long_pause_the_changes_may_be_a_persons(server, tmp_path, monkeypatch):
    monkeypatch.setattr(outages, "LONGEST_PAUSE", 0)
    agent = AgentCalls(tmp_path)
    with agent.call():
        server.stop()
    server.start()
    server.database.sql("insert into notes values (3)")
    server.stop()
    with agent.call():
        server.start()
    assert "may be yours" in agent.rollback()[0]
    assert server.ids() == [1, 2, 3]


def test_one_that_is_down_at_the_start_is_compared_from_an_earlier_runs_snapshot(server, tmp_path):
    AgentCalls(tmp_path)
    server.stop()
    idle, wiping = AgentCalls(tmp_path), AgentCalls(tmp_path)
    assert "is not protected" in idle.notices[0] and server.database.name not in idle.protected
    with idle.call():
        pass
    assert "cannot be read" in idle.rollback()[0]
    with wiping.call():
        server.start()
        assert idle.rollback() == []
        server.database.sql("delete from notes")
    assert "may be yours" in wiping.rollback()[0]
    assert wiping.rollback(force=True) == []
    assert server.ids() == [1, 2]


def test_with_no_snapshot_at_all_no_rollback_claims_that_it_is_back(server, tmp_path):
    server.stop()
    agent = AgentCalls(tmp_path)
    assert [each["name"] for each in agent.state.unprotected_databases] == [agent.state.databases[0]["name"]]
    with agent.call():
        server.start()
        server.database.sql("delete from notes where id = 1")
    with agent.call():
        server.database.sql("delete from notes")
    assert agent.state.unprotected_databases is None
    assert ["irreversible" in each for each in agent.rollback(force=True)] == [True]
    assert server.ids() == [2]
