"""Programs that write to `app.db` in a project, with tracking and without."""

import shlex
import sqlite3
import sys
from contextlib import closing

START = "CREATE TABLE t (id INTEGER PRIMARY KEY, x); INSERT INTO t VALUES (1, 'old'), (2, 'old')"
PRELUDE = """
import os, sqlite3
from takeback.effects import sql
def bare(script): db = sqlite3.connect("app.db"); db.executescript(script); db.close()
def tracked(script): db = sql.track(sqlite3.connect("app.db")); db.executescript(script); return db
"""


def write(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def values(project):
    with closing(sqlite3.connect(project / "app.db")) as db:
        return [x for (x,) in db.execute("SELECT x FROM t")]


def run(project, code):
    project.takeback("run", "--", sys.executable, "-c", PRELUDE + code)


def shell(script, path="app.db"):
    code = f"import sqlite3; db = sqlite3.connect({path!r}); db.executescript({script!r}); db.close()"
    return shlex.join([sys.executable, "-Sc", code])


def roll_back_cleanly(project):
    project.takeback("rollback", "--dry-run")
    assert not project.json("rollback", "--yes").get("problems")
