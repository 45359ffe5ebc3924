"""The real opencode under takeback, against a scripted model."""

import json
import time
from datetime import datetime

import pytest

from support.coding_agents.model import Fault, Shell, Tool, Write

pytestmark = pytest.mark.long

PLUGIN = """import { appendFileSync } from "node:fs"
export const Mine = async () => ({ "tool.execute.before": async ({ tool }) => appendFileSync(%s, tool + " ") })
"""


def test_calls_are_undone_one_by_one_and_the_users_settings_hold(agent_project):
    subagent = Tool("task", {"subagent_type": "general", "description": "Help", "prompt": "Write c."})
    model = agent_project.model(
        "opencode",
        *(Write("a.txt", "a\n"), Shell("echo 429 rate limit | tee b.txt")),
        *(subagent, Tool("edit", {"filePath": "absent", "oldString": "a", "newString": "b"})),
        *(Write("c.txt", "c\n"), "Wrote c.", Fault("context"), "Error: 429 rate limit."),
    )
    agent_project.beside("mine.js").write_text(PLUGIN % json.dumps(str(agent_project.beside("fired"))))
    agent_project.env["OPENCODE_CONFIG_CONTENT"] = (
        f'{{"plugin": ["{agent_project.beside("mine.js").as_uri()}"], // Mine.\n "model": "scripted/second"}}'
    )
    settings = agent_project.beside("opencode-settings/config/opencode/opencode.json")
    theirs = settings.read_text()

    done = agent_project.run_agent("opencode", prompt='/etc --help is "no flag"')

    assert model.turns[0].body["messages"][-1]["content"] == '/etc --help is "no flag"'
    assert model.turns[0].body["model"] == "second"
    assert "opencode may do" in done.stderr and "Error: 429 rate limit.\n" in done.stdout
    # It compacted, answered and exited with 1, and was not started again for that.
    assert len(model.turns) == 8 and not agent_project.progress("limit")
    assert agent_project.beside("fired").read_text() == "write bash task edit write "
    assert settings.read_text() == theirs
    actions = {action["label"]: action["id"] for action in agent_project.status()["actions"]}
    assert {"Write a.txt", "Run echo 429 rate limit | tee b.txt", "Write c.txt"} <= set(actions)
    agent_project.takeback("undo", "--action", actions["Write a.txt"])
    assert sorted(path.name for path in agent_project.path.iterdir()) == ["b.txt", "c.txt"]


def test_one_conversation_lasts_through_429s_a_takeover_and_a_permission(agent_project):
    model = agent_project.model("opencode")
    outside = Tool("read", {"filePath": str(agent_project.beside("policy.toml"))})
    model.says(*[Fault("rate")] * 6, Write("a.txt", "a\n"), model.silence, outside, Fault("rate", 7200))
    agent_project.start_agent("opencode", *agent_project.policy('[supervision]\nlimit_poll_base = "1s"'))

    agent_project.turn(model, 1)
    conversation = agent_project.status_when(lambda status: status["agent"]["conversationId"])["agent"][
        "conversationId"
    ]
    assert "Do the task." in agent_project.turn(model, 7).text
    agent_project.turn(model, 8)
    assert f"opencode --session {conversation}" in agent_project.takeback("takeover").stdout
    agent_project.takeback("hand-back")

    wait = agent_project.status_when(lambda status: status["wait"])["wait"]
    assert "needs permission" in wait["message"] and "external_directory" in wait["message"]
    before = time.time()
    agent_project.takeback("message", "Do without it.")

    assert "a.txt" in agent_project.turn_with(model, "Do without it.").text
    # It would sit out the two hours without a word.
    status = agent_project.status_when(lambda status: status["wait"] and status["wait"]["until"])
    plain, long = [limit["resetAt"] for limit in agent_project.progress("limit")]
    assert plain is None and before <= datetime.fromisoformat(long).timestamp() - 7200 <= time.time()
    assert status["agent"]["conversationId"] == conversation
    assert sum("Do without it." in turn.text for turn in model.turns) == 1
