"""The dumps in an export, judged by loading them with `psql` and `sqlite3`."""

import json
import os
import sqlite3
import stat
import subprocess
from contextlib import closing
from contextvars import copy_context
from pathlib import Path
from random import Random

import psycopg
import pytest

from support.generators.random_objects import RandomObjects
from support.generators.random_sqlite import dump, populate
from support.in_process.postgres_shop import same
from support.servers.postgres import PASSWORD
from support.system.store_damage import damage
from takeback.effects import sql
from takeback.effects.base.recorder import RunRecorder, find_recorder
from takeback.effects.sql.databases.tracker import DatabaseTracker
from takeback.effects.sql.engines import engine_of
from takeback.store.runs.closed_marker import note_closed

pytest_plugins = [
    "support.in_process.file_run",
    "support.in_process.journaled_run",
    "support.servers.postgres",
    "support.in_process.export",
]

ESCAPE = "\n\\.\n\\! touch escaped\n"
PLAIN = f"""
create type mood as enum ('ok', 'a\\b');
create function one() returns int language sql as $$ select 1 /* {ESCAPE} */ $$;
create table "notes{ESCAPE}" (id int generated always as identity primary key, body text, "PORT" int default one(),
  twice int generated always as (id * 2) stored, how mood[], check (how[1:"PORT"] is distinct from '{{}}'));
insert into "notes{ESCAPE}" (body) values ('{ESCAPE}'), ('\\.'), (''), (null), ('é"),(\r\n');
create table stock (id serial primary key, n int); insert into stock (n) values (100), (5);
create table lone (text text); insert into lone values ('\\.'), (null), ('');
create view low as select * from stock where n < 10; comment on view low is '{ESCAPE}';
create function lowest() returns setof low language sql as 'select * from low';
grant select on stock to public;
"""
MORE = """
create table parts (at int) partition by range (at); create table early partition of parts for values from (0) to (9);
create type span as range (subtype = float8); create table spans (span span); insert into spans values ('[1,2)');
insert into parts values (1); create materialized view total as select sum(n) from stock;
select lo_from_bytea(7777, 'large'); alter default privileges grant select on tables to public;
"""


def tracking(journaled, url):
    run = journaled()
    with run.run.log.transaction() as log:
        DatabaseTracker(run.run).track(log, engine_of(url).absolute(url))
    return run


