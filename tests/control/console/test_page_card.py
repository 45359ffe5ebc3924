"""The recovery card in Chromium, at a desktop's width and a phone's, on real runs."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_page import HeldRequests, at_both_widths
from support.harness.console_runs import QUESTION, new_id, start_agent
from support.harness.project import is_running

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips


def test_a_failure_has_one_card_with_its_cause_its_choices_and_its_details(project, open_console):
    project.beside("job").write_text('echo mine > notes; echo "denied for $MY_TOKEN" >&2; exit 4')
    run = new_id()
    command = ["sh", "../job", "hush-hush-hush", "x" * 300]
    project.takeback("run", "--id", run, "--", *command, env={"MY_TOKEN": "hush-hush-hush"}, expect=4)
    message = project.status()["failure"]["message"]
    for screen in open_console(run):
        page, card = screen.page, screen.card
        expect(card.get_by_role("heading")).to_have_text("The command ended with exit status 4")
        expect(card).to_contain_text("Failed while working")
        expect(card).to_contain_text("Checkpoint “Start”")
        screen.offers("rollback", "undo", "takeover", "force", "cancel", "close")
        expect(card.locator(".primary")).to_have_count(1)
        expect(screen.choice("undo")).to_contain_text("sh ../job")
        expect(card).to_contain_text("A retry is unsafe: it could repeat a side effect.")
        expect(screen.choice("takeover")).to_be_in_viewport(ratio=1)

        # The status, the event, the action and the output all report it.
        assert page.inner_text("body").count("status 4") == 1 and message not in page.inner_text("body")
        assert (card.count(), page.get_by_role("alert").count(), card.locator("details").count()) == (1, 0, 1)
        screen.audit("failed-command")
        card.get_by_text("Details").click()
        expect(card.locator("pre")).to_have_text(message)
        screen.tab("Output")
        expect(page.locator(".output")).to_contain_text("denied for [redacted]")
        assert "hush-hush-hush" not in page.content()

        page.get_by_label("Language").select_option("de")
        expect(card.get_by_role("heading")).to_have_text("Der Befehl endete mit Status 4")
        expect(page.locator("html")).to_have_attribute("lang", "de")
        screen.scroll_to(0)
        screen.audit("german")
        page.reload()
        expect(card).to_contain_text("Fehler während der Arbeit")
        expect(card.locator("pre")).to_be_hidden()


@at_both_widths
def test_undo_names_what_it_takes_back_and_rollback_what_returns_and_what_stays(project, open_console, width):
    project.sh("echo mine > notes; echo keep > plan")
    run = start_agent(
        project,
        """step 'Edit the plan' 'echo theirs > plan'; step 'Delete the notes' 'rm notes'
        step 'Write a draft' 'echo draft > draft'; exit 1""",
    )
    screen = open_console(run, width)
    screen.offers("retry", "rollback", "undo", "takeover", "cancel", "close")
    expect(screen.choice("undo")).to_contain_text("Only “Write a draft”")
    screen.choice("undo").click()
    expect(screen.sheet).to_contain_text("Delete draft")
    screen.press("Undo now")
    expect(screen.announced).to_have_text("Undone.")
    assert not (project / "draft").exists() and not (project / "notes").exists()
    expect(screen.choice("undo")).to_contain_text("Only “Delete the notes”")
    expect(screen.page.locator(".action-reverted")).to_contain_text(["Write a draft"])

    (project / "plan").write_text("a person's later work\n")
    screen.choice("rollback").click()
    expect(screen.sheet.get_by_role("heading", level=3)).to_have_text("Roll back to “Start”?")
    expect(screen.sheet.locator(".preview-returns")).to_contain_text("Restore notes")
    expect(screen.sheet.locator(".preview-stays")).to_contain_text("1 action will stay in effectEdit the plan")
    screen.audit("preview")
    assert not (project / "notes").exists()
    screen.press("Roll back now")
    expect(screen.announced).to_have_text("Not everything was taken back: 1 action stays in effect.")
    expect(screen.card).to_contain_text("Rolled back in part to “Start”")
    expect(screen.card.locator(".stuck")).to_contain_text("Edit the plan")
    expect(screen.page.locator(".action-stuck")).to_contain_text("Stuck")
    assert [(project / name).read_text() for name in ("notes", "plan")] == ["mine\n", "a person's later work\n"]
    screen.scroll_to(0)
    screen.audit("stuck")


@at_both_widths
def test_retry_counts_its_attempts_shows_on_the_card_and_clears_it(trips, open_console, width):
    trips.world.fail("book b")
    run = trips.failed("book a", "book b")
    screen = open_console(run, width)
    expect(screen.title).to_have_text("The step “Book b” failed")
    for left in ("2 attempts left", "1 attempt left"):
        expect(screen.choice("retry")).to_contain_text(left)
        screen.card.get_by_text("Details").click()
        screen.choice("retry").click()
        expect(screen.card.locator("pre")).to_be_hidden()  # A new failure's details start collapsed.
    expect(screen.announced).to_have_text("The retry did not succeed.")
    expect(screen.card).to_contain_text("No attempts are left.")
    expect(screen.choice("retry")).to_have_count(0)

    trips.world.fail("book b", 0)
    go_on = trips.block("book b")
    screen.choice("force").click()
    screen.press("Retry now")
    expect(screen.sheet.get_by_role("alert")).to_have_text("Give a reason first.")
    screen.audit("force")
    screen.page.get_by_label("Your reason").fill("The hotel is back")
    screen.press("Retry now")
    expect(screen.card).to_contain_text("Retrying, attempt 3…")
    screen.offers("rollback", "undo", "takeover", "cancel")
    expect(screen.choice("retry")).to_be_disabled()
    assert screen.card.count() == 1
    screen.audit("retrying")
    go_on()
    expect(screen.announced).to_have_text("The retry succeeded.")
    expect(screen.announced).to_have_attribute("aria-live", "polite")
    expect(screen.card).to_have_count(0)
    assert trips.result(run) == ["a#1", "b#2"]


@at_both_widths
def test_a_takeover_is_handed_back_once_all_is_ticked_by_keyboard_alone(trips, api, open_console, width):
    trips.world.fail("book b")
    run = trips.failed("mail hello", "book b")
    api.do(run, "rollback")
    screen = open_console(run, width)
    keyboard = screen.page.keyboard

    def use(control, key="Enter"):
        expect(control).to_be_visible()
        for _ in range(40):
            if control.evaluate("control => control === document.activeElement"):
                assert control.evaluate("control => getComputedStyle(control).outlineStyle") == "solid"
                return keyboard.press(key)
            keyboard.press("Tab")
        raise AssertionError("Tab never reaches it")

    use(screen.choice("cancel"))
    expect(screen.sheet).to_be_focused()
    keyboard.press("Escape")
    expect(screen.choice("cancel")).to_be_focused()
    use(screen.choice("takeover"))
    expect(screen.announced).to_have_text("You have taken over.")
    expect(screen.card).to_be_focused()  # Its button is gone.
    failure, mail = (screen.card.get_by_role("checkbox", name=name) for name in ("Book b", "Mail hello"))
    use(failure, "Space")
    expect(screen.card).to_contain_text("1 of 2 ticked")
    expect(failure).to_be_focused()
    expect(screen.choice("hand-back")).to_be_disabled()
    screen.offers("cancel")
    screen.audit("takeover")
    use(mail, "Space")
    expect(screen.choice("hand-back")).to_be_enabled()
    use(screen.choice("hand-back"))
    result = screen.page.get_by_label("result as JSON")
    use(result, "x")
    use(screen.button("Hand back now"))
    expect(screen.sheet.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(result).to_be_focused()
    screen.audit("hand-back")
    keyboard.press("ControlOrMeta+a")
    keyboard.insert_text('{"hotel": "by-hand", "number": 9007199254740993}')
    use(screen.button("Hand back now"))
    expect(screen.announced).to_have_text("Handed back.")
    expect(screen.card).to_have_count(0)
    assert trips.result(run) == ["by-hand#9007199254740993"]


@at_both_widths
def test_a_pending_rollback_disables_its_equivalents_and_outlives_the_browser(trips, api, open_console, width):
    trips.world.fail("book c")
    run = trips.failed("book a", "checkpoint halfway", "book b", "book c")
    go_on = trips.block("release b")
    screen = open_console(run, width)
    expect(screen.card).to_contain_text("Checkpoint “halfway”")
    screen.page.locator(".action").get_by_role("button", name="Book a").click()
    equivalents = [screen.button("Undo this action"), screen.button("Roll back to here")]
    for each in equivalents:
        expect(each).to_be_enabled()
    wire = HeldRequests(screen, "run/requests")
    screen.choice("rollback").click()
    screen.press("Roll back now")
    for _ in ("on its way", "accepted"):
        expect(screen.card).to_contain_text("Rolling back…")
        screen.offers()
        for each in equivalents:
            expect(each).to_be_disabled()
        wire.open()
        expect(screen.page.locator(".action-reverting")).to_contain_text(["Book b"])
    expect(screen.choice("rollback")).to_be_disabled()
    expect(screen.announced).to_be_empty()
    screen.audit("pending")

    screen.close()
    assert api.get("run", run=run)["status"]["pending"] == "rollback"
    go_on()
    api.view_when(run, lambda view: view["status"]["state"] == "restored")
    assert trips.world.booked == ["a"]
    screen = open_console(run, width)
    expect(screen.card).to_contain_text("Rolled back to “halfway”")
    expect(screen.card.locator(".pending")).to_have_count(0)


def test_a_failure_before_start_up_is_not_called_work(project, open_console):
    run = start_agent(project, "", program=project.beside("no-such-program"))
    for screen in open_console(run):
        expect(screen.card).to_contain_text("Could not start")
        expect(screen.title).to_have_text("The program was not found")
        assert not re.search("working|running|starting", screen.page.inner_text("body") + screen.page.title(), re.I)
        expect(screen.page.locator(".icon-spinner")).to_have_count(0)
        screen.offers("retry", "takeover", "cancel", "close")
        screen.audit("startup")


def test_a_failure_to_resume_has_a_label_of_its_own(project, open_console):
    program = project.beside("program")
    program.symlink_to(shutil.which("sh"))
    run = start_agent(project, "step 'Write a draft' 'touch draft'; exit 1", program=program)
    desktop, _ = screens = open_console(run)
    expect(desktop.card).to_contain_text("Failed while working")
    program.unlink()
    desktop.choice("retry").click()
    for screen in screens:
        expect(screen.card).to_contain_text("Could not resume")


def test_a_workspace_that_cannot_be_restored_has_a_label_of_its_own(project, api, open_console):
    run = start_agent(project, f"exit {QUESTION}")
    api.view_when(run, lambda view: view["status"]["wait"])
    project.path.rename(project.beside("elsewhere"))
    api.do(run, "message", text="Go on.")
    for screen in open_console(run):
        expect(screen.card).to_contain_text("Could not restore")
        expect(screen.title).to_have_text("The workspace is not available")


@at_both_widths
def test_a_run_is_cancelled_during_start_up(project, open_console, width):
    slow = project.beside("bin") / "claude"
    slow.parent.mkdir()
    slow.write_text("#!/bin/sh\necho $$ > ../pid; exec sleep 600\n")
    slow.chmod(0o755)
    path = {"PATH": f"{slow.parent}:{project.env['PATH']}"}
    project.takeback("run", "--detach", "--id", run := new_id(), "--agent", "claude", "Tidy the notes", env=path)
    pid = int(project.wait_for("../pid"))
    screen = open_console(run, width)
    expect(screen.title).to_have_text("Starting")
    screen.audit("starting")
    screen.choice("cancel").dblclick()
    expect(screen.sheet).to_contain_text("Cancel this run?")
    assert is_running(pid)
    screen.press("Cancel the run")
    expect(screen.announced).to_have_text("Cancelled. Its changes are kept.")
    expect(screen.title).to_have_text("The run was cancelled")
    expect(screen.card).to_contain_text("Before it started")
    assert not is_running(pid) and not re.search("working|failed", screen.card.inner_text(), re.I)
    screen.choice("close").click()
    screen.press("Close for good")
    expect(screen.title).to_have_text("Closed")
    screen.offers()


@pytest.mark.long
def test_the_card_is_revealed_once_and_then_the_scrolling_is_the_readers(project, open_console):
    script = """seq -f "line $launch.%g" 300
    case $launch in 1) await more; echo 'still here'; await fail;; 2) await again;; esac; exit 1"""
    run = start_agent(project, script)
    screens = open_console(run)

    def read_on(screen):
        screen.scroll_to(700)
        expect(screen.panel).not_to_be_in_viewport()
        return screen.text("line 1.300").bounding_box()["y"]

    for screen in screens:
        screen.tab("Transcript")
        expect(screen.text("line 1.300")).to_be_visible()
    places = [read_on(screen) for screen in screens]
    project.beside("more").touch()
    for screen, place in zip(screens, places, strict=True):
        expect(screen.text("still here")).to_be_attached()
        assert screen.text("line 1.300").bounding_box()["y"] == place

    project.beside("fail").touch()
    for screen in screens:
        expect(screen.title).to_be_in_viewport(ratio=1)
        expect(screen.announced).to_have_text("This run needs a person.")
        screen.card.get_by_text("Details").click()
        read_on(screen)
        expect(screen.page.get_by_role("textbox")).to_be_in_viewport(ratio=1)
        screen.audit("transcript")
        screen.press("Choices")
        expect(screen.choice("retry")).to_be_in_viewport(ratio=1)
        read_on(screen)

    project.takeback("retry", "--no-wait")
    for screen in screens:
        expect(screen.text("line 2.300")).to_be_attached()
        expect(screen.card).to_contain_text("Retrying")
        expect(screen.card).not_to_be_in_viewport()
    project.beside("again").touch()
    for screen in screens:
        expect(screen.choice("retry")).to_contain_text("1 attempt left")
        expect(screen.title).to_be_in_viewport(ratio=1)
        read_on(screen)
        screen.page.reload()
        expect(screen.text("line 2.300")).to_be_attached()
        assert screen.scrolled == 0
