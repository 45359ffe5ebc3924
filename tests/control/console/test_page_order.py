"""Whatever the network does to real answers, the page ends at the current failure, and nothing is done twice."""

import re

import pytest
from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_page import DESKTOP, PHONE, HeldRequests, at_both_widths
from support.harness.console_runs import lines_of, new_id

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips
LISTEN = """region => {
  window.heard = "";
  new MutationObserver(() => (heard += region.textContent)).observe(region, { childList: true });
}"""


def deliver(screen, wire, answer):
    """Answer the page's poll with this, and wait until it has dealt with it and asks again."""
    wire.next().fulfill(json=answer)
    screen.until(lambda: wire.held)


@pytest.mark.long
def test_answers_in_reversed_order_a_reconnect_and_a_reload_end_at_the_current_failure(trips, api, open_console):
    trips.world.fail("book a")
    trips.world.fail("book b")
    run = trips.failed("book a", "book b")
    first_failure = api.get("run", run=run)
    trips.world.fail("book a", 0)
    go_on = trips.block("book a")
    api.get("run/requests", {"command": "retry"}, run=run)
    retrying = api.view_when(run, lambda view: view["status"]["state"] == "retrying")
    go_on_again = trips.block("book b")
    go_on()
    healthy = api.view_when(run, lambda view: not view["card"])
    go_on_again()
    second_failure = api.view_when(run, lambda view: view["card"])

    screens = open_console()
    for screen in screens:
        wire, heading = HeldRequests(screen, "run"), screen.title
        screen.visit(run=run)
        deliver(screen, wire, first_failure)
        expect(heading).to_have_text("The step “Book a” failed")
        for answer in (second_failure, healthy, retrying, first_failure):
            deliver(screen, wire, answer)
            assert heading.all_inner_texts() == ["The step “Book b” failed"]
            assert screen.card.locator(".pending").count() == 0
        screen.context.set_offline(True)
        wire.open()
        expect(screen.text("Connection lost")).to_be_visible()
        expect(heading).to_have_text("The step “Book b” failed")
    screens[1].audit("offline")

    api.do(run, "retry")
    for screen in screens:
        expect(screen.choice("retry")).to_contain_text("2 attempts left")
        screen.context.set_offline(False)
        expect(screen.choice("retry")).to_contain_text("1 attempt left")
        expect(screen.text("Connection lost")).to_have_count(0)
        shown = screen.card.get_by_role("group").first.inner_text()
        screen.page.reload()
        expect(screen.card.get_by_role("group").first).to_have_text(shown, use_inner_text=True)
        expect(screen.title).to_have_text("The step “Book b” failed")


@pytest.mark.long
def test_a_stale_launch_neither_replaces_a_failure_nor_hides_a_newer_one(project, api, open_console):
    """The id is used twice, and the earlier run has the higher version."""
    run = new_id()
    project.start("until [ -e ../fail ]; do sleep 0.1; done; exit 3", "--id", run, "--retry-safe")
    launched = api.view_when(run, lambda view: view["status"]["agent"]["status"] == "running")
    project.beside("fail").touch()
    api.view_when(run, lambda view: view["card"])
    api.do(run, "retry")
    older_error = api.get("run", run=run)
    project.takeback("close")
    project.run("exit 5", "--id", run, expect=5)
    current = api.get("run", run=run)
    assert older_error["status"]["version"] > current["status"]["version"]

    for screen in open_console():
        wire = HeldRequests(screen, "run")
        screen.visit(run=run)
        shown = []
        for answer in (launched, older_error, launched, current, older_error, launched):
            deliver(screen, wire, answer)
            shown.append(screen.title.inner_text().split()[-1])
        assert shown == ["Working", "3", "3", "5", "5", "5"]


@pytest.mark.parametrize("late", [False, pytest.param(True, marks=pytest.mark.long)], ids=["at once", "late"])
def test_two_operators_who_press_retry_cause_one_attempt(project, api, open_console, late):
    run = new_id()
    project.run("echo attempt >> ../attempts; exit 1", "--id", run, "--retry-safe", expect=1)
    names = [f"{name}-{run}" for name in ("ada", "grace")]
    links = [project.json("console", "--add-user", name)["url"] for name in names]
    screens = [open_console(run, width, link) for width, link in zip((DESKTOP, PHONE), links, strict=True)]
    wires = [HeldRequests(screen, "run/requests") for screen in screens]
    for screen in screens:
        expect(screen.choice("retry")).to_be_enabled()
        screen.announced.evaluate(LISTEN)
        screen.choice("retry").dblclick()
    first, second = (wire.next() for wire in wires)
    first.continue_()
    if late:
        expect(screens[0].announced).to_have_text("The retry did not succeed.")
    second.continue_()
    for screen, wire in zip(screens, wires, strict=True):
        expect(screen.choice("retry")).to_contain_text("1 attempt left")
        expect(screen.choice("retry")).to_be_enabled()
        screen.until(lambda screen=screen: re.search("did not succeed|not carried out", screen.page.evaluate("heard")))
        assert not wire.held
    assert sum("not carried out" in screen.page.evaluate("heard") for screen in screens) == 1
    assert len(lines_of(project.beside("attempts"))) == 2
    (retried,) = [event for event in project.events() if event["type"] == "execution.retried"]
    assert retried["payload"]["by"] in names


