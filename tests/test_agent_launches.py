"""Launches are isolated from each other, whatever is cancelled, slow or wrong."""

import signal
import subprocess

import pytest

from support.coding.model import Shell
from support.project import is_running, until
from takeback.supervision.process.process_tree import ProcessTree


class Door:
    """While it is shut, the agent gets stuck as it starts, and does not heed SIGTERM."""

    def __init__(self, stage):
        self._stage, self._shut, self._waiting = stage, stage.beside("shut"), stage.beside("waiting")
        wait = f"trap '' TERM; echo $$ > {self._waiting}; while [ -e {self._shut} ]; do echo loading; sleep 0.1; done"
        stage.wrap("claude", f'if [ -e {self._shut} ]; then {wait}; fi; real "$@"')

    def shut(self):
        self._shut.touch()

    def open(self):
        self._shut.unlink()

    def reached(self):
        return int(self._stage.wait_for(self._waiting))


@pytest.mark.long
def test_a_conversation_that_does_not_load_is_never_replaced_and_a_retry_uses_the_same_one(stage):
    model, mode = stage.model("claude", "First."), stage.beside("mode")
    slow = "while :; do echo loading; sleep 0.1; done"
    others = (
        'for word; do shift; [ "$last" = --resume ] || [ "$word" = --resume ] || set -- "$@" "$word"; last=$word; done'
    )
    stage.wrap(
        "claude", f'case $(cat {mode}) in slow) {slow};; dies) echo EIO >&2; exit 9;; other) {others};; esac; real "$@"'
    )
    mode.write_text("")
    stage.run_agent("claude", *stage.policy('[recovery]\nmax_retries = 5\n[supervision]\nstartup_timeout = "8s"'))
    identity = stage.status()["agent"]["conversationId"]

    mode.write_text("dies")
    stage.takeback("message", "Second request.")
    causes = [stage.agent_is("stopped")["failure"]]
    for fault in ("other", "slow"):
        mode.write_text(fault)
        causes.append(stage.json("retry", expect=1)["failure"])

    assert [(cause["phase"], cause["retry"]) for cause in causes] == [("resume", "safe")] * 3
    dies, other, slow = (cause["message"] for cause in causes)
    assert "EIO" in dies and f"resume conversation {identity}, but opened" in other and "startup_timeout" in slow
    assert len(model.turns) == 1 and stage.status()["agent"]["conversationId"] == identity

    mode.write_text("")
    stage.takeback("retry")
    assert len(model.turns) == 2 and model.turns[1].text.count("Second request.") == 1
    assert [launch["conversationId"] for launch in stage.progress("launch")] == [identity] * 2


def test_a_conversation_that_is_certainly_gone_is_replaced_only_on_a_persons_word(stage):
    model = stage.model("claude", Shell("touch a"), "First.")
    stage.run_agent("claude", prompt="Sort the books.")
    for saved in stage.beside("claude-settings").glob("projects/*/*.jsonl"):
        saved.unlink()
    stage.takeback("message", "Second request.")
    assert stage.agent_is("stopped")["failure"]["phase"] == "resume" and len(model.turns) == 2

    stage.takeback("retry")
    assert all(words in model.turns[2].text for words in ("Sort the books.", "Run touch a", "Second request."))


def test_a_cancelled_first_launch_sends_nothing_and_its_retry_dispatches_once(stage):
    model, door = stage.model("claude"), Door(stage)
    door.shut()
    stage.start_agent("claude", prompt="Sort the books.")
    stuck = door.reached()
    assert stage.status()["agent"]["status"] == "starting"

    cancelled = stage.json("cancel")
    assert not is_running(stuck) and cancelled["agent"]["conversationId"] is None
    assert (cancelled["failure"]["phase"], cancelled["failure"]["retry"]) == ("startup", "safe")
    door.open()

    retries = [stage.spawn("retry") for _ in range(2)]
    assert sorted(retry.wait() for retry in retries) == [0, 1]
    assert len(model.turns) == 1 and model.turns[0].text.count("Sort the books.") == 1
    assert [launch["launch"] for launch in stage.progress("launch")] == [2]


def test_a_launch_that_gets_ready_after_its_cancel_touches_nothing_and_the_queue_survives(stage):
    model, door = stage.model("claude", "First.", Shell("touch late"), "Second.", "Third."), Door(stage)
    stage.run_agent("claude")
    identity = stage.status()["agent"]["conversationId"]
    door.shut()
    stage.takeback("message", "Second request.")
    door.reached()
    stage.takeback("message", "--no-auto-run", "Third request.")

    cancel = stage.spawn("cancel")
    until(lambda: stage.stored.recorder.head().stopping)
    door.open()  # It has the three seconds before SIGKILL to start, and to ask for its prompt to be let through.
    assert cancel.wait() == 0

    status = stage.status()
    assert len(model.turns) == 1 and not (stage / "late").exists() and status["failure"]["phase"] == "resume"
    assert [each["text"] for each in status["messages"]] == ["Second request.", "Third request."]
    assert (status["autoRun"], status["agent"]["conversationId"]) == (False, identity)
    hook = [*stage.stored.folder.glob("hook-*")]
    assert not hook and not ProcessTree(stage.stored.key, stage.stored.recorder.head()).members()

    stage.takeback("retry")
    assert [each["text"] for each in stage.status()["messages"]] == ["Third request."] and len(model.turns) == 3
    stage.takeback("message", "--auto-run")
    assert "Third request." in stage.turn(model, 4).text


def test_ctrl_c_cancels_and_a_retry_does_not_send_the_cancelled_prompt_again(stage):
    model = stage.model("claude", Shell("echo > started; sleep 600"), "done")
    run = stage.spawn("run", "--agent", "claude", "-", stdin=subprocess.PIPE)
    run.stdin.write("--Sort the books.")
    run.stdin.close()
    stage.wait_for("started")
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130 and stage.status()["failure"]["cancelled"]

    stage.takeback("retry")
    assert len(model.turns) == 2 and model.turns[1].text.count("--Sort the books.") == 1


def test_bad_arguments_are_a_startup_failure_or_a_usage_error(stage):
    stage.model("claude")
    assert "--no-such-flag" in stage.run_agent("claude", after=["--no-such-flag"], expect=1).stderr
    status = stage.status()
    assert (status["failure"]["phase"], status["agent"]["launch"], status["actions"]) == ("startup", 1, [])

    assert "Did you mean claude?" in stage.run_agent("Claud", expect=125).stderr
    chain = stage.policy('[[fallback.chain]]\nkind = "fallback_provider"\nprovider = "nowhere"')
    assert "[agents.claude.providers.nowhere]" in stage.run_agent("claude", *chain, expect=125).stderr
    for words in (["fix", "the", "bug"], ["fix it", "--detach"], [" "]):
        stage.takeback("run", "--agent", "claude", *words, expect=2)
    stage.takeback("run", "--model", "big", "--", "true", expect=2)
