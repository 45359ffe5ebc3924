"""Migrations through a tracked PostgreSQL connection."""

# ruff: noqa: F811

import os

import pytest
import sqlalchemy
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from support.generators import random_postgres
from support.in_process.postgres_shop import shop  # noqa: F401
from support.servers.postgres import database, postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects import sql

pytestmark = pytest.mark.server

SHOP = """
create type mood as enum ('sad', 'glad');
create table users (
    id serial primary key, name varchar(20) not null unique, mood mood default 'glad',
    age int check (age between 0 and 150 and age <> 13), role varchar(9) check (role in ('a', 'b')),
    loud text generated always as (upper(name)) stored);
create table posts (id bigint generated always as identity primary key, author int references users
  on delete cascade, body text);
create index by_age on users (age, lower(name)) where age > 1;
create view adults as select id, name from users where age >= 18;
create view adult_names as select name from adults;
create function touch() returns trigger language plpgsql as $$ begin new.body := new.body || '!'; return new; end $$;
create trigger touched before insert or update on posts for each row execute function touch();
create policy own on posts using (author > 0); alter table posts enable row level security;
comment on column users.age is 'it''s years'; comment on index by_age is 'quick';
grant select on users to public; grant update (age) on users to test;
alter table users set (fillfactor = 80), alter age set statistics 50;
insert into users (name, mood, age, role) values ('ann', 'sad', 30, 'a'), ('bob', default, null, null);
insert into posts (author, body) values (1, 'a'), (2, 'b');
"""


@pytest.mark.parametrize(
    "statements",
    [
        [
            "alter table posts drop body, add body text",
            "update posts set body = 'new'",
            "alter table users drop age cascade",
            "alter table users alter name set default 'x', alter name drop not null, add joined timestamptz"
            " default now()",
            "alter table posts alter body type int using length(body), add n serial",
            "drop table users cascade",
            "drop table posts",
        ],
        [
            "alter type mood add value 'meh' before 'glad'",
            "update users set mood = 'meh' where id = 2",
            "alter type mood rename value 'sad' to 'blue'",
            "alter type mood rename to feeling; create schema old; alter table posts set schema old",
            "create table people (like users including all); insert into people select id, name from users",
            "alter table users rename to former; alter table people rename to users;"
            " alter table users rename name to n",
            "drop type feeling cascade",
        ],
        [
            "create extension citext; create domain mail as citext check (value like '%@%');"
            " alter table users add mail mail",
            "do $$ begin alter table posts add x int; update posts set x = id; create index on posts (x); end $$",
            "create or replace view adults as select id, name, age from users; revoke select on users from public",
            "create materialized view m as select * from users; select * into copied from users",
            "alter table posts alter body type text using body || 1; alter table users drop constraint users_name_key",
            "drop schema public cascade",
        ],
    ],
    ids=["columns", "names and enums", "other objects"],
)
def test_a_migration_goes_back_with_its_data(shop, statements):
    shop.database.own_public()
    shop.person(SHOP)
    before = shop.dump(sequences=True)
    shop.run(*statements)
    assert [each.problem for each in shop.effect_run.preview() if each.problem] == []
    assert shop.effect_run.rollback() == []
    assert shop.dump(sequences=True) == before


def test_what_cannot_be_inverted_is_refused_and_the_transaction_goes_on(shop):
    shop.person(SHOP + "create function migrate() returns void language sql as 'drop table posts'")
    before, agent = shop.dump(), shop.connect()
    agent.execute("delete from posts where id = 1")
    for statement, reason in [
        ("create role eve", "changes the server"),
        ("delete from posts; create index concurrently on posts (body)", "CONCURRENTLY"),
        ("create table parts (n int) partition by range (n)", "partition"),
        ("create aggregate total (int) (sfunc = int4pl, stype = int)", "total"),
        ("do $$ begin perform migrate(); end $$", "without naming"),
        ("do $$ begin execute 'alter table po' || 'sts alter id type bigint using id + 9'; end $$", "without naming"),
        ("do $$ begin alter role app set work_mem = '9MB'; end $$", "a role"),
    ]:
        with pytest.raises(TakebackError, match=reason):
            agent.execute(statement)
    agent.execute("create temp table scratch as select 1; insert into scratch values (2)")
    agent.commit()
    assert shop.person("select id from posts") == [(2,)]
    with pytest.raises(TakebackError, match="a function has changed the schema"):
        shop.run("select migrate()")
    shop.goes_back_to(before, redo=False)
    bold = shop.connect(irreversible=True, autocommit=True)
    for statement in (
        "create index concurrently on posts (body)",
        "create table parts (n int) partition by list (n)",
        "select migrate()",
    ):
        bold.execute(statement)
    assert ["It is irreversible" in each for each in shop.effect_run.rollback()] == [True] * 3


