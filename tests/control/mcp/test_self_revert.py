"""Agents that revert their own work: Codex, which filters the server's environment, and a worker that dies."""

import json
import os
import sys
from pathlib import Path

import pytest

from support.coding_agents.model import Shell, Tool, Write
from support.harness.project import TAKEBACK, kill, until
from support.paths import TESTS
from support.servers.postgres import running_postgres

pytestmark = pytest.mark.long

FILES = 4000
PROGRAM = f"""
import asyncio, shutil
from pathlib import Path
from mcp import Client, StdioServerParameters
from support.harness.mcp_client import Agent

async def main():
    async with Client(StdioServerParameters(command={TAKEBACK!r}, args=["mcp"])) as client:
        shutil.rmtree("data")
        Path("../asking").write_text("now\\n")
        assert (await Agent(client).call("rollback"))["complete"]
        Path("afterwards").touch()

asyncio.run(main())
"""


def test_the_server_brings_back_a_worker_that_died_while_the_agent_stood_still(lone_project):
    project = lone_project
    project.sh(f"mkdir data; cd data; for n in $(seq {FILES}); do echo $n > $n; done")
    worker = project.json("up")["pids"]["worker"]
    project.env["PYTHONPATH"] = str(TESTS)
    project.takeback("run", "--detach", "--", sys.executable, "-c", PROGRAM)
    project.wait_for("../asking")
    until(lambda: (project / "data").exists(), pause=0.001)
    kill(worker)
    until(lambda: (project / "afterwards").exists())
    project.status_when(lambda status: status["agent"]["status"] == "finished")
    assert len(os.listdir(project / "data")) == FILES
    assert [file["path"] for file in project.json("diff")["files"]] == ["afterwards"]


def test_codex_calls_the_rollback_tool_and_goes_on(agent_project):
    agent_project.sh("git init -q; echo gold > precious")
    rollback = Tool("mcp__takeback.rollback", {"to": "start"})
    model = agent_project.model("codex", Shell("rm precious"), rollback, Write("better", "yes\n"), "done")
    with (Path(agent_project.env["CODEX_HOME"]) / "config.toml").open("a") as config:
        config.write(f'[mcp_servers.takeback]\ncommand = {json.dumps(TAKEBACK)}\nargs = ["mcp"]\nrequired = true\n')
        config.write('startup_timeout_sec = 90\ndefault_tools_approval_mode = "approve"\n')
    agent_project.run_agent("codex")
    assert r"\"complete\":true" in model.turns[2].text, model.turns[2].body["input"][-1]
    assert [file["path"] for file in agent_project.json("diff")["files"]] == ["better"]
    assert (agent_project / "precious").exists()


MIGRATING = f"""
import asyncio, os, subprocess
from mcp import Client, StdioServerParameters
from support.harness.mcp_client import Agent

def psql(sql):
    return subprocess.check_output([*os.environ["PSQL"].split(), "-c", sql], text=True).strip()

async def main():
    async with Client(StdioServerParameters(command={TAKEBACK!r}, args=["mcp"])) as client:
        agent, url = Agent(client), "${{DATABASE_URL}}"
        assert (await agent.call("run_sql", url=url, sql="insert into t values (%s)", parameters=[2]))["reversible"]
        assert "sesame" not in str(await agent.call("track", targets=[url]))
        assert (await agent.call("run_sql", url=url, sql="insert into t values (3)"))["actionId"]
        psql("alter table t add note text; insert into t values (4)")
        assert (await agent.call("undo"))["complete"] and psql("select sum(n) from t") == "6"
        assert (await agent.call("rollback"))["complete"] and psql("select * from t") == "1"
        assert (await agent.call("diff"))["effects"] == []
        psql("insert into t values (5)")

asyncio.run(main())
"""


def test_a_command_reverts_its_own_work_in_a_tracked_postgresql(project):
    with running_postgres() as server:
        project.sh(f"{server.psql} -c 'create table t (n int primary key); insert into t values (1)'")
        url = f"postgresql://test:open-sesame@/postgres?host={server.workspace.parent}/sockets&port=5432"
        env = {"PYTHONPATH": str(TESTS), "DATABASE_URL": url, "PSQL": server.psql}
        project.takeback("run", "--", sys.executable, "-c", MIGRATING, env=env)
        assert len(project.json("diff")["effects"]) == 1
        project.takeback("rollback", "--yes")
        assert project.sh(f"{server.psql} -c 'select * from t'") == "1"
