"""Who can reach the console, and in whose name they act."""

import getpass
import json
import signal
from urllib.parse import urlsplit

import psutil
import pytest

from support.harness.console_api import Api
from support.harness.project import Project, is_running

UNDO = {"command": "undo"}
SECRET = "a-secret-of-the-proxy-and-the-console"


def test_only_an_operator_at_the_consoles_own_address_changes_anything(project, shared_server):
    project.run("echo API_TOKEN=abcdefgh12345 > made")
    owner, before = Api(shared_server["console"]), project.status()
    run, port = before["runId"], urlsplit(owner.address).port
    dana = Api(project.json("console", "--add-user", "Dana Å")["url"])
    vic = Api(project.json("console", "--add-user", "vic", "--read-only")["url"])
    for headers, expected in [
        ({"Authorization": None}, (401, "unauthorized")),
        ({"Authorization": "Bearer wrong"}, (401, "unauthorized")),
        ({"Authorization": None, "X-Takeback-Proxy": "", "X-Forwarded-User": "eve"}, (401, "unauthorized")),
        ({"Origin": "https://elsewhere.example"}, (403, "foreign_origin")),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, (403, "foreign_origin")),
        ({"Origin": "null"}, (403, "foreign_origin")),
        ({"Sec-Fetch-Site": "same-site"}, (403, "foreign_origin")),
        ({"Host": f"elsewhere.example:{port}", "Origin": f"http://elsewhere.example:{port}"}, (403, "foreign_host")),
        ({"Host": "127.0.0.1.elsewhere.example"}, (403, "foreign_host")),
    ]:
        assert owner.refusal("run/requests", UNDO, headers=headers, run=run) == expected
        assert owner.refusal("run", headers=headers, run=run) == expected
    assert owner.refusal("run/requests", UNDO, headers={"Content-Type": "text/plain"}, run=run) == (422, "malformed")
    for path, body in (("run/requests", UNDO), ("run/workspace", {}), ("run/files", None)):
        assert vic.refusal(path, body, run=run) == (403, "read_only")
    assert (project.status(), (project / "made").exists()) == (before, True)
    patches = [each.get("run/diff", run=run)["files"][0]["patch"] for each in (dana, vic)]
    assert ["abcdefgh12345" in patch for patch in patches] == [True, False]

    dana.do(run, "undo", by="somebody else", reason="It was wrong.")
    signed = [event["payload"] for event in project.events() if "by" in event["payload"]]
    assert [(payload["by"], payload["reason"]) for payload in signed] == [("Dana Å", "It was wrong.")]
    assert not (project / "made").exists()
    project.takeback("console", "--remove-user", "Dana Å")
    assert (dana.refusal("session"), vic.get("session")["role"]) == ((401, "unauthorized"), "viewer")
    assert project.refusal("console", "--remove-user", "nobody") == "unknown_user"
    assert vic.signed["Authorization"].split()[1] not in (project.home / "services/people.json").read_text()

    for response in (owner.send(""), owner.send("api/session"), dana.send("api/session"), owner.send("page/no.js")):
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert "access-control-allow-origin" not in response.headers
    assert owner.send("page/%2e%2e/people.py").status_code == 404


@pytest.mark.long
def test_it_listens_on_loopback_keeps_its_address_and_settings_and_ends_with_down(lone_project):
    project = lone_project
    link = project.json("console", "--trace-url", "http://127.0.0.1:1/t/{traceId}")["url"]
    process = psutil.Process(
        int(json.loads((project.home / "services/console.json").read_text())["process"].split(":")[0])
    )
    assert {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert project.json("up")["console"] == link
    project.takeback("down")
    assert not is_running(process.pid)
    assert project.json("up")["console"] == link
    project.run("true")
    view = Api(link).get("run", run=project.status()["runId"])
    assert view["links"]["trace"] == f"http://127.0.0.1:1/t/{view['traceId']}"
    assert project.refusal("console", "--trace-url", "javascript:alert(1)//{traceId}") == "bad_settings"
    taken = project.json("up")["address"].rpartition(":")[2]
    assert "already in use" in project.takeback("console", "--port", taken, expect=1).stderr
    assert project.json("up")["console"] == link


@pytest.mark.long
def test_settings_that_could_not_work_are_named(lone_project):
    project = lone_project
    for flags in (("--public-url", "https://ops.example/#/takeback"), ("--user-header", "X-User: name")):
        assert project.refusal("console", "--serve", *flags) == "bad_settings"
    assert project.refusal("console", "--serve", env={"TAKEBACK_CONSOLE_TOKEN": f"{SECRET}&more"}) == "bad_settings"
    assert "changes no settings" in project.takeback("console", "--remove-user", "sam", "--port", "1", expect=2).stderr
    assert "--add-user" in project.takeback("console", "--remove-user", getpass.getuser(), expect=1).stderr
    with project.spawn("console", "--serve", "--operator-group", "on-call") as console:
        try:
            assert "Serving" in console.stdout.readline()
            assert project.refusal("console", "--add-user", "sam", "--port", "0") == "console_running"
        finally:
            console.terminate()
        assert "no effect without TAKEBACK_CONSOLE_PROXY_SECRET" in console.stderr.read()


def test_behind_a_proxy_the_name_and_the_groups_count_only_with_its_secret(project, shared_server, tmp_path):
    project.run("touch made")
    run = project.status()["runId"]
    elsewhere = {"TAKEBACK_HOME": str(tmp_path / "other"), "TEMPORAL_ADDRESS": shared_server["address"]}
    secrets = {"TAKEBACK_CONSOLE_PROXY_SECRET": SECRET, "TAKEBACK_CONSOLE_TOKEN": SECRET[::-1]}
    flags = ("--port", "0", "--public-url", "https://ops.example/takeback", "--operator-group", "on-call")
    with Project(project.path, {**project.env, **elsewhere, **secrets}).spawn(
        "console", "--serve", "--json", *flags
    ) as it:
        try:
            said = it.stdout.readline()
            api = Api(f"http://127.0.0.1:{json.loads(said)['port']}/")
            proxied = {"Host": "ops.example", "Origin": "https://ops.example", "X-Forwarded-User": "kim@example.com"}
            assert api.refusal("session", headers={**proxied, "X-Takeback-Proxy": "guess"}) == (401, "unauthorized")
            api.signed = {**proxied, "X-Takeback-Proxy": SECRET, "X-Forwarded-Groups": "staff"}
            assert api.refusal("run/requests", UNDO, run=run) == (403, "read_only")
            api.signed["X-Forwarded-Groups"] = "staff, on-call"
            foreign = {"Origin": "http://elsewhere.example"}
            assert api.refusal("run/requests", UNDO, headers=foreign, run=run) == (403, "foreign_origin")
            assert api.get("run", run=run)["output"] is None, "its files are in another home"
            assert api.refusal("run/preview", UNDO, run=run) == (409, "not_local")
            api.do(run, "undo")
            assert Api(f"{api.address}#token={SECRET[::-1]}").get("session")["role"] == "operator"
            assert api.send("healthz", headers={"Host": "some-pod"}).status_code == 200
        finally:
            it.send_signal(signal.SIGTERM)
        assert (it.communicate(), it.returncode, SECRET[::-1] in said) == (("", ""), 0, False)
    assert [event["payload"]["by"] for event in project.events() if "by" in event["payload"]] == ["kim@example.com"]
    assert not (project / "made").exists()
