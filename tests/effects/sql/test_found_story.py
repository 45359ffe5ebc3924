"""An agent migrates a database that only `.env` names, and a person follows what takeback tells them."""

# ruff: noqa: F811

import re
import shlex

import pytest
from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_api import Api
from support.harness.console_page import PHONE
from support.harness.console_runs import link_for, new_id, start_agent
from support.harness.plugin_worker import history_bytes
from support.in_process.found_database_run import MIGRATION, SHOP, leaked
from support.servers.postgres import database, postgres  # noqa: F401

open_console, api = console_page.open_console, console_runs.api
MIGRATE = "step Migrate 'echo code > 0002.py; sh ../migrate.sh'"


@pytest.fixture
def app(project, database):
    database.sql(SHOP)
    (project / ".env").write_text(f"DATABASE_URL='{database.url}'\n")
    project.beside("migrate.sh").write_text(f"{database.psql} -c {shlex.quote(MIGRATION)}")
    return project


def test_the_printed_command_restores_it_for_a_person_and_not_for_the_agent(app, database, shared_server, api):
    before = database.dump(sequences=True)
    run = start_agent(app, f"{MIGRATE}\nstep Force 'takeback undo --kind sql --force --json > ../forced'")
    app.status_when(lambda status: status["agent"]["status"] == "finished")
    after = database.dump()
    assert "person_only" in app.beside("forced").read_text() and "zq_plan" in after

    said = app.takeback("rollback", "--yes", expect=3).stdout
    assert "may not fit the database" in said and database.dump() == after and not (app / "0002.py").exists()
    viewer = Api(link_for(new_id(), app, api, "viewer"))
    forced = viewer.get("run/preview", {"command": "rollback", "force": True}, run=run)
    shown = [forced, viewer.get("runs"), *(viewer.get(path, run=run) for path in ("run", "run/diff"))]
    assert database.name in str(shown) and not leaked(shown)

    app.takeback("gc")
    [printed] = re.findall(r"takeback (undo --kind sql --force.*)", said)
    app.takeback(*shlex.split(printed))
    assert database.dump(sequences=True) == before
    app.takeback("redo")
    assert database.dump() == after
    assert not leaked(history_bytes(shared_server["address"], run))


def test_a_phone_shows_what_stays_and_restores_it_by_force(app, database, open_console):
    before = database.dump()
    phone = open_console(start_agent(app, MIGRATE), PHONE)
    expect(phone.title).to_have_text("Finished")
    phone.choice("rollback").click()
    expect(phone.sheet).to_contain_text("the code may not fit the database")
    expect(phone.sheet.locator(".preview-stays")).to_contain_text("taken back only by force")
    phone.audit("found")
    phone.press("Roll back now")
    expect(phone.panel).to_contain_text("only if a person forces the revert")
    assert "--force" not in phone.panel.inner_text() and database.dump() != before

    phone.choice("rollback").click()
    phone.press("See what force would replace")
    expect(phone.sheet.locator(".preview-overrides")).to_contain_text("a redo returns them")
    phone.sheet.get_by_role("textbox").fill("Nobody else uses it")
    phone.press("Roll back by force")
    expect(phone.announced).to_contain_text("back")
    expect(phone.panel).not_to_contain_text("only if a person forces the revert")
    assert database.dump() == before
