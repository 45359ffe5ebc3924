"""Secrets that are planted in real runs reach no viewer, no payload and no span."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from playwright.sync_api import expect

from support.generators.secrets import leaked, secret, spelled
from support.harness import console_page, console_runs
from support.harness.console_api import Api
from support.harness.console_page import PHONE
from support.harness.console_runs import new_id
from support.harness.plugin_worker import history_bytes
from support.harness.project import until
from support.servers.otlp_collector import over_http
from takeback.control.console.tokens import ConsoleUsers
from takeback.store.home import Home

open_console = console_page.open_console

AGENT = """
step() {
  printf '%s' "$1" | "$TAKEBACK_HOOK" before || exit 1
  sh -c "$2"
  printf '%s' "$1" | "$TAKEBACK_HOOK" after
}
if [ -e ../asked ]; then
  cat ../error >&2
  exit 1
fi
touch ../asked
echo "$2"
cat ../printed .env ../first-env
echo "$GATEWAY $MY_PASS"
while read -r call; do step "$call" true; done < ../calls
step '{"id": "edit", "label": "Edit"}' 'cp -r ../new/. .; git add app.yml; git commit -qF ../subject'
cat .env
echo "May I use $GATEWAY, $(cat .env) and DB_PASS=$(cat ../asks)?"
exit 10
"""


def viewers_link(project, services):
    token = ConsoleUsers(Home(project.home)).add(f"vera-{new_id()}", "viewer")
    return f"{Api(services['console']).address}#token={token}"


def all_that_is_shown(viewer, run):
    """Every reply that the API gives about a run, refusals included.

    They are asked for together, because a closed run is replayed for each query that comes by itself.
    """
    with ThreadPoolExecutor(10) as pool:
        ask = partial(pool.submit, viewer.send, run=run)
        timeline = ask("api/run/timeline", before=999)
        asked = [
            timeline,
            pool.submit(viewer.send, "api/runs"),
            *(ask(f"api/{path}") for path in ("run", "run/diff", "run/output", "run/files")),
            *(ask("api/run/preview", {"command": each}) for each in ("undo", "rollback", "redo")),
        ]
        [edit] = (entry["id"] for entry in timeline.result().json()["entries"] if entry["label"] == "Edit")
        replies = [each.result() for each in (*asked, ask("api/run/diff", action=edit))]
    assert all(reply.status_code < 500 for reply in replies)
    assert "app.yml" in replies[-1].text
    return "\n".join(reply.text for reply in replies)


def test_twenty_spellings_reach_no_viewer_no_payload_and_no_span(lone_project):
    project = lone_project
    project.sh("git init -q")
    (project / "app.yml").write_text("\n".join(["port: 1", *spelled("context"), "port: 2"]) + "\n")
    (project / ".env").write_text(f"PORT=8080\nANYTHING={secret('oldenv')}\n")
    new = project.beside("new")
    new.mkdir()
    (new / "app.yml").write_text("\n".join(["port: 3", *spelled("context"), *spelled("added"), "port: 4"]) + "\n")
    (new / ".env").write_text(f"ANYTHING={secret('newenv')}\n")
    (new / "deploy.key").write_text(secret("keyfile"))
    (new / "notes.txt").write_text(f"{secret('oldenv')} {secret('keyfile')} {secret('variable')} stays\n")
    known = " ".join(map(secret, ("oldenv", "policy", "variable")))
    labels = [*(" ".join(spelled("call")[start : start + 4]) for start in range(0, 20, 4)), f"use {known}"]
    files = {
        "agent.sh": AGENT,
        "printed": "\n".join(spelled("output")),
        "first-env": secret("oldenv"),
        "calls": "\n".join(json.dumps({"id": str(number), "label": each}) for number, each in enumerate(labels)),
        "subject": f"Set DB_PASS={secret('subject')} for {secret('variable')}",
        "asks": secret("question"),
        "error": f"{secret('policy')} {secret('newenv')} password: {secret('error')}",
    }
    for name, text in files.items():
        project.beside(name).write_text(text + "\n")
    command = ["sh", str(project.beside("agent.sh")), "{conversation}", "{prompt}"]
    agent = {"command": command, "resume": command, "exitCodes": {"question": 10}, "env": {"GATEWAY": secret("policy")}}
    project.beside("policy.json").write_text(
        json.dumps({"agents": {"coder": agent}, "supervision": {"maxRestarts": 0}})
    )

    with over_http() as collector:
        services = project.json("up", env={**collector.env, "TAKEBACK_TRACE_ARGUMENTS": "1"})
        viewer = Api(viewers_link(project, services))
        operator = Api(services["console"])
        task = "\n".join([known, *spelled("task")])
        variables = {"MY_PASS": secret("variable"), "OTHER_TOKEN": secret("message")}
        flags = ["--detach", "--id", "planted", "--policy", project.beside("policy.json"), "--agent", "coder"]
        project.takeback("run", *flags, task, env=variables, expect=None)
        operator.view_when("planted", lambda view: (view["status"]["wait"] or {}).get("reason") == "question")
        operator.do("planted", "message", text="\n".join([secret("message"), *spelled("message")]), autoRun=False)
        shown = all_that_is_shown(viewer, "planted")
        assert leaked(shown) == []
        for kept in ("+port: 4", "stays", "May I use", "deploy.key"):
            assert kept in shown
        assert secret("newenv") in json.dumps(operator.get("run/diff", run="planted"))

        operator.do("planted", "message", text="Go on.")
        operator.view_when("planted", lambda view: view["card"])
        for start in range(0, 20, 10):
            reason = "\n".join([secret("newenv"), *spelled("reason")[start : start + 10]])
            operator.do("planted", "checkpoint", reason=reason, label=f"DB_PASS={secret('label')} {start}")
        project.takeback("checkpoint", f"at {secret('newenv')}", "--run", "planted", "--reason", secret("keyfile"))
        project.takeback("rollback", "--yes", "--to", "start", "--reason", f"-p{secret('rollback')}", expect=None)
        assert leaked(all_that_is_shown(viewer, "planted")) == []

        project.takeback("close")
        (project / ".env").unlink()
        collector.one_span_for_each(project.events("--run", "planted"))
        assert "May I use" in str(collector.spans)
        assert leaked(str(collector.spans)) == []
    history = history_bytes(services["address"], "planted")
    assert "May I use" in history
    assert leaked(history) == []

    shown = all_that_is_shown(viewer, "planted")
    assert leaked(shown) == []
    assert "May I use" in shown


def test_a_viewers_guess_gets_the_same_answer_whether_it_is_right_or_wrong(project, shared_server):
    run = new_id()
    right = secret("right")
    wrong = secret("wrong")
    project.run(f"touch a; takeback checkpoint {right}; touch b # {right}", "--id", run)
    (project / ".env").write_text(f"ANYTHING={right}\n")  # Only now is it known to be a secret.
    viewer = Api(viewers_link(project, shared_server))

    def answers(guess):
        replies = [
            viewer.send("api/run/preview", {"command": "rollback", "to": guess}, run=run),
            viewer.send("api/run/preview", {"command": "undo", "paths": [guess]}, run=run),
            viewer.send("api/run/preview", {"command": "undo", guess: 1}, run=run),
            viewer.send("api/run/diff", run=run, action=guess),
            viewer.send("api/run", run=guess),
        ]
        return [(reply.status_code, reply.json()) for reply in replies]

    assert answers(right) == answers(wrong)
    assert (
        viewer.get("run/preview", {"command": "rollback", "to": "c1"}, run=run)["checkpoint"]["label"] == "[redacted]"
    )
    until(lambda: viewer.get("runs", search=run)["runs"])
    assert viewer.get("runs", search=f"{run} {right[:5]}")["runs"] == []
    assert leaked(viewer.send("api/runs", search=run).text) == []


@pytest.mark.long
def test_a_checkpoint_is_found_by_a_label_that_was_redacted(project):
    project.run("touch a; takeback checkpoint DB_PASS=hunter2; touch b; takeback checkpoint later; touch c")
    project.takeback("rollback", "--yes", "--to", "DB_PASS=hunter2")
    assert sorted(path.name for path in project.path.iterdir()) == ["a"]


def test_the_page_shows_a_viewer_no_secret_file_and_no_half_of_a_secret(project, open_console, shared_server):
    (project / ".env").write_text(f"SECRET_KEY={secret('kept')}\nDEBUG=0\n")
    (project / "app.yml").write_text(f"password: {secret('context')}\nport: 1\n")
    script = """
        step Configure 'sed -i s/DEBUG=0/DEBUG=1/ .env; sed -i "s/port: 1/port: 2/" app.yml'
        await never
    """
    link = viewers_link(project, shared_server)
    run = console_runs.start_agent(project, script)
    screen = open_console(run, PHONE, link)
    page = screen.page
    page.get_by_role("button", name="Configure").click()
    expect(page.locator(".line-add")).to_contain_text(["port: 2"])
    expect(page.locator(".diff-file").first).to_contain_text(".envhidden")
    assert leaked(page.content()) == []
    assert "DEBUG" not in page.content()
    project.takeback("cancel")

    halves = 'printf "first Zq9sp"; until [ -e ../go ]; do sleep 0.1; done; printf "lit7x last"'
    project.beside("halves.sh").write_text(f"{halves}; until [ -e ../end ]; do sleep 0.1; done")
    project.env["MY_PASS"] = secret("split")
    screen.visit(run=project.start("sh ../halves.sh"))
    screen.tab("Output")
    expect(page.locator(".output")).to_have_text("first")
    project.beside("go").touch()
    expect(page.locator(".output")).to_have_text("first [redacted]")
    project.beside("end").touch()
    expect(page.locator(".output")).to_have_text("first [redacted] last")
