"""The console's page around the card: signing in, the list, the timeline, messages and the workspace."""

import getpass
import json
import re

import pytest
from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_page import DESKTOP, PHONE, HeldRequests, at_both_widths
from support.harness.console_runs import LIMIT, QUESTION, lines_of, new_id, start_agent
from support.harness.project import Project

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips
MARKUP = "<img src=x onerror=alert(1)><b>bold"


@pytest.mark.long
def test_signing_in_and_a_viewer_who_is_offered_no_change(project, open_console, shared_server):
    run = start_agent(project, "step 'Write a draft' 'echo words > draft'; exit 1")
    link = project.json("console", "--add-user", f"vera-{run}", "--read-only")["url"]
    screen = open_console(run, PHONE, link.partition("#")[0], locale="de-AT")
    page = screen.page
    expect(page.get_by_role("heading")).to_have_text("Anmelden")
    page.get_by_label("Sprache").select_option("en")
    page.get_by_label("Your link or token").fill("wröng ✓")
    screen.press("Sign in")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid here.")
    screen.audit("sign-in")
    page.get_by_label("Your link or token").fill(f" {link} ")
    page.keyboard.press("Enter")

    expect(screen.card).to_contain_text("The agent crashed")
    expect(screen.text("Read-only")).to_be_visible()
    page.get_by_role("button", name="Write a draft").click()
    expect(page.locator(".line-add")).to_contain_text(["words"])
    assert page.locator("button:not(.entry-row), input, textarea").all_inner_texts() == ["Sign out"]
    screen.scroll_to(0)
    screen.audit("viewer")

    page.goto(f"{shared_server['console']}&run={run}")
    expect(screen.choice("retry")).to_be_enabled()
    assert page.url.endswith(f"/#run={run}")
    screen.press("Sign out")
    page.reload()
    expect(page.get_by_role("heading")).to_have_text("Sign in")


@pytest.mark.long
def test_the_list_is_live_and_has_every_way_in(project, trips, api, open_console):
    word = new_id()
    desktop, phone = screens = [screen.visit(search=word) for screen in open_console()]
    expect(desktop.text(f"No run matches “{word}”")).to_be_visible()
    desktop.audit("no-match")

    trips.world.fail("book b")
    failed = trips.failed("book b", id=f"{word}/trip?&#")
    project.run(f"true {'a-very-long-argument-' * 20}", "--id", f"{word}-command")
    attached = Project(project.beside(f"{word}-folder"), project.env)
    attached.takeback("checkpoint")
    for screen in screens:
        rows = screen.page.locator(".run-row")
        expect(rows).to_contain_text(["Needs a decision", "Recording", "Finished"])
        expect(rows).to_contain_text(["Workflow", "Attached", "Supervised"])
        screen.audit("list")

    phone.page.locator(".run-row").first.focus()
    trips.world.fail("book b", 0)
    api.do(failed, "retry")
    expect(phone.page.get_by_role("link", name=re.compile("Workflow.*Finished"))).to_be_focused()
    phone.page.get_by_role("searchbox").fill(f"{word}/TRIP")
    expect(phone.page.locator(".run-row")).to_have_count(1)
    phone.page.locator(".run-row").click()
    expect(phone.title).to_have_text("Finished")
    expect(phone.page.get_by_role("link", name="Temporal UI")).to_have_attribute("href", re.compile("trip%3F%26%23"))
    phone.page.get_by_role("link", name="Runs").click()
    expect(phone.page.get_by_role("searchbox")).to_have_value(f"{word}/TRIP")
    phone.visit(run="no-such-run")
    expect(phone.text("There is no such run.")).to_be_visible()

    (attached / "notes").write_text("a slip\n")
    desktop.page.get_by_role("link", name="Attached").click()
    desktop.choice("rollback").click()
    expect(desktop.sheet).to_contain_text("Delete notes")
    desktop.press("Roll back now")
    expect(desktop.announced).to_contain_text("Rolled back to")
    assert not (attached / "notes").exists()
    expect(desktop.card).to_have_count(0)
    desktop.audit("rolled-back")
    desktop.choice("redo").click()
    desktop.press("Redo now")
    expect(desktop.announced).to_have_text("Redone.")
    assert (attached / "notes").read_text() == "a slip\n"


def test_markup_is_text_everywhere_and_the_workspace_is_browsed(project, open_console):
    name, line = f"{MARKUP}\u202etxt.exe", f"{MARKUP} {'w' * 300}"
    project.beside("write").write_text(f"mkdir deep; echo '{line}' > 'deep/{name}'; printf 'a\\0' > blob; ln -s .. up")
    script = f"step '{MARKUP}' 'sh ../write'; echo '{line}'; exit 1"
    run = start_agent(project, script, prompt=f"שלום {MARKUP}")
    project.takeback("message", MARKUP)
    shown_name = name.replace("\u202e", "\u2039U+202E\u203a")
    for screen in open_console(run):
        page = screen.page

        def shows(selector, text, page=page):
            expect(page.locator(selector).filter(has_text=text).first).to_be_visible()
            assert page.locator("main img, main b").count() == 0

        screen.offers("retry", "rollback", "undo", "takeover", "cancel", "close")
        for selector in ("h1 bdi", "#choose-undo bdi", ".queue bdi", ".entry-label bdi"):
            shows(selector, MARKUP)
        screen.choice("undo").click()
        shows(".preview code", shown_name)
        screen.press("Go back")
        screen.tab("Changes")
        shows(".diff-path", shown_name)
        shows(".line-add", line)
        page.locator(".tabs").evaluate("tabs => scrollTo(0, tabs.offsetTop - 80)")
        screen.audit("changes")
        screen.tab("Transcript")
        shows(".output", line)

        screen.press("Open workspace")
        expect(page.get_by_role("note")).to_contain_text(f"The agent remains stopped.{project.path}")
        expect(page.locator(".file-row")).to_contain_text(["deep", "blob", "up → .."])
        expect(page.locator("a.file-row")).to_have_count(2)
        expect(screen.choice("retry")).to_be_enabled()
        page.get_by_role("note").evaluate("notice => scrollTo(0, notice.offsetTop - 80)")
        screen.audit("files")
        page.get_by_role("link", name="deep").click()
        page.get_by_role("link", name=shown_name).click()
        shows(".files pre", line)
        screen.visit(run=run, tab="files", path="../write")
        expect(page.get_by_role("alert")).to_be_visible()
        expect(page.locator(".files pre")).to_have_count(0)
    assert len(lines_of(project.beside("launches"))) == 1


