"""Rows changed through a tracked PostgreSQL connection."""

# ruff: noqa: F811

import psycopg
import pytest

from support.in_process.postgres_shop import shop  # noqa: F401
from support.servers.postgres import PASSWORD, database, postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects.revert import reverter
from takeback.effects.sql import postgres as engine

USERS = """
create table users (id serial primary key, name text unique, visits int default 0);
create table posts (id serial primary key, author int references users on delete cascade on update cascade, body text);
insert into users (name) values ('ann'), ('bob'), ('cy');
insert into posts (author, body) values (1, 'a'), (1, 'b'), (2, 'c');
"""


def test_every_kind_of_write_goes_back_with_its_cascades_and_triggers(shop):
    shop.person(USERS)
    shop.person("""
        create table audit (what text);
        create function note() returns trigger language plpgsql as $$ begin insert into audit values (tg_op);
          return null; end $$;
        create trigger noted after insert or update or delete on users for each row execute function note();
        create constraint trigger late after delete on posts initially deferred for each row execute function note();
    """)
    before = shop.dump()
    shop.run(
        "insert into users (name) values ('dee')",
        "update users set id = id + 10 where id < 3",
        "insert into users (name) values ('ann'), ('eve') on conflict (name) do update set visits = users.visits + 1",
        "update users set name = null where id = 11; update users set name = 'ann' where id = 12;"
        "update users set name = 'bob' where id = 11",
        "with gone as (delete from users where id = 11 returning name) insert into audit select name from gone",
    )
    shop.agent.cursor().executemany("insert into posts (author, body) values (%s, %s)", [(3, "x"), (3, "y")])
    with shop.agent.cursor().copy("copy posts (author, body) from stdin") as copy:
        copy.write_row((3, "copied"))
    shop.run("truncate users restart identity cascade")
    assert len(shop.effect_run.effects) == 8
    assert {"+ (4,dee,0)", "- (1,ann,0)", "public.users (id, name, visits)"} <= set(shop.effect_run.diff())
    shop.goes_back_to(before)
    assert shop.effect_run.rollback() == []
    shop.person("insert into users (name) values ('new'); insert into posts (body) values ('new')")
    assert PASSWORD not in shop.effect_run.journal and "p%40ss" not in shop.effect_run.journal


def test_awkward_tables_names_and_values_come_back_identical(shop):
    shop.person("""
        create schema "Odd'; --";
        create table "Odd'; --"."a ""b"" %s\\" ("x y" json, t bytea, "select" float8,
            r timestamptz, g interval, c text[]);
        create table pairs (a int, b text, n int generated always as identity,
          twice int generated always as (a * 2) stored,
                            primary key (a, b));
        create table events (at int, what text) partition by range (at);
        create table early partition of events for values from (0) to (10);
        create table late partition of events for values from (10) to (99);
        create table animal (name text); create table cat (lives int) inherits (animal);
        insert into "Odd'; --"."a ""b"" %s\\" select '{"a":  1, "a": 2}', '\\x00ff5c', 0.1::float8 + 0.2,
            now(), '-1 day +2 hours',
            array[E'a\\n\\t\\\\"é', null, ''] from generate_series(1, 3);
        insert into "Odd'; --"."a ""b"" %s\\" ("select") values (null), (null), ('NaN'), ('-0');
        insert into pairs (a, b) values (1, ''), (1, 'x'); insert into events values (1, 'a'), (11, 'b');
        insert into cat values ('tom', 9);
    """)
    odd = '''"Odd'; --"."a ""b"" %s\\"'''
    shop.there_and_back(
        "set extra_float_digits = -5; set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard",
        "set timezone = 'Asia/Tokyo'; set bytea_output = escape; set client_min_messages = error",
        f"delete from {odd} where ctid in ('(0,1)', '(0,4)')",
        f'insert into {odd} select * from {odd}; update {odd} set "select" = "select" * 3',
        "update pairs set a = a + 1; update pairs set n = default where b = ''",
        "update events set at = at + 10; insert into early values (2, 'c')",
        "update animal set name = 'tim'",
        "truncate events, animal",
    )


def test_only_what_is_committed_is_an_action(shop):
    shop.person(USERS)
    before = shop.dump()
    agent = shop.connect()
    agent.execute("delete from users")
    agent.rollback()
    with agent:
        agent.execute("select * from users; update users set name = name")
        agent.commit()
        with pytest.raises(psycopg.IntegrityError), agent.transaction():
            agent.execute("delete from posts")
            agent.execute("insert into users (name) values ('ann')")
        assert shop.effect_run.effects == []
        with agent.transaction():
            agent.execute("set transaction isolation level serializable")
            with agent.transaction():
                agent.execute("delete from posts")
                raise psycopg.Rollback
            agent.execute("update users set visits = 1 where id = 1")
            agent.execute("savepoint s; drop table posts; rollback to s")
            agent.execute("do $$ begin delete from users; raise 'no'; exception when others then null; end $$")
            agent.execute("update users set visits = 2 where id = 1")
        agent.execute("delete from posts where id = 3")
    shop.run(
        "begin", "delete from users", "rollback", "begin; update users set visits = 5 where id = 3", "commit", "vacuum"
    )
    assert [each.summary.partition(" (")[0] for each in shop.effect_run.effects] == [
        "changed 1 row in users",
        "deleted 1 row in posts",
        "changed 1 row in users",
    ]
    shop.goes_back_to(before, redo=False)


