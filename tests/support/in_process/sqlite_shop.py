"""A small SQLite database in a run, with an agent and a person who both write to it."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from support.generators.random_sqlite import dump
from support.in_process.effect_run import EffectRun
from takeback.effects import sql

SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE ON CONFLICT REPLACE);
CREATE TABLE orders (id INTEGER PRIMARY KEY, user INTEGER REFERENCES users (id) ON DELETE CASCADE, item TEXT);
CREATE TABLE audit (what TEXT);
CREATE TRIGGER leaving AFTER DELETE ON users BEGIN INSERT INTO audit VALUES (OLD.name); END;
INSERT INTO users (name) VALUES ('ann'), ('bob');
INSERT INTO orders VALUES (1, 1, 'pen');
"""


class Shop(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.effect_run, self.path = EffectRun(folder), folder / "app.db"
        self.person(SCHEMA)
        self.before = dump(self.path)

    def connect(self, **options):
        raw = self.enter_context(closing(sqlite3.connect(self.path, **options)))
        raw.execute("PRAGMA foreign_keys = ON")
        if not raw.in_transaction:
            raw.execute("PRAGMA synchronous = OFF")
        return sql.track(raw)

    def agent(self, script):
        """As one transaction."""
        with closing(self.connect()) as db:
            db.executescript(f"BEGIN; {script}; COMMIT")

    def person(self, script):
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(f"PRAGMA synchronous = OFF; {script}")

    def rows(self, table):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute(f"SELECT * FROM {table}").fetchall()

    def assert_reverts_and_redoes(self):
        after = dump(self.path)
        assert self.effect_run.rollback() == []
        assert dump(self.path) == self.before
        assert self.effect_run.redo() == []
        assert dump(self.path) == after


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as made, made.effect_run.recording():
        yield made
