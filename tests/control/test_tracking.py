"""`track` belongs to the project, and lasts until `untrack`."""

# ruff: noqa: F811

import json

from support.harness.project import Project
from support.in_process.agent_calls import AgentCalls, project_tracking, track
from support.servers.postgres import database, postgres  # noqa: F401
from takeback.activities import closing
from takeback.contract.policy.settings import Policy
from takeback.control.runs import start
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun


def test_it_outlasts_runs_and_only_a_person_ends_it(project, database):
    database.sql("create table notes (id int); insert into notes values (1)")
    (project / "sub").mkdir()
    [name] = project.json("track", database.url)["tracked"]
    project.takeback("checkpoint")
    project.takeback("close")
    script = f"{database.psql} -c 'delete from notes'; env -u TAKEBACK_LAUNCH takeback untrack --json '{name}'; :"
    ran = project.run(script, cwd=project / "sub")
    assert f"Protected: {project / 'sub'}, {name}." in ran.stderr
    assert json.loads(ran.stdout)["code"] == "person_only"
    project.takeback("rollback", "--yes", cwd=project / "sub")
    assert database.sql("select * from notes") == [(1,)]

    assert project.refusal("untrack", "../never") == "not_tracked"
    project.takeback("untrack", name, cwd=project / "sub")
    listed = project.json("track", env={"DATABASE_URL": database.url})
    assert (listed["tracked"], listed["found"], listed["unprotected"][0]["name"]) == ([], [], name)
    assert not any(f"///{database.name}?" in each.read_text() for each in (project.home / "store/projects").iterdir())


def test_it_needs_no_server_leaves_no_run_and_is_in_a_backup(project, database, tmp_path):
    alone = Project(project.path, {**project.env, "TAKEBACK_HOME": str(tmp_path / "alone")})
    assert alone.refusal("track", database.url.replace("dummy", "wrong"), "../outside") == "unreachable"
    assert alone.refusal("track", "--run", "none") == "unknown_run"
    told = alone.json("track", database.url, "../outside")
    tracked = told["tracked"]
    assert told["runId"] is None and "CREATEDB" in told["warnings"][0]
    assert len(tracked) == 2 and not list(alone.home.glob("services/*.json")) and not list(project.path.iterdir())
    assert not list(alone.home.glob("store/runs/*"))
    [record] = alone.home.glob("store/projects/*.json")
    assert record.stat().st_mode & 0o077 == 0
    alone.takeback("backup", tmp_path / "backup")
    restored = {"TAKEBACK_HOME": str(tmp_path / "restored")}
    alone.takeback("restore", tmp_path / "backup", env=restored)
    assert alone.json("track", env=restored)["tracked"] == tracked


def test_it_holds_above_and_below_its_folder_but_not_beside(tmp_path):
    track(tmp_path, tmp_path / "outside", below="a")
    held = {below: AgentCalls(tmp_path, below).state.tracked for below in ("", "a/deep", "b")}
    assert held == {"": [str(tmp_path / "outside")], "a/deep": [str(tmp_path / "outside")], "b": []}


def test_a_path_that_cannot_be_protected_any_more_is_named_and_stops_no_run(tmp_path):
    project_tracking(tmp_path).project.track({str((tmp_path / "home/store").resolve()): None})
    assert "is not protected" in AgentCalls(tmp_path).notices[0]


def test_a_damaged_list_is_named_in_its_project_and_stops_no_run(tmp_path):
    track(tmp_path, tmp_path / "outside", below="a")
    [record] = tmp_path.glob("home/store/projects/*.json")
    record.write_text('{"other": 1}')
    assert "is damaged" in AgentCalls(tmp_path, "a/deep").notices[0]
    assert AgentCalls(tmp_path, "b").notices == []


def test_what_only_an_open_run_tracks_becomes_the_projects_but_not_once_it_is_untracked(tmp_path):
    home, outside, folder = Home(tmp_path / "home"), str(tmp_path / "outside"), project_tracking(tmp_path).folder
    run = StoredRun.create(home, start.attached_spec(folder, Policy()))
    with run.log.transaction() as log:
        Workspace(run).track(log, [outside])
        Workspace(run).track_database(log, f"sqlite:///{tmp_path}/dev.db")
    run.register()
    project_tracking(tmp_path).untrack([outside])
    closing.close(run)
    assert list(project_tracking(tmp_path).project.tracked) == [f"{tmp_path}/dev.db"]