def test_their_change_makes_it_stuck_until_forced_and_redo_returns_theirs(shop):
    shop.person(USERS)
    shop.run("update users set visits = 1 where id < 3", "insert into posts (body) values ('agent')")
    shop.person("update users set visits = 7 where id = 2; update users set visits = 8 where id = 3")
    shop.person("alter table posts add liked bool; insert into posts (body) values ('theirs')")
    assert "(2,bob,1)" in shop.effect_run.preview()[1].problem
    [problem] = shop.effect_run.rollback()
    assert "Someone else has changed" in problem
    assert shop.person("select array_agg(body order by id) from posts") == [(["a", "b", "c", "theirs"],)]
    visits = "select array_agg(visits order by id) from users"
    assert shop.person(visits) == [([1, 7, 8],)]
    assert shop.effect_run.rollback(force=True) == []
    assert shop.person(visits) == [([0, 0, 8],)]
    assert shop.effect_run.redo() == []
    assert shop.person(visits) == [([1, 7, 8],)]


@pytest.mark.parametrize("column", ["id", "name"])
def test_no_cascade_deletes_their_row(shop, column):
    shop.person(USERS + f"create table fans as select {column} as of from users where false;")
    shop.person(f"alter table fans add foreign key (of) references users ({column}) on delete cascade")
    shop.run("insert into users (name) values ('dee')")
    shop.person(f"insert into fans select {column} from users where name = 'dee'")
    for force in (False, True):
        [problem] = shop.effect_run.rollback(force)
        assert "fans" in problem
    assert len(shop.person("select * from fans")) == 1
    shop.person("delete from fans")
    assert shop.effect_run.rollback() == []


@pytest.mark.parametrize("committed", [True, False])
def test_a_lost_commit_is_resolved_by_the_server(shop, committed):
    shop.person("create table notes (body text)")
    agent = shop.connect()
    agent.execute("insert into notes values ('same')")
    session = agent.takeback_hooks.session
    with pytest.raises(psycopg.OperationalError), session.committing():
        if committed:
            session.db.run("commit")
        session.db.run("select pg_terminate_backend(pg_backend_pid())")
    assert [each.outcome for each in shop.effect_run.effects] == ["unknown"]
    shop.person("insert into notes values ('same')")
    assert shop.effect_run.rollback() == []
    assert shop.person("select * from notes") == [("same",)]
    assert shop.effect_run.redo() == []
    assert len(shop.person("select * from notes")) == 1 + committed


@pytest.mark.parametrize("committed", [True, False])
def test_a_revert_that_is_killed_around_its_commit_ends_the_same(shop, monkeypatch, committed):
    shop.person("create table notes (body text); insert into notes values ('same')")
    shop.run("insert into notes values ('same')")
    run = engine.query_runner.OwnRunner.run

    def dying(runner, statements):
        if statements == "commit":
            run(runner, statements * committed)
            raise KeyboardInterrupt
        return run(runner, statements)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.query_runner.OwnRunner, "run", dying)
        shop.effect_run.rollback()
    assert shop.effect_run.rollback() == []
    assert shop.person("select * from notes") == [("same",)]


def test_tables_that_others_make_or_lock_are_watched_too(shop):
    shop.person(USERS)
    with psycopg.connect(shop.database.url) as other:
        other.execute("update users set visits = 9 where id = 3")
        shop.run("delete from posts where id = 1")
    shop.run("delete from users where id = 2")
    shop.person("create table later (n int)")
    shop.run("insert into later values (1)")
    assert shop.effect_run.rollback() == []
    shop.run("insert into later values (2)")
    assert shop.effect_run.rollback() == []
    assert shop.person("select (select count(*) from later), (select count(*) from posts), sum(visits) from users") == [
        (0, 3, 9)
    ]


def test_a_write_that_cannot_be_watched_is_not_committed(shop):
    shop.person("create table locked (n int); grant insert, select on locked to app", shop.database.superuser_url)
    with pytest.raises(TakebackError, match="locked, which has no triggers"):
        shop.run("insert into locked values (1)")
    with pytest.raises(TakebackError, match="large object"):
        shop.run("select lo_from_bytea(0, 'x')")
    with pytest.raises(TakebackError, match="not tracked"):
        psycopg.ClientCursor(shop.agent).execute("insert into locked values (1)")
    with pytest.raises(TakebackError, match="Pipeline"):
        shop.agent.pipeline()
    assert shop.person("select * from locked") == shop.effect_run.effects == []


def test_a_takeover_stops_the_commit_and_closing_leaves_nothing_of_ours(shop):
    shop.person(USERS)
    before = shop.dump()
    shop.run("select 1")
    with shop.effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
    with pytest.raises(TakebackError, match="taken over"):
        shop.run("delete from users")
    assert "takeback" in shop.dump()
    reverter.forget_all(shop.effect_run.recorder)
    assert shop.dump() == before


def test_rows_that_the_isolation_level_hides_are_not_destroyed(shop):
    shop.person(USERS)
    agent = shop.connect()
    agent.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    agent.execute("select 1")
    shop.person("insert into posts (body) values ('theirs')")
    with pytest.raises(TakebackError, match="isolation level"):
        agent.execute("truncate posts")
    agent.commit()
    assert len(shop.person("select * from posts")) == 4


def test_execute_runs_one_journaled_transaction(shop):
    shop.person(USERS)
    before, url = shop.dump(), shop.database.url
    result = engine.execute(url, "update users set visits = %s returning id, '\\x00'::bytea", [3], False, 2)
    assert (result.rows, result.more, result.changed) == ([[1, "\\x00"], [2, "\\x00"]], True, 3)
    assert engine.execute(url, "alter table users add x int; select count(*) from users", None, False, 9).rows == [[3]]
    with pytest.raises(TakebackError, match="nowhere"):
        engine.execute(url, "drop table posts; delete from nowhere", None, False, 9)
    assert len(shop.effect_run.effects) == 2
    shop.goes_back_to(before, redo=False)
