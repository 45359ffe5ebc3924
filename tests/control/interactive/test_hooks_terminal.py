"""The real agents with the hooks of `takeback init`: at a terminal, in a takeover, and while Temporal is away."""

import json
import re
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.coding_agents.model import Shell, Tool, Write
from support.harness.played_conversation import PlayedConversation, is_later
from support.harness.project import until
from support.harness.real_conversation import converse, runs_of, say, set_up
from support.system.terminal import Terminal

pytestmark = pytest.mark.long


class Screen(Terminal):
    def sees(self, words):
        """These programs move the cursor where others print a space."""
        plain = lambda: re.sub(r"\x1b\[[\d;?>]*[a-zA-Z]|\s", "", self.read())  # noqa: E731
        try:
            until(lambda: words.replace(" ", "") in plain(), timeout=40)
        except AssertionError:
            raise AssertionError(f"{words!r} is not in {plain()[-1500:]!r}") from None
        self.screen = ""

    def press(self, keys):
        """Keys that come at once are taken for a paste, or ignored by a dialog that has just opened."""
        later = is_later(0.7)
        until(lambda: self.read() is not None and later())
        self.type(keys)

    def say(self, text):
        self.press(text)
        self.press("\r")


@contextmanager
def at_a_terminal(agent_project, *command):
    screen = Screen(agent_project, *command)
    try:
        yield screen
    finally:
        screen.process.terminate()
        screen.close()


def changed(agent_project):
    return [line[3:] for line in agent_project.sh("git status --porcelain").splitlines()]


def ended(agent_project):
    return [e["outcome"] for b in agent_project.stored.log.read(0) for e in b["entries"] if e["type"] == "ended"]


@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_a_conversation_is_one_run_and_hears_what_was_undone(agent_project, agent):
    converse(agent_project, agent)


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_a_takeover_holds_tools_back(agent_project, agent):
    model = set_up(agent_project, agent)
    agent_project.takeback("checkpoint")
    agent_project.takeback("takeover")
    model.says(Shell("touch a.txt"), "done")
    say(agent_project, agent, "Go.", resume=False)
    assert "takeback hand-back" in model.turns[-1].text and changed(agent_project) == []


@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_hooks_join_a_supervised_run(agent_project, agent):
    model = set_up(agent_project, agent)
    model.says(Shell("touch a.txt"), "done")
    agent_project.run_agent(agent, after=["--dangerously-bypass-hook-trust"] * (agent == "codex"))
    assert agent_project.labels() == ["Run touch a.txt"] and len(runs_of(agent_project)) == 1


def test_claude_codes_hooks_join_a_commands_run_and_an_agents(agent_project):
    model = set_up(agent_project, "claude")
    model.says(Write("a.txt", "a\n"), Shell("touch b.txt"), "done")
    agent_project.takeback("run", "--", "claude", "-p", "Go.", "--allowedTools", "Bash,Write")
    assert [a["label"] for a in agent_project.json("log")["actions"] if a["summary"]][:2] == [
        "Write a.txt",
        "Run touch b.txt",
    ]
    model.says(Shell("touch c.txt"), "done")
    agent_project.run_agent("claude")
    assert agent_project.labels() == ["Run touch c.txt"]
    assert not any(run.attached for run in runs_of(agent_project))


def test_an_agent_rolls_its_own_turn_back(agent_project):
    model = set_up(agent_project, "claude")
    model.says(Shell("touch a.txt"), Tool("mcp__takeback__rollback", {}), Shell("touch b.txt"), "done")
    say(agent_project, "claude", "Go.", resume=False)
    assert changed(agent_project) == ["b.txt"] and len(runs_of(agent_project)) == 1
    agent_project.takeback("undo")
    assert changed(agent_project) == []


def test_the_users_own_formatter_and_a_subagents_calls_are_the_agents(agent_project):
    model = set_up(agent_project, "claude")
    formatter = {"type": "command", "command": "sleep 0.5; echo formatted > a.txt"}
    settings = Path(agent_project.env["CLAUDE_CONFIG_DIR"], "settings.json")
    settings.write_text(json.dumps({"hooks": {"PostToolUse": [{"matcher": "Write", "hooks": [formatter]}]}}))
    helper = Tool("Agent", {"description": "Help", "prompt": "Help.", "run_in_background": False})
    model.says(Write("a.txt", "a\n"), helper, Shell("touch b.txt"), "done")
    say(agent_project, "claude", "Go.", resume=False)
    assert changed(agent_project) == ["a.txt", "b.txt"] and (agent_project / "a.txt").read_text() == "formatted\n"
    agent_project.takeback("rollback", "--yes")
    assert changed(agent_project) == []