def test_their_other_writes_outlive_the_undo_of_a_migration(shop):
    shop.person(SHOP)
    shop.run(
        "alter table users drop mood, alter role type text",
        "alter table users add vip bool default false",
        "alter table users rename to people",
    )
    shop.person(
        "update people set age = 31 where id = 1; insert into people (name, role) values ('cy', 'b');"
        " create index theirs"
        " on people (role)"
    )
    assert shop.effect_run.rollback() == []
    rows = [("ann", "sad", 31), ("bob", "glad", None), ("cy", "glad", None)]
    assert shop.person("select name, mood::text, age from users order by id") == rows
    assert shop.person("select tablename from pg_indexes where indexname = 'theirs'") == [("users",)]
    assert shop.effect_run.redo() == []
    assert len(shop.person("select vip from people")) == 3


@pytest.mark.parametrize(
    ("agent", "person", "forced"),
    [
        ("create table t (n int)", "insert into t values (1)", True),
        ("alter table users add n int", "update users set n = 1", True),
        ("alter table users add n float default random()", "update users set n = 1", True),
        ("alter table users alter id type text", "insert into users values ('x')", False),
        ("create table t (n int)", "create view v as select * from t", False),
        ("alter table users add n int", "create index on users (n)", False),
        ("create schema s", "create table s.t as select 1", False),
        ("create type e as enum ('x')", "alter table posts add e e default 'x'", False),
    ],
)
def test_no_undo_destroys_what_they_built_on_it(shop, agent, person, forced):
    shop.person("create table users (id int primary key); insert into users values (1); create table posts as select 1")
    shop.run(agent)
    shop.person(person)
    shop.forget_triggers()
    theirs = shop.dump()
    assert len(shop.effect_run.rollback()) == 1
    assert len(shop.effect_run.rollback(force=True)) == (not forced)
    assert shop.effect_run.redo() == []
    assert shop.dump() == theirs


ENVIRONMENT = """
from alembic import context
with context.config.attributes["engine"].connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
"""
REVISION = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "one", None
def upgrade():
    plans = op.create_table("plans", sa.Column("id", sa.Integer, primary_key=True), sa.Column("tier", sa.Enum("free",
      "paid", name="tier")))
    op.bulk_insert(plans, [{"tier": "free"}, {"tier": "paid"}])
    op.add_column("users", sa.Column("plan", sa.Integer, sa.ForeignKey("plans.id")))
    op.execute("update users set plan = 1")
    op.alter_column("users", "plan", nullable=False)
    op.create_index("by_plan", "users", ["plan"])
    op.alter_column("posts", "body", new_column_name="text", type_=sa.String(9))
    op.drop_column("users", "mood")
    op.rename_table("posts", "articles")
"""


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_an_alembic_migration_is_rolled_back(shop, tmp_path, driver):
    shop.person(SHOP)
    before = shop.dump()
    (tmp_path / "versions").mkdir()
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    (tmp_path / "versions" / "one.py").write_text(REVISION)
    engine = sqlalchemy.create_engine(shop.database.url.replace("postgresql", f"postgresql+{driver}", 1))
    models = sqlalchemy.MetaData()
    models.reflect(engine)
    with sql.track(engine).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts={"include_schemas": True}), models) == []
    config = Config(attributes={"engine": engine})
    config.set_main_option("script_location", str(tmp_path))
    command.upgrade(config, "head")
    engine.dispose()
    assert len(shop.effect_run.effects) == 1
    assert {"+ ALTER TABLE public.users ADD plan integer", "+ (2,paid)"} <= set(shop.effect_run.diff())
    shop.goes_back_to(before, redo=driver == "psycopg")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_SQL", "1"))))
def test_random_sql_is_rolled_back_to_an_identical_dump(shop, seed):
    author = random_postgres.RandomSql(seed)
    shop.person(random_postgres.START)
    before = shop.dump()
    author.write(shop.connect(), transactions=6)
    shop.goes_back_to(before)
