"""Codex's adapter: on lines recorded from the real program, and then with that program itself."""

import json
import shlex
import time
import tomllib
from datetime import UTC, datetime

import pytest

from support.coding_agents.codex import CODE_MODEL
from support.coding_agents.model import Ask, Fault, Shell, Tool, Write
from support.harness.project import until
from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import AgentSettings
from takeback.supervision.agents.adapter import Start
from takeback.supervision.agents.codex.adapter import Codex
from takeback.supervision.agents.events import (
    AgentToolCall,
    CallBegan,
    CallEnded,
    Identified,
    Remarked,
    Said,
    Stalled,
    Unhooked,
)

THREAD = "01a2ad1c-ebb9-75c3-989f-8780bf96cccc"
URL = "url: http://127.0.0.1:37617/v1/responses"
TOO_MANY = "exceeded retry limit, last status: 429 Too Many Requests"
USAGE = (
    "You\u2019ve hit your usage limit. Upgrade to Pro (https://chatgpt.com/explore/pro), visit"
    " https://chatgpt.com/settings/usage to purchase more credits or try again "
)
COMPLETED = '{"type":"turn.completed","usage":{"input_tokens":0,"output_tokens":0}}'
BAD_PATCH = "*** Begin Patch\n*** Update File: absent\n@@\n-a\n+b\n*** End Patch"


def codex(*arguments, model=None, models=(), conversation=None, cwd="/project", **environment):
    settings = AgentSettings("codex", models=list(models))
    environment = {"CODEX_HOME": "/nowhere", **environment}
    return Codex(Start(settings, model, list(arguments), conversation, "-go", environment, cwd, None, ["the hook"]))


def prompted(rollout=None, **options):
    agent = codex(**options)
    assert agent.read(f'{{"type":"thread.started","thread_id":"{THREAD}"}}') == [Identified(THREAD)]
    assert agent.hook("UserPromptSubmit", {"session_id": THREAD, "transcript_path": rollout}) == [Identified(THREAD)]
    return agent


def item(agent, stage, number, kind, **fields):
    return agent.read(json.dumps({"type": f"item.{stage}", "item": {"id": f"item_{number}", "type": kind, **fields}}))


def command(agent, number, script, exit_code=None, output=""):
    agent_project, status = {None: ("started", "in_progress"), 0: ("completed",) * 2}.get(
        exit_code, ("completed", "failed")
    )
    fields = {"command": shlex.join(["/bin/bash", "-lc", script]), "aggregated_output": output}
    return item(agent, agent_project, number, "command_execution", **fields, exit_code=exit_code, status=status)


def hook(agent, when, call, text, tool="Bash", **more):
    given = {"command": text} if isinstance(text, str) else text
    return agent.hook(f"{when}ToolUse", {"tool_name": tool, "tool_input": given, "tool_use_id": call, **more})


def log(agent, text):
    return agent.read_error(f"2026-12-25T12:12:35.837314Z {text}")


def notice(agent, message):
    return agent.read(json.dumps({"type": "error", "message": message}))


def failure(agent, message):
    agent.read(json.dumps({"type": "turn.failed", "error": {"message": message}}))
    return agent.verdict(1)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (TOO_MANY, "limit"),
        (f"Error running remote compact task: {TOO_MANY}", "limit"),
        (f"{USAGE}later.", "limit"),
        ("Selected model is at capacity. Please try a different model.", "limit"),
        (f"unexpected status 529 <unknown status code>: {{}}, {URL}", "limit"),
        (f"unexpected status 503 Service Unavailable: {{}}, {URL}", "limit"),
        ("Quota exceeded. Check your plan and billing details.", "login"),
        ("To use Codex with your ChatGPT plan, upgrade to Plus: https://chatgpt.com/explore/plus.", "login"),
        (f"unexpected status 401 Unauthorized: Incorrect API key provided., {URL}", "login"),
        (f"unexpected status 402 Payment Required: {{}}, {URL}", "login"),
        ("Your access token could not be refreshed. Please log out and sign in again.", "login"),
        ("Missing environment variable: `SCRIPTED_KEY`.", "login"),
        ("Codex ran out of room in the model's context window. Start a new thread or clear earlier", "context"),
        ("We\u2019re currently experiencing high demand, which may cause temporary errors.", "crash"),
        (f"unexpected status 404 Not Found: no model `rate limit exceeded 429`, try again in 5s, {URL}", "crash"),
    ],
)
def test_a_failed_turn_is_told_by_its_message(message, kind):
    stop_reason = failure(prompted(), message)
    assert (stop_reason.kind, stop_reason.reset_at) == (kind, None)


