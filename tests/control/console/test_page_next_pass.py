"""Before a workflow goes on, the page says what runs again, waits or is dropped. Afterwards it names what was lost."""

import re

import pytest
from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.project import until

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips


def booked(api, run, actions):
    api.view_when(run, lambda view: view["status"]["actionCount"] == actions and not view["status"]["inFlight"])


def test_a_resume_names_steps_timers_and_signals_and_replays_a_signal_only_if_asked(trips, api, open_console):
    run = trips.start("sleep 0.2", "checkpoint up", "look x", "wait yes", "book <b>a", "sleep 2592000")
    booked(api, run, 1)
    trips.signal(run, "yes")
    booked(api, run, 2)
    api.do(run, "rollback")
    desktop, phone = screens = open_console(run)
    for screen in screens:
        screen.choice("resume").click()
        expect(screen.sheet.locator(".preview-again")).to_contain_text("Book <b>a if the code gets there without")
        expect(screen.sheet.locator(".preview-waits")).to_contain_text(
            re.compile("1 timer still has to run.?Nap until")
        )
        expect(screen.sheet).to_contain_text("1 timer has elapsed")
        expect(screen.sheet.locator(".preview-stays")).to_contain_text(re.compile("1 signal will be dropped.?go"))
    phone.audit("next-pass")
    desktop.page.get_by_label("Replay it instead").check()
    expect(desktop.sheet).to_contain_text("1 signal will be replayed")
    desktop.sheet.locator("[type=submit]").click()
    until(lambda: trips.world.booked == ["<b>a"])

    booked(api, run, 3)
    expect(phone.sheet).to_be_hidden()  # If the page missed this pass, its sheet would stay open over the choices.
    api.do(run, "rollback")
    phone.choice("resume").click()
    phone.sheet.locator("[type=submit]").click()
    expect(phone.text("Dropped by a revert: signal go")).to_be_visible()
    assert trips.world.booked == []


def test_a_hand_back_that_lets_the_step_fail_says_so_and_books_nothing(trips, api, open_console):
    trips.world.fail("book b")
    run = trips.failed("book a", "book b")
    for command, fields in (("rollback", {}), ("takeover", {}), ("handle", {"id": "failure"})):
        api.do(run, command, **fields)
    _, phone = open_console(run)
    phone.press("Hand back")
    expect(phone.sheet.locator(".preview-again")).to_contain_text("Book a")
    phone.page.get_by_label("The step fails").check()
    expect(phone.sheet).to_contain_text("If the error ends the workflow at once, nothing runs again.")
    phone.audit("hand-back-fails")
    phone.sheet.locator("[type=submit]").click()
    api.view_when(run, lambda view: view["status"]["workflowEnded"])
    assert (trips.world.booked, trips.world.log.count("book a")) == ([], 1)


@pytest.mark.long
def test_a_signal_that_was_never_handled_is_named_until_a_person_has_dealt_with_it(trips, api, open_console):
    run = trips.start("wait end")
    api.do(run, "takeover")
    trips.signal(run, "end")
    until(lambda: trips.query(run, "heard") == ["end"])
    trips.signal(run, "late")
    api.do(run, "hand-back")
    _, phone = open_console(run)
    expect(phone.panel).to_contain_text(re.compile("ended without handling 1 signal.?go"))
    phone.audit("unhandled")
    phone.choice("takeover").click()
    phone.press("Hand back")
    expect(phone.panel).not_to_contain_text("without handling")
    api.view_when(run, lambda view: not view["status"]["needsPerson"])
