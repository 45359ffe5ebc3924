"""The Claude Code adapter: on launches recorded from version 2.1.358, and with the real program.

In the recording a `launch` line starts each launch. Its stream and its hooks' input follow, less bulky fields.
"""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from support.coding_agents.model import Ask, Fault, Shell, Write
from support.harness.project import until
from support.paths import TESTS
from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import AgentSettings
from takeback.supervision.agents.adapter import Start
from takeback.supervision.agents.claude.adapter import Claude
from takeback.supervision.agents.events import (
    AgentToolCall,
    CallBegan,
    CallEnded,
    Concluded,
    Identified,
    Remarked,
    Said,
    Stalled,
    StopReason,
    Unhooked,
)

START = Start(AgentSettings("claude"), None, [], None, "Do it.", {"TZ": "UTC"}, "/project", Path(), ["my hook"])
PROSE = [
    "Fixed lines 418-429 of api.py.",
    "I added `if quota_exceeded: raise RateLimitError('rate limit exceeded')`.",
    "| error | status |\n| --- | --- |\n| rate_limit | 429 |",
    "You've hit your weekly limit · resets Dec 29, 1:28am (Asia/Tokyo), said the other run.",
    'API Error: 429 {"type":"error","error":{"type":"rate_limit_error"}}',
    '{"type":"result","is_error":true,"api_error_status":429}',
]


def recorded(name):
    """A launch's events, and its exit status."""
    lines = [json.loads(line) for line in (TESTS / "data" / "claude-launches.jsonl").read_bytes().splitlines()]
    first, *events = lines[[line.get("launch") for line in lines].index(name) :]
    return events[: next((i for i, event in enumerate(events) if "launch" in event), None)], first["exit"]


def play(events, status):
    """The news, and the verdict. Every line must be understood."""
    claude, reported = Claude(START), []
    for event in events:
        reported += claude.hook(event["hook"], event) if "hook" in event else claude.read(json.dumps(event))
    return reported, claude.verdict(status)


def only(kinds, reported):
    """In order, without repeats."""
    return list(dict.fromkeys(item for item in reported if isinstance(item, kinds)))


def test_each_call_is_labelled_and_ends_with_or_without_its_later_hook():
    events, status = recorded("calls")
    reported, verdict = play(events, status)
    assert verdict is None
    assert only(object, reported) == [
        Identified(next(event["session_id"] for event in events if event.get("hook") == "prompt")),
        Said("Starting.\n"),
        CallBegan(AgentToolCall("toolu_1_1", "Write", "Write src/a.txt")),
        CallEnded("toolu_1_1", ok=True),
        CallBegan(AgentToolCall("toolu_2_0", "Bash", "Run exit 3")),
        CallEnded("toolu_2_0", ok=False),
        CallEnded("toolu_3_0", ok=False),  # It was invalid, and never began.
        CallBegan(AgentToolCall("toolu_4_0", "Read", "Read src/a.txt", reads_only=True)),
        CallEnded("toolu_4_0", ok=True),
        CallBegan(AgentToolCall("toolu_5_0", "WebSearch", "WebSearch abc", reads_only=True)),
        CallEnded("toolu_5_0", ok=False),
        Said("done\n"),
        Remarked("Claude Code was denied permission for: WebSearch abc", lasting=True),
        Concluded(),
    ]
    without_later_hooks = [event for event in events if event.get("hook") not in ("after", "failed")]
    assert only(object, play(without_later_hooks, status)[0]) == only(object, reported)


def test_with_hooks_off_only_calls_that_ran_are_reported():
    reported, _ = play(*recorded("hooks off"))
    assert [(item.call.label, item.ok) for item in only(Unhooked, reported)] == [
        ("Write a.txt", True),
        ("Run exit 3", False),
    ]


def test_a_subagent_has_calls_of_its_own_and_its_limit_is_not_the_launchs():
    reported, verdict = play(*recorded("subagent"))
    assert [(item.call.label, item.call.reads_only) for item in only(CallBegan, reported)] == [
        ("Agent look", True),
        ("Write s.txt", False),
    ]
    assert (len(only(Identified, reported)), only((Stalled, Unhooked), reported), verdict) == (1, [], None)


def test_a_background_command_ends_with_its_task_and_the_first_result_is_not_the_end():
    events, status = recorded("background")
    reported, verdict = play(events, status)
    expected = [Said("started\n"), CallEnded("toolu_1_0", ok=True), Said("done\n"), Concluded()]
    assert (only((Said, CallEnded, Concluded), reported), verdict) == (expected, None)
    first_result = [event.get("type") for event in events].index("result")
    assert play(events[: first_result + 1], -9)[1].kind == play(events[:-1], -9)[1].kind == "crash"


def test_a_question_stalls_with_its_choices():
    reported, _ = play(*recorded("question"))
    question = StopReason("question", "A or B?\n- A: Go with A\n- B: Go with B")
    assert only((Stalled, CallBegan), reported) == [Stalled(question)]


