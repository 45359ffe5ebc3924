"""A tracked connection among others: which tables it touches, whom it holds up, PgBouncer, and a team's migration."""

# ruff: noqa: F811

import threading

import psycopg
import pytest
import sqlalchemy

from support.in_process.postgres_shop import same, shop  # noqa: F401
from support.paths import TESTS
from support.servers.pgbouncer import pgbouncer, running_pgbouncer  # noqa: F401
from support.servers.postgres import PASSWORD, database, postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects import sql
from takeback.effects.revert import reverter
from takeback.effects.sql import postgres as engine
from takeback.effects.sql.databases.tracker import DatabaseTracker

SHOP = """
create table users (id int primary key, name text unique, visits int default 0);
create table posts (id int primary key, author int references users on delete cascade on update cascade);
create table audit (what text);
create table unrelated (n int);
insert into users values (1, 'ann'), (2, 'bob'); insert into posts values (1, 1), (2, 2);
"""
AUDITED = """
create function note() returns trigger language plpgsql as $$ begin
  insert into audit select tg_op from unrelated right join (values (1)) v on true limit 1; return null; end $$;
create trigger noted after delete on posts for each row execute function note();
"""


def touched(shop):
    found = shop.person("select distinct tgrelid::regclass::text from pg_trigger where tgname like 'takeback%'")
    return {name for (name,) in found}


def test_only_the_tables_that_are_written_get_triggers(shop):
    others = "".join(f"create table {name} (n int);" for name in "abcdefghijklm")
    shop.person(f"""{SHOP} {AUDITED} {others}
        create sequence draws; create schema other; create table other.a (n int);
        create view of_a as select n from a where n not in (select n from unrelated);
        create rule also as on insert to b do also insert into c values (new.n);
        create function inner_one() returns int language sql begin atomic insert into d values (1) returning n; end;
        create function outer_one() returns bigint language plpgsql as $$ begin perform inner_one();
          execute format('update e set %I = %L', 'n', 1); return nextval('draws'); end $$;
        create function from_a_view() returns int language sql as 'insert into f values (1) returning n';
        create view calling as select from_a_view();
        create function by_default() returns int language sql set search_path = other
          as 'insert into a values (1) returning n';
        alter table g alter n set default by_default();
        create table parted (n int) partition by list (n); create table part partition of parted default;
        create table l_history (n int); create function keep() returns trigger language plpgsql as $$ begin
          execute 'insert into ' || tg_table_name || '_history values ($1)' using new.n; return null; end $$;
        create trigger kept after insert on l for each row execute function keep();
    """)
    before, expected = shop.dump(), set()
    for statement, tables in {
        "select * from users for update; explain delete from unrelated": "",
        "update users set visits = 1 where id = 1": "users",
        "update users set id = 3 where id = 2": "posts",
        "delete from users where id = 1": "audit",
        "insert into of_a values (1)": "a",
        "insert into b select 1 from users": "b c",
        "select outer_one()": "d e",
        "select * from calling": "f",
        "insert into g default values": "g other.a",
        "insert into parted values (1)": "part",
        "prepare q as insert into h values (1); execute q": "h",
        "do $$ begin if true then insert into i values (1); end if; end $$; truncate j": "i j",
        f"insert into k values {'(1), ' * 2000} ((select count(*) from (select 'delete from l') q))": "k",
        "insert into l values (1)": "l l_history",
        "alter table unrelated add x int; create table fresh (n int)": "",
    }.items():
        shop.run(statement)
        expected |= set(tables.split())
        assert touched(shop) == expected, statement
    # What a statement reaches may change between two runs of it.
    shop.person("""create or replace function from_a_view() returns int language sql
        as 'insert into m values (1) returning n'""")
    shop.run("select * from calling")
    shop.person("create or replace function from_a_view() returns int language sql as"
                " 'insert into f values (1) returning n'")  # fmt: skip
    assert touched(shop) == expected | {"m"}
    assert shop.person("select last_value from draws") == [(1,)]
    assert shop.effect_run.rollback() == []
    same(shop.dump(), before)


def test_a_table_whose_name_is_made_up_at_run_time_is_captured_and_nothing_runs_twice(shop):
    shop.person(f"""{SHOP} create sequence draws;
        create function wipe(name text) returns bigint language plpgsql as $$ begin
          execute 'delete from ' || quote_ident(name); return nextval('draws'); end $$""")
    before = shop.dump()
    assert shop.agent.execute("select wipe(%s)", ["users"]).fetchone() == (1,)
    shop.goes_back_to(before, redo=False)


