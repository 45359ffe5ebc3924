"""What clients that are not tracked do to a SQLite file, through the real command."""

import shlex
import sys

import pytest

from support.checks.trees import tree
from support.generators.random_sqlite import dump
from support.harness.sqlite_project import PRELUDE, START, roll_back_cleanly, run, shell, write

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    "rest",
    [
        """bare("UPDATE t SET x = 'later'; CREATE TABLE u (y)")""",
        """bare("CREATE TABLE u (y)"); tracked("INSERT INTO u VALUES (1)")""",
        """os.rename("app.db", "moved.db")""",
        f"""os.remove("app.db"); tracked("{START}")""",
    ],
    ids=["after", "between", "moved", "made again"],
)
def test_what_else_the_run_does_to_the_file_is_reverted_too(project, rest):
    write(project / "app.db", START)
    before = dump(project / "app.db")
    run(project, f"""tracked("UPDATE t SET x = 'new'").close(); {rest}""")
    roll_back_cleanly(project)
    assert tree(project).keys() == {"", "app.db"}
    assert dump(project / "app.db") == before


def test_changes_that_cannot_be_told_apart_are_stuck_until_forced(project):
    write(project / "app.db", START)
    before = dump(project / "app.db")
    run(project, 'for n in range(2): tracked(f"UPDATE t SET x = {n}"); bare(f"UPDATE t SET x = -1 - {n}")')
    assert "app.db" in project.takeback("rollback", "--yes", expect=3).stdout
    project.takeback("rollback", "--yes", "--force")
    assert dump(project / "app.db") == before


@pytest.mark.parametrize("path", ["app.db", "../app.db"])
def test_a_tracked_database_is_protected_from_any_client_and_journaled_once(project, path):
    project.takeback("track", f"sqlite:///{path}")
    project.run(shell(START, path))
    first, before = project.status()["runId"], dump(project / path)
    code = f"""db = sql.track(sqlite3.connect({path!r})); db.executescript("UPDATE t SET x = 'new'")"""
    project.run(f"{shlex.join([sys.executable, '-c', PRELUDE + code])}; {shell('ALTER TABLE t DROP x', path)}")
    assert project.takeback("diff").stdout.count("SQLite database") == 1
    roll_back_cleanly(project)
    assert dump(project / path) == before
    project.takeback("rollback", "--yes", "--run", first)
    assert not (project / path).exists()
