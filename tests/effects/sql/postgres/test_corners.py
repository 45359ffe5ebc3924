"""Rarer things that a PostgreSQL database, or its server, may do."""

# ruff: noqa: F811

import threading

import psycopg
import pytest

from support.in_process.effect_run import EffectRun
from support.in_process.postgres_shop import same, shop, without_ours  # noqa: F401
from support.servers.postgres import database, postgres, running_postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects import sql
from takeback.effects.base.recorder import find_recorder
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.sql import postgres as engine
from takeback.effects.sql.databases.tracker import DatabaseTracker

pytestmark = pytest.mark.long

BASE = """
create table t (id serial primary key, size int unique, one text, batch text);
create table child (id int references t on delete restrict, note text);
create table seen (id int);
insert into t (size) values (1), (2), (3); insert into child values (1, 'x');
"""
NOTES = "create table notes (id serial primary key, body text); insert into notes (body) values ('one')"
CASES = {
    "rule": ("create rule r as on update to t do also insert into seen values (new.id)", "update t set one = 'x'"),
    "view": ("create view v as select * from t", "update v set one = 'x'; delete from v where id = 3"),
    "merge": ("", "merge into t using (values (3), (9)) s (n) on id = n when matched then delete"
              " when not matched then insert (size) values (n)"),
    "restrict": ("", "with a as (insert into t (size) values (8) returning id) insert into child select id from a"),
    "disabled triggers": ("", "alter table t disable trigger user; update t set one = 1;"
    " alter table t enable trigger user"),
    "temporary table": (
        "create function f() returns void language plpgsql as $$ begin create temp table x on commit drop as select 1;"
        " update t set one = 'f'; end $$",
        "select f()",
    ),
    "procedure": ("create procedure p() language sql as 'delete from child'", "call p()"),
    "prepared": ("", "prepare q as delete from child; execute q"),
    "default privileges": (
        "alter default privileges grant select on tables to public; create table open (n int);"
        " revoke all on open from public",
        "drop table open, seen",
    ),
    "not valid": ("alter table t add check (size > 2) not valid", "delete from t where id = 2"),
    "deferred unique": ("alter table t add unique (one) deferrable", "update t set size = null, one = id"),
    "composite": (
        "create type pt as (x int, y int); alter table t add p pt, add ps pt[]; update t set p = (id, null)",
        "update t set ps = array[p]; alter type pt add attribute z int",
    ),
    "function": (
        "create function g(int) returns int immutable language sql as 'select $1 + 1'; create index on t (g(size))",
        "create or replace function g(int) returns int immutable language sql as 'select $1 + 2'",
    ),
    "same column": ("update t set batch = 'b'", "alter table t drop batch, add batch text"),
    "same table": ("insert into seen values (1)", "do $$ begin drop table seen; create table seen (id int); end $$"),
    "same type": ("", "alter table child alter note type text using 'y'"),
    "wider": ("alter table child add m varchar(5)"
    " default 'abc'", "alter table child alter m type varchar(9)"),
    "plain": ("alter table t add g int generated always as (size) stored", "alter table t alter g drop expression"),
    "sequence": ("", "alter sequence t_id_seq increment 5 restart 100; select setval('t_id_seq', 1)"),
    "swap": ("", "alter table t rename one to z; alter table t rename batch to one; alter table seen rename to t2"),
    "schema": ("create schema a; create table a.t as select 1 as n", "alter schema a rename to b; drop table b.t"),
    "unlogged": ("alter table seen add n int default 3", "alter table seen set unlogged; cluster t using t_pkey"),
    "no columns": ("insert into seen values (1), (2)", "alter table seen drop id; insert into seen default values"),
    "encoding": ("update t set one = '日本'", "set client_encoding = latin1; update t set batch = one;"
    " drop table t cascade"),
    "identity": ("", "alter table t alter id drop default; alter table t alter id add generated always as identity"),
    "percent": ("", 'create table "a%s$1" ("%" serial primary key); grant all on "a%s$1" to public;'
                ' insert into "a%s$1" default values'),
    "extension": ("create extension ltree; create table paths (p ltree primary key, n int)",
                  "insert into paths values ('a.b', 1); commit; update paths set n = 2"),
    "partitions": (
        "create table p (id int primary key) partition by hash (id); create table refs (id int references p on delete"
        " cascade); create table p0 partition of p for values with (modulus 1, remainder 0); insert into p values (1);"
        " insert into refs values (1); create function no() returns trigger language plpgsql as"
        " 'begin insert into seen values (7); return new; end'; create trigger no before insert on p for each row"
        " execute function no()",
        "delete from p; insert into p values (2); insert into refs values (2)",
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    "case", [pytest.param(each, marks=[pytest.mark.postgres_since(15)] * (each == "merge")) for each in CASES]
)
def test_it_goes_back(shop, case):
    shop.person(BASE + CASES[case][0])
    shop.there_and_back(CASES[case][1])


def test_a_preview_moves_no_sequence(shop):
    shop.person(BASE)
    shop.run("truncate t restart identity cascade")
    shop.forget_triggers()
    after = shop.dump(sequences=True)
    assert shop.effect_run.preview()[0].problem is None
    same(shop.dump(sequences=True), after)


def test_a_preview_says_when_locks_keep_it_from_trying(shop):
    shop.person(BASE)
    shop.run("update t set one = 'a'", "update t set one = 'b'")
    with psycopg.connect(shop.database.url) as other:
        other.execute("select from t for update")
        assert [("holds locks" in each.will[-1], each.problem) for each in shop.effect_run.preview()] == [
            (True, None)
        ] * 2


def test_a_superuser_who_silences_triggers_is_captured(shop):
    shop.person(BASE)
    before, agent = shop.dump(), shop.connect(url=shop.database.superuser_url, autocommit=True)
    agent.execute("alter table t enable trigger all")
    agent.execute("set session_replication_role = replica; delete from t; reset session_replication_role")
    shop.goes_back_to(before, redo=False)


def test_other_cursors_and_a_connection_that_only_reads(shop):
    shop.person(BASE)
    before, reader = shop.dump(), shop.connect()
    reader.read_only = True
    assert reader.execute("select count(*) from t").fetchone() == (3,)
    reader.commit()
    same(shop.dump(), before)
    agent = shop.connect()
    with agent.cursor("named") as cursor:
        assert len(cursor.execute("select * from t").fetchall()) == 3
    assert len(list(agent.cursor().stream("update t set one = 'x' returning id"))) == 3
    agent.execute(psycopg.sql.SQL("delete from {}").format(psycopg.sql.Identifier("child")))
    with pytest.raises(TakebackError, match="RESET ALL"):
        agent.execute("reset all")
    agent.commit()
    shop.goes_back_to(before)


def test_forced_row_security_hides_nothing_from_a_revert(shop):
    shop.person(BASE + "alter table t enable row level security, force row level security")
    shop.person("create policy p on t using (id > 1)")
    before = shop.dump()
    shop.run("update t set one = 'x'")
    shop.goes_back_to(before)


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.server
def test_a_commit_is_resolved_after_the_server_has_crashed(tmp_path, committed):
    with running_postgres() as server, EffectRun(tmp_path).recording() as effect_run:
        database = server.new_database()
        database.sql(BASE)
        before, agent = database.dump(), sql.track(psycopg.connect(database.url))
        agent.execute("delete from child")
        with pytest.raises(psycopg.OperationalError), agent.takeback_hooks.session.committing():
            agent.takeback_hooks.session.db.run("commit" * committed)
            server.stop()
            agent.takeback_hooks.session.db.run("select 1")
        assert "cannot be reached" in effect_run.rollback()[0]
        server.start()
        for _ in range(5):
            database.sql("select pg_current_xact_id()")
        problems = effect_run.rollback()
        assert problems == [] or "whether it was committed" in problems[0]
        if problems and committed:
            assert effect_run.rollback(force=True) == []
        same(without_ours(database.dump()), before)


def test_a_workflows_step_is_taken_back(shop):
    shop.person(BASE)
    before, step = shop.dump(), StepRecorder(shop.effect_run.recorder.home, "a" * 32, {})
    token = find_recorder.set(lambda: step)
    shop.run("delete from child", "alter table t drop one")
    find_recorder.reset(token)
    assert step.revert(None, False, 0, False) is None
    same(shop.dump(), before)


def test_a_url_means_the_same_in_another_environment(database, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in psycopg.conninfo.conninfo_to_dict(database.url).items():
            patch.setenv({"dbname": "PGDATABASE"}.get(name, f"PG{name.upper()}"), value)
        url = engine.absolute("postgresql://?schema=public")
    monkeypatch.setenv("PGOPTIONS", "-c nonsense=1")
    with engine.address.connect(url) as runner:
        assert runner.run("select current_database()") == database.name


def test_many_rows_go_back(shop):
    shop.person("create table big as select n as id, md5(n::text) as body from generate_series(1, 40000) n")
    shop.person("alter table big add primary key (id)")
    total = "select sum(hashtext(big::text)) from big"
    before = shop.person(total)
    shop.run("update big set body = body || '!'; update big set id = -id where id % 2 = 0")
    assert len(shop.effect_run.journal) < 20_000
    assert shop.effect_run.rollback() == []
    assert shop.person(total) == before


def test_threads_that_write_the_same_rows_go_back_in_their_order(shop):
    shop.person(NOTES)
    before = shop.dump()

    def work(connection):
        with shop.effect_run.recording():
            for _ in range(4):
                connection.execute("update notes set body = body || pg_backend_pid()")

    threads = [
        threading.Thread(target=work, args=[each]) for each in (shop.agent, shop.agent, shop.connect(autocommit=True))
    ]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert len(shop.effect_run.effects) == 12
    shop.goes_back_to(before, redo=False)


def test_a_dropped_database_comes_back(shop):
    shop.person(NOTES)
    before, server, name = shop.dump(sequences=True), shop.database.server, shop.database.name
    databases, run_log = DatabaseTracker(shop.effect_run.run), shop.effect_run.recorder.log
    with run_log.transaction() as log:
        databases.track(log, engine.absolute(shop.database.superuser_url))
    shop.person(f"drop database {name} with (force)", server.url())
    with run_log.transaction() as log:
        databases.record_changes(log, None)
    assert [each.problem for each in shop.effect_run.preview()] == [None]
    assert shop.effect_run.rollback() == []
    same(shop.dump(sequences=True), before)