def test_the_same_fault_reads_the_same():
    messages = {failure(prompted(), f"unexpected status 404: no, {URL}, request id: {n}").message for n in "ab"}
    assert len(messages) == 1


def test_a_usage_limit_resets_when_the_message_says_to_the_second_that_the_rollout_has(tmp_path):
    message, minute = f"{USAGE}at Dec 29th, 2096 1:30 AM.", datetime(2096, 12, 28, 16, 30, tzinfo=UTC).timestamp()
    rollout = tmp_path / "rollout.jsonl"

    def reset(message):
        return failure(prompted(str(rollout), TZ="Asia/Tokyo"), message).reset_at

    assert reset(message) == minute
    limits = {"primary": {"used_percent": 100.0, "resets_at": minute + 17}}
    limits["secondary"] = {"used_percent": 40.0, "resets_at": minute + 9000}
    count = {"type": "event_msg", "payload": {"type": "token_count", "info": None, "rate_limits": limits}}
    rollout.write_text(json.dumps(count, separators=(",", ":")) + "\n")
    assert reset(message) == reset(f"{USAGE}later.") == minute + 17
    assert reset(message.replace("1:30", "1:45")) == minute + 900


def test_a_wait_inside_codex_is_a_limit_with_a_reset_time_only_if_the_provider_gave_one():
    agent, now = prompted(), time.time()
    request = ' INFO codex_otel.trace_safe: event.name="codex.api_request" http.response.status_code={} attempt=0'
    retry = (
        'TRACE codex_otel.trace_safe: event.name="codex.retry" retry.attempt={} retry.delay_ms={} retry.layer="http"'
    )
    assert notice(agent, f"Reconnecting... 1/5 ({TOO_MANY})")[1].reason.reset_at is None
    [stall] = log(
        agent,
        " WARN codex_core::responses_retry: retrying response stream request=Sampling retries=1 max_retries=5"
        ' delay=3599.99724991s error_kind="retry_limit" http_status_code=429',
    )
    assert stall.reason.kind == "limit"
    assert stall.reason.reset_at > now + 3599
    assert notice(agent, f"Reconnecting... 1/5 ({TOO_MANY})")[1] == stall == Stalled(agent.suspected_limit())
    assert log(agent, request.format(200)) == []
    assert agent.suspected_limit() is None

    assert log(agent, request.format(500)) == log(agent, retry.format(1, 205)) == []
    log(agent, request.format(503))
    assert log(agent, retry.format(4, 1712))[0].reason.reset_at is None
    assert log(agent, retry.format(1, 3599999))[0].reason.reset_at > now + 3599
    streamed = "rate limit exceeded: Rate limit reached for gpt-5.5 on tokens per min. Please try again in 7200s."
    assert notice(agent, f"Reconnecting... 1/5 ({streamed})")[1].reason.reset_at > now + 7199
    assert notice(agent, f"Reconnecting... 1/5 (unexpected status 401 Unauthorized, {URL})")[1].reason.kind == "login"


def test_notices_prose_and_tool_output_are_no_trouble():
    agent = prompted()
    for text in ("Reconnecting... waiting for network", "Reconnecting... 2/5 (stream disconnected before completion)"):
        assert notice(agent, text) == [Remarked(text)]
    assert item(agent, "completed", 0, "error", message=TOO_MANY) == [Remarked(TOO_MANY)]
    hook(agent, "Pre", "a", "cat log")
    assert command(agent, 1, "cat log", 1, f"{USAGE}at 4:10 PM.") == [CallEnded("a", False)]
    assert item(agent, "completed", 2, "agent_message", text=TOO_MANY) == [Said(f"{TOO_MANY}\n")]
    assert agent.read_error("Error: thread/resume failed: no rollout found for thread id") is None
    for line in (TOO_MANY, '{"type":"turn.fail', "[]", '{"type":"new"}', '{"type":"item.started","item":{}}'):
        assert agent.read(line) is None
    assert agent.suspected_limit() is None
    assert agent.verdict(0).kind == "crash"
    agent.read(COMPLETED)
    assert agent.verdict(0) is agent.verdict(None) is None


def test_a_prompt_that_a_hook_blocked_has_not_been_carried_out():
    agent = prompted()
    agent.read(COMPLETED)
    assert "may have blocked it" in agent.verdict(0).message


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        (f"no rollout found for thread id {THREAD}", "gone"),
        ("failed to load configuration: Cannot change this thread's model provider from `a` to `b` on resume.", "gone"),
        (f"thread {THREAD} already has an active writer", "crash"),
    ],
)
def test_a_conversation_is_gone_only_when_codex_says_that_it_cannot_have_it(cause, kind):
    agent = codex(conversation=THREAD)
    agent.read_error(f"Error: thread/resume: thread/resume failed: {cause} (code -32600)")
    assert agent.verdict(1).kind == kind