def load(dump, file_run, database=None, url=None):
    """With the command that the export printed."""
    command, path = dump["load"], os.environ["PATH"]
    if database:
        command, path = command.replace("EMPTY_DATABASE_URL", f"'{url or database.url}'"), f"{database.bin}:{path}"
    (folder := file_run.beside("loading")).mkdir(exist_ok=True)
    done = subprocess.run(command, shell=True, cwd=folder, env={"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and not (folder / "escaped").exists(), done.stderr
    assert stat.S_IMODE(os.stat(dump["path"]).st_mode) == 0o600
    return done.stderr if database else folder / "NEW.db"


def test_a_database_is_had_back_from_a_closed_run_when_it_has_gone(file_run, journaled, export, database):
    database.sql(f"{PLAIN}{MORE} alter database {database.name} set work_mem = '5MB'")
    before, run = database.dump(sequences=True), tracking(journaled, database.url)
    run.act(lambda: database.sql("delete from stock where n = 5"))
    after = database.dump(sequences=True)
    run.act(lambda: database.sql(f"drop database {database.name}", database.server.url()))
    note_closed(run.run.folder)
    for point, expected in (("start", before), ("a2", after)):
        copy, [dump] = database.server.new_database(), export("--at", point)["databases"]
        assert load(dump, file_run, copy) == ""
        same(copy.dump(sequences=True), expected)
        assert copy.sql("select current_setting('work_mem'), sum from total")[0][0] == "5MB"
        assert "p%40ss" not in (text := json.dumps(dump) + Path(dump["path"]).read_text()) and PASSWORD not in text
    assert "did not exist at that point" in (last := export())["notes"][0] and not last["databases"]


def test_every_kind_of_object_loads(file_run, journaled, export, database):
    builder, copy = RandomObjects(database, superuser=True), database.server.new_database()
    del builder.examples["language"]  # Its handler is built in, and then even pg_dump's own dump does not load.
    builder.create_all()
    tracking(journaled, builder.url)
    assert "left out" not in load(export()["databases"][0], file_run, copy, copy.superuser_url)
    same(copy.dump(sequences=True), database.dump(sequences=True))


def test_a_role_that_the_server_lacks_costs_no_row(file_run, journaled, export, database):
    role = f"gone_{database.name}"
    database.sql(f"create role {role}", database.superuser_url)
    database.sql(f"create table t as select 1 as n; grant select on t to {role}; create policy p on t to {role}")
    tracking(journaled, database.url)
    database.sql(f"drop owned by {role}; drop role {role}", database.superuser_url)
    copy = database.server.new_database()
    assert f'left out: role "{role}" does not exist' in load(export()["databases"][0], file_run, copy)
    assert copy.sql("select n from t") == [(1,)]


@pytest.mark.parametrize("more", ["", MORE], ids=["plain", "more"])
def test_a_snapshot_that_pg_dump_had_no_part_in(file_run, journaled, export, database, more):
    database.sql(PLAIN + more)
    run, copy = tracking(journaled, database.url), database.server.new_database()
    with run.run.log.transaction() as log:
        del log.state.databases[0]["snapshot"]["dump"]  # As release 0.3.0 stored it.
    exported = export(expect=3 if more else 0)
    load(exported["databases"][0], file_run, copy)
    if more:
        assert "lacks what was not stored" in exported["missing"][0]["reason"]
        assert copy.sql("select at, span, n from early, spans, low") == [(1, "[1,2)", 5)]
    else:
        same(copy.dump(sequences=True), database.dump(sequences=True))


def test_what_a_forced_rollback_replaced_has_the_rows_of_others(file_run, journaled, export, database):
    database.sql("create table t (id int primary key, who text)")
    run = tracking(journaled, database.url)
    for id in (1, 2):
        run.act(lambda id=id: database.sql(f"insert into t values ({id}, 'agent')"))
    database.sql("update t set who = 'person' where id = 2")
    assert [moved.problem for moved in run.rollback()].count(None) == 1
    assert run.move(next(each for each in reversed(run.actions) if each.effect), force=True).taken
    copy = database.server.new_database()
    load(export("--replaced")["databases"][0], file_run, copy)
    assert copy.sql("select * from t order by id") == [(1, "agent"), (2, "person")]
    assert "before the last revert or redo. `--at start`" in export(expect=3)["missing"][0]["reason"]


def test_a_tracked_connection_and_a_damaged_snapshot_give_no_dump(file_run, journaled, export, database):
    database.sql("create table t as select 'lost' as text")
    run, other = tracking(journaled, database.url), database.server.new_database()
    with run.run.log.transaction() as log:
        log.state.phase = "running"

    def write():
        find_recorder.set(lambda: RunRecorder(run.run))
        with sql.track(psycopg.connect(other.url)) as db:
            db.execute("create table t ()")

    run.act(lambda: copy_context().run(write))
    damage(file_run.home, b"(lost)\0")
    exported = export(expect=3)
    reasons = {each["path"].rpartition("/")[2]: each["reason"] for each in exported["missing"]}
    assert "only the rows that it changes" in reasons[other.name] and "no dump was written" in reasons[database.name]
    assert not list(exported["path"].rglob("*.sql*"))


def test_a_sqlite_dump_has_every_value_and_rowid_and_runs_no_command(file_run, journaled, export):
    path = file_run.beside("dev.db")
    populate(path, Random(1))
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE VIRTUAL TABLE words USING fts5 (text); PRAGMA user_version = 3; ANALYZE")
        db.execute("CREATE VIEW open AS SELECT 1 -- a comment")
        texts = ["\n.shell touch escaped\n", "a\r\nb", "\ngo\n/\n"]
        db.executemany("INSERT INTO words VALUES (?)", [[each] for each in texts])
        random = Random(2)
        db.executemany("INSERT INTO audit (a) VALUES (?)", [[10 ** random.uniform(-30, 30)] for _ in range(200)])
        db.commit()
    before, run = dump(path), tracking(journaled, f"sqlite:///{path}")
    run.act(path.unlink)
    copy = load(export("--at", "start")["databases"][0], file_run)
    assert dump(copy) == before
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("SELECT * FROM words('shell')").fetchall() == [(texts[0],)]