@at_both_widths
@pytest.mark.long
def test_the_composer_answers_queues_and_never_loses_a_draft(project, open_console, width):
    script = f"""case $launch in
      1) await ask; echo 'Tea or coffee?'; exit {QUESTION};;
      2) echo 'Slow down: try again in 2h'; exit {LIMIT};;
    esac"""
    run = start_agent(project, script)
    screen = open_console(run, width)
    page, field = screen.page, screen.page.get_by_role("textbox")
    expect(screen.title).to_have_text("Working")
    page.get_by_role("switch", name="Auto-run").click()
    expect(screen.announced).to_have_text("Auto-run is off.")
    field.fill("Then wash up.")
    screen.press("Queue")
    queued = [f"{getpass.getuser()}: Then wash up."]
    expect(page.locator(".queue li")).to_have_text(queued)
    expect(field).to_have_value("")
    screen.audit("working")

    field.press_sequentially("Coa")
    field.press("ArrowLeft")
    project.beside("ask").touch()
    expect(screen.panel).to_contain_text("The agent has a questionTea or coffee?")
    page.keyboard.type("co")
    expect(field).to_have_value("Cocoa")
    page.reload()
    expect(page.get_by_role("textbox", name="Your answer")).to_have_value("Cocoa")
    screen.choice("answer").click()
    expect(field).to_be_focused()
    screen.audit("question")

    wire = HeldRequests(screen, "run/requests")
    field.press("Control+Enter")
    lost = wire.next()
    assert lost.fetch().ok
    lost.abort()
    expect(page.get_by_role("alert")).to_contain_text("may or may not have arrived")
    expect(field).to_have_value("Cocoa")
    timer = page.get_by_role("timer")
    expect(timer).to_have_text(re.compile(r"^(1:5\d|2:0\d):\d\d$"))
    wire.open()
    screen.press("Queue")
    expect(field).to_have_value("")
    expect(page.locator(".queue li")).to_have_text(queued)
    expect(timer).not_to_have_text(timer.inner_text())
    screen.audit("countdown")

    page.get_by_role("switch", name="Auto-run").click()
    expect(screen.announced).to_have_text("Auto-run is on.")
    screen.choice("resume").click()
    expect(screen.title).to_have_text("Finished")
    assert len(lines_of(project.beside("launches"))) == 4
    assert "Then wash up." in lines_of(project.beside("prompts"))[-1]


@pytest.mark.long
def test_older_actions_are_paged_in_and_stay_current(trips, api, open_console):
    run = trips.start(*(f"book {number}" for number in range(60)))
    api.view_when(run, lambda view: view["status"]["agent"]["status"] == "finished" and view["status"]["can"])
    screen = open_console(run, DESKTOP)
    actions = screen.page.locator(".action")
    expect(actions).to_have_count(50)
    screen.press("Show older actions")
    expect(actions.locator(".entry-label")).to_have_text([f"Book {number}" for number in reversed(range(60))])
    screen.choice("rollback").click()
    expect(screen.sheet).to_contain_text("60 actions will be taken back")
    screen.audit("long-preview")
    screen.press("Roll back now")
    expect(screen.page.locator(".action-reverted")).to_have_count(60)


@pytest.mark.long
def test_a_long_output_is_read_back_to_its_start(project, open_console):
    project.run("seq 30000", "--id", run := new_id())
    screen = open_console(None, DESKTOP).visit(run=run, tab="output")
    text, earlier = screen.page.locator(".output pre"), screen.button("Show earlier lines")
    expect(text).to_contain_text("30000")
    while earlier.count():
        shown = text.text_content()
        earlier.click()
        screen.until(lambda shown=shown: text.text_content() != shown)
    assert text.text_content().split() == [str(number) for number in range(1, 30001)]


@pytest.mark.long
def test_a_new_console_says_how_to_start_and_finds_its_server_again(lone_project, open_console):
    link = json.loads(lone_project.takeback("up", "--json").stdout)["console"]
    screen = open_console(None, PHONE, link).visit()
    expect(screen.text("No runs yet")).to_be_visible()
    screen.audit("no-runs")
    lone_project.takeback("down")
    expect(screen.page.locator(".connection")).not_to_be_empty()
    lone_project.takeback("up")
    lone_project.run("true")
    expect(screen.text("No run needs a person.")).to_be_visible()
    expect(screen.page.locator(".connection")).to_be_empty()