def test_a_question_that_the_model_does_not_wait_for_is_put_when_it_has_finished():
    agent, asked = prompted(), {"questions": [{"title": "Which?", "options": ["A", "B"]}]}
    assert hook(agent, "Pre", "a", asked, "request_user_input_async")[0].call.reads_only
    agent.read(COMPLETED)
    assert (agent.verdict(0).kind, agent.verdict(0).message) == ("question", "Which? (A / B)")


def test_a_call_ends_when_it_does_whatever_the_order_and_whichever_sign_is_missing():
    agent = prompted()
    for call, script in (("slow", "sleep 9"), ("one", "echo 'x'"), ("two", "echo 'x'")):
        assert hook(agent, "Pre", call, script) == [CallBegan(AgentToolCall(call, "Bash", f"Run {script}"))]
    assert command(agent, 1, "echo 'x'") == command(agent, 2, "sleep 9") == command(agent, 1, "echo 'x'", 0) == []
    assert hook(agent, "Post", "two", "echo 'x'") == [CallEnded("two", True)]
    assert command(agent, 3, "echo 'x'", 3) == [CallEnded("one", False)]

    hook(agent, "Pre", "blocked", "touch no")
    hook(agent, "Pre", "allowed", "touch yes")
    blocked = log(agent, "ERROR codex_core::tools::router: error=Command blocked by PreToolUse hook: no")
    assert blocked == [Remarked("Command blocked by PreToolUse hook: no")]
    assert command(agent, 4, "touch yes") == [CallEnded("blocked", False)]
    assert hook(agent, "Post", "allowed", "touch yes") == [CallEnded("allowed", True)]
    assert command(agent, 4, "touch yes", 0) == []

    hook(agent, "Pre", "denied", "touch /x")
    assert hook(agent, "Post", "denied", "touch /x", tool_response="Read-only file system")[0].ok is False
    hook(agent, "Pre", "patch", BAD_PATCH, "apply_patch")
    assert hook(agent, "Pre", "note", {"text": "hi"}, "mcp__my_notes__add_note") == [
        CallEnded("patch", False),
        CallBegan(AgentToolCall("note", "mcp__my_notes__add_note", "mcp__my_notes__add_note hi")),
    ]
    note = {"server": "my-notes", "tool": "add-note", "status": "failed"}
    assert item(agent, "completed", 5, "mcp_tool_call", **note) == [CallEnded("note", False)]

    assert agent.hook("UserPromptSubmit", {"session_id": THREAD, "agent_id": "helper"}) == []
    hook(agent, "Pre", "helper's", "sleep 9", agent_id="helper")
    assert command(agent, 2, "sleep 9", 0) == [CallEnded("slow", True)]


def test_a_patch_is_labelled_with_its_paths_also_when_it_comes_as_a_command():
    agent = prompted()
    files = ["Update File: src/a b.py", "Add File: /project/new", "Delete File: old", "Delete File: older"]
    patch = "\n".join(f"*** {line}" for line in ["Begin Patch", *files, "End Patch"])
    [began] = hook(agent, "Pre", "shell", f"apply_patch <<'EOF'\n{patch}\nEOF")
    assert began.call.label == "Edit src/a b.py, Write new, Delete old and 1 more"
    assert hook(agent, "Pre", "inner", patch, "apply_patch", parent_tool_use_id="shell") == []
    assert item(agent, "completed", 1, "file_change", changes=[], status="completed") == [CallEnded("shell", True)]


def test_calls_that_no_hook_announced_are_reported():
    agent = codex()
    [remark] = command(agent, 1, "touch a")
    assert remark.lasting
    assert command(agent, 1, "touch a", 0) == [Unhooked(AgentToolCall("item_1", "Bash", "Run touch a"), True)]
    assert command(agent, 2, "never started", -1) == []


def test_the_users_arguments_and_settings_stay_in_force(tmp_path):
    def words(*arguments, **options):
        return codex(*arguments, **options).invocation().command

    assert words(conversation=THREAD)[-3:] == ["resume", THREAD, "-"]
    assert "workspace-write" in words()
    assert "--dangerously-bypass-hook-trust" not in words()
    assert "not reviewed" in codex("--dangerously-bypass-hook-trust").permissions()
    (tmp_path / "config.toml").write_text('sandbox_mode = "read-only"')
    for agent in (codex("-sread-only"), codex("-c", "sandbox_mode=read-only"), codex(CODEX_HOME=str(tmp_path))):
        assert "workspace-write" not in agent.invocation().command
        assert "read-only" in agent.permissions()
    for model, chosen in (("default", "mine"), ("fallback", "fallback")):
        given = words("-m", "mine", "--json", model=model, models=["default", "fallback"])
        assert [word for word in given if word.startswith(("--model", "--json"))] == [f"--model={chosen}", "--json"]
    hooks = tomllib.loads(words("-c", 'hooks.PreToolUse=[{hooks=[{command="mine"}]}]')[-2])["hooks"]
    assert [group["hooks"][0]["command"] for group in hooks["PreToolUse"]] == [
        "mine",
        "'the hook' PreToolUse || exit 2",
    ]
    assert codex("-p", "review", "--json").open_command(THREAD)[-2:] == ["--profile=review", THREAD]
    for arguments in (["resume", "--last"], ["--ephemeral"], ["--worktree"], ["--disable=hooks"]):
        with pytest.raises(TakebackError, match="Codex cannot be given"):
            words(*arguments)


