import json
import os
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from takeback.contract.errors import TakebackError
from takeback.contract.policy.loading import PolicyFile, combine
from takeback.contract.text import MESSAGE_LIMIT
from takeback.supervision.agents.adapter import Start
from takeback.supervision.agents.events import AgentToolCall, CallBegan, CallEnded, Said, StopReason
from takeback.supervision.agents.registry import adapter_for

RESUMING = """
command = ["mine", "--id={conversation}", "{prompt}", '{"a": {print}}']
resume = "mine --resume {conversation} --file {prompt_file}"
open = "mine -i {conversation}"
model_args = "-m {model}"
exit_codes = { limit = 75, question = [10, 11] }
"""


@pytest.fixture
def described(tmp_path):
    def adapter(table=RESUMING, **changes):
        settings = combine([PolicyFile("p", f"[agents.mine]\n{table}".encode(), True)]).agents["mine"]
        usual = {"model": None, "arguments": [], "conversation": None, "prompt": "Go.", "hook": ["true"]}
        places = {"environment": {"TZ": "UTC"}, "cwd": str(tmp_path), "folder": tmp_path / "agent's own"}
        return adapter_for(Start(settings, **usual | places | changes))

    return adapter


def test_placeholders_are_filled_once_and_never_split(described):
    prompt = "a {model} $(b) \\1 'c'\né\udcff"
    new = described(prompt=prompt, model="big", arguments=["{prompt}"])
    call = new.invocation()
    identity = str(uuid.UUID(new.conversation))
    assert call.command == ["mine", f"--id={identity}", prompt, '{"a": {print}}', "{prompt}", "-m", "big"]
    assert call.input == ""
    assert new.open_command(identity) == ["mine", "-i", identity]

    resumed = described(prompt=prompt, conversation="c1")
    *words, file = resumed.invocation().command
    assert (resumed.conversation, words) == ("c1", ["mine", "--resume", "c1", "--file"])
    assert Path(file).read_bytes() == os.fsencode(prompt)

    bare = described('command = "mine"')
    assert (bare.conversation, bare.invocation().input, bare.open_command("c1")) == (None, "Go.", [])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"table": 'command = "mine {model}"'}, "no `models`"),
        ({"table": 'command = "mine"', "model": "big"}, "no `model_args`"),
        ({"prompt": "é" * 70_000}, "{prompt_file}"),
        ({"prompt": "a\0b"}, "{prompt_file}"),
    ],
)
def test_what_cannot_be_passed_is_refused(described, options, named):
    with pytest.raises(TakebackError) as refusal:
        described(**options).invocation()
    assert refusal.value.code == "bad_arguments" and named in refusal.value.reason


def test_only_the_exit_status_says_what_the_output_means(described):
    agent = described()
    for number in range(1000):
        assert agent.read(f"{number} " * 50) == [Said(f"{number} " * 50 + "\n")]
    agent.read("429: try again in 5s")
    assert agent.read_error("\x1b[31m429: try again in 2h\x1b[0m") is None
    agent.read("")
    assert agent.verdict(0) is None
    assert agent.verdict(1) == agent.verdict(-75) == described().verdict(1) == StopReason("crash", "The agent failed.")
    before, limit, question = time.time(), agent.verdict(75), agent.verdict(11)
    assert limit.kind == "limit" and before <= limit.reset_at - 7200 <= time.time()
    assert limit.message.endswith("in 5s\n429: try again in 2h") and len(limit.message) <= MESSAGE_LIMIT
    assert question == StopReason("question", limit.message)
    assert described().verdict(75) == StopReason("limit", "The agent printed nothing.")


