"""Temporal's own UI, in which a run can be cancelled, is for operators only."""

from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from support.harness import console_page
from support.harness.console_api import Api
from support.harness.console_page import DESKTOP

open_console = console_page.open_console
RUNS = "/api/v1/namespaces/default/workflows"


@contextmanager
def signed_in(link):
    with httpx.Client(base_url=link.partition("/?")[0], trust_env=False, timeout=120) as client:
        assert client.get(link).headers["location"] == "/"
        yield client


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:80", "Origin": "http://rebound.example:80"},
        {"Host": "127.0.0.1.rebound.example:80"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_another_sites_page_is_refused_even_with_an_operators_cookie(shared_server, headers):
    with signed_in(shared_server["temporalUi"]) as client:
        assert (client.get(RUNS).status_code, client.get(RUNS, headers=headers).status_code) == (200, 403)


def test_an_operator_follows_the_link_until_they_are_removed_and_a_viewer_has_none(
    project, open_console, shared_server
):
    run = project.start("exec sleep 600")
    dana, sam = f"dana-{run}", f"sam-{run}"
    operator = project.json("console", "--add-user", dana)["url"]
    viewer = project.json("console", "--add-user", sam, "--read-only")["url"]

    screen = open_console(run, DESKTOP, viewer)
    expect(screen.page.locator(".facts")).to_contain_text(run)
    expect(screen.page.get_by_role("link", name="Temporal")).to_have_count(0)
    address = shared_server["temporalUi"].partition("/?")[0]
    token = Api(viewer).signed["Authorization"].split()[1]
    for path in ("/", RUNS, f"/?ticket={token}"):
        assert screen.page.goto(address + path).status == 401
    assert screen.page.request.post(f"{address}{RUNS}/{run}/cancel", headers=Api(viewer).signed).status == 401

    screen = open_console(run, DESKTOP, operator)
    screen.context.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
    with screen.page.expect_popup() as opened:
        screen.page.get_by_role("link", name="Temporal").click()
    ui = opened.value
    expect(ui.get_by_text("takeback.run").first).to_be_attached()
    assert ui.url.startswith(f"{address}/namespaces/default/workflows/{run}") and "ticket" not in ui.url
    project.takeback("console", "--remove-user", dana)
    assert ui.reload().status == 401
    project.takeback("cancel")
