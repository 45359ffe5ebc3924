"""What `--force` does to later writes in the same rows, on both engines, and however the action was recorded."""

import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest

from support.in_process.effect_run import EffectRun
from takeback.effects import sql
from takeback.effects.revert import reverter
from takeback.effects.sql.assignments import Assignments
from takeback.effects.sql.databases.tracker import DatabaseTracker
from takeback.effects.sql.engines import engine_of

pytest_plugins = ["support.servers.postgres"]

STOCK = """create table stock (id integer primary key, n integer, note text, api_key text,
  line text generated always as (note || cast(n as text)) stored);
  insert into stock (id, n, note) values (1, 100, 'new'), (2, 5, 'new')"""
ORDER = "update stock set n = n - 1 where id = 1"


class Stock:
    def __init__(self, folder, url, connect, tracked):
        self.effect_run, self._url, self._connect, self.tracked = EffectRun(folder), url, connect, tracked
        self.person(STOCK)

    def person(self, statements, wrap=lambda db: db):
        with closing(wrap(self._connect())) as db:
            for statement in statements.split(";"):
                db.execute(statement)
            db.commit()

    def agent(self, statements):
        if self.tracked == "connection":
            with self.effect_run.recording():
                return self.person(statements, sql.track)
        databases, run_log = DatabaseTracker(self.effect_run.run), self.effect_run.recorder.log
        with run_log.transaction() as log:
            databases.track(log, engine_of(self._url).absolute(self._url))
            databases.start_counting(log)
        self.person(statements)
        with run_log.transaction() as log:
            databases.record_changes(log, None)

    def rows(self, columns="n, note", table="stock"):
        with closing(self._connect()) as db:
            return db.execute(f"select {columns} from {table} order by id").fetchall()


POSTGRES_CONNECTION = pytest.param("postgres connection", marks=pytest.mark.server)
POSTGRES_DATABASE = pytest.param("postgres database", marks=pytest.mark.server)


@pytest.fixture(params=["sqlite connection", "sqlite database", POSTGRES_CONNECTION, POSTGRES_DATABASE])
def stock(request, tmp_path):
    engine, tracked = request.param.split()
    if engine == "sqlite":
        return Stock(tmp_path, f"sqlite:///{tmp_path}/app.db", lambda: sqlite3.connect(tmp_path / "app.db"), tracked)
    url = request.getfixturevalue("database").url
    return Stock(tmp_path, url, lambda: psycopg.connect(url), tracked)


def test_the_first_of_three_orders_is_stuck_until_its_loss_has_been_shown(stock):
    effect_run, lost = (
        stock.effect_run,
        "n of stock (id=1) has gone from 99 to 97 since, and writing 100 would lose that -2",
    )
    stock.agent(ORDER)
    stock.person(ORDER)
    stock.person(ORDER)
    for _ in range(2):
        assert lost in effect_run.preview(force=True)[0].problem
    assert reverter.revert_or_redo(effect_run.recorder, effect_run.effects[0], 0, False, True).failed
    shutil.rmtree(effect_run.recorder.folder / "reverts")  # As if the worker had died before it could answer.
    assert lost in effect_run.rollback(force=True)[0]
    assert stock.rows("n") == [(97,), (5,)]

    stock.agent(ORDER)
    first = effect_run.effects[0]
    assert "lose that -3" in effect_run.move(first, force=True)
    assert stock.rows("n") == [(96,), (5,)]
    assert effect_run.move(first, force=True) is None
    assert stock.rows("n") == [(100,), (5,)]
    assert effect_run.redo() == []
    assert stock.rows("n") == [(96,), (5,)]


