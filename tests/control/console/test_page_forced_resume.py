"""A workflow whose step was undone only in part is resumed from the page by force, and only so."""

from functools import partial

from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect
from temporalio.client import Client

from support.harness import console_page, console_runs
from support.harness.console_page import PHONE
from support.harness.plugin_worker import PluginWorker
from support.harness.project import until
from support.workflows.journaling_activities import JournalingSteps, undeclared

open_console, api = console_page.open_console, console_runs.api


def test_a_forced_resume_shows_what_force_runs_again_and_needs_a_reason(
    shared_server, project, api, open_console, monkeypatch
):
    monkeypatch.setenv("TAKEBACK_HOME", str(project.home))
    with start_blocking_portal() as portal:
        served = PluginWorker(portal.call(Client.connect, shared_server["address"]))
        options = {"workflows": [JournalingSteps], "activities": [undeclared], "max_cached_workflows": 10}
        with portal.wrap_async_context_manager(portal.call(partial(served.worker, **options))):
            run = portal.call(served.begin, "JournalingSteps", str(project.path), ["undeclared: mark b", "wait: "])
            portal.call(run.when, lambda status: [each["outcome"] for each in status["actions"]] == ["ok"])
            assert portal.call(run.do, "rollback")["failed"] == ["a1"]

            phone = open_console(run.id, PHONE)
            expect(phone.panel).to_contain_text("so resuming is unsafe")
            expect(phone.choice("resume")).to_have_count(0)
            phone.press("Resume anyway")
            expect(phone.sheet.locator(".preview-again")).to_contain_text("undeclared")
            expect(phone.sheet).not_to_contain_text("will count as done")
            phone.press("Resume by force")
            expect(phone.sheet).to_contain_text("Give a reason first.")
            phone.audit("forced-resume")
            assert not (project / "b").exists()
            phone.page.get_by_label("Your reason").fill("It only marks")
            phone.press("Resume by force")
            until((project / "b").exists)
            request = portal.call(run.status)["requests"][-1]
            assert (request["command"], request["forced"], request["reason"]) == ("resume", True, "It only marks")
