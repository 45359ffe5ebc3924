"""The list of runs: its order, its search, and the way back to it."""

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect
from temporalio.client import Client

from support.harness import console_page, console_runs
from support.harness.console_page import PHONE, HeldRequests
from support.harness.console_runs import new_id
from takeback.contract import names

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips


@pytest.fixture
def word_of_many_runs(shared_server):
    """More than a page of them. A list is made of what Temporal knows, so they need no worker."""
    word = new_id()

    async def stage():
        client = await Client.connect(shared_server["address"])
        for number in range(64):
            options = {"id": f"{word}-{number}", "task_queue": "nobody", "memo": {names.LABEL_MEMO: f"Job {number}."}}
            await (await client.start_workflow(names.RUN_WORKFLOW, **options)).terminate()

    with start_blocking_portal() as portal:
        portal.call(stage)
    return word


def test_the_way_back_from_a_run_leads_to_the_same_place_and_the_pager_fits(word_of_many_runs, api, open_console):
    word = word_of_many_runs
    for screen in open_console():
        HeldRequests(screen, "run")  # No worker would answer for these runs.
        page, rows = screen.page, screen.page.locator(".run-row")
        screen.until(lambda: (first := api.get("runs", search=word))["next"] and "Job 63." in str(first))
        screen.visit(search=word)
        page.get_by_label("Language").select_option("de")
        screen.press("Weiter")
        expect(rows).to_have_count(14)
        expect(screen.button("Weiter")).to_be_disabled()
        if screen.width == PHONE:
            page.set_viewport_size({"width": 300, "height": 667})
        parts = page.locator(".paging > *")
        assert [part.bounding_box()["height"] < 50 for part in parts.all()] == [True] * 3
        assert page.locator(".paging").evaluate("nav => nav.scrollWidth <= nav.clientWidth")
        for back in (page.go_back, page.get_by_role("link", name="Läufe").click):
            row = page.locator(f"[id='{rows.last.get_attribute('id')}']")
            row.scroll_into_view_if_needed()
            top = screen.scrolled
            row.click()
            expect(rows).to_have_count(0)
            back()
            expect(row).to_be_focused()
            expect(page.locator(".paging")).to_contain_text("Seite 2")
            assert screen.scrolled == top > 0
        screen.press("Zurück")
        expect(rows).to_have_count(50)


def test_a_search_finds_failed_runs_and_an_old_run_that_fails_now_is_first(trips, open_console):
    word = new_id()
    trips.world.fail("book b")
    old = trips.start("wait now", "book b", id=f"{word}-old")
    trips.failed("book b", id=f"{word}-new")
    trips.start("wait never", id=f"{word}-well")
    desktop, phone = open_console()
    desktop.visit(search=f"{word} FAILED")
    phone.visit(search=f"fehlgeschlagen {word}")
    for expected in ([f"{word}-new"], [f"{word}-old", f"{word}-new"]):
        for screen in (desktop, phone):
            expect(screen.page.locator(".run-row")).to_have_count(len(expected))
            expect(screen.page.locator(".run-row")).to_contain_text(expected)
        trips.signal(old, "now")


def test_a_list_that_leaves_runs_out_says_why_and_not_that_all_is_well(open_console):
    answer = {"stamp": "s", "runs": [], "next": None, "needPerson": 0, "notListed": ["It needs <b>a codec."]}
    screen = open_console(None, PHONE, locale="en")
    screen.page.route(
        "**/api/runs*", lambda route: None if "after=s" in route.request.url else route.fulfill(json=answer)
    )
    screen.visit()
    expect(screen.page.locator(".problem")).to_contain_text("They may need a person. It needs <b>a codec.")
    expect(screen.page.locator(".all-well")).to_have_count(0)
    expect(screen.text("No runs yet")).to_have_count(0)
