"""Approving and rejecting a workflow's steps, on the console's card and on the command line."""

import json
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect
from temporalio.worker import UnsandboxedWorkflowRunner

from support.harness import console_page, console_runs
from support.harness.console_api import Api
from support.harness.console_page import DESKTOP, PHONE
from support.harness.console_runs import link_for
from support.harness.plugin_worker import PluginWorker, connect
from support.harness.project import until
from support.workflows.approvals import WORKFLOWS, Office

open_console, api = console_page.open_console, console_runs.api

AMOUNT = str(2**53 + 1)
"""JavaScript has no such number."""


@pytest.fixture
def start(shared_server, api):
    """Starts a run with a plan, waits until a step needs approval, and returns the run's id and its world."""
    with start_blocking_portal() as portal:
        office = PluginWorker(portal.call(connect, shared_server["address"]))
        office.world = Office()
        options = {"workflows": WORKFLOWS, "max_cached_workflows": 100, "workflow_runner": UnsandboxedWorkflowRunner()}

        def start(*plan):
            run = portal.call(office.start, "Errands", *plan).id
            until(lambda: api.send("api/run", run=run).is_success)
            api.view_when(run, lambda view: view["approvals"])
            return run, office.world

        with portal.wrap_async_context_manager(portal.call(partial(office.worker, **options))):
            yield start


def test_an_operator_sees_the_arguments_and_decides_and_a_viewer_does_neither(start, project, api, open_console):
    run, world = start([f"pay {AMOUNT}", "maybe wire <b>x</b>\u202e"], "wait never")
    api.view_when(run, lambda view: len(view["approvals"]) == 2)
    viewer_link = link_for("vic", project, api, "viewer")
    operator, viewer = open_console(run, PHONE, link_for("sam", project, api)), open_console(run, DESKTOP, viewer_link)
    pay, wire = (operator.page.locator(f"#approval-{id}") for id in ("a1", "a2"))
    expect(operator.title).to_have_text("Waiting for approval")
    expect(pay.locator("dd")).to_contain_text(["[redacted]", AMOUNT])
    expect(wire.locator("dd")).to_have_text('"<b>x</b>\u2039U+202E\u203a"')
    operator.audit("approval")

    expect(viewer.card.locator(".approvals li")).to_contain_text(["Only an operator sees its arguments"] * 2)
    expect(viewer.button("Approve")).to_have_count(0)
    assert AMOUNT not in viewer.page.content() + json.dumps(Api(viewer_link).get("run", run=run))
    assert Api(viewer_link).refusal("run/requests", {"command": "approve", "action": "a1"}, run=run)[1] == "read_only"

    wire.get_by_label("Reason").fill("Not <i>today</i>")
    wire.get_by_role("button", name="Reject").click()
    expect(operator.panel.locator(".last-request")).to_contain_text(["sam rejected a step"])
    expect(operator.panel.locator(".last-request")).to_contain_text("Reason: Not <i>today</i>")
    expect(viewer.page.locator(".action-rejected")).to_contain_text("Rejected")
    assert world.log == []
    expect(operator.button("Approve")).not_to_have_attribute("aria-disabled", "true")
    operator.press("Approve")
    expect(viewer.title).to_have_text("Working")
    operator.until(lambda: world.log == [f"pay {AMOUNT} ada"])


def test_a_command_that_suggests_the_next_approval_shows_its_arguments(start, project, api):
    run, _ = start(["wire first", "wire second"], "wait never")
    api.view_when(run, lambda view: len(view["approvals"]) == 2)
    shown = project.takeback("approve", "--run", run, "--action", "a1").stdout
    assert 'Waiting for approval: a2 Wire second\n  text: "second"' in shown


def test_a_command_with_no_action_decides_only_on_the_step_that_its_sender_saw(start, project, api):
    run, world = start("wire first", "maybe wire second\x1b[2J", "wire third", "wait never")
    shown = project.takeback("status", "--run", run).stdout
    assert 'text: "first"' in shown and f"takeback approve --run {run} --action a1" in shown.replace("=", " ")
    Api(link_for("dana", project, api)).do(run, "approve")
    api.view_when(run, lambda view: [each["id"] for each in view["approvals"]] == ["a2"])

    late = project.takeback("approve", "--run", run, expect=1)
    assert "dana has already approved a1. Waiting now: a2." in late.stderr
    assert "\x1b" not in project.takeback("status", "--run", run).stdout
    assert "Rejected a2" in project.takeback("reject", "--run", run, "--reason", "no").stdout
    api.view_when(run, lambda view: [each["id"] for each in view["approvals"]] == ["a3"])
    assert project.json("approve", "--run", run, "--action", "a3")["accepted"]
    until(lambda: world.log == ["wire first", "wire third"])
    log = project.takeback("log", "--run", run).stdout
    assert "dana approved a1" in log and "rejected a2 (reason: no)" in log
