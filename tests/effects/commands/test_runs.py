"""Commands in real runs, with a real `git push` to a bare repository."""

import os
import sys

import pytest

from support.coding_agents import recorded
from support.coding_agents.model import Shell
from takeback.supervision.agents.events import CallBegan

PUSHED = "It is irreversible: `git push` sends commits to another repository."


def with_remote(project):
    project.sh("git init -q --bare ../remote; git init -qb main; git commit -q --allow-empty -m first")


def test_a_push_that_is_the_runs_own_command_is_named_by_its_rollback(project):
    with_remote(project)
    project.takeback("run", "--", "git", "push", "../remote", "main")
    assert f"git push ../remote main: {PUSHED}" in project.takeback("rollback", "--yes", expect=3).stdout
    assert project.sh("git -C ../remote branch").endswith("main")


def test_a_push_by_claude_code_is_journaled_before_it_runs(agent_project):
    with_remote(agent_project)
    hook = agent_project.beside("remote") / "hooks" / "pre-receive"
    hook.write_text(f'#!/bin/sh\ncp "$TAKEBACK_HOME/store/runs/$TAKEBACK_LAUNCH/log" {agent_project.beside("seen")}\n')
    hook.chmod(0o755)
    line = f"echo {'x' * 1200} > a && git add a && git commit -qm 'not npm publish' && git -C . push ../remote main"
    model = agent_project.model("claude", Shell("echo git push"), Shell(line), "done")
    agent_project.run_agent("claude")

    assert "sends commits" in agent_project.beside("seen").read_text()
    problems = agent_project.json("rollback", "--yes", expect=3)["problems"]
    assert [each["problem"] for each in problems] == [PUSHED] and os.listdir(agent_project) == [".git"]
    model.says("done")
    agent_project.takeback("message", "And now?")
    assert "could not be undone" in agent_project.turn(model, 4).text


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_each_adapter_passes_a_shell_calls_whole_line_along(agent):
    line = f"echo {'x' * 2000}\ngit push"
    for tool, expected in [({"gemini": "run_shell_command", "opencode": "bash"}.get(agent, "Bash"), line), ("mcp", "")]:
        payload = {"session_id": "s", "tool_use_id": "1", "tool_name": tool, "tool_input": {"command": line}}
        event = {"gemini": "BeforeTool", "codex": "PreToolUse"}.get(agent, "before")
        if agent == "opencode":
            event, payload = "before", {"tool": tool, "sessionID": "s", "callID": "1", "args": {"command": line}}
        news = recorded.adapter(agent).hook(event, payload)
        assert [each.call.shell_line for each in news if isinstance(each, CallBegan)] == [expected]


def test_the_worker_runs_an_undo_in_the_runs_environment_and_an_audited_command_is_no_obstacle(project):
    program = """
from takeback.effects import commands
commands.run(["sh", "-c", 'touch "../$NAME" inside'], undo=["sh", "-c", 'rm "../$NAME" inside'])
commands.run(["false"])
"""
    project.takeback("run", "--", sys.executable, "-c", program, env={"NAME": "outside"})
    assert project.beside("outside").exists()
    assert project.json("log")["actions"][-1]["summary"].startswith(f"Exit status 1, in {project.path}")
    project.sh("echo mine >> inside")
    assert "Run sh -c 'rm " in project.takeback("rollback", "--dry-run", expect=3).stdout
    done = project.takeback("rollback", "--yes", expect=3).stdout
    assert "Its undo command succeeded" in done and "Reverted a3" not in done and "stays: a3 Run false" in done
    assert not project.beside("outside").exists() and (project / "inside").read_text() == "mine\n"
    project.sh("rm inside")
    project.takeback("rollback", "--yes")
    redone = project.takeback("redo").stdout
    assert "inside: not redone" in redone and "added" not in redone and not os.listdir(project)