def test_retries_stall_for_limits_and_for_a_login_that_stays_rejected():
    reported, verdict = play(*recorded("retries"))
    assert [(item.reason.kind, item.reason.reset_at) for item in only(Stalled, reported)] == [("limit", None)] * 2
    assert verdict is None
    events, status = recorded("401")
    assert [item.reason.kind for item in only(Stalled, play(events, status)[0])] == ["login"]
    first_retry = [event.get("subtype") for event in events].index("api_retry")
    assert not only(Stalled, play(events[: first_retry + 1], status)[0])


@pytest.mark.parametrize(
    ("launch", "kind", "reset_at"),
    [
        ("429", "limit", None),
        ("429 for an hour", "limit", None),
        ("5-hour limit", "limit", 1798208443),
        ("weekly limit", "limit", 1798546843),
        ("529", "limit", None),
        ("401", "login", None),
        ("no key", "login", None),
        ("no credit", "login", None),
        ("too long", "context", None),
        ("unknown id", "gone", None),
        ("404", "crash", None),
        ("500", "crash", None),
        ("timeout", "crash", None),
        ("prompt refused", "crash", None),
        ("max turns", "question", None),
    ],
)
def test_a_failed_launch(launch, kind, reset_at):
    reported, stop_reason = play(*recorded(launch))
    assert (stop_reason.kind, stop_reason.reset_at) == (kind, reset_at)
    assert only((Said, Concluded), reported) == [Concluded()]


def test_an_error_is_told_by_its_fields_and_only_its_reset_time_by_its_text():
    result = {"type": "result", "is_error": True, "result": "You've hit your session limit · resets 8pm (Asia/Tokyo)"}
    assert play([result], 1)[1].kind == "crash"
    limit = play([{**result, "api_error_status": 429}], 1)[1]
    assert limit.kind == "limit" and limit.reset_at is not None


@pytest.mark.parametrize(
    ("version", "is_refused"), [("2.0.999", True), ("2.1.99", True), ("2.10.0", False), ("dev", False), (None, False)]
)
def test_a_version_that_is_too_old_is_refused(version, is_refused):
    events, status = recorded("calls")
    reported, verdict = play([{**event, "claude_code_version": version} for event in events], status)
    assert (verdict is not None) == bool(only(Stalled, reported)) == is_refused
    assert not is_refused or f"Claude Code {version} is too old" in verdict.message


@pytest.mark.parametrize("prose", PROSE)
def test_words_about_limits_are_no_limit(prose):
    events, status = recorded("calls")
    text = json.dumps(events)
    for replaced in ("done", "Exit code 3"):
        text = text.replace(json.dumps(replaced), json.dumps(prose))
    reported, verdict = play(json.loads(text), status)
    assert (only(Said, reported)[-1], only(Stalled, reported), verdict) == (Said(f"{prose}\n"), [], None)
    assert play(json.loads(text)[:-1], 1)[1] == StopReason("crash", "Claude Code ended without a result")


@pytest.mark.parametrize(
    "info", [{"status": "allowed"}, {"status": "allowed_warning"}, {"status": "rejected", "isUsingOverage": True}]
)
def test_a_healthy_rate_limit_event_is_no_limit_and_lends_no_time(info):
    healthy = {"type": "rate_limit_event", "rate_limit_info": {**info, "resetsAt": 1798208443}}
    assert play([healthy, recorded("compacted")[0][-1]], 0) == ([Concluded()], None)
    assert play([healthy, *recorded("529")[0]], 1)[1].reset_at is None


def test_the_end_is_told_by_the_result_and_not_by_the_status():
    events, _ = recorded("compacted")
    assert [play(events, status)[1] for status in (0, None, -9)] == [None] * 3
    assert play(events[:-1], 0)[1].kind == "crash"
    failures = [{"type": "result", "is_error": True, "result": f"API Error: 500 (req_{name})"} for name in "ab"]
    assert play(failures[:1], 1)[1] == play(failures[1:], 1)[1]


def test_lines_that_are_not_understood_are_left_alone():
    claude = Claude(START)
    broken = ["", "hello", "[1]", "null", '{"type":"result"', '{"type":"new"}', '{"type":"assistant","message":3}']
    assert [claude.read(line) for line in broken] == [None] * len(broken)
    assert claude.read_error("error: unknown option '--nope'") is None
    assert claude.verdict(1) == StopReason("crash", "error: unknown option '--nope'")


