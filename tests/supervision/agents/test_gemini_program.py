"""The real Gemini CLI under takeback, against a scripted model."""

import json
import time
from datetime import datetime

import pytest

from support.coding_agents.gemini import SETTINGS
from support.coding_agents.model import Fault, Shell, Write

pytestmark = pytest.mark.long

FORBID = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "touch forbidden"\ndecision = "deny"\npriority = 1'


def test_calls_are_undone_one_by_one_and_the_users_settings_hold(agent_project):
    together = [Shell("echo $(echo c) > c.txt"), Shell("echo d > d.txt")]
    calls = Write("a.txt", "a\n"), Shell("echo 429 rate limit | tee b.txt"), together, Shell("touch forbidden")
    model = agent_project.model("gemini", *calls, "Attempt 1 failed: 429 rate limit.")
    home = agent_project.beside("gemini-settings/.gemini")
    hooks = {
        "BeforeTool": [{"hooks": [{"type": "command", "command": f"echo fired >> {agent_project.beside('fired')}"}]}]
    }
    theirs = {
        home / "settings.json": SETTINGS.replace("{", f'{{"hooks": {json.dumps(hooks)},', 1),
        home / "GEMINI.md": "The user's memory.",
        home / "policies/mine.toml": FORBID,
        home / "extensions/mine/gemini-extension.json": '{"name": "mine", "version": "1.0.0"}',
        home / "extensions/mine/GEMINI.md": "The extension's memory.",
        home / ".env": f"GEMINI_API_KEY={agent_project.env.pop('GEMINI_API_KEY')}",
    }
    for path, text in theirs.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (home / "tmp").mkdir()
    del agent_project.env["GEMINI_CLI_NO_RELAUNCH"]

    done = agent_project.run_agent("gemini", prompt="/etc --help is no flag")

    for text in ("/etc --help is no flag", "The user's memory.", "The extension's memory."):
        assert text in model.turns[0].text
    assert "--skip-trust" in done.stderr and "Attempt 1 failed: 429 rate limit.\n" in done.stdout
    assert not agent_project.progress("limit")
    assert "denied: Run touch forbidden" in agent_project.takeback("status").stdout
    assert agent_project.beside("fired").read_text() == "fired\n" * 5
    assert {path: path.read_text() for path in theirs} == theirs
    status = agent_project.status()
    actions = status["actions"]
    assert [action["label"] for action in actions][:2] == ["Write a.txt", "Run echo 429 rate limit | tee b.txt"]
    agent_project.takeback("undo", "--action", actions[0]["id"])
    assert sorted(path.name for path in agent_project.path.iterdir()) == ["b.txt", "c.txt", "d.txt"]

    assert "GEMINI_CLI_HOME" not in status["agent"]["openCommand"]
    agent_project.sh(f"{status['agent']['openCommand']} --skip-trust --prompt Hello </dev/null")
    assert "/etc --help is no flag" in model.turns[-1].text and "Hello" in model.turns[-1].text


def test_one_conversation_lasts_through_429s_and_a_takeover(agent_project):
    model = agent_project.model("gemini")
    model.says(Fault("rate"), Write("a.txt", "a\n"), Fault("rate"), model.silence, "Opened.", Fault("rate", 7200))
    agent_project.start_agent("gemini", *agent_project.policy('[supervision]\nlimit_poll_base = "1s"'))

    # It cannot resume a conversation whose first request failed, so the second is a new one.
    assert "Do the task." in agent_project.turn(model, 2).text
    conversation = agent_project.status()["agent"]["conversationId"]
    assert "a.txt" in agent_project.turn(model, 4).text

    taken = agent_project.takeback("takeover").stdout
    opens = agent_project.status()["agent"]["openCommand"]
    assert opens in taken and opens.endswith(f"gemini --resume {conversation}")
    assert agent_project.sh(f"{opens} --skip-trust --prompt 'A word from the user.' </dev/null") == "Opened."
    before = time.time()
    agent_project.takeback("hand-back")

    last = agent_project.turn(model, 6).text
    assert "a.txt" in last and "A word from the user." in last
    status = agent_project.status_when(lambda status: status["wait"])
    *plain, long = [limit["resetAt"] for limit in agent_project.progress("limit")]
    assert plain == [None, None]
    assert before <= datetime.fromisoformat(long).timestamp() - 7200 <= time.time()
    assert (status["agent"]["conversationId"], len(model.turns)) == (conversation, 6)


def test_a_message_that_met_a_429_is_sent_again(agent_project):
    """Gemini CLI takes a prompt that failed out of the conversation."""
    model = agent_project.model("gemini", "Done.", Fault("rate"), "Done again.")
    agent_project.run_agent("gemini", *agent_project.policy('[supervision]\nlimit_poll_base = "1s"'))
    agent_project.takeback("message", "One more thing.")

    last = agent_project.turn(model, 3).text
    assert "Do the task." in last and "One more thing." in last
