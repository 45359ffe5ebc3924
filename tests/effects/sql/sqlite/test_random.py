"""Random SQL, rolled back to an identical dump and redone. RANDOM_SQL=500 tries more."""

import os
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

from support.generators.random_sqlite import attempt, dump, populate, statements
from support.in_process.effect_run import EffectRun
from takeback.effects import sql
from takeback.effects.sql import sqlite
from takeback.effects.sql.sqlite import rows
from takeback.effects.sql.sqlite.connection import capture

SEEDS = range(int(os.environ.get("RANDOM_SQL", "5")))

pytest_plugins = ["support.system.defensive_sqlite"]


@pytest.fixture(autouse=True)
def some_in_defensive_mode(seed, request):
    if seed % 7 in (1, 2, 4):
        request.getfixturevalue("defensive")


def connect(path, seed):
    db = sqlite3.connect(path, isolation_level=[None, ""][seed % 2])
    db.text_factory = bytes
    db.execute("PRAGMA synchronous = OFF")
    db.execute(f"PRAGMA foreign_keys = {seed % 3 > 0}")
    db.execute(f"PRAGMA recursive_triggers = {seed % 5 == 4}")
    return db


def assert_reverts_and_redoes(effect_run, path, before):
    after, stored = dump(path), path.read_bytes()
    assert [each.problem for each in effect_run.preview() if each.problem] == []
    assert path.read_bytes() == stored
    assert not [line for line in effect_run.diff() if "cannot be shown" in line]
    assert effect_run.rollback() == []
    assert dump(path) == before
    assert effect_run.redo() == []
    assert dump(path) == after


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tracked_connection_acts_as_a_bare_one_and_is_rolled_back(tmp_path, seed, monkeypatch):
    if seed % 4 > 1:  # As if the tables were large.
        monkeypatch.setattr(capture, "MANY_ROWS", 0)
        monkeypatch.setattr(rows, "_FEW", 2)
    random, effect_run, path, twin = Random(seed), EffectRun(tmp_path), tmp_path / "app.db", tmp_path / "twin.db"
    populate(path, random)
    shutil.copy(path, twin)
    before = dump(path)
    with effect_run.recording(), closing(sql.track(connect(path, seed))) as db, closing(connect(twin, seed)) as bare:
        in_step = True
        for statement in [*statements(random, 80), "COMMIT"]:
            if seed % 5 == 4 and statement.startswith("UPDATE OR REPLACE"):
                continue  # With recursive triggers, any trigger on DELETE can make SQLite see a false conflict here.
            seen = attempt(db, statement)
            assert seen == attempt(bare, statement), statement
            was_in_step, in_step = in_step, db.execute("SELECT 1").lastrowid == bare.execute("SELECT 1").lastrowid
            # SQLite leaves a trigger's last rowid behind when a statement fails within one.
            assert in_step or not was_in_step or isinstance(seen[0], type), statement
    assert dump(path) == dump(twin)
    assert_reverts_and_redoes(effect_run, path, before)


@pytest.mark.parametrize("seed", SEEDS)
def test_snapshots_of_any_client_are_rolled_back(tmp_path, seed):
    random, effect_run, path = Random(-seed), EffectRun(tmp_path), tmp_path / "app.db"
    populate(path, random)
    url, before = f"sqlite:///{path}", dump(path)
    taken = sqlite.snapshot(effect_run.recorder, url, None)
    for _ in range(3):
        with closing(connect(path, seed)) as db:
            for statement in [*statements(random, 30), "COMMIT"]:
                attempt(db, statement)
        earlier, taken = taken, sqlite.snapshot(effect_run.recorder, url, taken)
        if effect := sqlite.changes(effect_run.recorder, url, earlier, taken):
            effect_run.recorder.begin(effect, "changes").end()
    assert_reverts_and_redoes(effect_run, path, before)
