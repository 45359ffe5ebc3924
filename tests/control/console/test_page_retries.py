"""A step that Temporal goes on retrying, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.harness import console_page, console_runs

pytestmark = pytest.mark.long
open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips


def test_a_step_that_goes_on_failing_is_shown_and_a_takeover_says_that_its_retries_are_stopped(
    trips, api, open_console
):
    trips.world.fail("stray x")
    run = trips.start("persistent stray x")
    api.view_when(run, lambda view: view["status"]["needsPerson"])
    screen = open_console(run, 1280)
    panel = screen.page.locator("#panel")
    expect(screen.title).to_have_text("1 step goes on failing, and is still being retried")
    expect(panel).to_contain_text("cannot stray x")
    screen.audit("failing-step")
    screen.choice("takeover").click()
    screen.press("Take over now")
    expect(panel).to_contain_text("The retries of a1 are stopped.")
    trips.world.fail("stray x", 0)
    screen.choice("hand-back").click()
    assert trips.result(run) == ["x"]
