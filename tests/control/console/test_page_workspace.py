"""The page, while a run's folder is lost, rebuilt or edited."""

import shutil

import pytest
from playwright.sync_api import expect

from support.checks.trees import write
from support.harness import console_page
from support.harness.console_page import DESKTOP, PHONE, HeldRequests, at_both_widths

open_console, pytestmark = console_page.open_console, pytest.mark.long


@at_both_widths
def test_a_lost_folder_is_rebuilt_by_the_button_and_what_it_lacks_is_named(project, open_console, width):
    write(project, {"big": "x" * 2000, "takeback.toml": '[workspace]\nmax_file_size = "1 kB"'})
    project.run("touch made; exit 1", expect=1)
    screen = open_console(project.status()["runId"], width)
    shutil.rmtree(project)
    screen.choice("rollback").click()
    expect(screen.card.get_by_role("alert")).to_contain_text("“Open workspace” rebuilds it")
    screen.audit("folder-gone")
    screen.press("Open workspace")
    expect(screen.announced).to_have_text("The workspace was gone, and has been rebuilt.")
    expect(screen.page.get_by_role("link", name="made 0 bytes")).to_be_in_viewport()
    expect(screen.card.get_by_role("alert")).to_have_count(0)
    screen.audit("rebuilt")
    screen.page.reload()
    expect(screen.page.get_by_role("note")).to_contain_text("Left out: big (it is larger than 1 kB).")
    screen.choice("rollback").click()
    screen.press("Roll back now")
    expect(screen.announced).to_contain_text("Rolled back")
    assert not (project / "made").exists()


@at_both_widths
def test_a_file_that_was_made_after_the_preview_is_shown_before_it_is_deleted(project, open_console, width):
    project.takeback("checkpoint")
    write(project, {"seen": "text"})
    screen = open_console(project.status()["runId"], width)
    screen.choice("rollback").click()
    expect(screen.sheet.locator("code")).to_have_text(["seen"])
    write(project, {"written-since": "text"})
    screen.press("Roll back now")
    expect(screen.sheet.get_by_role("alert")).to_contain_text("nothing was done")
    expect(screen.sheet.locator("code")).to_have_text(["seen", "written-since"])
    assert (project / "seen").exists() and (project / "written-since").exists()
    screen.press("Roll back now")
    expect(screen.announced).to_have_text("Rolled back to “Start”.")
    assert list(project.path.iterdir()) == []


def test_a_revert_is_not_sent_if_its_last_look_fails_or_the_person_goes_back_meanwhile(project, open_console):
    project.run("touch made")
    screen = open_console(project.status()["runId"], PHONE)
    screen.choice("rollback").click()
    expect(screen.sheet).to_contain_text("1 action will be taken back")
    previews, requests = HeldRequests(screen, "run/preview"), HeldRequests(screen, "run/requests")
    screen.press("Roll back now")
    previews.next().abort()
    expect(screen.sheet.get_by_role("alert")).to_have_text("The console cannot be reached.")
    screen.press("Roll back now", "Go back")
    with screen.page.expect_request_finished(lambda request: "run/preview" in request.url):
        previews.open()
    screen.choice("undo").click()
    screen.press("Undo now")
    assert requests.next().request.post_data_json["command"] == "undo"


def test_a_run_that_counts_every_edit_says_so_and_its_changes_are_read_at_each_visit(project, open_console):
    project.takeback("checkpoint")
    screen = open_console(project.status()["runId"], DESKTOP)
    screen.tab("Changes")
    expect(screen.text("No changes to files or data to show")).to_be_visible()
    screen.press("Open workspace")
    expect(screen.page.get_by_role("note")).to_contain_text("Your edits count as this run’s")  # noqa: RUF001
    write(project, {"mine": "text"})
    screen.tab("Changes")
    expect(screen.page.locator(".diff-path")).to_have_text(["mine"])
