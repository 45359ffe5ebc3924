import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from support.checks.trees import tree, write
from support.harness.project import TAKEBACK, until
from support.system.terminal import Terminal
from takeback.control.cli.main import cli


def test_every_command_has_json_and_examples():
    for command in cli.commands.values():
        assert "as_json" in [parameter.name for parameter in command.params]
        assert f"takeback {command.name}" in command.epilog


def test_help_loads_nothing_heavy_and_the_supervisor_loads_no_temporal():
    check = "import sys, {}; print(sorted({{'temporalio', 'pydantic', 'rich'}} & sys.modules.keys()))"
    for module in ("takeback", "takeback.control.cli.main", "takeback.supervision.supervisor"):
        assert subprocess.check_output([sys.executable, "-P", "-c", check.format(module)], text=True) == "[]\n"


def test_run_and_status_load_no_models(project):
    for arguments in (["run", "--", "true"], ["status"]):
        command = [sys.executable, "-P", "-X", "importtime", "-m", "takeback.control.cli", *arguments]
        imports = project.sh(f"{shlex.join(command)} </dev/null 2>&1")
        assert " temporalio.client" in imports and " pydantic" not in imports


def test_completion_offers_commands_and_runs(project):
    def complete(line):
        env = {"_TAKEBACK_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return project.takeback(env=env).stdout.split()

    run_id = project.start("true")
    assert complete("takeback rol") == ["plain,rollback"]
    assert complete("takeback status --run pro") == [f"plain,{run_id}"]


@pytest.mark.parametrize(
    "arguments",
    [["run"], ["undo", ""], ["rollback", "--to", ""], ["hand-back", "--result", "{"], ["run", "--id", "a b", "true"]],
)
def test_bad_usage_exits_2(project, arguments):
    assert "Error" in project.takeback(*arguments, expect=2).stderr


def test_status_has_the_fixed_shape(project):
    project.run("echo x > one; takeback checkpoint half; echo x > two; exit 1", "--retry-safe", expect=1)
    status = project.status()
    assert status["runId"] == status["workflowId"]
    assert (status["closed"], status["state"], status["agent"]["status"]) == (False, "escalated", "stopped")
    assert (status["checkpoint"]["label"], status["actionCount"], status["attempts"], status["maxRetries"]) == (
        "half",
        2,
        0,
        2,
    )
    assert [(action["status"], action["outcome"]) for action in status["actions"]] == [
        ("done", "ok"),
        ("done", "failed"),
    ]
    assert status["failure"].items() >= {"phase": "working", "retry": "safe", "actionId": "a2"}.items()
    assert status["can"] == ["undo", "rollback", "retry", "takeover", "checkpoint", "cancel", "close"]
    assert re.search(r"checkpoint start.*a1.*checkpoint c1 half.*a2", project.takeback("log").stdout, re.DOTALL)
    assert [event["type"] for event in project.events()][::4] == ["execution.started", "execution.failed"]
    refused = project.takeback("hand-back", expect=1).stderr
    assert "not taken over" in refused
    assert f"Valid now for run {status['runId']}: undo, rollback, retry" in refused


def test_diff_reads_like_a_pull_request(project):
    write(project, {"app.py": "a\nb\nc\n", "old.txt": "moved\n", "logo.png": b"\0\1", "gone": "x\n", "run.sh": ""})
    project.sh("git init -q -b main . && git add -A && git commit -qm first")
    project.run(
        "sed -i.bak s/b/B/ app.py; rm app.py.bak gone; mv old.txt new.txt; "
        "echo >> logo.png; chmod 755 run.sh; git commit -qam x"
    )
    text = project.takeback("diff").stdout
    for expected in (
        "5 files changed +1 -2",
        "R old.txt -> new.txt",
        "binary, 2 B to 3 B",
        "G .git: refs/heads/main ",
        "--- a/app.py\n+++ b/app.py\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n",
        "new mode 0755",
    ):
        assert expected in text
    assert [(file["path"], file["status"]) for file in project.json("diff", "gone")["files"]] == [("gone", "deleted")]


def test_undo_and_redo_by_path_and_by_action(project):
    write(project, {"src/a": "a", "src/b": "b", "c": "c"})
    before = tree(project)
    project.run("rm -r src; takeback checkpoint; echo 2 > c; takeback checkpoint; echo 3 > c; mkdir d; touch d/x d/y")
    after = tree(project)
    assert project.refusal("undo", "--action", "a2") == "depended_on"
    assert project.refusal("undo", "untouched") == "nothing_to_do"
    project.takeback("undo", "src/a", "c")
    assert sorted(tree(project)) == ["", "c", "d", "d/x", "d/y", "src", "src/a"]
    assert (project / "c").read_text() == "c"
    project.takeback("undo", "--action", "a1", cwd=project / "src")
    project.takeback("undo")
    assert tree(project) == before
    project.takeback("redo", "d/x")
    assert sorted(os.listdir(project / "d")) == ["x"]
    for _ in range(3):
        project.takeback("redo")
    assert tree(project) == after
    project.takeback("rollback", "--to", "start", "--yes")
    assert tree(project) == before


def test_a_rollback_does_not_claim_to_be_back_while_an_earlier_undo_is_stuck(project):
    project.run("echo agent > file")
    write(project, {"file": "person"})
    project.takeback("undo", expect=3)
    assert project.json("rollback", "--dry-run", expect=3)["actions"][0]["stuck"]
    assert "is back at" not in project.takeback("rollback", "--yes", expect=3).stdout


def test_undo_passes_over_a_run_with_nothing_in_effect_and_redo_means_the_latest_revert(project):
    older = json.loads(project.run("echo x > made", "--json").stderr)["runId"]
    project.run("true")
    refused = project.json("undo", expect=1)
    assert (refused["code"], older in refused["reason"], (project / "made").exists()) == (
        "confirmation_required",
        True,
        True,
    )
    assert project.json("undo", "--yes")["runId"] == older
    assert project.json("redo")["runId"] == older
    assert (project / "made").exists()


def test_rollback_shows_its_preview_and_asks(project):
    project.run("echo x > made")
    assert project.refusal("rollback") == "confirmation_required"
    for answer, status, exists in (("n", 1, True), ("y", 0, False)):
        terminal = Terminal(project, TAKEBACK, "rollback", env={"NO_COLOR": "1"} if answer == "n" else {})
        terminal.expect("Go ahead?")
        assert "cannot be told from its own" in terminal.screen
        terminal.type(f"{answer}\r")
        assert (terminal.wait(), (project / "made").exists()) == (status, exists)
        assert ("\x1b[" in terminal.screen) == (answer == "y")


def test_an_agents_text_stays_text_in_a_terminal(project):
    project.run("printf '\\033]0;title\\007\\033[2Jplain\\n' | tee \"$(printf '[red]\\033[2J')\" # \x1b[2J")
    for command in ("status", "log", "diff", "events", "output", "ls"):
        terminal = Terminal(project, TAKEBACK, command)
        assert terminal.wait() == 0
        assert "\x1b[2J" not in terminal.screen and "\x1b]" not in terminal.screen
    assert "[red]" in project.takeback("log").stdout


def test_many_runs_by_query(project):
    prefix = project.path.parent.name
    query = f"WorkflowId STARTS_WITH '{prefix}-'"
    for name in "ab":
        (project / name).mkdir()
        project.run("test -e ../go", "--retry-safe", "--id", f"{prefix}-{name}", cwd=project / name, expect=1)
    project.run("true", "--id", f"{prefix}-fine")
    until(lambda: len(project.json("ls", "--needs-person", "--query", query)) == 2)
    until(lambda: len(project.json("ls", "--query", query)) == 3)
    (project / "go").touch()
    rehearsed = project.json("retry", "--query", query, "--dry-run")["runs"]
    assert sorted(run["code"] for run in rehearsed) == ["no_failure", "ok", "ok"]
    retried = project.json("retry", "--query", f"{query} AND TakebackNeedsPerson = true")["runs"]
    assert [run["code"] for run in retried] == ["ok", "ok"]
    project.takeback("close", "--query", query)
    until(lambda: all(run["closed"] for run in project.json("ls", "--query", query)))
    assert project.refusal("ls", "--query", "nonsense ((") == "bad_query"


def test_cancel_with_rollback_and_events_followed_to_the_close(project):
    project.start("echo x > made; sleep 1000")
    project.wait_for("made")
    following = project.spawn("events", "--follow", "--json")
    assert project.refusal("close") == "agent_live"
    assert project.json("cancel", "--rollback")["reverted"] == ["a1"]
    closed = project.takeback("close").stdout
    assert "nothing more can be undone" in closed and "the right to redo 1 reverted action" in closed
    assert [json.loads(line) for line in following.communicate()[0].splitlines()] == project.events()
    assert not (project / "made").exists()


def test_an_id_that_is_used_again_never_reaches_another_folders_run(project):
    run_id, other = project.path.parent.name, project.beside("other")
    other.mkdir()
    project.run("echo x > made", "--id", run_id)
    assert "still open" in project.run("touch never", "--id", run_id, cwd=other, expect=125).stderr
    project.takeback("close")
    project.run("echo x > made", "--id", run_id, cwd=other)
    assert project.refusal("rollback", "--yes") == "closed"
    assert os.listdir(other) == ["made"]


def test_init_keeps_what_is_there_and_doctor_reads_it(project):
    assert project.json("init")["created"]
    assert project.json("doctor")["ok"]
    write(project, {"takeback.toml": "[recovery]\nmax_retries = 'two'\n"})
    assert not project.json("init")["created"]
    assert "recovery.max_retries" in project.takeback("doctor", expect=1).stdout


@pytest.mark.long
def test_the_demo(lone_project):
    steps = lone_project.json("demo")["steps"]
    checked = " ".join(step.get("checked", "") for step in steps)
    assert "the project is identical" in checked and "The queued mail never left" in checked
    assert {"rollback", "retry", "takeover", "hand-back"} <= {
        step["command"].split()[1] for step in steps if "command" in step
    }