def test_each_launch_has_its_own_hook_and_any_failure_refuses(described):
    def script(*hook):
        return described(hook=list(hook)).invocation().environment["TAKEBACK_HOOK"]

    def call(*command):
        done = subprocess.run(command, input="{}", capture_output=True, text=True)
        return done.returncode, done.stdout

    echoing, broken = script("sh", "-c", 'echo "$0 $1 $(cat)"', "it's one"), script("/no/such/program")
    assert call(echoing, "before") == (0, "it's one before {}\n")
    assert call(broken, "before") == call(echoing, "during") == (2, "")

    agent = described()
    assert agent.hook("before", {"id": 7}) == [CallBegan(AgentToolCall("7", "step", "Step 7"))]
    assert agent.hook("before", {"id": "a", "tool": "edit", "label": "Edit\nx"}) == [
        CallBegan(AgentToolCall("a", "edit", "Edit x"))
    ]
    assert agent.hook("after", {"id": "7"}) == [CallEnded("7", True)]
    assert agent.hook("after", {"id": "a", "ok": False}) == [CallEnded("a", False)]
    with pytest.raises(ValueError, match='needs an "id"'):
        agent.hook("before", {"label": "x"})


SCRIPT = """
echo "$1 $2 ${ROUTE:-direct}" >> ../launches
step() {
  echo '{"id": "'$1'", "label": "Write '$1'"}' | "$TAKEBACK_HOOK" before || exit 1
  echo "$2" > $1
  echo '{"id": "'$1'"}' | "$TAKEBACK_HOOK" after
}
case $(grep -c . ../launches) in
  1) step a.txt "$3"; echo "Slow down: try again in 2h" >&2; exit 75 ;;
  2) echo "Tea or coffee?"; exit 10 ;;
  3) step b.txt "$3"; step c.txt c; echo "429: rate limit exceeded" ;;
esac
"""


def test_a_script_goes_through_a_limit_and_a_question_in_one_conversation(agent_project):
    script = agent_project.beside("agent.sh")
    script.write_text(SCRIPT)
    mine = {
        "command": ["sh", str(script), "new", "{conversation}", "{prompt}"],
        "resume": ["sh", str(script), "resume", "{conversation}", "{prompt}"],
        "open": "mine -i {conversation}",
        "exitCodes": {"limit": 75, "question": 10},
        "providers": {"Spare": {"env": {"ROUTE": "spare"}}},
    }
    policy = {
        "agents": {"mine": mine, "bare": {"command": "sh -c 'cat > d.txt; touch e.txt'"}, "broken": {}},
        "fallback": {"chain": [{"kind": "FALLBACK_PROVIDER", "providerId": "Spare"}]},
    }
    flags = agent_project.policy(json.dumps(policy))
    assert "agents.broken needs a command" in agent_project.run_agent("broken", *flags, expect=125).stderr

    agent_project.start_agent("mine", *flags, prompt="Mind $(this) {model}.")
    asking = agent_project.waiting_for("question")
    assert "Tea or coffee?" in asking["wait"]["message"] and asking["actions"][-1]["outcome"] == "ok"
    agent_project.takeback("message", "Cocoa.")
    status = agent_project.agent_is("finished")

    conversation = status["agent"]["conversationId"]
    launches = [f"new {conversation} direct", *[f"resume {conversation} spare"] * 2]
    assert agent_project.beside("launches").read_text().splitlines() == launches
    assert status["agent"]["openCommand"].endswith(f"mine -i {conversation}")
    assert [bool(limit["resetAt"]) for limit in agent_project.progress("limit")] == [True]
    steps = [action["label"] for action in status["actions"] if not action["label"].startswith("mine: ")]
    assert steps == ["Write a.txt", "Write b.txt", "Write c.txt"]
    assert (agent_project / "a.txt").read_text() == "Mind $(this) {model}.\n" and "Cocoa." in (
        agent_project / "b.txt"
    ).read_text()
    agent_project.takeback("undo", "--yes")
    assert sorted(os.listdir(agent_project)) == ["a.txt", "b.txt"]

    agent_project.run_agent("bare", *flags, prompt="On standard input.")
    assert (agent_project / "d.txt").read_text() == "On standard input."
    agent_project.takeback("undo", "--yes")
    assert sorted(os.listdir(agent_project)) == ["a.txt", "b.txt"]
