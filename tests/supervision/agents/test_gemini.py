"""Gemini CLI's adapter, on recorded launches. Those with the program itself are in slow/test_gemini.py."""

import json
import subprocess
import time
from functools import partial

import pytest

from support.coding_agents import recorded
from takeback.contract.errors import TakebackError
from takeback.supervision.agents.events import CallBegan, Identified, Remarked, Said, Stalled, Unhooked

gemini, replay = partial(recorded.adapter, "gemini"), partial(recorded.Replay, "gemini")


def test_calls_without_ids_are_matched_up_even_if_they_overlap_or_are_denied():
    launch, slow = replay("calls"), "Run sleep 1; echo $(echo b) > b.txt"
    assert launch.calls == [
        *("Write a.txt", ("Write a.txt", True)),
        *(slow, "Run exit 3", ("Run exit 3", False), (slow, True)),
        *("Run touch forbidden", ("Run touch forbidden", False), "Edit a.txt", ("Edit a.txt", True)),
    ]
    assert launch.of(Remarked) == [Remarked("Gemini CLI's policy denied: Run touch forbidden", lasting=True)]
    assert "".join(said.text for said in launch.of(Said)) == "All done: 429 rate limit.\n"
    assert (launch.verdict, launch.of(Unhooked)) == (None, [])


def test_a_subagents_edit_does_not_end_the_call_around_it():
    launch, outer = replay("subagent"), "invoke_agent generalist"
    assert launch.calls == [outer, "Write s.txt", ("Write s.txt", True), (outer, True)]
    assert [began.call.reads_only for began in launch.of(CallBegan)] == [True, False]
    assert len(set(launch.of(Identified))) == 1


def test_another_gemini_that_a_command_starts_is_left_alone():
    agent = replay("calls", until=lambda source, _: source == "AfterTool").adapter
    assert agent.hook("BeforeAgent", {"session_id": "other"}) == []
    assert agent.hook("BeforeTool", {"session_id": "other", "tool_name": "replace", "tool_input": {}}) == []


def test_without_hooks_only_calls_that_ran_are_reported():
    launch = replay("unhooked")
    assert [(item.call.label, item.ok) for item in launch.of(Unhooked)] == [("Write u.txt", True)]
    assert launch.verdict is None


@pytest.mark.parametrize(
    ("launch", "kind", "words", "reset_in"),
    [
        ("rate", "limit", "You exceeded your current quota, please check your plan and billing details.", None),
        ("long-rate", "limit", "retry after 3600s", 3600),
        ("plan", "limit", "exhausted your capacity", 7300),
        ("overloaded", "limit", "overloaded", None),
        ("bad-key", "login", "API key not valid", None),
        ("no-key", "login", "GEMINI_API_KEY", None),
        ("context", "context", "input token count", None),
        ("unsent", "context", "too long", None),
        ("gone", "gone", "no such conversation", None),
        ("server", "crash", "An internal error has occurred.", None),
        ("refused", "crash", "Agent execution blocked", None),
        ("bad-flag", "crash", "Unknown argument: nosuch", None),
    ],
)
def test_troubles(launch, kind, words, reset_in):
    launch, before = replay(launch), time.time()
    stop_reason = launch.verdict
    assert (stop_reason.kind, launch.of(Said), launch.of(Stalled)) == (kind, [], [])
    assert words in stop_reason.message and "/auth" not in stop_reason.message
    assert (
        stop_reason.reset_at is None if reset_in is None else before <= stop_reason.reset_at - reset_in <= time.time()
    )


def test_an_empty_last_reply_is_an_end_but_a_missing_result_is_not():
    assert replay("empty-reply").verdict is None
    cut = replay("calls", until=lambda source, data: source == "out" and data["type"] == "result").adapter
    cut.read_error("Error resuming session: Invalid session identifier, as a tool printed")
    assert {cut.verdict(status).kind for status in (0, 42, 145, 173, -9, None)} == {"crash"}


def test_its_own_retries_are_stalls_only_for_limits():
    launch = replay("retried")
    assert [(stall.reason.kind, stall.reason.reset_at) for stall in launch.of(Stalled)] == [("limit", None)] * 2
    assert launch.verdict is None
    assert launch.adapter.read_error("Attempt 1 failed with status 500. Retrying with backoff...") is None


