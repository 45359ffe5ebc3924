"""Whose change it is, while the real Claude Code works."""

import json
import os

import pytest

from support.coding.model import Fault, Shell, Tool, Write
from support.project import is_running, until
from support.trees import tree


def summaries(stage):
    return [(action["label"], action["summary"]) for action in stage.json("log")["actions"]]


def test_what_a_person_saves_between_calls_is_kept_and_a_formatting_hook_is_part_of_its_call(stage):
    def person_saves(name, then):
        def reply(request):
            until(lambda: stage.stored.recorder.head().action is None)  # The stream may lag behind the request.
            (stage / name).write_text("mine\n")
            return then

        return reply

    stage.model(
        "claude",
        person_saves("before", Write("a.txt", "a\n")),
        person_saves("between", Tool("Read", {"file_path": str(stage / "a.txt")})),
        Shell("sh -c 'sleep 600 > /dev/null 2>&1 & until grep -q \"(sleep) S\" /proc/$!/stat; do :; done'"),
        person_saves("beside-a-sleeper", Shell("touch b")),
        person_saves("after", "done"),
    )
    formatter = {"type": "command", "command": "sleep 0.5; echo formatted >> a.txt"}
    hooks = {"hooks": {"PostToolUse": [{"matcher": "Write", "hooks": [formatter]}]}}
    stage.run_agent("claude", after=["--settings", json.dumps(hooks)])

    assert (stage / "a.txt").read_text() == "a\nformatted\n" and "left running by: Run sh" in stage.labels()[-1]
    assert [summary for _, summary in summaries(stage)] == [
        "1 file: 1 added (a.txt)",
        None,
        None,
        "1 file: 1 added (b)",
    ]
    stage.takeback("rollback", "--yes")
    assert sorted(os.listdir(stage)) == ["after", "before", "beside-a-sleeper", "between"]


def test_what_a_call_left_in_the_background_writes_is_its_own_and_it_is_ended_before_a_revert(stage):
    os.mkfifo(go := stage.beside("go"))
    pid = stage.beside("pid")
    writer = f"cat {go}; echo late > late; cat {go}; echo $$ > {pid}; while :; do echo x >> log; sleep 0.02; done"

    def meanwhile(request):
        go.write_text("")
        stage.wait_for("late")
        return Write("b", "b")

    model = stage.model("claude")
    model.says(Shell(f"setsid sh -c '{writer}' > /dev/null 2>&1 &"), meanwhile, model.silence)
    stage.start_agent("claude")
    stage.turn(model, 3)
    go.write_text("")
    stage.wait_for("log")
    stage.takeback("rollback", "--yes")

    assert not is_running(int(pid.read_text())) and not os.listdir(stage)
    changed = [(label.split()[0], summary) for label, summary in summaries(stage) if summary]
    assert changed == [
        ("In", "1 file: 1 added (late)"),
        ("Write", "1 file: 1 added (b)"),
        ("In", "1 file: 1 added (log)"),
    ]
    status = stage.status()
    assert status["agent"]["status"] == "stopped" and "resume" in status["can"]

    model.says("done")
    stage.takeback("resume")
    assert "A person has undone the changes of" in stage.turn(model, 4).text


def test_with_its_hooks_off_the_run_says_so_and_rollback_is_whole(stage):
    stage.sh("echo old > old; mkdir folder; echo inner > folder/inner")
    before = tree(stage.path)
    stage.model("claude", Shell("rm -r folder; exit 3"), Write("new", "new\n"), Shell("echo more >> old"), "done")
    stage.wrap("claude", """real "$@" --settings '{"disableAllHooks": true}'""")

    assert "stream and the journal disagree" in stage.run_agent("claude").stderr
    assert stage.labels()[:3] == ["Run rm -r folder; exit 3", "Write new", "Run echo more >> old"]
    stage.takeback("rollback", "--yes")
    assert tree(stage.path) == before


def test_a_change_that_raises_no_event_is_found_by_the_scan_at_the_end(stage):
    stage.sh("echo old > file; ln file ../outside")
    stage.model("claude", Shell("true"), Shell("echo new > ../outside; sleep 0.02"), "done")
    stage.run_agent("claude")
    assert (stage / "file").read_text() == "new\n"
    stage.takeback("rollback", "--yes")
    assert (stage / "file").read_text() == "old\n"


def test_a_takeover_lets_the_call_in_flight_end_and_no_other_start(stage):
    os.mkfifo(go := stage.beside("go"))
    model = stage.model("claude", [Shell(f"echo > started; cat {go}; touch ended"), Shell("touch next")], "done")
    stage.start_agent("claude")
    stage.wait_for("started")
    takeover = stage.spawn("takeover")
    until(lambda: stage.stored.recorder.head().stopping)
    go.write_text("")
    assert takeover.wait() == 0

    status = stage.status()
    assert (status["agent"]["status"], sorted(os.listdir(stage))) == ("held", ["ended", "started"])
    assert [action["outcome"] for action in status["actions"]] == ["ok"]
    stage.sh("echo mine > mine")
    stage.takeback("hand-back", "--reason", "I added my own file.")
    told = stage.turn(model, 2).text
    assert "I added my own file." in told and "1 added (mine)" in told


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_file_outside_the_workspace_is_protected_before_it_is_written(stage, agent):
    other = stage.beside("other")
    other.mkdir()
    stage.model(agent, Write(str(other / "new"), "x\n"), Fault("login"))
    home = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}[agent]
    stage.env["ELSEWHERE"] = stage.env.pop(home)
    profile = stage.policy(f'[agents.{agent}.env]\n{home} = "${{ELSEWHERE}}"')
    stage.run_agent(agent, *profile, after=("--add-dir", str(other)), expect=1)
    assert (other / "new").exists() and f"{home}={stage.env['ELSEWHERE']} " in stage.status()["agent"]["openCommand"]
    stage.takeback("rollback", "--yes")
    assert not list(other.iterdir())