@pytest.mark.long
@at_both_widths
def test_a_revert_that_has_changed_since_its_preview_is_shown_again(trips, api, open_console, width):
    trips.world.fail("mail hello")
    run = trips.failed("book a", "book b", "book c", "mail hello")
    screen = open_console(None, width)
    polls = HeldRequests(screen, "run")
    screen.visit(run=run)
    deliver(screen, polls, api.get("run", run=run))
    screen.choice("rollback").click()
    expect(screen.sheet).to_contain_text("3 actions will be taken back")
    api.do(run, "undo", action="a3")
    screen.press("Roll back now")
    polls.open()
    expect(screen.card.get_by_role("alert")).to_contain_text("The run changed while you were reading")
    expect(screen.sheet).to_contain_text("2 actions will be taken back")
    assert trips.world.booked == ["a", "b"]
    screen.press("Roll back now")
    expect(screen.announced).to_contain_text("1 action stays in effect")
    assert trips.world.booked == []


@pytest.mark.long
def test_what_stays_is_counted_by_the_total_where_a_result_lists_only_some(trips, api, open_console):
    trips.world.fail("mail hello")
    screen = open_console(None, DESKTOP)
    outcomes = HeldRequests(screen, "run/outcome")
    screen.visit(run=trips.failed("book a", "mail hello"))
    screen.choice("rollback").click()
    expect(screen.sheet).to_contain_text("1 action will be taken back")
    screen.press("Roll back now")
    answer = (outcome := outcomes.next()).fetch().json()
    answer["result"]["failedCount"] = 2500
    outcome.fulfill(json=answer)
    expect(screen.announced).to_contain_text("2,500 actions stay in effect")


@pytest.mark.long
def test_an_undo_whose_answer_was_lost_is_not_done_twice(trips, api, open_console):
    run = trips.start("book a", "book b", "wait never")
    api.view_when(run, lambda view: [action["outcome"] for action in view["status"]["actions"]] == ["ok", "ok"])
    screen = open_console(None, PHONE)
    polls, requests = HeldRequests(screen, "run"), HeldRequests(screen, "run/requests")
    screen.visit(run=run)
    deliver(screen, polls, api.get("run", run=run))
    screen.choice("undo").click()
    screen.press("Undo now")
    lost = requests.next()
    assert lost.fetch().ok
    lost.abort()
    expect(screen.panel.get_by_role("alert")).to_contain_text("may or may not have arrived")
    api.view_when(run, lambda view: view["status"]["actions"][1]["status"] == "reverted")
    requests.open()
    screen.press("Undo now")
    polls.open()
    expect(screen.announced).to_have_text("Undone.")
    expect(screen.page.locator(".action-reverted")).to_contain_text(["Book b"])
    assert trips.world.booked == ["a"] and trips.world.log.count("release b") == 1


def test_a_forced_retry_that_is_overtaken_while_it_is_typed_is_said_not_to_have_been_sent(project, api, open_console):
    run = new_id()
    project.run("exit 1", "--id", run, expect=1)
    screen = open_console(run, PHONE)
    screen.choice("force").click()
    screen.sheet.get_by_role("textbox").fill("It was the netw")
    api.do(run, "retry", force=True, reason="Mine came first")
    expect(screen.choice("force")).to_be_enabled()
    expect(screen.page.get_by_role("alert")).to_contain_text("your retry was not sent")

    screen.choice("force").click()
    expect(screen.sheet.get_by_role("textbox")).to_have_value("It was the netw")
    screen.sheet.get_by_role("textbox").press("Enter")
    expect(screen.announced).to_have_text("The retry did not succeed.")
    expect(screen.page.get_by_role("alert")).to_have_count(0)

    api.do(run, "close")
    expect(screen.title).to_have_text("Closed")
    expect(screen.panel).not_to_contain_text("A retry is unsafe")