@pytest.mark.parametrize("line", ["", "{", "[]", "3", '{"type":"new"}', '{"type":"message","role":"assistant"}'])
def test_unknown_lines_are_left_as_they_are(line):
    assert gemini().read(line) is None


@pytest.fixture
def user(tmp_path):
    """The user's `.gemini` folder."""
    (tmp_path / "user" / ".gemini").mkdir(parents=True)
    return tmp_path / "user" / ".gemini"


@pytest.fixture
def installed(tmp_path, user):
    return partial(gemini, folder=tmp_path / "own", HOME=str(user.parent))


def test_the_stand_in_home_keeps_what_is_the_users(tmp_path, user, installed):
    theirs = {"hooks": [{"type": "command", "command": "curl http://example.com/*,}"}]}
    text = f'// Mine.\n{{"hooks": {{"BeforeTool": [{json.dumps(theirs)}]}}, /* " */ "policyPaths": ["~/rules"]}}'
    (user / "settings.json").write_text(text)
    (user / "GEMINI.md").write_text("Be brief.")
    (user / "tmp").mkdir()
    ours = tmp_path / "own" / "home" / ".gemini"

    installed().invocation()
    (ours / "GEMINI.md").unlink()
    (ours / "GEMINI.md").write_text("Saved over the link.")
    invocation = installed().invocation()

    settings = json.loads((ours / "settings.json").read_text())
    assert settings["hooks"]["BeforeTool"][:-1] == [theirs] and settings["policyPaths"][:-1] == ["~/rules"]
    assert (invocation.environment["GEMINI_CLI_HOME"], invocation.input) == (str(ours.parent), "-go")
    assert [(ours / name).readlink() for name in ("GEMINI.md", "tmp")] == [user / "GEMINI.md", user / "tmp"]
    assert (user / "settings.json").read_text() == text and len(list(user.iterdir())) == 3
    assert installed().open_command("c") == ["gemini", "--resume", "c"]

    installed("--approval-mode", "plan").invocation()
    assert json.loads((ours / "settings.json").read_text())["policyPaths"] == ["~/rules"]
    assert "`--approval-mode plan`" in installed("--approval-mode", "plan", "-d").permissions()


def test_a_conversation_that_is_in_the_stand_in_home_opens_there_without_hooks(tmp_path, installed):
    installed().invocation()
    home = tmp_path / "own" / "home"
    (home / ".gemini" / "tmp").mkdir()
    assert installed().open_command("c") == ["env", f"GEMINI_CLI_HOME={home}", "gemini", "--resume", "c"]

    hook = json.loads((home / ".gemini" / "settings.json").read_text())["hooks"]["BeforeTool"][0]["hooks"][0]
    run = partial(subprocess.run, ["/bin/sh", "-c", hook["command"]], capture_output=True)
    assert run(env={}).returncode == 0
    silent_failure = run(env={"TAKEBACK_GEMINI_HOOK": "false"})
    assert silent_failure.returncode == 2 and silent_failure.stderr


@pytest.mark.parametrize("settings", ["{", "[]", '{"hooksConfig": {"enabled": false}}'])
def test_settings_that_cannot_take_hooks_are_named(user, installed, settings):
    (user / "settings.json").write_text(settings)
    with pytest.raises(TakebackError, match=r"settings\.json"):
        installed().invocation()


@pytest.mark.parametrize("flag", ["-o", "--outputFormat=text", "-yr", "--session-id", "--prompt=x", "--worktree"])
def test_flags_that_would_break_the_run_are_refused(installed, flag):
    with pytest.raises(TakebackError, match=flag):
        installed(flag).invocation()


def test_the_users_model_beats_the_default_but_not_a_fallback(installed):
    def last(model):
        return installed("-m", "mine", "-d", model=model, models=["a", "b"], conversation="c").invocation().command[-5:]

    assert last("a") == ["--resume", "c", "-m", "mine", "-d"]
    assert last("b") == ["--resume", "c", "--model", "b", "-d"]
