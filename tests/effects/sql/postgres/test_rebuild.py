"""Whatever `pg_dump` can dump returns to a tracked database, and what cannot is named by itself."""

# ruff: noqa: F811

import subprocess

import pytest

from support.in_process.effect_run import EffectRun
from support.in_process.postgres_shop import same
from support.servers.pgbouncer import pgbouncer  # noqa: F401
from support.servers.postgres import database, postgres, running_postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects.sql import postgres as engine
from takeback.effects.sql.postgres import effect
from takeback.effects.sql.postgres.dump import programs

SHOP = r"""
create type mood as enum ('sad', 'fine');
create table customers (id int generated always as identity primary key, name varchar(20) check (name in ('Ann', 'Bo')),
  note text, shout text generated always as (upper(note)) stored, mood mood);
insert into customers (name, note, mood) values ('Ann', E'a "b",\\c)\n\\.\n', 'sad'), ('Bo', '', null);
create table payments (id serial, day int, customer int references customers, primary key (id, day))
  partition by range (day);
create table early partition of payments for values from (0) to (10);
create table late partition of payments default;
create index on payments (customer);
insert into payments (day, customer) values (1, 1), (20, 2);
create function refuse() returns trigger language plpgsql as 'begin raise ''fired''; end';
create trigger closed before insert on payments for each row when (new.day < 30) execute function refuse();
create table notes (body text); create table drafts (since date) inherits (notes); alter table notes add author text;
insert into notes values (null, null), ('\.', 'x'); insert into drafts (body, author) values ('draft', 'me');
create aggregate joined(text) (sfunc = textcat, stype = text);
create materialized view names as select joined(name order by id) from customers;
create view busy as select c.id, c.name from customers c group by c.id;
create operator === (function = texteq, leftarg = text, rightarg = text);
create function rank_of(mood) returns int language sql as 'select 1';
create cast (mood as int) with function rank_of;
create collation plain (locale = 'C');
create text search configuration words (copy = english);
create publication changes for table customers;
create extension citext;
comment on aggregate joined(text) is 'It''s; all'; grant select (name) on customers to public;
alter default privileges grant select on tables to public;
select lo_from_bytea(5000, 'picture');
"""
RESET = "drop schema public cascade; create schema public"
PROPERTIES = """select to_jsonb(d) - array['oid', 'datfrozenxid', 'datminmxid', 'dathasloginevt'],
  shobj_description(oid, 'pg_database'),
  array(select (setrole, setconfig)::text from pg_db_role_setting where setdatabase = d.oid order by 1)
  from pg_database d where datname = current_database()"""


class Tracked:
    def __init__(self, database, folder, url=None):
        self.database, self.url, self.effect_run = database, url or database.url, EffectRun(folder)
        self.snapshot = engine.snapshot(self.effect_run.recorder, self.url, None)
        self.before = self.dump()

    def dump(self):
        return self.database.dump(sequences=True)

    def act(self, statements, url=None):
        self.snapshot = engine.snapshot(self.effect_run.recorder, self.url, self.snapshot)
        self.database.sql(statements, url or self.url)
        self.cut()

    def cut(self):
        recorder, before = self.effect_run.recorder, self.snapshot
        self.snapshot = engine.snapshot(recorder, self.url, before)
        with recorder.log.transaction() as log:
            recorder.add_done(log, engine.changes(recorder, self.url, before, self.snapshot), "a change")

    def goes_back(self, force=False):
        assert self.effect_run.rollback(force) == []
        same(self.dump(), self.before)

    def goes_back_and_forth(self, force=False):
        after = self.dump()
        self.goes_back(force)
        assert self.effect_run.redo() == []
        same(self.dump(), after)


@pytest.fixture
def owned(database):
    """In version 14 the owner does not own its schema, whose privileges are dumped as they differ from initdb's."""
    if database.server.version == 14:
        database.sql("drop schema public; create schema public authorization app", database.superuser_url)
    return database


