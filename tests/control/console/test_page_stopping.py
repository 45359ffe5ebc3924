"""Reverts and takeovers from the page, while the run is still at work."""

import os

import pytest
from playwright.sync_api import expect

from support.harness import console_page
from support.harness.console_page import at_both_widths
from support.harness.console_runs import start_agent

open_console, pytestmark = console_page.open_console, pytest.mark.long
AT_WORK = "step 'Write a' 'echo > a'; await more; step 'Write b' 'echo > b'; exec sleep 600"


@at_both_widths
@pytest.mark.parametrize(
    ("command", "confirm", "left"), [("rollback", "Roll back now", []), ("undo", "Undo now", ["b"])]
)
def test_a_revert_takes_what_it_named_though_the_agent_has_worked_on(
    project, open_console, width, command, confirm, left
):
    screen = open_console(start_agent(project, AT_WORK), width)
    expect(screen.page.locator(".action-done")).to_contain_text("Write a")
    screen.choice(command).click()
    expect(screen.sheet).to_contain_text("The run is stopped first.")
    project.beside("more").touch()
    expect(screen.page.locator(".action-done")).to_have_count(2)
    screen.press(confirm)
    expect(screen.announced).to_have_text("Undone." if left else "Rolled back to “Start”.")
    assert (os.listdir(project), project.status()["agent"]["status"]) == (left, "stopped")


@at_both_widths
def test_a_takeover_asks_first_and_holds_the_command_until_it_is_handed_back(project, open_console, width):
    screen = open_console(project.start("echo > a; until [ -e ../more ]; do sleep 0.1; done; echo > b"), width)
    project.wait_for("a")
    expect(screen.title).to_have_text("Working")
    screen.choice("takeover").click()
    screen.press("Take over now")
    expect(screen.announced).to_have_text("You have taken over.")
    project.beside("more").touch()
    screen.offers("hand-back", "cancel")
    assert os.listdir(project) == ["a"]
    screen.press("Hand back")
    expect(screen.title).to_have_text("Finished")
    assert sorted(os.listdir(project)) == ["a", "b"]
