"""What the page says of failures, questions and output is true and whole. Both widths watch one run."""

import re

from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_page import DESKTOP, PHONE
from support.harness.console_runs import QUESTION, link_for, new_id, start_agent

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips


def test_a_result_is_asked_for_by_its_fields_and_an_ended_workflow_stays_failed(trips, api, open_console):
    trips.world.fail("book b")
    run = trips.failed("book a", "book b", "wait on", "book sold-out")
    api.do(run, "takeover")
    api.do(run, "handle", id="failure")
    desktop, phone = screens = open_console(run)
    for screen in screens:
        screen.press("Hand back")
        expect(screen.sheet.locator(".result-fields li")).to_have_text(["hotel: a text", "number: a whole number"])
        screen.press("Hand back now")
        expect(screen.panel.get_by_role("alert")).to_contain_text("needs a result of another form")
        assert not re.search("Booking|--result|--raise", screen.panel.inner_text())
    phone.page.get_by_label("result as JSON").fill('{"hotel": "b", "number": 7}')
    phone.press("Hand back now")
    expect(desktop.title).to_have_text("Working")

    trips.signal(run, "on")
    for screen in screens:
        expect(screen.title).to_have_text("The workflow has ended, and failed")
    desktop.choice("takeover").click()
    desktop.card.get_by_role("checkbox").check()
    for screen in screens:
        screen.press("Hand back")
        expect(screen.sheet).to_contain_text("The workflow has ended, and failed. It cannot go on.")
        expect(screen.sheet.locator("textarea, [type=radio]")).to_have_count(0)
    assert api.refusal("run/requests", {"command": "hand-back", "result": []}, run=run) == (409, "workflow_ended")
    api.do(run, "hand-back")  # As the command line sends it, which does not say that it failed.
    for screen in screens:
        expect(screen.title).to_have_text("Failed")
        expect(screen.panel).to_contain_text("The workflow has ended, and failed.")
        screen.visit(search=f"{run} failed")
        expect(screen.page.locator(".run-row .pill")).to_have_text(["Failed"])


def test_a_command_keeps_its_cause_and_last_line_in_a_retry_whose_progress_bars_do_not_pile_up(
    project, api, open_console
):
    project.beside("job").write_text(
        r"""await() { until [ -e "../$1" ]; do sleep 0.05; done; }
        if mkdir ../tried 2>/dev/null; then echo "no route for $MY_TOKEN"; exit 4; fi
        printf 'one 10%%\ntwo 10%%\nall 10%%'; await more
        printf '\rall 50%%\033[2A\033[2K\rone done\033[2B\033['; await end
        printf '1Gall done\nspin -\b|\bok\n'; exit 5"""
    )
    project.takeback("run", "--id", run := new_id(), "--", "sh", "../job", env={"MY_TOKEN": "hush-hush"}, expect=4)
    screens = [open_console(run, DESKTOP), open_console(run, PHONE, link_for(new_id(), project, api, "viewer"))]
    api.get("run/requests", {"command": "retry", "force": True, "reason": "The route is back"}, run=run)

    def shows(*lines):
        for screen in screens:
            text = screen.page.locator(".output pre")
            screen.until(lambda text=text: text.all_text_contents() == ["\n".join(["no route for [redacted]", *lines])])

    for screen in screens:
        screen.tab("Output")
    expect(screens[0].page.locator(".output")).to_contain_text("all 10%")
    screens[1].page.reload()
    for screen in screens:
        expect(screen.card).to_contain_text("Retrying")
        expect(screen.title).to_have_text("The command ended with exit status 4")
        expect(screen.card.locator(".last-line samp")).to_have_text("no route for [redacted]")
    project.beside("more").touch()
    expect(screens[0].page.locator(".output")).to_contain_text("one done two 10% all 50%")
    project.beside("end").touch()
    shows("one done", "two 10%", "all done", "spin ok", "")
    for screen in screens:
        expect(screen.title).to_have_text("The command ended with exit status 5")
        expect(screen.card.locator(".last-line samp")).to_have_text("spin ok")
    screens[0].press("Open workspace")
    expect(screens[0].page.get_by_role("note")).to_contain_text("The command is not run again.")


def test_a_long_question_is_whole_also_for_a_viewer_and_a_failed_agent_can_start_afresh(project, api, open_console):
    lines = ["Which of these may go?", "", *(f"- table_{number} {'and so on ' * 9}." for number in range(14))]
    project.beside("question").write_text("\n".join([*lines, "It has password=hunter2. Well?"]))
    run = start_agent(project, f"case $launch in 1) cat ../question; exit {QUESTION};; 2) await fail; exit 1;; esac")
    operator = open_console(run, PHONE)
    screens = [operator, open_console(run, DESKTOP, link_for(new_id(), project, api, "viewer"))]
    for screen in screens:
        question = screen.panel.locator("blockquote")
        expect(question).to_be_visible()
        assert question.inner_text().split("\n")[:-1] == lines and "hunter2" not in screen.page.content()
        assert question.inner_text().endswith("Well?")
    view = api.get("run", run=run)
    assert [action["outcome"] for action in view["status"]["actions"]] == ["ok"]
    assert api.get("run/output", run=run)["text"].count("Well?") == 1

    api.do(run, "message", text="None")
    expect(operator.title).to_have_text("Working")
    operator.page.get_by_role("textbox").fill("Then this:\nrest")
    operator.press("Queue")
    for screen in screens:
        expect(screen.page.locator(".queue li")).to_contain_text(["Then this: rest"])
        assert "\\n" not in screen.page.inner_text("main")
    before = api.get("run", run=run)["status"]["agent"]["conversationId"]
    project.beside("fail").touch()
    operator.press("Retry in a new conversation", "Retry now")
    expect(operator.announced).to_have_text("The retry succeeded.")
    assert api.get("run", run=run)["status"]["agent"]["conversationId"] not in (before, None)
    assert screens[1].page.locator("button:not(.entry-row)").all_inner_texts() == ["Sign out"]
