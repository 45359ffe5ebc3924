"""A SQLite database that is tracked by snapshot."""

import os
import sqlite3
from contextlib import closing, contextmanager

import pytest

from support.generators.random_sqlite import dump
from support.harness.project import until
from support.in_process.effect_run import EffectRun
from takeback.contract.errors import TakebackError
from takeback.effects.sql import sqlite
from takeback.effects.sql.sqlite import snapshots

pytest_plugins = ["support.in_process.sqlite_shop", "support.system.defensive_sqlite"]


@contextmanager
def a_call(shop):
    recorder, url = shop.effect_run.recorder, f"sqlite:///{shop.path}"
    before = sqlite.snapshot(recorder, url, None)
    yield
    if effect := sqlite.changes(recorder, url, before, sqlite.snapshot(recorder, url, before)):
        recorder.begin(effect, "a call").end()


def test_urls_name_the_real_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path)
    real = os.path.realpath(tmp_path / "a b.db")
    for url in ("sqlite:///a b.db", "sqlite+pysqlite:///link/a%20b.db", f"sqlite:///{real}", "file:./a b.db?x=1"):
        assert sqlite.name_of(url) == sqlite.name_of(sqlite.absolute(url)) == real
    for url in ("sqlite://", "sqlite:///:memory:", "sqlite://host/a.db"):
        with pytest.raises(TakebackError):
            sqlite.name_of(url)


def test_what_is_too_large_or_no_database_is_refused(shop, tmp_path):
    effect_run = EffectRun(tmp_path / "small", '[workspace]\nmax_database_size = "1 kB"')
    with pytest.raises(TakebackError, match="max_database_size"):
        sqlite.snapshot(effect_run.recorder, f"sqlite:///{shop.path}", None)
    shop.path.write_text("words " * 100)
    with pytest.raises(TakebackError, match="not a database"):
        sqlite.snapshot(shop.effect_run.recorder, f"sqlite:///{shop.path}", None)


def test_an_unchanged_database_is_not_opened_and_a_write_to_its_log_is_seen(shop, monkeypatch):
    recorder, url, reads = shop.effect_run.recorder, f"sqlite:///{shop.path}", []
    reading = snapshots.reading
    monkeypatch.setattr(snapshots, "reading", lambda path: reads.append(path) or reading(path))
    with closing(sqlite3.connect(shop.path)) as server:
        server.executescript("PRAGMA journal_mode = WAL; DELETE FROM orders")
        first = sqlite.snapshot(recorder, url, None)
        until(lambda: reads.clear() or (sqlite.snapshot(recorder, url, first) == first and not reads))
        server.executescript("DELETE FROM users")
        assert sqlite.snapshot(recorder, url, first) != first


def test_a_deleted_database_returns_as_it_was(shop):
    shop.person("PRAGMA journal_mode = WAL")
    shop.path.chmod(0o640)
    with a_call(shop):
        shop.path.unlink()
    assert shop.effect_run.rollback() == []
    assert dump(shop.path) == shop.before and shop.path.stat().st_mode & 0o777 == 0o640
    assert shop.rows("pragma_journal_mode") == [("wal",)]
    assert shop.effect_run.redo() == [] and not shop.path.exists()


def test_a_new_database_goes_unless_it_holds_someone_elses_table(shop):
    shop.path.unlink()
    with a_call(shop):
        shop.person("PRAGMA encoding = 'UTF-16'; CREATE TABLE t (x); INSERT INTO t VALUES ('é')")
    assert shop.effect_run.rollback() == [] and not shop.path.exists()
    assert shop.effect_run.redo() == [] and shop.rows("t") == [("é",)]
    shop.person("CREATE TABLE mine (x)")
    assert shop.effect_run.rollback() == []
    assert [row[1] for row in shop.rows("sqlite_master")] == ["mine"]


def test_a_full_text_index_is_restored_whole_even_in_defensive_mode(defensive, shop):
    shop.person("CREATE VIRTUAL TABLE old USING fts5 (text); INSERT INTO old VALUES ('first')")
    shop.before = dump(shop.path)
    with a_call(shop):
        shop.person("INSERT INTO old VALUES ('second'); CREATE VIRTUAL TABLE new USING fts5 (text)")
    with a_call(shop):
        shop.person("DROP TABLE old; INSERT INTO new VALUES ('third')")
    shop.assert_reverts_and_redoes()
    shop.person("INSERT INTO new VALUES ('mine')")
    assert shop.effect_run.rollback()
    assert shop.effect_run.rollback(force=True) == []
    assert shop.rows("old('first OR second')") == [("first",)]


@pytest.mark.parametrize("tracked", ["connection", "file"])
def test_defensive_mode_stops_no_schema_revert_and_stays_on_for_the_program(defensive, shop, tracked):
    shop.path.unlink()
    shop.person("CREATE TABLE first (a, b); CREATE TABLE second (a); INSERT INTO first VALUES (1, 2)")
    shop.before = dump(shop.path)
    migration = "ALTER TABLE first DROP b; CREATE TABLE counted (id INTEGER PRIMARY KEY AUTOINCREMENT)"
    program = shop.connect()
    if tracked == "connection":
        program.executescript(migration)
    else:
        with a_call(shop):
            shop.person(migration)
    shop.assert_reverts_and_redoes()
    assert program.execute("PRAGMA journal_mode = OFF").fetchall() == [("delete",)]
