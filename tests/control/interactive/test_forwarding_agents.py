"""What the real agents pass on to the MCP server and the hooks that `takeback init` has set up."""

import base64
import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.coding_agents.model import Shell, Tool
from support.harness.project import TAKEBACK
from support.harness.real_conversation import say, set_up

pytestmark = pytest.mark.long

NEEDED = {
    "TAKEBACK_ENCRYPTION_KEY": base64.b64encode(b"k" * 32).decode(),
    "TAKEBACK_STORE_KEY": "a-dummy-key-for-the-shared-store-0123",
    "TEMPORAL_CODEC_AUTH": "Bearer eyJa.b.c",
    "AWS_SECRET_ACCESS_KEY": "dummy/secret+key",
}
SHOW = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"


def environment_of(agent_project, word):
    """Of this project's process that has such an argument."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if word in words and (str(agent_project.path) in words or process.cwd() == str(agent_project.path)):
                return process.environ()
    return None


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_the_server_and_the_hooks_get_the_keys(lone_agent_project, agent):
    agent_project = lone_agent_project
    model = set_up(agent_project, agent)
    agent_project.env |= NEEDED
    if agent == "gemini":
        agent_project.env["GITHUB_SHA"] = "0"  # Then it withholds nearly everything, and from hooks too.
    found = {}

    def look(request):
        found["server"] = environment_of(agent_project, "takeback.control.cli")
        found["hooks"] = environment_of(agent_project, "takeback.control.interactive.listener")
        return "done" if all(found.values()) or len(model.turns) > 100 else Shell("sleep 0.3")

    model.says(Shell("touch a"), look)
    say(agent_project, agent, "Go.", resume=False)
    for variables in found.values():
        assert {name: variables.get(name) for name in NEEDED} == NEEDED
    assert "TEMPORAL_ADDRESS" not in found["hooks"]
    assert "Run touch a" in agent_project.labels()


@pytest.mark.parametrize("supervised", [False, True])
def test_geminis_server_works_with_an_encryption_key(lone_agent_project, supervised):
    agent_project = lone_agent_project
    agent_project.env |= {**NEEDED, "OTHER_TOKEN": "withheld"}
    if supervised:  # With a server that was added by hand, and so has no list of variables.
        model = agent_project.model("gemini")
        path = Path(agent_project.env["GEMINI_CLI_HOME"], ".gemini/settings.json")
        servers = {"takeback": {"command": TAKEBACK, "args": ["mcp"], "trust": True}}
        path.write_text(path.read_text().replace("{", f'{{"mcpServers": {json.dumps(servers)},', 1))
    else:
        model = set_up(agent_project, "gemini")
    shown = agent_project.beside("environment.json")
    model.says(
        Tool("mcp_takeback_run_command", {"command": [sys.executable, "-c", SHOW, str(shown)]}),
        Tool("mcp_takeback_status", {}),
        "done",
    )
    if supervised:
        agent_project.run_agent("gemini", after=["--yolo", "--skip-trust"])
    else:
        say(agent_project, "gemini", "Go.", resume=False)
    assert "anythingInEffect" in model.turns[-1].text
    variables = json.loads(shown.read_text())
    assert {name: variables.get(name) for name in NEEDED} == NEEDED
    assert not variables.keys() & {"OTHER_TOKEN", "AWS_PROFILE", "TEMPORAL_API_KEY"}