def test_every_kind_returns_after_a_migration_and_a_reset(owned, tmp_path):
    owned.sql(SHOP)
    tracked = Tracked(owned, tmp_path)
    tracked.act(
        """alter table payments add note text; drop table early; alter table customers rename to clients;
        alter table clients rename note to remark; drop aggregate joined(text) cascade; alter table drafts drop since;
        alter default privileges revoke select on tables from public; select lo_put(5000, 0, 'P')"""
    )
    assert "+ CREATE TABLE public.clients (" in tracked.effect_run.diff()
    tracked.act(RESET)
    assert [each.problem for each in tracked.effect_run.preview()] == [None, None]
    tracked.goes_back_and_forth()
    tracked.goes_back()


@pytest.mark.parametrize("again", ["", "create database {}"], ids=["dropped", "made anew"])
def test_a_dropped_database_returns_with_its_locale_settings_and_privileges(database, tmp_path, monkeypatch, again):
    monkeypatch.setenv("PGCLIENTENCODING", "UTF8")
    server, name = database.server, database.name
    icu = "locale_provider icu icu_locale 'de'" if server.version > 14 else "encoding 'LATIN1'"
    for statement in (
        f"drop database {name}",
        f"create database {name} owner app template template0 {icu} connection limit 30",
        f"""alter database {name} set search_path = "$user", public, 'a b'; comment on database {name} is 'Ours';
        alter role app in database {name} set work_mem = '8MB'; revoke connect on database {name} from public""",
    ):
        database.sql(statement, server.url())
    database.sql("create table words (word text default 'ö'); insert into words values ('Z'), ('ä')")
    database.sql(
        "create function f() returns event_trigger language plpgsql as 'begin end';"
        "create event trigger e on sql_drop execute function f()",
        database.superuser_url,
    )
    properties, tracked = database.sql(PROPERTIES), Tracked(database, tmp_path, database.superuser_url)
    for statement in filter(None, (f"drop database {name}", again.format(name))):
        database.sql(statement, server.url())
    tracked.cut()
    tracked.goes_back()
    assert database.sql(PROPERTIES) == properties
    assert database.sql("select datname from pg_database where datname like 'takeback%'") == []


def test_others_rows_and_objects_go_only_by_force_and_redo_returns_them(owned, tmp_path):
    owned.sql(
        "create table p (id int primary key, a text) partition by list (id); create table p1 partition of p default"
    )
    owned.sql("insert into p values (1, 'one')")
    tracked = Tracked(owned, tmp_path)
    tracked.act("alter table p add b text; create table extra (n int)")
    owned.sql("insert into p values (2, 'theirs'); create view theirs as select a from p")
    assert tracked.effect_run.rollback() == []
    assert owned.sql("select * from theirs order by 1") == [("one",), ("theirs",)]
    assert tracked.effect_run.redo() == []
    owned.sql("drop view theirs; delete from p where id = 2")

    for statement, undo, problem in [
        ("insert into extra values (1)", "delete from extra", "changed the rows of public.extra"),
        ("update p set b = 'x'", "update p set b = null", "written to a changed column"),
        ("create view v as select b from p", "drop view v", "view public.v would be lost"),
    ]:
        owned.sql(statement)
        theirs = tracked.dump()
        assert problem in tracked.effect_run.rollback()[0]
        same(tracked.dump(), theirs)
        owned.sql(undo)
    owned.sql("insert into extra values (1); update p set b = 'x'; create view v as select n from extra")
    theirs = tracked.dump()
    assert "view public.v" in tracked.effect_run.preview(force=True)[0].will[-1]
    tracked.goes_back(force=True)
    assert tracked.effect_run.redo() == []
    same(tracked.dump(), theirs)