@pytest.mark.parametrize(
    "code, argument, tables",
    [
        ("execute 'select ' || $1", "wipe()", "users posts audit unrelated"),
        ("execute format('select 1 where %s = 1', $1)", "wipe()", "users posts audit unrelated"),
        ("perform query_to_xml($1, true, true, '')", "select wipe()", "users posts audit unrelated"),
        ("perform query_to_xml('select wipe()', true, true, '')", "", "posts"),
        ("execute format('select * from %I', $1)", "wiping", "posts"),
        ("execute 'delete from posts where 0 < ' || quote_literal($1)", "1", "posts"),
    ],
)
def test_a_statement_that_is_made_up_works_the_first_time(shop, code, argument, tables):
    shop.person(f"""{SHOP} create function wipe() returns int language sql as 'delete from posts returning 1';
        create view wiping as select wipe();
        create function made_up(text) returns void language plpgsql as $$ begin {code}; end $$""")
    before = shop.dump()
    shop.run(f"select made_up('{argument}')")
    assert shop.person("select * from posts") == []
    assert touched(shop) == set(tables.split())
    shop.goes_back_to(before, redo=False)


def test_compiled_code_may_write_anywhere_unless_it_is_known_not_to(shop):
    extensions = 'create extension refint; create extension moddatetime; create extension "uuid-ossp"'
    shop.person(extensions, shop.database.superuser_url)
    shop.person("""create table parent (id int, key uuid default uuid_generate_v4(), at timestamp);
        create table child (parent int); insert into child values (1);
        create trigger stamped before update on parent for each row execute function moddatetime(at);
        create trigger cascades after delete on parent for each row
          execute function check_foreign_key(1, 'cascade', 'id', 'child', 'parent')""")
    before = shop.dump()
    shop.run("insert into parent values (1)", "update parent set id = 1")
    assert touched(shop) == {"parent"}
    shop.run("delete from parent")
    assert shop.person("select * from child") == []
    shop.goes_back_to(before, redo=False)


def test_a_write_by_a_function_that_claims_to_make_none_is_rolled_back_and_works_the_next_time(shop):
    shop.person(f"""{SHOP} create function sneak(text) returns void stable language plpgsql as $$ begin
        execute 'select ' || $1; end $$; create function wipe() returns void language sql as 'delete from posts'""")
    before, statement = shop.dump(), "select sneak('wipe()')"
    with pytest.raises(TakebackError, match="next attempt works"):
        shop.run(statement)
    assert len(shop.person("select * from posts")) == 2
    shop.run(statement)
    shop.goes_back_to(before, redo=False)


def test_an_update_of_one_row_returns_whole_however_long_the_row_is(shop):
    shop.person("create table notes (id int primary key, body text); insert into notes values (1, 'a;b é')")
    for length in (49_990, 50_000, 70_000, 1):
        before = shop.dump()
        shop.run(f"update notes set body = repeat('x', {length})", "update notes set body = body || 'y'")
        assert shop.effect_run.rollback() == []
        same(shop.dump(), before)


def test_a_journal_entry_that_was_written_early_gives_way_to_what_the_server_says(shop):
    shop.person(f"""{SHOP} create function undone() returns int language plpgsql as $$ begin
        delete from posts; raise 'no'; exception when others then return 1; end $$""")
    before = shop.dump()
    shop.run("update users set visits = 1", "update users set visits = 2", "update posts set id = -id")
    shop.person("alter table users rename visits to calls")
    shop.run(
        "update users set name = upper(name)", "begin", "insert into users values (3)", "select undone()", "commit"
    )
    assert len(shop.effect_run.effects) == 5
    assert [shop.effect_run.move(each) for each in shop.effect_run.effects[:2:-1]] == [None, None]
    shop.person("alter table users rename calls to visits")
    assert shop.effect_run.rollback() == []
    same(shop.dump(), before)


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_a_first_write_late_in_a_transaction_keeps_no_other_writer_out(shop, isolation):
    shop.person(SHOP)
    before = shop.dump()
    shop.run(f"begin isolation level {isolation}", "select 1", "update users set visits = 1 where id = 1")
    shop.person("set lock_timeout = '1s'; update users set visits = visits where id = 2")
    shop.run("savepoint s", "lock audit", "insert into audit values (1)", "rollback to s")
    shop.run("insert into audit values (2)", "update users set visits = 2 where id = 1", "commit")
    shop.forget_triggers()
    shop.connect(autocommit=True).execute("select 1")  # Another connection has made the functions again.
    shop.run("update users set visits = 3 where id = 1")
    shop.goes_back_to(before, redo=False)


