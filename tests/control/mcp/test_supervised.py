"""An agent under `takeback run` asks for a revert itself, and is spared."""

import json
import os
import sys

import pytest

from support.coding_agents.model import Shell, Tool, Write
from support.harness.project import TAKEBACK
from support.in_process.pure_run import PureRun
from support.paths import TESTS
from takeback.contract import names
from takeback.contract.model.orders import Hold
from takeback.contract.model.reports import Began, Exited, Held

# The official client passes on next to none of its environment, as Codex does.
PROGRAM = f"""
import asyncio, os, subprocess, sys
from pathlib import Path
from mcp import Client, StdioServerParameters
from support.harness.mcp_client import Agent
from support.harness.project import until

BUSY = "n=0; until [ -e ../enough ]; do n=$((n+1)); : > busy/$n; sleep 0.01; done"

async def main():
    async with Client(StdioServerParameters(command={TAKEBACK!r}, args=["mcp"])) as client:
        agent = Agent(client)
        os.mkdir("busy")
        Path("kept").write_text("1")
        assert (await agent.call("checkpoint", label="safe"))["runId"] == os.environ["TAKEBACK_RUN"]
        Path("kept").write_text("2")
        written = await agent.call("write_file", path="mistake", content="x")
        Path("precious").unlink()
        assert "stopsAgent" not in await agent.call("rollback", dry_run=True)
        assert (await agent.call("undo"))["complete"] and Path("precious").exists() and Path("mistake").exists()
        assert (await agent.call("redo"))["complete"] and not Path("precious").exists()
        beside = subprocess.Popen(["sh", "-c", BUSY])
        until(lambda: os.listdir("busy"))
        assert written["actionId"] in (await agent.call("rollback"))["reverted"]
        assert Path("kept").read_text() == "1" and Path("precious").exists() and not Path("mistake").exists()
        made = len(os.listdir("busy"))
        until(lambda: len(os.listdir("busy")) > made)
        Path("../enough").touch()
        beside.wait()
        Path("afterwards").touch()

asyncio.run(main())
"""


@pytest.mark.long
def test_a_command_reverts_its_own_work_while_another_of_its_processes_writes(project):
    project.sh("echo gold > precious")
    project.takeback("checkpoint")
    attached = project.status()["runId"]
    project.takeback("run", "--", sys.executable, "-c", PROGRAM, env={"PYTHONPATH": str(TESTS)})
    status = project.status()
    assert (status["state"], status["agent"]["status"], status["agent"]["launch"]) == ("acted", "finished", 1)
    since = {file["path"] for file in project.json("diff", "--stat")["files"]}
    assert since == {"afterwards", "busy", "kept", *(f"busy/{name}" for name in os.listdir(project / "busy"))}
    assert project.json("diff", "--run", attached)["files"] == []
    project.takeback("rollback", "--to", "start", "--yes")
    assert os.listdir(project) == ["precious"]


def test_claude_code_calls_the_rollback_tool_and_goes_on(agent_project):
    agent_project.sh("echo gold > precious")
    model = agent_project.model(
        "claude",
        Shell("rm precious; touch mistake"),
        Tool("mcp__takeback__rollback", {"to": "start"}),
        Write("better", "yes\n"),
        "done",
    )
    servers = json.dumps({"mcpServers": {"takeback": {"command": TAKEBACK, "args": ["mcp"]}}})
    agent_project.run_agent("claude", after=("--mcp-config", servers, "--allowedTools", "Bash,Write,mcp__takeback"))
    assert r"\"complete\":true" in model.turns[2].text
    assert sorted(os.listdir(agent_project)) == ["better", "precious"]
    assert [file["path"] for file in agent_project.json("diff")["files"]] == ["better"]
    status = agent_project.status()
    assert (status["state"], status["agent"]["status"], status["agent"]["launch"]) == ("acted", "finished", 1)


def test_the_run_itself_keeps_force_and_the_other_commands_for_a_person():
    run = PureRun().launched()
    run.act()
    assert run.ask("undo", byAgent=True, force=True) == "person_only"
    needs = {"handle": {"id": "failure"}, "message": {"text": "go"}}
    for command in {*names.COMMANDS} - {"checkpoint", "undo", "rollback", "redo"}:
        assert run.ask(command, byAgent=True, **needs.get(command, {})) == "person_only"
    assert [run.ask("undo"), run.ask("redo", byAgent=True), run.ask("takeover")] == ["ok", "person_only", "ok"]
    assert {run.ask(command, byAgent=True) for command in ("checkpoint", "undo", "rollback", "redo")} == {"taken_over"}


@pytest.mark.parametrize("ending", [None, "finished", "failed"])
def test_a_retry_outlasts_the_agents_own_revert(ending):
    run = PureRun(retry_safe=True).launched()
    run.exit(retry="safe")
    run.ask("retry")
    run.act()
    run.send("rollback", {"byAgent": True})
    assert run.order == Hold(purpose="revert", spares=True)
    run.report(Began(id="a2", label="It goes on", kind="files"))
    run.answer(Held())
    if ending:
        run.report(Exited(launch=run.state.launch, how=ending))
    run.settle()
    assert run.statuses() == {"a1": "reverted", "a2": "done"}
    assert run.state.state == {None: "retrying", "finished": "acted", "failed": "escalated"}[ending]
    retried = next(event for event in run.state.events if event.type == "execution.retried")
    assert sum(event.correlation_id == retried.id for event in run.state.events) == bool(ending)
