"""The console's API on real runs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness.console_api import Api
from support.harness.plugin_worker import eventually
from support.harness.project import until
from takeback import RecoveryPlugin
from takeback.contract import names
from takeback.contract.model.base import Reply
from takeback.control.console import schemas
from takeback.interceptors.telemetry.spans import trace_id_of


@pytest.fixture
def api(shared_server):
    return Api(shared_server["console"])


def test_a_failed_run_is_looked_at_and_taken_back_as_the_description_says(project, api, shared_server):
    (project / "notes").write_text("mine\n")
    script = (
        "echo theirs > notes; touch \"$(printf 'odd\\377')\"; printf '\\033[31mred\\033[0m %s\\n' $MY_TOKEN; exit 4"
    )
    run = f"team/{project.path.parent.name}?"
    project.run(script, "--id", run, expect=4, env={"MY_TOKEN": "hush-hush-hush"})
    described, answers = api.send("openapi.json").json(), {}

    def get(path, body=None, /, **query):
        answers[f"/api/{path}"] = answer = api.get(path, body, **query)
        (operation,) = described["paths"][f"/api/{path}"].values()
        shape = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
        (Reply if shape == "Reply" else getattr(schemas, f"Api{shape}")).model_validate(answer)
        return answer

    view = get("run", run=run)
    card = view["card"]
    assert (card["phase"], card["cause"], card["exitCode"], card["action"]["id"]) == ("working", "exit", 4, "a1")
    assert (view["undo"]["id"], view["retry"]) == ("a1", {"left": 2, "refusal": "unsafe", "canForce": True})
    assert view["status"] == project.status()
    page = f"/namespaces/default/workflows/team%2F{project.path.parent.name}%3F"
    assert view["links"]["temporal"] == shared_server["temporalUi"].replace("/?", f"{page}?")
    key = next(each.parent.name for each in project.home.glob("store/runs/*/spec.json") if run in each.read_text())
    assert int(view["traceId"], 16) == trace_id_of(key)
    assert get("session")["role"] == "operator"
    assert until(lambda: get("runs", search=run.upper())["runs"])[0]["runId"] == run
    assert [entry["id"] for entry in get("run/timeline", run=run, before=1)["entries"]] == ["start", "a1"]
    assert get("run/output", run=run)["text"] == "red [redacted]\n"
    assert get("run/diff", run=run, action="a1")["files"] == project.json("diff")["files"]

    assert api.refusal("run/files", run=run) == (409, "workspace_not_open")
    assert get("run/workspace", {}, run=run)["path"] == str(project.path)
    assert get("run/files", run=run, path="notes")["text"] == "theirs\n"
    project.beside("outside").write_text("private")
    (project / "link").symlink_to(project.path.parent)
    for path in ("../outside", "link/outside", str(project.beside("outside"))):
        response = api.send("api/run/files", run=run, path=path)
        assert (response.is_client_error, "private" in response.text) == (True, False)

    preview = get("run/preview", {"command": "rollback"}, run=run)
    assert {"path": "notes", "will": "restore"} in preview["actions"][0]["paths"]
    assert (project / "notes").read_text() == "theirs\n"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.view_when, run, lambda view: view["status"]["state"] == "restored")
        asked = {"command": "rollback", "ifVersion": preview["version"], "ifFailure": card["id"]}
        event = get("run/requests", asked, run=run)["eventId"]
        assert until(lambda: get("run/outcome", run=run, event=event)["event"])["payload"]["reverted"] == ["a1"]
        after = waiting.result()
    assert ((project / "notes").read_text(), after["card"]["id"], after["undo"]) == ("mine\n", card["id"], None)
    assert after["order"] > view["order"]
    assert api.refusal("run/requests", {**asked, "command": "redo"}, run=run) == (409, "stale_version")
    assert answers.keys() == described["paths"].keys()

    api.do(run, "close")
    assert api.view_when(run, lambda view: view["status"]["closed"])["card"] is None


def test_a_retry_of_a_failure_that_has_been_retried_is_refused_however_late_it_comes(project, api):
    tally = project.beside("tally")
    (project / "takeback.toml").write_text("[supervision]\nmax_restarts = 0\n[recovery]\nmax_retries = 9\n")
    project.run(f"echo >> {tally}; exit 1", "--retry-safe", expect=1)
    run = project.status()["runId"]
    first = api.get("run", run=run)["card"]["id"]
    retry = {"command": "retry", "ifFailure": first}
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: api.send("api/run/requests", retry, run=run).status_code, range(6)))
    assert sorted(answers) == [200, *[409] * 5]
    view = api.view_when(run, lambda view: view["card"]["id"] != first)
    assert api.refusal("run/requests", retry, run=run) == (409, "stale_failure")
    assert (tally.read_text(), view["retry"]["left"]) == ("\n\n", 8)


def test_bad_requests_are_named(project, api):
    assert api.refusal("run", run="never started") == (404, "unknown_run")
    assert api.refusal("run") == (422, "malformed")
    assert api.refusal("runs", page="nonsense") == (422, "malformed")
    assert api.refusal("nothing") == (404, "unknown_route")
    run = project.json("checkpoint")["runId"]
    assert api.refusal("run/requests", {"command": "explode"}, run=run) == (422, "malformed")
    assert api.refusal("run/requests", {"command": "undo", "path": ["a"]}, run=run) == (422, "malformed")
    assert api.refusal("run/preview", {"command": "close"}, run=run) == (422, "malformed")
    assert api.refusal("run/requests", {"command": "undo", "reason": "x" * 600_000}, run=run) == (413, "too_large")
    assert api.refusal("run/diff", run=run, action="a9") == (409, "unknown_action")
    assert until(lambda: api.get("runs", search=run)["runs"])[0]["way"] == "attached"
    project.takeback("close")


async def test_a_workflows_run_has_a_card_also_once_it_was_terminated(plugin_worker, api):
    plugin_worker.world.fail("book b")
    run = await plugin_worker.start("Trip", "book a", "book b")
    await run.held()
    view = await asyncio.to_thread(api.get, "run", run=run.id)
    assert (view["way"], view["card"]["cause"], view["card"]["action"]["label"]) == ("plugin", "step", "Book b")
    assert (view["output"], view["workspace"]["offered"]) == (None, False)
    await run.handle.terminate()
    assert (await asyncio.to_thread(api.get, "run", run=run.id))["order"][0] == view["order"][0]
    await asyncio.to_thread(api.do, run.id, "rollback")
    assert plugin_worker.world.booked == []


async def test_a_worker_that_knows_no_overview_is_shown_from_its_state(unstarted_worker, api):
    async with unstarted_worker.worker(RecoveryPlugin(mode="observe")):
        run = await unstarted_worker.start("Trip", "book a", "wait go")
        await eventually(lambda: unstarted_worker.world.booked)
        assert "overview" not in await run.handle.query(names.STATUS_QUERY, {"overview": True})
        view = await asyncio.to_thread(api.get, "run", run=run.id)
        await run.handle.terminate()
    assert ("Book a" in json.dumps(view["timeline"]), view["status"]["can"], view["traceId"]) == (True, [], None)