@pytest.mark.parametrize("statement", ["insert into audit values ('x')", "alter table audit add n int"])
def test_no_reader_queues_behind_a_revert_or_the_removal(shop, statement):
    shop.person(SHOP)
    before, queued, done = shop.dump(), [], threading.Event()
    with psycopg.connect(shop.database.url) as reader, psycopg.connect(shop.database.url, autocommit=True) as late:
        reader.execute("select from audit, unrelated")
        if statement.startswith("alter"):
            reader.rollback()
        shop.run("update users set visits = 1", statement)
        reader.execute("select from audit, unrelated")

        def read():
            late.execute("set lock_timeout = '900ms'")
            tries = (
                "select count(*) from pg_stat_activity where application_name = 'takeback' and query ~ 'rollback|lock'"
            )
            seen = 0
            while not done.is_set():
                try:
                    late.execute("select from audit, unrelated")
                except psycopg.errors.LockNotAvailable as error:
                    queued.append(error)
                seen += late.execute(tries).fetchone()[0]
                if statement.startswith("alter") and seen > 5:
                    reader.rollback()
                done.wait(0.02)

        thread = threading.Thread(target=read)
        thread.start()
        try:
            assert shop.effect_run.rollback() == []
            reverter.forget_all(shop.effect_run.recorder)
        finally:
            done.set()
            thread.join()
        assert queued == []
        assert touched(shop) <= {"audit"}
    shop.forget_triggers()
    same(shop.dump(), before)


def test_the_triggers_that_release_0_3_0_left_are_used_and_removed(shop):
    shop.person(
        SHOP + "create table parted (n int) partition by list (n); create table part partition of parted default"
    )
    before = shop.dump()
    [(role,)] = shop.person("select 'app'::regrole::oid")
    shop.person((TESTS / "data" / "triggers-0.3.0.sql").read_text().replace("ROLE", str(role)))
    shop.run("delete from users", "insert into parted values (1)")
    assert shop.effect_run.rollback() == []
    same(shop.dump(), before)


def test_behind_pgbouncer_it_works_and_leaves_nothing_in_the_pool(shop, pgbouncer):
    shop.person(SHOP + AUDITED + "create aggregate total (int) (sfunc = int4pl, stype = int)")
    before, url = shop.dump(), pgbouncer.url(shop.database)
    clean = pgbouncer.state_of_connections(shop.database)
    agent = shop.connect(url=url, prepare_threshold=None)
    for statement in ("select 1", "delete from users where id = 1", "alter table users drop visits"):
        agent.execute(statement)
    agent.commit()
    for number in range(7):
        engine.execute(url, "insert into audit values (%s)", [number], False, 1)
    with pytest.raises(TakebackError, match="SET LOCAL"):
        engine.execute(url, "set work_mem = '1MB'; select 1", None, False, 1)
    engine.execute(url, "set local work_mem = '1MB'; drop table posts", None, False, 1)
    shop.goes_back_to(before)
    assert shop.effect_run.rollback() == []
    databases, run_log = DatabaseTracker(shop.effect_run.run), shop.effect_run.recorder.log
    with run_log.transaction() as log:
        databases.track(log, engine.absolute(url))
    shop.person("drop table users cascade; drop aggregate total (int)")  # Only pg_dump knows how to make that.
    with run_log.transaction() as log:
        databases.record_changes(log, None)
    assert [each.problem for each in shop.effect_run.preview()] == [None]
    assert shop.effect_run.rollback() == []
    same(shop.dump(), before)
    assert pgbouncer.state_of_connections(shop.database) == clean == [(None, [], [], [])] * 2


def test_a_pooler_with_no_second_connection_is_enough(shop):
    shop.person(SHOP)
    before = shop.dump()
    with running_pgbouncer(shop.database.server, size=1) as pgbouncer:
        agent = shop.connect(url=pgbouncer.url(shop.database))
        agent.execute("select 1")
        agent.execute("delete from users")
        agent.commit()
        shop.goes_back_to(before, redo=False)


