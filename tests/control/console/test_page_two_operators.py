"""The console's page with several people: who answers what, who did what, and what stays when one has left."""

import json

from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_api import Api
from support.harness.console_page import DESKTOP, PHONE
from support.harness.console_runs import QUESTION, lines_of, link_for, new_id, start_agent

open_console, api = console_page.open_console, console_runs.api

STORED = "JSON.stringify([localStorage, sessionStorage])"


def test_a_late_answer_is_refused_with_its_draft_kept_and_the_page_says_who_did_what(project, api, open_console):
    script = f"""case $launch in
      1) echo 'Keep the logs?'; exit {QUESTION};;
      2) step 'Move the logs' 'touch logs'; echo 'Drop the database?'; exit {QUESTION};;
      3) step 'Look around' true; touch ../stepped; await never;;
    esac"""
    run = start_agent(project, script)
    dana = Api(link_for("dana", project, api))
    screen = open_console(run, PHONE, link_for("sam", project, api))
    page, field, alert = screen.page, screen.page.get_by_role("textbox"), screen.page.get_by_role("alert")
    expect(screen.panel).to_contain_text("Keep the logs?")
    field.fill("Ye")
    dana.do(run, "message", text="Keep them")
    expect(screen.panel).to_contain_text("Drop the database?")
    field.press("s")
    screen.press("Send")
    expect(alert).to_contain_text("dana has already answered that question. The agent now asks: “Drop the database?”")
    expect(field).to_have_value("Yes")
    screen.audit("stale-answer")

    question = dana.get("run", run=run)["status"]["question"]["id"]
    dana.do(run, "message", text="No, password=hunter2", ifQuestion=question)
    expect(screen.title).to_have_text("Working")
    page.reload()
    screen.press("Queue")
    expect(alert).to_contain_text("No question is open.")
    expect(field).to_have_value("Yes")
    assert dana.get("run", run=run)["status"]["messages"] == []
    field.fill("Then <b>rest</b>")
    screen.press("Queue")
    expect(page.locator(".queue li")).to_have_text(["sam: Then <b>rest</b>"])

    # A launch with no step is itself a call in flight, for which a takeover would wait 5 s.
    screen.until(project.beside("stepped").exists)
    assert "No, password=hunter2" in lines_of(project.beside("prompts"))
    dana.do(run, "takeover", reason="It is <i>stuck</i>")
    expect(screen.card.locator(".last-request")).to_contain_text(["dana took over"])
    expect(screen.card.locator(".last-request")).to_contain_text("Reason: It is <i>stuck</i>")
    dana.do(run, "cancel")
    expect(screen.card.locator(".last-request")).to_contain_text("dana cancelled the run")
    newest_first = ["dana cancelled", "dana took over Reason: It is", "sam wrote Then", "dana answered No, password=["]
    expect(page.locator(".timeline li")).to_contain_text([*newest_first, "Move the logs", "dana answered Keep them"])
    screen.audit("who-cancelled")
    page.get_by_label("Language").select_option("de")
    expect(page.locator(".timeline")).to_contain_text("dana hat übernommen Grund: It is")
    page.locator(".tabs").evaluate("tabs => scrollTo(0, tabs.offsetTop - 80)")
    screen.audit("who-did-what")
    screen.visit(run=run, tab="output")
    expect(page.locator(".output")).to_contain_text("Tidy the notes\nKeep the logs?")
    expect(page.locator(".output")).to_contain_text("> dana: No, password=[redacted]")
    assert "Yes" not in lines_of(project.beside("prompts"))


def test_nothing_is_left_of_someone_who_signs_out_or_is_removed(project, api, open_console):
    run = start_agent(project, "echo done", prompt="A private task")
    sam, kim = new_id(), new_id()
    sams_link = link_for(sam, project, api)
    screen = open_console(run, DESKTOP, sams_link)
    page, other = tabs = screen.page, screen.context.new_page()

    def draft_in_two_tabs(load_other):
        page.get_by_role("textbox").fill("An unsent draft")
        load_other()
        expect(other.get_by_role("textbox")).to_have_value("An unsent draft")

    def assert_nothing_is_left():
        for tab in tabs:
            expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
            assert json.loads(tab.evaluate(STORED)) == [{}, {}]
            assert "private task" not in tab.content() and tab.locator("textarea").count() == 0

    draft_in_two_tabs(lambda: other.goto(f"{api.address}#run={run}"))
    screen.press("Sign out")
    assert_nothing_is_left()

    page.get_by_label("Your link or token").fill(sams_link)
    screen.press("Sign in")
    expect(page.get_by_role("textbox", name="Message the agent")).to_have_value("")
    draft_in_two_tabs(other.reload)
    page.goto(f"{link_for(kim, project, api)}&run={run}")
    for tab in tabs:
        expect(tab.get_by_text(f"Signed in as {kim}")).to_be_visible()
        expect(tab.get_by_role("textbox")).to_have_value("")
        assert "unsent" not in tab.evaluate(STORED)

    page.get_by_role("textbox").fill("An unsent draft")
    project.takeback("console", "--remove-user", kim)
    assert_nothing_is_left()
