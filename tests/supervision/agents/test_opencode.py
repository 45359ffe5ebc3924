"""opencode's adapter, on recorded launches. Those with the program itself are in slow/test_opencode.py."""

import json
import time
from functools import partial

import pytest

from support.coding_agents import recorded
from takeback.contract.errors import TakebackError
from takeback.supervision.agents.events import CallBegan, Concluded, Identified, Said, Stalled, Unhooked

opencode, replay = partial(recorded.adapter, "opencode"), partial(recorded.Replay, "opencode")


def test_calls_end_even_if_they_overlap_or_fail():
    launch, slow = replay("calls"), "Run sleep 1; echo $(echo b) > b.txt"
    assert launch.calls == [
        *("Write a.txt", ("Write a.txt", True)),
        *(slow, "Run exit 3", ("Run exit 3", False), (slow, True)),
        *("Read nofile", ("Read nofile", False)),
    ]
    assert launch.news[-2:] == [Said("All done: 429 rate limit.\n"), Concluded()]
    assert (launch.verdict, launch.of(Unhooked)) == (None, [])


def test_a_subagent_has_calls_but_no_identity_or_conclusion():
    launch = replay("subagent")
    assert launch.calls == [
        *("task general", "Read nofile", ("Read nofile", False)),
        *("Write s.txt", ("Write s.txt", True), ("task general", True)),
    ]
    assert [began.call.reads_only for began in launch.of(CallBegan)] == [True, True, False]
    assert len(launch.of(Identified)) == len(launch.of(Concluded)) == 1


def test_a_patch_is_named_by_its_files():
    patch = "*** Begin Patch\n*** Update File: src/a.py\n@@\n-a\n+b\n*** Delete File: b.py\n*** End Patch"
    call = {"tool": "apply_patch", "sessionID": "s", "callID": "c", "args": {"patchText": patch}}
    assert opencode().hook("before", call)[0].call.label == "Edit src/a.py and 1 more"


def test_without_the_plugin_only_calls_that_ran_are_reported():
    launch = replay("unhooked")
    assert [(item.call.label, item.ok) for item in launch.of(Unhooked)] == [("Write u.txt", True)]
    assert (launch.verdict, len(launch.of(Identified))) == (None, 1)


@pytest.mark.parametrize(
    ("launch", "kind", "words"),
    [
        ("rate", "limit", "Rate limit reached"),
        ("bad-key", "login", "Incorrect API key"),
        ("server", "crash", "The server had an error"),
        ("no-model", "crash", "Model not found: scripted/nope."),
        ("bad-settings", "crash", "not valid JSON"),
        ("gone", "gone", "no such conversation"),
        ("asked", "question", "Read /scratch/in. Allow external_directory (/scratch/*)"),
    ],
)
def test_troubles(launch, kind, words):
    stop_reason = replay(launch, conversation="ses_a").verdict
    assert (stop_reason.kind, stop_reason.reset_at) == (kind, None) and words in stop_reason.message


@pytest.mark.parametrize(
    ("data", "kind", "reset_in"),
    [
        ({"statusCode": 429, "responseHeaders": {"retry-after": "90"}}, "limit", 90),
        ({"statusCode": 429, "message": "Please try again in 20s."}, "limit", 20),
        ({"statusCode": 429, "responseHeaders": {"retry-after": "soon"}}, "limit", None),
        ({"statusCode": 429, "responseBody": '{"error":{"code":"insufficient_quota"}}'}, "login", None),
        ({"statusCode": 529}, "limit", None),
        ({"statusCode": 400, "message": "Unknown parameter: rate_limit"}, "crash", None),
    ],
)
def test_errors_of_the_api(data, kind, reset_in):
    agent, before = opencode(), time.time()
    agent.read(json.dumps({"type": "error", "error": {"name": "APIError", "data": data}}))
    stop_reason = agent.verdict(1)
    assert stop_reason.kind == kind
    assert (
        stop_reason.reset_at is None if reset_in is None else before <= stop_reason.reset_at - reset_in <= time.time()
    )


def test_a_silent_wait_is_a_limit_with_a_time_only_if_the_provider_gave_one():
    assert [stall.reason.reset_at for stall in replay("long-rate").of(Stalled)] == [1798204903.293]
    assert [stall.reason.reset_at for stall in replay("rate").of(Stalled)] == [None] * 5
    assert not replay("server").of(Stalled)
    own_backoff = {"attempt": 5, "message": "Overloaded", "now": 0, "next": 39_000}
    assert opencode().read(json.dumps({"type": "takeback_retry", "retry": own_backoff}))[-1].reason.reset_at is None


def test_an_overflow_is_trouble_only_if_it_was_not_compacted():
    launch = replay("compacted")
    assert (launch.status, launch.verdict) == (1, None)
    cut = replay("compacted", until=lambda source, data: source == "out" and data["type"] == "step_start")
    assert cut.adapter.verdict(1).kind == "context"


def test_an_exit_in_the_middle_of_a_turn_is_a_crash():
    cut = replay("calls", until=lambda source, data: source == "out" and data["type"] == "text")
    assert {agent.verdict(status).kind for agent in (cut.adapter, opencode()) for status in (0, 1, -9)} == {"crash"}
    cut.adapter.read('{"type":"step_finish","part":{"reason":"length"}}')
    assert "cut short" in cut.adapter.verdict(0).message


@pytest.mark.parametrize("line", ["", "{", "[]", "3", '{"type":"new"}', '{"type":"text","part":{}}'])
def test_unknown_lines_are_left_as_they_are(line):
    assert opencode().read(line) is None


def test_the_plugin_joins_the_users_inline_settings(tmp_path):
    theirs = '{"plugin": ["file:///mine.js",], // Mine.\n "model": "{env:MODEL}",}'
    agent = opencode("--auto", model="a/b", conversation="ses_a", folder=tmp_path, OPENCODE_CONFIG_CONTENT=theirs)
    invocation = agent.invocation()
    plugins = ["file:///mine.js", (tmp_path / "takeback.js").as_uri()]
    assert json.loads(invocation.environment["OPENCODE_CONFIG_CONTENT"]) == {"plugin": plugins, "model": "{env:MODEL}"}
    assert invocation.command[-5:] == ["--session", "ses_a", "--model", "a/b", "--auto"]
    assert (invocation.environment["PWD"], invocation.input) == ("/project", "-go")
    assert "--auto" in agent.permissions()


@pytest.mark.parametrize("flag", ["--format=default", "-c", "--session", "--pure", "--attach", "--dir"])
def test_flags_that_would_break_the_run_are_refused(flag):
    with pytest.raises(TakebackError, match=flag):
        opencode(flag).invocation()
