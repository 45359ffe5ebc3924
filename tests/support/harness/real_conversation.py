"""Conversations with the real agents, which no `takeback run` has started."""

import json
import re
import subprocess
from pathlib import Path

from support.coding_agents.model import Shell, Write
from support.harness.project import TIMEOUT
from takeback.store.home import Home
from takeback.store.runs.stored_run import runs_around

_CODEX = ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", "workspace-write"]
_COMMANDS = {
    "claude": (["claude", "--allowedTools", "Bash,Write,mcp__takeback", "-p"], ["--continue"]),
    "codex": (_CODEX, ["resume", "--last"]),
    "gemini": (["gemini", "--approval-mode", "yolo"], ["--resume", "latest"]),
    "opencode": (["opencode", "run"], ["--continue"]),
}


def set_up(agent_project, agent, trust=True):
    agent_project.sh("git init -q")
    model = agent_project.model(agent)
    agent_project.env["PWD"] = str(agent_project.path)
    agent_project.takeback("init", "--agent", agent)
    if agent == "codex" and trust:
        with Path(agent_project.env["CODEX_HOME"], "config.toml").open("a") as file:
            file.write(f'\n[projects.{json.dumps(str(agent_project.path))}]\ntrust_level = "trusted"\n')
    if agent == "gemini" and trust:
        trusted = Path(agent_project.env["GEMINI_CLI_HOME"], ".gemini", "trustedFolders.json")
        trusted.write_text(json.dumps({str(agent_project.path): "TRUST_FOLDER"}))
    return model


def say(agent_project, agent, prompt, resume=True):
    command, resuming = _COMMANDS[agent]
    words = [*command, *(resuming if resume else ()), *["-p"] * (agent == "gemini"), prompt]
    options = {"cwd": agent_project.path, "env": agent_project.env, "stdin": subprocess.DEVNULL, "timeout": TIMEOUT}
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def runs_of(agent_project):
    return list({run.key: run for run in runs_around(Home(agent_project.home), str(agent_project.path))}.values())


def converse(agent_project, agent):
    model = set_up(agent_project, agent)
    model.says(Write("a.txt", "a\n"), Shell("echo b > b.txt; exit 3"), "done")
    say(agent_project, agent, "Make two files.", resume=False)
    agent_project.sh("touch mine.txt")
    agent_project.takeback("undo")
    assert agent_project.labels() == ["Write a.txt", "Run echo b > b.txt; exit 3"]
    assert agent_project.sh("git status --porcelain") == "?? a.txt\n?? mine.txt"

    def once_it_has_the_tools(request):
        """Agents do not wait for their servers. Codex names only the server, until the model searches it."""
        listed = re.search("mcp__takeback: " if agent == "codex" else "takeback_+rollback", request.text)
        return "done" if listed or len(model.turns) > 100 else Shell("sleep 0.3")

    model.says(Shell("touch c.txt"), once_it_has_the_tools)
    say(agent_project, agent, "Go on.")
    assert model.turns[-1].text.count("have been undone") == 1
    assert len(model.turns) <= 100, "the MCP server's tools were never listed"
    agent_project.takeback("rollback", "--yes")
    assert agent_project.sh("git status --porcelain") == "?? a.txt\n?? mine.txt"
    assert len(runs_of(agent_project)) == 1
    return model
