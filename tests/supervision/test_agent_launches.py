"""Launches are isolated from each other, whatever is cancelled, slow or wrong."""

import signal
import subprocess

import pytest

from support.coding_agents.model import Shell
from support.harness.project import is_running, until
from takeback.supervision.process.process_tree import ProcessTree


class Door:
    """While it is shut, the agent gets stuck as it starts, and does not heed SIGTERM."""

    def __init__(self, agent_project):
        self._stage, self._shut, self._waiting = (
            agent_project,
            agent_project.beside("shut"),
            agent_project.beside("waiting"),
        )
        wait = f"trap '' TERM; echo $$ > {self._waiting}; while [ -e {self._shut} ]; do echo loading; sleep 0.1; done"
        agent_project.wrap("claude", f'if [ -e {self._shut} ]; then {wait}; fi; real "$@"')

    def shut(self):
        self._shut.touch()

    def open(self):
        self._shut.unlink()

    def reached(self):
        return int(self._stage.wait_for(self._waiting))


@pytest.mark.long
def test_a_conversation_that_does_not_load_is_never_replaced_and_a_retry_uses_the_same_one(agent_project):
    model, mode = agent_project.model("claude", "First."), agent_project.beside("mode")
    slow = "while :; do echo loading; sleep 0.1; done"
    others = (
        'for word; do shift; [ "$last" = --resume ] || [ "$word" = --resume ] || set -- "$@" "$word"; last=$word; done'
    )
    agent_project.wrap(
        "claude", f'case $(cat {mode}) in slow) {slow};; dies) echo EIO >&2; exit 9;; other) {others};; esac; real "$@"'
    )
    mode.write_text("")
    agent_project.run_agent(
        "claude", *agent_project.policy('[recovery]\nmax_retries = 5\n[supervision]\nstartup_timeout = "8s"')
    )
    identity = agent_project.status()["agent"]["conversationId"]

    mode.write_text("dies")
    agent_project.takeback("message", "Second request.")
    causes = [agent_project.agent_is("stopped")["failure"]]
    for fault in ("other", "slow"):
        mode.write_text(fault)
        causes.append(agent_project.json("retry", expect=1)["failure"])

    assert [(cause["phase"], cause["retry"]) for cause in causes] == [("resume", "safe")] * 3
    dies, other, slow = (cause["message"] for cause in causes)
    assert "EIO" in dies and f"resume conversation {identity}, but opened" in other and "startup_timeout" in slow
    assert len(model.turns) == 1 and agent_project.status()["agent"]["conversationId"] == identity

    mode.write_text("")
    agent_project.takeback("retry")
    assert len(model.turns) == 2 and model.turns[1].text.count("Second request.") == 1
    assert [launch["conversationId"] for launch in agent_project.progress("launch")] == [identity] * 2


def test_a_conversation_that_is_certainly_gone_is_replaced_only_on_a_persons_word(agent_project):
    model = agent_project.model("claude", Shell("touch a"), "First.")
    agent_project.run_agent("claude", prompt="Sort the effect_run.")
    for saved in agent_project.beside("claude-settings").glob("projects/*/*.jsonl"):
        saved.unlink()
    agent_project.takeback("message", "Second request.")
    assert agent_project.agent_is("stopped")["failure"]["phase"] == "resume" and len(model.turns) == 2

    agent_project.takeback("retry")
    assert all(words in model.turns[2].text for words in ("Sort the effect_run.", "Run touch a", "Second request."))


def test_a_cancelled_first_launch_sends_nothing_and_its_retry_dispatches_once(agent_project):
    model, door = agent_project.model("claude"), Door(agent_project)
    door.shut()
    agent_project.start_agent("claude", prompt="Sort the effect_run.")
    stuck = door.reached()
    assert agent_project.status()["agent"]["status"] == "starting"

    cancelled = agent_project.json("cancel")
    assert not is_running(stuck) and cancelled["agent"]["conversationId"] is None
    assert (cancelled["failure"]["phase"], cancelled["failure"]["retry"]) == ("startup", "safe")
    door.open()

    retries = [agent_project.spawn("retry") for _ in range(2)]
    assert sorted(retry.wait() for retry in retries) == [0, 1]
    assert len(model.turns) == 1 and model.turns[0].text.count("Sort the effect_run.") == 1
    assert [launch["launch"] for launch in agent_project.progress("launch")] == [2]


def test_a_launch_that_gets_ready_after_its_cancel_touches_nothing_and_the_queue_survives(agent_project):
    model, door = agent_project.model("claude", "First.", Shell("touch late"), "Second.", "Third."), Door(agent_project)
    agent_project.run_agent("claude")
    identity = agent_project.status()["agent"]["conversationId"]
    door.shut()
    agent_project.takeback("message", "Second request.")
    door.reached()
    agent_project.takeback("message", "--no-auto-run", "Third request.")

    cancel = agent_project.spawn("cancel")
    until(lambda: agent_project.stored.log.state().stopping)
    door.open()  # It has the three seconds before SIGKILL to start, and to ask for its prompt to be let through.
    assert cancel.wait() == 0

    status = agent_project.status()
    assert len(model.turns) == 1 and not (agent_project / "late").exists() and status["failure"]["phase"] == "resume"
    assert [each["text"] for each in status["messages"]] == ["Second request.", "Third request."]
    assert (status["autoRun"], status["agent"]["conversationId"]) == (False, identity)
    hook = [*agent_project.stored.folder.glob("hook-*")]
    assert not hook and not ProcessTree(agent_project.stored.key, agent_project.stored.log.state()).members()

    agent_project.takeback("retry")
    assert [each["text"] for each in agent_project.status()["messages"]] == ["Third request."] and len(model.turns) == 3
    agent_project.takeback("message", "--auto-run")
    assert "Third request." in agent_project.turn(model, 4).text


def test_ctrl_c_cancels_and_a_retry_does_not_send_the_cancelled_prompt_again(agent_project):
    model = agent_project.model("claude", Shell("echo > started; sleep 600"), "done")
    run = agent_project.spawn("run", "--agent", "claude", "-", stdin=subprocess.PIPE)
    run.stdin.write("--Sort the effect_run.")
    run.stdin.close()
    agent_project.wait_for("started")
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130 and agent_project.status()["failure"]["cancelled"]

    before = len(model.turns)  # It may have asked once more as it was stopped.
    agent_project.takeback("retry")
    assert [turn.text.count("--Sort the effect_run.") for turn in model.turns[before:]] == [1]


def test_bad_arguments_are_a_startup_failure_or_a_usage_error(agent_project):
    agent_project.model("claude")
    assert "--no-such-flag" in agent_project.run_agent("claude", after=["--no-such-flag"], expect=1).stderr
    status = agent_project.status()
    assert (status["failure"]["phase"], status["agent"]["launch"], status["actions"]) == ("startup", 1, [])

    assert "Did you mean claude?" in agent_project.run_agent("Claud", expect=125).stderr
    chain = agent_project.policy('[[fallback.chain]]\nkind = "fallback_provider"\nprovider = "nowhere"')
    assert "[agents.claude.providers.nowhere]" in agent_project.run_agent("claude", *chain, expect=125).stderr
    for words in (["fix", "the", "bug"], ["fix it", "--detach"], [" "]):
        agent_project.takeback("run", "--agent", "claude", *words, expect=2)
    agent_project.takeback("run", "--model", "big", "--", "true", expect=2)
