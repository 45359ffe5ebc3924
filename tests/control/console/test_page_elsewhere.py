"""The page of a team's console: behind the manual's proxy, and with runs of another machine."""

import json
import os
import re
import subprocess
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from support.harness import console_page
from support.harness.console_api import Api
from support.harness.console_page import PHONE
from support.harness.foreground_worker import Port, free_port, program
from support.harness.project import Project, until
from support.harness.team import Team
from support.paths import ROOT

open_console, pytestmark = console_page.open_console, pytest.mark.long
MANUAL = ROOT / "docs" / "console.md"
SECRET = "a-secret-of-the-proxy-and-the-console"
SIGN_ON = """
location = /oauth2/auth {{
    if (!-f {folder}/signed-in) {{ return 401; }}
    add_header X-Auth-Request-Email kim@example.com;
    add_header X-Auth-Request-Groups on-call;
    return 204;
}}
location /oauth2/ {{
    if (-f {folder}/redirects) {{ return 302 /login; }}
    return 403;
}}
"""


@contextmanager
def serving(project, *flags):
    """Gives its port."""
    with project.spawn("console", "--serve", "--json", "--port", "0", *flags) as console:
        try:
            yield json.loads(console.stdout.readline())["port"]
        finally:
            console.terminate()


@contextmanager
def the_manuals_proxy(folder, front, console_port):
    """Kim is signed in while the file `signed-in` is in the folder."""
    sign_on = free_port()
    site = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.S)[1]
    site = site.replace("8234", str(console_port)).replace("4180", str(sign_on)).replace("the secret", SECRET)
    kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    (config := folder / "nginx.conf").write_text(f"""
        {"user root;" if os.geteuid() == 0 else ""} daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            server {{ listen {front.address}; {site} }}
            server {{ listen 127.0.0.1:{sign_on}; {SIGN_ON.format(folder=folder)} }}
        }}""")
    with subprocess.Popen([program("nginx"), "-c", config, "-e", "stderr"]) as nginx:
        try:
            until(lambda: nginx.poll() is not None or front.get("/oauth2/")[0])
            assert nginx.poll() is None
            yield
        finally:
            nginx.kill()


def test_behind_the_manuals_proxy_another_homes_run_is_operated_until_the_sign_on_ends(
    project, shared_server, open_console, tmp_path
):
    project.run("touch made; exit 1", expect=1)
    run, front, signed_in = project.status()["runId"], Port(), tmp_path / "signed-in"
    own = {"TAKEBACK_HOME": str(tmp_path / "other"), "TEMPORAL_ADDRESS": shared_server["address"]}
    other = Project(project.path, {**project.env, **own, "TAKEBACK_CONSOLE_PROXY_SECRET": SECRET})
    link = f"http://{front.address}/takeback"
    flags = ("--public-url", link, "--operator-group", "on-call", "--trace-url", "http://127.0.0.1:1/t/{traceId}")
    signed_in.touch()
    with serving(other, *flags) as port, the_manuals_proxy(tmp_path, front, port):
        screen = open_console(run, PHONE, link)
        trace_id = Api(shared_server["console"]).get("run", run=run)["traceId"]
        expect(screen.page.get_by_role("link", name="Trace")).to_have_attribute("href", re.compile(f"/t/{trace_id}$"))
        screen.tab("Changes")
        expect(screen.page.locator(".empty")).to_contain_text("on another machine")
        screen.choice("rollback").click()
        expect(screen.sheet).to_contain_text("There is no preview")
        screen.press("Roll back now")
        expect(screen.announced).to_have_text("Rolled back to “Start”.")
        assert not (project / "made").exists()

        for _ in ("with a page", "with a redirect"):
            expect(screen.choice("takeover")).to_be_enabled()
            signed_in.unlink()
            screen.choice("takeover").click()
            for place in (screen.card.get_by_role("alert"), screen.page.locator(".connection")):
                expect(place).to_have_text("You have been signed out. Reload the page.")
                screen.page.evaluate("dispatchEvent(new Event('offline'))")  # Ends the poll that is waiting.
            signed_in.touch()
            screen.page.reload()
            expect(screen.text("Signed in as kim@example.com")).to_be_visible()
            (tmp_path / "redirects").touch()
    assert [event["payload"]["by"] for event in project.events() if "by" in event["payload"]] == ["kim@example.com"]


@pytest.fixture
def team(tmp_path, temporal_cli):
    with closing(Team(tmp_path, temporal_cli)) as made:
        yield made


def test_a_machine_that_is_away_is_not_called_a_failure_and_only_close_is_offered(team, open_console):
    there, here = team.machine("there"), team.machine("here")
    run = there.start("exec sleep 600")
    here.env["TAKEBACK_CONSOLE_TOKEN"] = token = "a+token/as+base64+makes+them=="
    with serving(here) as port:
        screens = open_console(run, link=(link := f"http://127.0.0.1:{port}/#token={token}"))
        expect(screens[0].title).to_have_text("Working")
        there.die("worker")
        for screen in screens:
            expect(screen.title).to_have_text("This run is out of reach")
            expect(screen.card.locator(".caution")).to_contain_text("The agent may still be working there.")
            screen.offers("close")
            assert not re.search("failed|lost|retry", screen.card.inner_text(), re.I)
            screen.choice("close").click()
            expect(screen.sheet).to_contain_text("mail that it holds back is not sent")
            screen.audit("away")
        assert not Api(link).get("run", run=run)["retry"]["canForce"]
        there.start_worker()
        for screen in screens:
            screen.offers("rollback", "undo", "takeover", "cancel")
