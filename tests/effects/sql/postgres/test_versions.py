"""What PostgreSQL 15 to 18 added, through a tracked connection and in a tracked database."""

# ruff: noqa: F811

import pytest

from support.in_process.postgres_shop import same, shop  # noqa: F401
from support.servers.postgres import database, postgres  # noqa: F401
from takeback.effects.sql import postgres as engine
from takeback.effects.sql.databases.tracker import DatabaseTracker
from takeback.effects.sql.postgres.schema import PostgresSchema

T = "create table t (id int primary key, n int); insert into t values (1, null), (2, 5);"
VIRTUAL = "create table t (id int {}, n int, v int generated always as (n * 2) virtual, w text);"
VIRTUAL += "insert into t (id, n) values (1, 1), (2, null), (3, 3);"
NAMED = """create table t (id int constraint has_id not null generated always as identity primary key,
  n int constraint "Has n" not null no inherit, m int not null); insert into t (n, m) values (1, 1);
  comment on constraint has_id on t is 'always';"""
UNCHECKED = T + "alter table t add constraint later not null n not valid;"
PERIODS = """create extension btree_gist;
  create table t (id int, during int4range, primary key (id, during without overlaps));
  create table r (id int, during int4range, foreign key (id, period during) references t (id, period during));
  insert into t values (1, '[1,5)'), (1, '[5,9)'), (2, '[1,2)'); insert into r values (1, '[2,7)');"""
UNENFORCED = (
    T
    + """alter table t add constraint c check (n > 9) not enforced;
  create table r (t int constraint f references t not enforced); insert into r values (1), (7);"""
)
PARTS = """create table p (id int generated always as identity primary key, n int) partition by range (id);
  create table p1 partition of p default; insert into p (n) values (1), (2);"""
