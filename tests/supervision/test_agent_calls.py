"""Whose change it is, while the real Claude Code works."""

import json
import os

import pytest

from support.checks.trees import tree
from support.coding_agents.model import Fault, Shell, Tool, Write
from support.harness.project import is_running, until


def summaries(agent_project):
    return [(action["label"], action["summary"]) for action in agent_project.json("log")["actions"]]


def test_what_a_person_saves_between_calls_is_kept_and_a_formatting_hook_is_part_of_its_call(agent_project):
    def person_saves(name, then):
        def reply(request):
            until(lambda: agent_project.stored.log.state().action is None)  # The stream may lag behind the request.
            (agent_project / name).write_text("mine\n")
            return then

        return reply

    agent_project.model(
        "claude",
        person_saves("before", Write("a.txt", "a\n")),
        person_saves("between", Tool("Read", {"file_path": str(agent_project / "a.txt")})),
        Shell("sh -c 'sleep 600 > /dev/null 2>&1 & until grep -q \"(sleep) S\" /proc/$!/stat; do :; done'"),
        person_saves("beside-a-sleeper", Shell("touch b")),
        person_saves("after", "done"),
    )
    formatter = {"type": "command", "command": "sleep 0.5; echo formatted >> a.txt"}
    hooks = {"hooks": {"PostToolUse": [{"matcher": "Write", "hooks": [formatter]}]}}
    agent_project.run_agent("claude", after=["--settings", json.dumps(hooks)])

    assert (
        agent_project / "a.txt"
    ).read_text() == "a\nformatted\n" and "left running by: Run sh" in agent_project.labels()[-1]
    assert [summary for _, summary in summaries(agent_project)] == [
        "1 file: 1 added (a.txt)",
        None,
        None,
        "1 file: 1 added (b)",
    ]
    agent_project.takeback("rollback", "--yes")
    assert sorted(os.listdir(agent_project)) == ["after", "before", "beside-a-sleeper", "between"]


def test_what_a_call_left_in_the_background_writes_is_its_own_and_it_is_ended_before_a_revert(agent_project):
    os.mkfifo(go := agent_project.beside("go"))
    pid = agent_project.beside("pid")
    writer = f"cat {go}; echo late > late; cat {go}; echo $$ > {pid}; while :; do echo x >> log; sleep 0.02; done"

    def meanwhile(request):
        go.write_text("")
        agent_project.wait_for("late")
        return Write("b", "b")

    model = agent_project.model("claude")
    model.says(Shell(f"setsid sh -c '{writer}' > /dev/null 2>&1 &"), meanwhile, model.silence)
    agent_project.start_agent("claude")
    agent_project.turn(model, 3)
    go.write_text("")
    agent_project.wait_for("log")
    agent_project.takeback("rollback", "--yes")

    assert not is_running(int(pid.read_text())) and not os.listdir(agent_project)
    changed = [(label.split()[0], summary) for label, summary in summaries(agent_project) if summary]
    assert changed == [
        ("In", "1 file: 1 added (late)"),
        ("Write", "1 file: 1 added (b)"),
        ("In", "1 file: 1 added (log)"),
    ]
    status = agent_project.status()
    assert status["agent"]["status"] == "stopped" and "resume" in status["can"]

    model.says("done")
    agent_project.takeback("resume")
    assert "Do the task." in agent_project.turn_with(model, "A person has undone the changes of").text


def test_with_its_hooks_off_the_run_says_so_and_rollback_is_whole(agent_project):
    agent_project.sh("echo old > old; mkdir folder; echo inner > folder/inner")
    before = tree(agent_project.path)
    agent_project.model(
        "claude", Shell("rm -r folder; exit 3"), Write("new", "new\n"), Shell("echo more >> old"), "done"
    )
    agent_project.wrap("claude", """real "$@" --settings '{"disableAllHooks": true}'""")

    assert "stream and the journal disagree" in agent_project.run_agent("claude").stderr
    assert agent_project.labels()[:3] == ["Run rm -r folder; exit 3", "Write new", "Run echo more >> old"]
    agent_project.takeback("rollback", "--yes")
    assert tree(agent_project.path) == before


def test_a_change_that_raises_no_event_is_found_by_the_scan_at_the_end(agent_project):
    agent_project.sh("echo old > file; ln file ../outside")
    agent_project.model("claude", Shell("true"), Shell("echo new > ../outside; sleep 0.02"), "done")
    agent_project.run_agent("claude")
    assert (agent_project / "file").read_text() == "new\n"
    agent_project.takeback("rollback", "--yes")
    assert (agent_project / "file").read_text() == "old\n"


def test_a_takeover_lets_the_call_in_flight_end_and_no_other_start(agent_project):
    os.mkfifo(go := agent_project.beside("go"))
    model = agent_project.model(
        "claude", [Shell(f"echo > started; cat {go}; touch ended"), Shell("touch next")], "done"
    )
    agent_project.start_agent("claude")
    agent_project.wait_for("started")
    takeover = agent_project.spawn("takeover")
    until(lambda: agent_project.stored.log.state().stopping)
    go.write_text("")
    assert takeover.wait() == 0

    status = agent_project.status()
    assert (status["agent"]["status"], sorted(os.listdir(agent_project))) == ("held", ["ended", "started"])
    assert [action["outcome"] for action in status["actions"]] == ["ok"]
    agent_project.sh("echo mine > mine")
    agent_project.takeback("hand-back", "--reason", "I added my own file.")
    assert "1 added (mine)" in agent_project.turn_with(model, "I added my own file.").text


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_file_outside_the_workspace_is_protected_before_it_is_written(agent_project, agent):
    other = agent_project.beside("other")
    other.mkdir()
    agent_project.model(agent, Write(str(other / "new"), "x\n"), Fault("login"))
    home = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}[agent]
    agent_project.env["ELSEWHERE"] = agent_project.env.pop(home)
    profile = agent_project.policy(f'[agents.{agent}.env]\n{home} = "${{ELSEWHERE}}"')
    agent_project.run_agent(agent, *profile, after=("--add-dir", str(other)), expect=1)
    assert (other / "new").exists() and f"{home}={agent_project.env['ELSEWHERE']} " in agent_project.status()["agent"][
        "openCommand"
    ]
    agent_project.takeback("rollback", "--yes")
    assert not list(other.iterdir())