def test_what_the_role_cannot_restore_is_named_and_all_else_returns(owned, tmp_path):
    role = f"reader_{owned.name}"
    owned.sql("create table notes (id serial primary key, body text); insert into notes (body) values ('one')")
    owned.sql(
        f"""create role {role}; grant select on notes to {role}; grant select on notes to public;
        create schema auth; create table auth.users (id serial); insert into auth.users default values;
        create table secrets (n int); insert into secrets values (1); create extension pg_buffercache""",
        owned.superuser_url,
    )
    told = " ".join(engine.unrestorable(owned.url))
    assert all(each in told for each in ("auth.users", "public.secrets", "extension pg_buffercache"))
    tracked = Tracked(owned, tmp_path)
    tracked.act("delete from notes")
    tracked.goes_back()

    tracked.act(RESET)
    owned.sql(f"drop role {role}", owned.superuser_url)
    (problem,) = tracked.effect_run.rollback()
    assert all(each in problem for each in ("pg_buffercache", role, "earlier rows of public.secrets"))
    assert "auth" not in problem
    assert owned.sql("select * from notes") == [(1, "one")]
    assert "GRANT SELECT ON TABLE public.notes TO PUBLIC" in tracked.dump()

    owned.sql(f"create role {role}; create extension pg_buffercache", owned.superuser_url)
    (problem,) = tracked.effect_run.rollback()
    assert role not in problem and "pg_buffercache" not in problem and "secrets" in problem
    assert f"GRANT SELECT ON TABLE public.notes TO {role}" in tracked.dump()


@pytest.mark.server
def test_a_database_returns_to_a_server_that_was_made_anew(tmp_path):
    with running_postgres() as server:
        database = server.new_database()
        database.sql(SHOP, database.superuser_url)
        tracked = Tracked(database, tmp_path, database.superuser_url)
        server.stop()
        subprocess.run(["find", server.data, "-mindepth", "1", "-delete"], check=True)
        server.start()
        tracked.cut()
        assert 'role "app" does not exist' in tracked.effect_run.rollback()[0]
        same(tracked.dump(), tracked.before)
        database.sql("create role app", server.url())
        tracked.goes_back()


def test_a_reset_that_migrates_again_keeps_its_promises(owned, tmp_path):
    schema = '''create type "a kind" as enum ('x', 'y', 'z');
      create table "it's; odd"."T ""1""" (id serial primary key, "k k" "a kind"); create table empty ();
      create table hashed (k "a kind") partition by hash (k); insert into empty default values;
      create table h0 partition of hashed for values with (modulus 2, remainder 0);
      create table h1 partition of hashed for values with (modulus 2, remainder 1)'''
    table, odd = '''"it's; odd"."T ""1"""''', '''schema "it's; odd"'''
    owned.sql(
        f"create {odd}; {schema}; insert into {table} values (default, 'y'); insert into hashed values ('x'), ('y')"
    )
    owned.sql("alter default privileges grant select on tables to public")
    tracked = Tracked(owned, tmp_path)
    tracked.act(f"drop {odd} cascade; create {odd}; {RESET}; {schema}")
    owned.sql(f"insert into {table} values (1, 'z'), (7, 'x')")
    assert "has the key of one to put back" in tracked.effect_run.rollback()[0]
    theirs = owned.sql(f"select * from {table} order by 1")
    assert tracked.effect_run.rollback(force=True) == []
    assert owned.sql(f"select * from {table} order by 1") == [(1, "y"), (7, "x")]
    assert owned.sql("select * from hashed order by 1") == [("x",), ("y",)]
    assert owned.sql("select has_table_privilege('public', 'empty', 'select')") == [(False,)]
    assert tracked.effect_run.redo() == []
    assert owned.sql(f"select * from {table} order by 1") == theirs


def test_rows_that_the_role_may_not_read_or_write_stop_no_others(owned, tmp_path):
    owned.sql("create table notes as select 1 as n; create table mine as select 1 as n")
    owned.sql("create table log (n int); insert into log values (1); grant select on log to app", owned.superuser_url)
    tracked = Tracked(owned, tmp_path)
    tracked.act("alter table mine enable row level security, force row level security")
    tracked.act("delete from notes; delete from log", owned.superuser_url)
    (problem,) = tracked.effect_run.rollback()
    assert "rows of public.log (permission denied" in problem
    assert owned.sql("select * from notes union all select * from mine") == [(1,), (1,)]
    owned.sql("grant insert on log to app", owned.superuser_url)
    assert tracked.effect_run.rollback() == []
    assert owned.sql("select * from log") == [(1,)]