def test_the_users_arguments_are_merged(tmp_path):
    def invocation(*arguments, **changes):
        start = replace(START, arguments=list(arguments), folder=tmp_path / "own", cwd=str(tmp_path), **changes)
        return Claude(start).invocation()

    def model(*arguments, chosen):
        command = invocation(*arguments, model=chosen, settings=AgentSettings("claude", models=["a", "b"])).command
        return command[-command[::-1].index("--model")]

    theirs = {"env": {"KEY": "dummy"}, "hooks": {"PreToolUse": [{"hooks": []}], "PermissionRequest": [{"hooks": []}]}}
    (tmp_path / "theirs.json").write_text(json.dumps(theirs))
    command = invocation("--settings=theirs.json").command
    merged = json.loads(Path(command[-1]).read_text())
    assert (merged["env"], len(merged["hooks"]["PreToolUse"])) == (theirs["env"], 2)
    assert Path(command[-1]).stat().st_mode & 0o077 == 0
    assert "stdio" in invocation().command and "stdio" not in command

    assert "Bash" in invocation("--disallowedTools", "WebFetch").command
    for grant in (["--permission-mode", "plan"], ["--settings", '{"permissions": {"defaultMode": "plan"}}']):
        assert not {"Bash", "acceptEdits"} & set(invocation(*grant).command)
        assert grant[0] in Claude(replace(START, arguments=grant)).permissions()

    assert [model(chosen="a"), model("--model", "x", chosen="a"), model("--model", "x", chosen="b")] == ["a", "x", "b"]
    assert [invocation(prompt=prompt).input for prompt in ("/clear it", "/review")] == [" /clear it", "/review"]
    for refused in (["-c"], ["--resume=x"], ["--bare"], ["--output-format", "json"], ["--settings", "absent.json"]):
        with pytest.raises(TakebackError, match=refused[0].partition("=")[0]):
            invocation(*refused)


def test_a_program_that_is_too_old_is_stopped_before_its_first_call(agent_project):
    agent_project.model("claude", Write("a.txt", "a\n"), "done")
    init = {"type": "system", "subtype": "init", "session_id": "old", "claude_code_version": "2.0.1"}
    agent_project.wrap("claude", f"echo '{json.dumps(init)}'; real \"$@\"")

    done = agent_project.run_agent("claude", expect=None)

    assert done.returncode and "2.0.1 is too old" in done.stderr and "claude update" in done.stderr
    assert agent_project.status()["needsPerson"] and not (agent_project / "a.txt").exists()


def test_calls_are_undone_one_by_one_and_the_users_settings_hold(agent_project):
    (agent_project / "notes.md").write_text("\n".join(PROSE))
    model = agent_project.model(
        "claude", Write("a.txt", "a\n"), Shell("cat notes.md; echo b > b.txt"), Shell("rm notes.md"), "\n".join(PROSE)
    )
    hook = {"hooks": [{"type": "command", "command": f"echo fired >> {agent_project.beside('fired')}"}]}
    settings = {
        agent_project.beside("claude-settings/settings.json"): {
            "hooks": {"PreToolUse": [hook]},
            "permissions": {"deny": ["Bash(rm *)"]},
        },
        agent_project / ".claude/settings.json": {"disableAllHooks": True},
    }
    for path, content in settings.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))

    done = agent_project.run_agent("claude", prompt="/etc --help is no flag")

    assert "/etc --help is no flag" in model.turns[0].text
    assert "acceptEdits" in done.stderr and "despite disableAllHooks" in done.stderr and PROSE[0] in done.stdout
    assert not agent_project.progress("limit")
    assert "denied permission for: Run rm notes.md" in agent_project.takeback("status").stdout
    assert agent_project.beside("fired").read_text() == "fired\n" * 3
    assert [path.read_text() for path in settings] == [json.dumps(content) for content in settings.values()]
    actions = agent_project.status()["actions"]
    assert [action["label"] for action in actions][:2] == ["Write a.txt", "Run cat notes.md; echo b > b.txt"]
    agent_project.takeback("undo", "--action", actions[0]["id"])
    assert sorted(path.name for path in agent_project.path.iterdir()) == [".claude", "b.txt", "notes.md"]


def test_one_conversation_lasts_through_a_429_a_takeover_a_question_and_a_plan_limit(agent_project):
    model = agent_project.model("claude")
    plan_limit = model.dialect.respond(Fault("plan", 7200), None)

    def once_answered(request):
        """Claude Code may ask once more while it is being stopped."""
        return plan_limit if "Cocoa, please." in request.text else None

    def answered():
        return [turn.text for turn in model.turns if "Cocoa, please." in turn.text]

    model.says(Write("a.txt", "a\n"), Fault("rate"), model.silence, Ask("Tea or coffee?"), once_answered)
    agent_project.start_agent("claude", *agent_project.policy('[supervision]\nlimit_poll_base = "1s"'))

    assert "a.txt" in agent_project.turn(model, 3).text
    conversation = agent_project.status()["agent"]["conversationId"]
    assert f"claude --resume {conversation}" in agent_project.takeback("takeover").stdout
    agent_project.takeback("hand-back")

    wait = agent_project.status_when(lambda status: status["wait"])["wait"]
    assert "Tea or coffee?" in wait["message"] and "Go with B" in wait["message"]
    agent_project.takeback("message", "Cocoa, please.")

    last = until(answered)[0]
    assert [last.count(text) for text in ("Do the task.", "Tea or coffee?", "Cocoa, please.")] == [1, 1, 1]
    status = agent_project.status_when(lambda status: status["wait"])
    first, second = agent_project.progress("limit")
    assert first["resetAt"] is None
    reset_at = datetime.fromisoformat(second["resetAt"]).timestamp()
    assert reset_at == plan_limit.headers["anthropic-ratelimit-unified-reset"]
    assert (status["agent"]["conversationId"], len(answered())) == (conversation, 1)
