"""A tracked PostgreSQL database, which any client may change."""

# ruff: noqa: F811

import os
import sys

import psycopg
import pytest

from support.generators import random_postgres
from support.in_process.effect_run import EffectRun
from support.in_process.postgres_shop import same, shop  # noqa: F401
from support.servers.postgres import PASSWORD, database, postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects.sql import postgres as engine
from takeback.effects.sql.databases.tracker import DatabaseTracker

NOTES = "create table notes (id serial primary key, body text); insert into notes (body) values ('one'), ('two')"


def track(effect_run, url):
    with effect_run.recorder.log.transaction() as log:
        DatabaseTracker(effect_run.run).track(log, engine.absolute(url))


def cut(effect_run):
    with effect_run.recorder.log.transaction() as log:
        DatabaseTracker(effect_run.run).record_changes(log, None)


@pytest.mark.parametrize("seed", range(100, 100 + int(os.environ.get("RANDOM_SQL", "1"))))
def test_random_sql_of_any_client_is_rolled_back_to_an_identical_dump(shop, seed):
    author = random_postgres.RandomSql(seed)
    shop.person(random_postgres.START)
    before = shop.dump()
    track(shop.effect_run, shop.database.url)
    with psycopg.connect(shop.database.url) as connection:
        for _ in range(2):
            author.write(connection, transactions=3)
            cut(shop.effect_run)
    shop.goes_back_to(before)


def test_a_reset_goes_back_once_though_the_connection_is_tracked_too(shop):
    shop.database.own_public()
    shop.person(NOTES)
    before = shop.dump(sequences=True)
    track(shop.effect_run, shop.database.url)
    shop.run("insert into notes (body) values ('three')")
    cut(shop.effect_run)
    cut(shop.effect_run)
    shop.run(f"drop schema public cascade; create schema public; {NOTES}")
    cut(shop.effect_run)
    assert len(shop.effect_run.effects) == 2
    assert shop.effect_run.rollback() == []
    same(shop.dump(sequences=True), before)
    with shop.effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
    with pytest.raises(TakebackError, match="taken over"):
        shop.run("delete from notes")
    assert len(shop.person("select * from notes")) == 2


def test_their_rows_are_kept_and_no_sequence_goes_back_over_them(shop):
    shop.person(NOTES)
    track(shop.effect_run, shop.database.url)
    shop.person("alter table notes drop body; insert into notes default values")
    cut(shop.effect_run)
    shop.person("insert into notes default values")
    assert shop.effect_run.rollback() == []
    shop.person("insert into notes (body) values ('next')")
    assert shop.person("select * from notes order by id") == [(1, "one"), (2, "two"), (4, None), (5, "next")]


def test_one_that_is_too_large_or_out_of_reach_is_refused(database, tmp_path):
    database.sql(NOTES)
    effect_run = EffectRun(tmp_path, '[workspace]\nmax_database_size = "1kB"')
    for url, reason in [
        (database.url, "max_database_size is 1 kB"),
        (database.url.replace("dummy", "wrong"), "password authentication failed"),
        (database.url.replace(database.name, "absent"), "does not exist"),
        (database.url + "&nonsense", "no PostgreSQL URL"),
    ]:
        with pytest.raises(TakebackError, match=reason) as refusal:
            track(effect_run, url)
        assert "ss/word" not in str(refusal.value) and "p%40ss" not in str(refusal.value)


def test_psql_is_taken_back_in_an_attached_run_and_under_takeback_run(project, database):
    database.sql(NOTES)
    before = database.dump(sequences=True)
    project.takeback("track", database.url)
    project.takeback("checkpoint")
    project.sh(f'{database.psql} -c "delete from notes where id = 1"')
    assert "- (1,one)" in project.takeback("diff").stdout
    project.takeback("rollback", "--yes")
    same(database.dump(sequences=True), before)
    project.run(f'{database.psql} -c "alter table notes drop body" -c "insert into notes default values"')
    after = database.dump(sequences=True)
    assert "create column notes.body" in project.takeback("rollback", "--dry-run").stdout
    project.takeback("rollback", "--yes")
    same(database.dump(sequences=True), before)
    project.takeback("redo", "--yes")
    same(database.dump(sequences=True), after)


AGENT = """
import os, psycopg
from takeback.effects import sql
with sql.track(psycopg.connect(os.environ["DATABASE_URL"])) as connection:
    connection.execute("alter table notes add done bool")
    connection.execute("update notes set done = true")
"""


def test_a_program_under_takeback_run_is_taken_back(project, database):
    database.sql(NOTES)
    before = database.dump()
    project.takeback("run", "--", sys.executable, "-c", AGENT, env={"DATABASE_URL": database.url})
    shown = project.takeback("diff").stdout + project.takeback("events", "--json").stdout
    assert "+ (1,one,t)" in shown and PASSWORD not in shown and "p%40ss" not in shown
    project.takeback("rollback", "--yes")
    same(database.dump(), before)


def test_a_database_that_is_out_of_reach_is_never_taken_for_unchanged(project, database):
    def admit(allowed):
        database.sql(f"alter database {database.name} allow_connections {allowed}", database.server.url())

    database.sql("create table users (id int primary key); insert into users values (1)")
    assert project.refusal("track", "dbname=shop user=ada") == "unsupported"
    project.takeback("track", database.url)
    project.takeback("checkpoint")
    database.sql("delete from users")
    admit(False)
    assert "No rollback could return" in project.takeback("checkpoint", expect=1).stderr
    assert "Roll back again when it can" in project.takeback("rollback", "--yes", expect=3).stdout
    admit(True)
    project.takeback("rollback", "--dry-run")
    project.takeback("rollback", "--yes")
    assert database.sql("select id from users") == [(1,)]

    admit(False)
    run = project.start(
        f"echo > ../started; until [ -e ../go ]; do sleep .05; done; {database.psql} -c 'truncate users'"
    )
    project.wait_for("../started")
    admit(True)
    project.beside("go").touch()
    project.status_when(lambda status: status["agent"]["status"] == "finished")
    project.takeback("rollback", "--yes", "--run", run, expect=3)