def test_their_other_columns_stay_and_the_preview_has_each_value_that_goes(stock):
    effect_run = stock.effect_run
    stock.agent(
        f"{ORDER}; update stock set note = 'ours', api_key = 'a' where id = 2; insert into stock (id) values (3)"
    )
    stock.person("update stock set note = 'theirs'; update stock set n = n + 1, api_key = 'hidden' where id = 2")
    theirs = stock.rows("*")
    shown = "\n".join(effect_run.preview(force=True)[0].will)
    assert "overwrite in stock (id=2): note = 'theirs' becomes 'new', api_key = [redacted] becomes NULL" in shown
    assert "delete stock (id=3, n=NULL, note='theirs'" in shown
    assert "note = 'theirs' becomes" not in shown.partition("id=2")[0] and "hidden" not in shown
    assert "line" not in shown
    assert effect_run.rollback(force=True) == []
    assert stock.rows("n, note, line") == [(100, "theirs", "theirs100"), (6, "new", "new6")]
    assert effect_run.redo() == []
    assert stock.rows("*") == theirs


def test_a_migration_in_the_same_action_hides_no_loss(stock):
    stock.agent(f"alter table stock drop column api_key; {ORDER}; create table fresh (id integer primary key, x text)")
    stock.person(f"{ORDER}; insert into fresh values (1, 'theirs')")
    assert "lose that -1" in stock.effect_run.rollback(force=True)[0]
    shown = "\n".join(stock.effect_run.preview(force=True)[0].will)
    assert "n = 98 becomes 100" in shown and "delete fresh (id=1, x='theirs')" in shown
    assert stock.effect_run.rollback(force=True) == stock.effect_run.redo() == []
    assert (stock.rows("n"), stock.rows("x", "fresh")) == ([(98,), (5,)], [("theirs",)])


@pytest.mark.parametrize("stock", ["sqlite connection", POSTGRES_CONNECTION], indirect=True)
def test_a_number_that_the_action_set_outright_is_overwritten_at_once(stock):
    stock.agent("update stock set n = 50 where id = 1")
    stock.person("update stock set n = 7 where id = 1")
    assert "n = 7 becomes 100" in stock.effect_run.preview(force=True)[0].will[1]
    assert stock.effect_run.rollback(force=True) == []
    assert stock.rows("n") == [(100,), (5,)]


@pytest.mark.parametrize("stock", ["sqlite connection", POSTGRES_CONNECTION], indirect=True)
def test_a_total_in_a_table_with_no_key_is_not_forced_either(stock):
    stock.person("create table heap (id integer, n integer); insert into heap values (1, 100)")
    stock.agent("update heap set n = n - 1")
    stock.person("update heap set n = n - 2")
    assert "second --force" in stock.effect_run.rollback(force=True)[0]
    assert stock.rows("n", "heap") == [(97,)]


@pytest.mark.parametrize(
    ("statements", "columns"),
    [
        (['UPDATE public."T" SET a=%(a)s::INTEGER, "B" = -1.5 WHERE id = 1', "select 1 for update"], ["t.a", "t.b"]),
        (["update or ignore t as x set a = ?, b = 'it''s, c = 1';", "insert into t values (1)"], ["t.a", "t.b"]),
        (["update t set a = 1 + a"], []),
        (["update t set a = %s::int + a"], []),
        (["update t set a = (select min(a) - 1 from t)"], []),
        (["update t set a = 1", "update t set a = next(a)"], []),
        (["update t set a = 1", "insert into t values (1) on conflict (id) do update set a = t.a + 1"], []),
    ],
)
def test_only_a_plain_value_counts_as_set_outright(statements, columns):
    assignments = Assignments()
    for statement in statements:
        assignments.note(statement)
    assert list(assignments.columns) == columns


@pytest.mark.parametrize("stock", [POSTGRES_DATABASE], indirect=True)
def test_a_rebuild_from_a_dump_hides_no_loss(stock):
    stock.person("create table parts (id int primary key, n int) partition by hash (id)")
    stock.person("create table one partition of parts for values with (modulus 1, remainder 0)")
    stock.person("insert into parts values (1, 100)")
    stock.agent("alter table parts add x int; update parts set n = n - 1")
    stock.person("update parts set n = n - 2")
    assert "lose that -2" in stock.effect_run.rollback(force=True)[0]
    assert stock.rows("n", "parts") == [(97,)]
    assert stock.effect_run.rollback(force=True) == []
    assert stock.rows("*", "parts") == [(1, 100)]