def wait_for(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def files(agent_project):
    return sorted(path.name for path in agent_project.path.iterdir())


def test_each_call_is_an_action_and_those_that_overlap_share_one(agent_project):
    """The workspace is no repository, and the user has switched hooks off."""
    (signs := agent_project.beside("signs")).mkdir()
    gate, first, second = (signs / name for name in ("gate", "first", "second"))

    def once_the_background_has_ended(_):
        gate.touch()
        agent_project.status_when(lambda status: all(action["outcome"] != "running" for action in status["actions"]))
        return Shell("echo > last")

    model = agent_project.model(
        "codex",
        Write("edited", "text"),
        Tool("apply_patch", BAD_PATCH),
        Shell("echo > made; exit 3"),
        [
            Shell(f"touch {first}; {wait_for(second)}; echo > left"),
            Shell(f"touch {second}; {wait_for(first)}; echo > right"),
        ],
        Tool("exec_command", {"cmd": f"{wait_for(gate)}; echo > late", "yield_time_ms": 250, "login": False}),
        Write("meanwhile", "text"),
        once_the_background_has_ended,
        "All done.",
    )
    config = agent_project.beside("codex-settings") / "config.toml"
    config.write_text(settings := f"{config.read_text()}hooks = false\n")
    done = agent_project.run_agent("codex", after=["--add-dir", signs])
    assert "workspace-write" in done.stderr
    assert "All done." in done.stdout
    assert "Do the task." in model.turns[0].text
    assert config.read_text() == settings

    edit, failed, shell, parallel, background, last = agent_project.status()["actions"]
    assert (edit["label"], edit["outcome"]) == ("Write edited", "ok")
    assert (failed["label"], failed["outcome"], failed["summary"]) == ("Edit absent", "failed", None)
    assert (shell["label"], shell["outcome"]) == ("Run echo > made; exit 3", "failed")
    assert parallel["summary"] == "2 files: 2 added (left, right)"
    assert background["summary"] == "2 files: 2 added (late, meanwhile)"
    assert last["label"] == "Run echo > last"
    agent_project.takeback("undo", "--action", shell["id"])
    assert files(agent_project) == ["edited", "last", "late", "left", "meanwhile", "right"]


def test_one_thread_lasts_through_a_takeover_a_question_and_limits_in_code_mode(agent_project):
    model = agent_project.model("codex")
    model.says([Write("edited", "text"), Shell("echo > made")], model.silence)
    agent_project.sh("git init -q")
    config = agent_project.beside("codex-settings") / "config.toml"
    settings = config.read_text()
    policy = agent_project.policy('[supervision]\nlimit_poll_base = "1s"\n')
    agent_project.start_agent("codex", *policy, after=["-m", CODE_MODEL])
    agent_project.turn(model, 2)
    agent_project.takeback("takeover")
    status = agent_project.status()
    thread = status["agent"]["conversationId"]
    assert thread in status["agent"]["openCommand"]
    assert [action["label"] for action in status["actions"]] == ["Write edited", "Run echo > made"]

    model.says(Ask("Which?"))
    agent_project.takeback("hand-back")
    assert "Which? (A / B)" in agent_project.status_when(lambda status: status["wait"])["wait"]["message"]

    model.says(Fault("rate"), Write("resumed", "text"), Fault("rate", 3600))
    before = time.time()
    agent_project.takeback("message", "Take B.")
    limit, silent = until(lambda: len(limits := agent_project.progress("limit")) == 2 and limits)
    assert not limit.get("resetAt")
    assert datetime.fromisoformat(silent["resetAt"]).timestamp() > before + 3590
    assert files(agent_project) == [".git", "edited", "made", "resumed"]
    assert "Take B." in model.turns[-1].text
    assert "echo > made" in model.turns[-1].text
    assert {turn.body["prompt_cache_key"] for turn in model.turns} == {thread}
    assert config.read_text() == settings