def test_claude_code_at_a_terminal(agent_project):
    model = set_up(agent_project, "claude")
    agent_project.env["CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"] = "1"
    state = Path(agent_project.env["CLAUDE_CONFIG_DIR"], ".claude.json")
    state.write_text(json.dumps({**json.loads(state.read_text()), "hasCompletedOnboarding": True, "theme": "dark"}))
    model.says(Write("a.txt", "a\n"), Shell("touch denied.txt"), Shell("echo > b.txt; sleep 100"), "All done")
    with at_a_terminal(agent_project, "claude", "--permission-mode", "default") as screen:
        screen.sees("trust this folder")
        screen.press("\x1b[B")
        screen.press("\r")
        screen.sees("manual mode on")
        screen.say("Make files.")
        screen.sees("Do you want to create")
        agent_project.sh("touch mine-1")
        screen.press("\r")
        screen.sees("Do you want to proceed")
        agent_project.sh("touch mine-2")
        screen.press("\x1b")
        until(lambda: screen.read() is not None and ended(agent_project) == ["ok", "failed"])
        agent_project.sh("touch mine-3")

        screen.say("Try again.")
        screen.sees("Do you want to proceed")
        screen.press("\r")
        until(lambda: screen.read() is not None and (agent_project / "b.txt").exists())
        screen.press("\x1b")
        until(lambda: screen.read() is not None and len(ended(agent_project)) == 3)
        agent_project.sh("touch mine-4")
        agent_project.takeback("rollback", "--yes")
        assert changed(agent_project) == ["a.txt", "mine-1", "mine-2", "mine-3", "mine-4"]

        screen.say("What now?")
        screen.sees("All done")
    assert "have been undone" in model.turns[-1].text and "mcp__takeback__rollback" in model.turns[-1].text
    agent_project.takeback("rollback", "--to", "start", "--yes")
    assert changed(agent_project) == ["mine-1", "mine-2", "mine-3", "mine-4"]


def test_codex_at_a_terminal(agent_project):
    model = set_up(agent_project, "codex", trust=False)
    with Path(agent_project.env["CODEX_HOME"], "config.toml").open("a") as file:
        file.write('\n[tui]\nshow_tooltips = false\n\n[notice.model_migrations]\n"gpt-5.5" = "gpt-6-sol"\n')
    is_turn = model.dialect.is_turn
    model.dialect.is_turn = lambda request: (
        is_turn(request) and not request.body.get("text", {}).get("format")
    )  # A title.
    model.says(Write("a.txt", "a\n"), Shell("touch b.txt"), "First done", Shell("touch c.txt"), "All done")
    with at_a_terminal(agent_project, "codex", "--no-daemon") as screen:
        screen.sees("Trust and continue")
        screen.press("\r")
        screen.sees("Trust all and continue")
        screen.press("2")
        screen.press("\r")
        screen.sees("GPT-5.5")
        screen.say("Make files.")
        screen.sees("First done")
        agent_project.sh("touch mine")
        agent_project.takeback("undo")
        screen.say("Go on.")
        screen.sees("All done")
        agent_project.takeback("rollback", "--yes")

        model.says(Shell("echo > d.txt; sleep 100"))
        screen.say("Once more.")
        until(lambda: screen.read() is not None and (agent_project / "d.txt").exists())
        screen.press("\x1b")
        until(lambda: screen.read() is not None and ended(agent_project)[-1] == "unknown")
        screen.say("/mcp verbose")
        screen.sees("rollback")
        agent_project.sh("touch mine-too")
        agent_project.takeback("rollback", "--yes")
    assert changed(agent_project) == ["a.txt", "mine", "mine-too"]
    assert "have been undone" in model.turns[-1].text
    # No setting stops it from asking for its announcements, which the model's listener has refused.
    model.strays[:] = [stray for stray in model.strays if stray != "raw.githubusercontent.com:443"]


def test_hooks_go_on_while_temporal_is_away(lone_project):
    project = lone_project
    project.env["CLAUDE_CONFIG_DIR"] = str(project.beside("claude"))
    project.takeback("init", "--agent", "claude")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        project.env["TEMPORAL_ADDRESS"] = f"127.0.0.1:{refusing.getsockname()[1]}"
        chat = PlayedConversation(project)
        assert "until Temporal is back" in chat.turn("touch a")["systemMessage"]
        chat.leave()
        del project.env["TEMPORAL_ADDRESS"]
        project.takeback("down")
    project.takeback("undo")
    project.takeback("down")
    chat = PlayedConversation(project, session=chat.session)
    assert "have been undone" in chat.turn("touch b")["additionalContext"]
    chat.leave()
    project.takeback("rollback", "--yes")
    assert not (project / "a").exists() and not (project / "b").exists()