def test_a_forced_revert_puts_a_sequence_past_the_rows_that_return(owned, tmp_path):
    owned.sql("create table notes (id serial); insert into notes values (default), (default)")
    tracked = Tracked(owned, tmp_path)
    tracked.act("delete from notes")
    owned.sql("alter sequence notes_id_seq restart")
    tracked.goes_back(force=True)


def test_a_materialized_view_that_was_refreshed_follows_the_rows(owned, tmp_path):
    owned.sql("create table notes as select 1 as n; create materialized view total as select count(*) from notes")
    tracked = Tracked(owned, tmp_path)
    tracked.act("delete from notes")
    owned.sql("refresh materialized view total")
    tracked.goes_back()
    assert owned.sql("select * from total") == [(1,)]
    assert tracked.effect_run.redo() == []
    assert owned.sql("select * from total") == [(0,)]


@pytest.mark.parametrize("remedy", ["alter materialized view total owner to app", "refresh materialized view total"])
def test_a_materialized_view_that_the_role_may_not_refresh_is_named(owned, tmp_path, remedy):
    owned.sql("create table notes as select 1 as n; create view shown as table notes")
    views = "create materialized view total as select count(*) from shown; create materialized view apart as select 1"
    owned.sql(views, owned.superuser_url)
    tracked = Tracked(owned, tmp_path)
    tracked.act("delete from notes")
    owned.sql("refresh materialized view total; refresh materialized view apart", owned.superuser_url)
    for _ in range(2):
        [problem] = tracked.effect_run.rollback()
        assert "materialized view public.total" in problem
        assert "apart" not in problem
        assert owned.sql("table notes") == [(1,)]
    owned.sql(remedy, owned.superuser_url)
    assert not any(each.problem for each in tracked.effect_run.preview())
    assert tracked.effect_run.rollback() == []
    assert owned.sql("table total", owned.superuser_url) == [(1,)]


def test_lost_rows_are_named_before_lesser_parts(owned, tmp_path):
    tables = "".join(f"create table t{number} (n int); grant select on t{number} to app;" for number in range(5))
    owned.sql(f"{tables} create table vault as select 1 as n", owned.superuser_url)
    tracked = Tracked(owned, tmp_path)
    tracked.act(RESET)
    [problem] = tracked.effect_run.rollback()
    assert "but not the earlier rows of public.vault" in problem


def test_making_the_schema_public_again_by_hand_holds_up_no_rollback(database, tmp_path):
    database.sql("create table notes as select 1 as n")
    tracked = Tracked(database, tmp_path, database.superuser_url)
    tracked.act("drop schema public cascade")
    database.sql("create schema public")
    tracked.goes_back_and_forth()


def test_a_database_that_was_dropped_behind_a_pooler_returns_at_the_first_try(owned, pgbouncer, tmp_path):
    owned.sql("create table notes as select 1 as n")
    tracked = Tracked(owned, tmp_path, pgbouncer.url(owned, "test"))
    tracked.act(f"drop database {owned.name} with (force)", owned.server.url())
    tracked.goes_back()


def test_pg_dump_leaves_nothing_in_a_poolers_connections(owned, pgbouncer, tmp_path):
    owned.sql(SHOP)
    before = pgbouncer.state_of_connections(owned)
    tracked = Tracked(owned, tmp_path, pgbouncer.url(owned))
    tracked.act(RESET)
    tracked.goes_back()
    assert pgbouncer.state_of_connections(owned) == before


@pytest.mark.postgres_since(18)
def test_an_extensions_own_rows_return(database, tmp_path):
    folder = database.server.workspace / database.name / "extension"
    folder.mkdir(parents=True)
    (folder / "zones.control").write_text("default_version = '1'\nrelocatable = true")
    (folder / "zones--1.sql").write_text(
        """create table zones (id serial primary key, built_in bool); insert into zones (built_in) values (true);
        select pg_extension_config_dump('zones', 'where not built_in');
        select pg_extension_config_dump('zones_id_seq', '')"""
    )
    url = database.superuser_url
    database.sql(f"alter database {database.name} set extension_control_path = '{folder.parent}'", url)
    database.sql(
        """create extension zones; insert into zones (built_in) values (false);
        create table shops (zone int references zones on delete cascade); insert into shops values (2)""",
        url,
    )
    tracked = Tracked(database, tmp_path, url)
    tracked.act("insert into zones (built_in) values (false)")
    tracked.act(RESET)
    tracked.goes_back_and_forth()


