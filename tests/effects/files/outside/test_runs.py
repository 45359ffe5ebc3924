"""Files outside the workspace, through the real commands, the console and real agents."""

import json
from pathlib import Path

import pytest

from support.checks.trees import tree, write
from support.coding_agents.model import Shell, Write
from support.harness import console_runs
from support.harness.console_api import Api
from support.harness.console_runs import link_for

api = console_runs.api

WATCHED = ("--watch", "processes")
TRACKED_AND_NOT = """
import os, sqlite3
from takeback.effects import sql

with sql.track(sqlite3.connect(os.path.expanduser("~/notes.db"))) as db:
    db.execute("INSERT INTO t VALUES (2)")
db.close()
open(os.path.expanduser("~/new"), "w").close()
"""


def with_own_home(project):
    project.env["HOME"] = str(home := project.beside("home"))
    write(home, {".bashrc": "private line\n", "Documents/thesis.txt": "private years\n"})
    return home


def test_the_preview_sets_them_apart_and_a_viewer_sees_only_their_names(project, api):
    home = with_own_home(project)
    project.sh("git init -q ~/other; git -C ~/other commit -q --allow-empty -m one")
    before = tree(home, skip=["other"])
    commit = "git -C ~/other commit -q --allow-empty -m $(head -c 7 ~/.bashrc)"
    project.run(f"rm -r ~/Documents; takeback checkpoint; echo more >> ~/.bashrc; {commit}; echo x > a", *WATCHED)
    run = project.status()["runId"]

    preview = project.takeback("rollback", "--to", "start", "--dry-run").stdout
    assert f"    delete  a\n    Outside the workspace:\n      restore {home}/.bashrc\n" in preview
    asked = {"command": "rollback", "to": "start"}
    for client, sees_all in ((api, True), (Api(link_for("val", project, api, "viewer")), False)):
        for answer in (client.get("run/diff", run=run), client.get("run/preview", asked, run=run)):
            assert "thesis.txt" in json.dumps(answer) and ("private" in json.dumps(answer)) == sees_all

    project.takeback("rollback", "--to", "start", "--yes")
    assert tree(home, skip=["other"]) == before and project.sh("git -C ~/other log --format=%s") == "one"


def test_a_tracked_connection_to_a_database_outside_is_not_also_a_change_of_its_file(project):
    home = with_own_home(project)
    rows = (
        "import sqlite3, sys; print(sqlite3.connect(sys.argv[1], isolation_level=None).execute(sys.argv[2]).fetchall())"
    )
    project.sh(
        f"for q in 'CREATE TABLE t (x)' 'INSERT INTO t VALUES (1)'; do python -c '{rows}' ~/notes.db \"$q\"; done"
    )
    project.python(TRACKED_AND_NOT, *WATCHED)
    project.sh(f"python -c '{rows}' ~/notes.db 'INSERT INTO t VALUES (3)'")
    project.takeback("rollback", "--yes")
    assert project.sh(f"python -c '{rows}' ~/notes.db 'SELECT x FROM t'") == "[(1,), (3,)]"
    assert not (home / "new").exists()


@pytest.mark.long
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_an_agents_own_state_is_no_change_and_what_it_does_elsewhere_is_rolled_back(agent_project, agent):
    home = with_own_home(agent_project)
    write(agent_project, {"tidy.sh": "rm -r ~/Documents; echo more >> ~/.bashrc; mktemp"})
    agent_project.model(agent, Write("a.txt", "a\n"), Shell("sh tidy.sh"), "done")
    before = tree(home)
    unconfined = ["-c", f'sandbox_workspace_write.writable_roots=["{home}"]'] * (agent == "codex")
    agent_project.run_agent(agent, *WATCHED, after=unconfined)
    assert not (home / "Documents").exists()
    reverted = {Path(each["path"]) for each in agent_project.json("rollback", "--yes")["paths"]}
    assert reverted == {Path("a.txt"), home / ".bashrc", home / "Documents", home / "Documents/thesis.txt"}
    assert tree(home).items() >= before.items()