@pytest.fixture
def clerk(shop):
    """A role that may only read and write rows. Any DDL of its own fails."""
    role, database = f"clerk_{shop.database.name}", shop.database
    shop.person(SHOP + AUDITED + "create table secrets (n int); insert into secrets values (7)")
    migrations = sqlalchemy.create_engine(database.url.replace("postgresql", "postgresql+psycopg", 1))
    with migrations.begin() as connection:
        for _ in range(2):
            connection.execute(sqlalchemy.text(sql.migration("users", "public.posts", "audit", "secrets")))
    migrations.dispose()
    shop.person(
        f"""create role {role} login password '{PASSWORD}'; revoke temporary on database {database.name} from public;
        revoke create on schema public from public; grant delete on secrets to {role};
        grant select, insert, update, delete on users, posts, audit, unrelated to {role};
        create function no() returns event_trigger language plpgsql as $$ begin
          if session_user = '{role}' then raise 'DDL'; end if; end $$""",
        database.superuser_url,
    )
    return shop.connect(url=database.server.url(database.name, role), autocommit=True)


def test_with_the_triggers_installed_a_role_needs_no_ddl(shop, clerk):
    shop.person("create event trigger no on ddl_command_start execute function no()", shop.database.superuser_url)
    before = shop.dump()
    clerk.execute("insert into users values (3, E'c\"y\\\\'); insert into audit values (null)")
    clerk.execute("update users set visits = 5, name = 'anne' where id = 1")
    with pytest.raises(TakebackError, match=r"left out.*sql.migration\('public.unrelated'\)"):
        clerk.execute("insert into unrelated values (1)")
    with pytest.raises(TakebackError, match="may not read"):
        clerk.execute("delete from secrets")
    after = shop.dump()
    assert [each.problem for each in shop.effect_run.preview()] == [None, None]
    assert shop.effect_run.rollback() == []
    same(shop.dump(), before)
    assert shop.effect_run.redo() == []
    same(shop.dump(), after)
    shop.person("alter table users add later text; update users set name = 'theirs', later = 'x' where id = 1")
    assert "Someone else has changed" in shop.effect_run.rollback()[0]
    assert shop.effect_run.rollback(force=True) == []
    assert shop.person("select * from users order by 1") == [(1, "ann", 0, "x"), (2, "bob", 0, None)]
    reverter.forget_all(shop.effect_run.recorder)
    assert touched(shop) == {"users", "posts", "audit", "secrets"}
    shop.person(sql.migration("audit", remove=True))
    assert touched(shop) == {"users", "posts", "secrets"}
    shop.person(sql.migration())
    assert "unrelated" in touched(shop)
    shop.person(sql.migration(remove=True))
    assert "takeback" not in shop.dump()


def test_a_role_with_no_ddl_silences_triggers_as_a_replica_and_keeps_foreign_keys_whole(shop, clerk):
    before, role, admin = shop.dump(), clerk.info.user, shop.database.superuser_url
    clerk.execute("delete from posts where id = 1")
    assert "GRANT SET ON PARAMETER" in shop.effect_run.rollback()[0]
    may = f"grant set on parameter session_replication_role to {role}"
    shop.person(may if clerk.info.server_version >= 150000 else f"alter role {role} superuser", admin)
    shop.person("create event trigger no on ddl_command_start execute function no()", admin)
    shop.person("delete from users where id = 1")
    assert "which is gone" in shop.effect_run.rollback()[0]
    shop.person("insert into users values (1, 'ann')")
    clerk.execute("update users set id = id + 10; delete from users where id = 12")
    assert shop.effect_run.rollback() == []
    shop.person("drop event trigger no", admin)
    same(shop.dump(), before)


def test_the_migration_can_be_tracked_and_what_it_installed_returns_with_a_dropped_table(shop):
    shop.person(SHOP + 'create table "a%s :b$takeback$" (n int)')
    bare, script = shop.dump(), sql.migration("posts", '"a%s :b$takeback$"')
    assert "%" not in script and not sqlalchemy.text(script).compile().params
    shop.run(script)
    assert shop.effect_run.rollback() == []
    same(shop.dump(), bare)
    shop.person(script)
    installed = shop.dump()
    shop.run("delete from posts where id = 1", "drop table posts")
    assert shop.effect_run.rollback() == []
    same(shop.dump(), installed)