def test_what_release_0_3_stored_is_compared_with_a_new_snapshot(owned, tmp_path):
    owned.sql("create table notes (id serial primary key, body text); insert into notes (body) values ('one')")
    tracked = Tracked(owned, tmp_path, owned.superuser_url)
    old = {name: tracked.snapshot[name] for name in ("identity", "moment", "oid", "schema", "contents")}
    tracked.snapshot = {**old, "create": f"CREATE DATABASE {owned.name} OWNER app"}
    owned.sql(f"drop database {owned.name}", owned.server.url())
    tracked.cut()
    tracked.goes_back()


def test_a_revert_that_is_cut_off_after_its_commit_is_not_made_twice(owned, tmp_path, monkeypatch):
    def cut_off(*_, **__):
        raise KeyboardInterrupt

    owned.sql(SHOP)
    tracked = Tracked(owned, tmp_path)
    tracked.act(RESET)
    write_json = effect.write_json
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            effect, "write_json", lambda path, state, **_: write_json(path, state) if state["commit"] else cut_off()
        )
        tracked.effect_run.rollback()
    tracked.goes_back()
    assert tracked.effect_run.redo() == []
    assert owned.sql("select to_regclass('customers')") == [(None,)]


def test_rows_return_without_pg_dump(owned, tmp_path, monkeypatch):
    def find(*_, **__):
        raise TakebackError("postgres_program", "There is none.")

    monkeypatch.setattr(programs, "find", find)
    owned.sql(SHOP)
    tables = ("customers", "early", "late", "only notes", "drafts")
    rows = [owned.sql(f"select t::text from {each} t") for each in tables]
    assert "There is none." in engine.unrestorable(owned.url)[0]
    tracked = Tracked(owned, tmp_path)
    tracked.act(f"{RESET}; select lo_unlink(5000)")
    assert "there was no pg_dump" in tracked.effect_run.rollback()[0]
    assert [owned.sql(f"select t::text from {each} t") for each in tables] == rows
    assert owned.sql("select lo_get(5000)") == [(b"picture",)]


@pytest.mark.parametrize("force", [False, True])
def test_a_revert_for_which_pg_dump_fails_is_not_called_done(owned, tmp_path, monkeypatch, force):
    def find(*_, **__):
        raise TakebackError("postgres_program", "There is none.")

    owned.sql("create table notes (body text); insert into notes values ('one')")
    owned.sql("create extension pg_buffercache", owned.superuser_url)
    tracked = Tracked(owned, tmp_path)
    tracked.act(RESET)
    assert "extension pg_buffercache" in tracked.effect_run.rollback()[0]
    with monkeypatch.context() as patch:
        patch.setattr(programs, "find", find)
        assert "There is none" in " ".join(tracked.effect_run.rollback(force))
    assert owned.sql("select * from notes") == [("one",)]


def test_a_rollback_that_restores_all_but_one_part_exits_3_and_can_be_redone(project, owned):
    owned.sql("create table notes (body text); insert into notes values ('one')")
    owned.sql("create extension pg_buffercache", owned.superuser_url)
    project.takeback("track", owned.url)
    project.run(f'{owned.psql} -c "{RESET}"')
    assert "extension pg_buffercache" in project.takeback("rollback", "--yes", expect=3).stdout
    assert owned.sql("select * from notes") == [("one",)]
    project.takeback("redo", "--yes")
    assert owned.sql("select to_regclass('notes')") == [(None,)]
    project.takeback("rollback", "--yes", expect=3)
    owned.sql("create extension pg_buffercache", owned.superuser_url)
    project.takeback("rollback", "--yes")
    assert owned.sql("select * from notes") == [("one",)]