# The first version that has it, what is there, and the agent's statements.
CASES = {
    "not null not valid, dropped": (18, UNCHECKED, "drop table t"),
    "not null not valid, rows": (18, UNCHECKED, "update t set n = 1", "alter table t validate constraint later"),
    "not null not valid, added": (18, T, "alter table t add not null n not valid", "delete from t"),
    "named not null, dropped": (18, NAMED + "create table u (like t)", "drop table t"),
    "named not null, changed": (
        18, NAMED, "alter table t rename constraint has_id to other", 'alter table t alter constraint "Has n" inherit',
        "alter table t alter constraint t_m_not_null no inherit", "alter table t rename m to k",
        "alter table t rename to u", "alter table u alter k drop not null", "alter table u drop n"),
    "virtual column": (
        18, VIRTUAL.format("primary key"), "update t set n = 7 where id < 3", "delete from t where id = 1",
        "begin; insert into t (id, n) values (4, 4); truncate t; commit"),
    "virtual column, no key": (18, VIRTUAL.format(""), "update t set w = 'x'", "insert into t (n) values (9)"),
    "virtual column, changed": (
        18, VIRTUAL.format("primary key"), "alter table t alter v set expression as (n + 1)",
        "alter table t drop w", "alter table t add x int generated always as (id)", "drop table t"),
    "not enforced": (
        18, UNENFORCED, "insert into t values (7, 1)", "delete from t where id = 1",
        "delete from r; alter table r alter constraint f enforced", "drop table t cascade"),
    "periods": (
        18, PERIODS, "update t set during = '[1,4)' where id = 2", "delete from r; delete from t where id = 1",
        "drop table t cascade"),
    "returning old": (18, T, "update t set n = 3 returning old.n, new.n"),
    "domain not null": (
        14, "create domain d as int constraint needed not null constraint big check (value > 0);"
        "comment on constraint big on domain d is 'so'; create domain e as int not null;"
        "create table t (a d, b e); insert into t values (1, 2)",
        "alter domain e rename to f", "alter domain d drop not null", "drop domain d, f cascade"),
    "domain check not valid": (
        14, "create domain d as int; create table t (n d); insert into t values (0), (0), (1);"
        "alter domain d add constraint big check (value > 0) not valid; comment on constraint big on domain d is 'so'",
        "delete from t where ctid = '(0,1)'", "drop table t", "drop domain d"),
    "maintain": (17, T + "grant maintain, select on t to public", "revoke maintain on t from public", "drop table t"),
    "statistics target": (
        17, T + "alter table t alter n set statistics 9; create statistics s on id, n from t;"
        "create statistics (ndistinct) on (id + 1), n from t; alter statistics s set statistics 7",
        "alter table t alter n set statistics default", "alter statistics s set statistics default", "drop table t"),
    "statistics of an index": (
        14, T + "create index i on t ((n + 1)); alter index i alter 1 set statistics 9",
        "alter index i alter 1 set statistics 20", "alter index i alter 1 set statistics -1",
        "alter index i alter 1 set statistics 5", "drop index i"),
    "stored expression": (
        17, T + "alter table t add g int generated always as (n) stored",
        "alter table t alter g set expression as (id)"),
    "identity on partitions": (17, PARTS, "insert into p1 (n) values (3)", "update p set n = 0", "delete from p"),
    "foreign key to partitions": (
        14, PARTS + "create table r (p int references p); insert into r values (1)", "drop table r"),
    "merge": (
        17, T, "merge into t using (values (2), (9)) s (k) on id = k when matched then update set n = 0"
        " when not matched then insert values (k) when not matched by source then delete returning merge_action()",
        "with m as (merge into t using t s on t.id = s.id when matched then delete returning t.id) select from m"),
    "storage in create": (16, "create table t (s text storage external compression lz4)",
        "alter table t alter s set storage default, alter s set compression pglz", "drop table t"),
    "nulls not distinct": (
        15, T + "alter table t add unique nulls not distinct (n); create unique index on t (n) nulls not distinct",
        "update t set n = 8 where id = 1; update t set n = null where id = 2", "drop table t"),
    "security invoker": (
        15, T + "create view v with (security_invoker) as select * from t",
        "alter view v set (security_invoker = false)", "drop table t cascade"),
    "set null of some columns": (
        15, "create table t (a int, b int, primary key (a, b)); insert into t values (1, 1);"
        "create table r (a int, b int, foreign key (a, b) references t on delete set null (b));"
        "insert into r values (1, 1)", "delete from t", "drop table t cascade"),
    "unlogged sequences": (
        15, "create unlogged sequence s; create table t (id int generated always as identity, n serial);"
        "create unlogged table u (id int generated always as identity, k serial);"
        "alter sequence t_id_seq set unlogged; alter sequence u_k_seq set logged; insert into t default values",
        "alter sequence s set logged", "alter sequence u_id_seq set logged", "alter table t set unlogged",
        "alter table u set logged", "drop table t, u"),
}  # fmt: skip
QUICK = ("not null not valid, dropped", "named not null, dropped", "virtual column")


def through_a_connection(shop, statements):
    shop.run(*statements)


def by_any_client(shop, statements):
    databases = DatabaseTracker(shop.effect_run.run)
    with shop.effect_run.recorder.log.transaction() as log:
        databases.track(log, engine.absolute(shop.database.url))
    for each in statements:
        shop.person(each)
        with shop.effect_run.recorder.log.transaction() as log:
            databases.record_changes(log, None)


def marks(case, change):
    quick = case in QUICK or (change is through_a_connection and CASES[case][0] == 18)
    return [pytest.mark.postgres_since(CASES[case][0]), *[pytest.mark.long] * (not quick)]


@pytest.mark.parametrize(
    ("case", "change"),
    [
        pytest.param(case, change, marks=marks(case, change))
        for case in CASES
        for change in (through_a_connection, by_any_client)
    ],
)
def test_it_goes_back(shop, case, change):
    _, there, *statements = CASES[case]
    shop.person(there)
    before = shop.dump()
    change(shop, statements)
    shop.goes_back_to(before)


def test_what_release_0_3_stored_of_not_null_goes_back(shop, monkeypatch):
    read = PostgresSchema.__init__

    def without_names(schema, listed):
        for each in listed:
            if each[1] == "not null of":
                each[3], each[7] = each[4].replace("DROP", "SET"), None
        read(schema, listed)

    shop.person(T)
    before = shop.dump()
    with monkeypatch.context() as patch:
        patch.setattr(PostgresSchema, "__init__", without_names)
        shop.run("create table u (id int primary key)", "alter table u rename to v", "drop table t")
    assert shop.effect_run.rollback() == []
    same(shop.dump(), before)
