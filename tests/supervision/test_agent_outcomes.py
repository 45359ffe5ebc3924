"""What a run does about each way in which the real Claude Code can end."""

import getpass
import json
import os
import signal
import time

import pytest

from support.coding_agents.model import Ask, Fault, Shell, Write
from support.harness.project import is_running, kill, until
from takeback.supervision.process.process_tree import ProcessTree

QUICK = '[supervision]\nrestart_backoff = "100ms"\n'
KILL_THE_AGENT = "kill -9 $PPID"


def test_a_full_context_gets_a_checkpoint_and_a_fresh_conversation_up_to_the_limit(agent_project):
    model = agent_project.model("claude", Write("first.txt", "1\n"), Fault("context"))
    agent_project.run_agent(
        "claude",
        *agent_project.policy("[supervision]\nmax_context_resets = 1"),
        prompt="Sort the effect_run.",
        expect=1,
    )

    first, second = agent_project.progress("launch")
    assert first["conversationId"] != second["conversationId"] and not second["resumed"]
    fresh = next(turn.text for turn in model.turns if "taking over a task" in turn.text)
    assert "Sort the effect_run." in fresh and "Write first.txt (1 file: 1 added (first.txt))" in fresh
    assert [each["label"] for each in agent_project.json("log")["checkpoints"]] == ["start", "context reset 1"]
    assert "max_context_resets" in agent_project.status()["failure"]["message"]
    agent_project.takeback("rollback", "--yes")
    assert not (agent_project / "first.txt").exists()


def test_a_crash_resumes_the_conversation_repeats_nothing_and_first_ends_what_outlived_the_agent(agent_project):
    mails, escaped = agent_project.beside("mails"), agent_project.beside("escaped")
    outlive = f"setsid sh -c 'echo $$ > {escaped}; exec sleep 600' & until [ -s {escaped} ]; do sleep 0.01; done"
    was_running = []

    def after_the_restart(request):
        was_running.append(is_running(int(escaped.read_text())))
        return "done"

    model = agent_project.model(
        "claude", Shell(f"echo sent >> {mails}"), Shell(f"touch half; {outlive}; {KILL_THE_AGENT}"), after_the_restart
    )
    done = agent_project.run_agent("claude", *agent_project.policy(QUICK))

    assert mails.read_text() == "sent\n" and was_running == [False]
    assert "Permissions: Claude Code may edit files" in done.stderr and done.stdout.endswith("done\n")
    assert "disableAllHooks" not in done.stderr
    first, second = agent_project.progress("launch")
    assert second["resumed"] and second["conversationId"] == first["conversationId"]
    assert "echo sent" in model.turns[-1].text and "Check before you repeat it: Run touch half" in model.turns[-1].text
    assert [action["outcome"] for action in agent_project.status()["actions"]] == ["ok", "unknown"]
    assert "killed by SIGKILL" in agent_project.progress("restart")[0]["message"]
    agent_project.takeback("undo")
    assert not (agent_project / "half").exists()


def test_a_conversation_that_the_provider_rejects_for_good_is_replaced_by_a_fresh_retry(agent_project):
    def reply(request):
        return "done" if "taking over a task" in request.text else Fault("bad_request")

    model = agent_project.model("claude", Write("first.txt", "1\n"), reply)
    policy = agent_project.policy("[supervision]\nmax_identical_crashes = 1")
    assert (
        "takeback retry --fresh"
        in agent_project.run_agent("claude", *policy, prompt="Sort the effect_run.", expect=1).stderr
    )

    agent_project.takeback("retry", "--fresh")

    assert "Sort the effect_run." in model.turns[-1].text and "Write first.txt" in model.turns[-1].text
    assert [launch["resumed"] for launch in agent_project.progress("launch")] == [False, False]


def test_identical_crashes_escalate_and_so_do_too_many_different_ones(agent_project):
    model = agent_project.model("claude", Fault("server"))
    agent_project.run_agent(
        "claude", *agent_project.policy(f"{QUICK}max_identical_crashes = 2\nmax_restarts = 2"), expect=1
    )
    status = agent_project.status()
    assert (status["state"], status["agent"]["launch"]) == ("escalated", 2)
    assert "2 times in a row" in status["failure"]["message"] and status["failure"]["phase"] == "working"

    model.says(Shell(KILL_THE_AGENT), Fault("server"), Shell(KILL_THE_AGENT), "never")
    agent_project.takeback("retry", expect=1)
    assert "2 restarts (max_restarts)" in agent_project.status()["failure"]["message"]
    assert [restart["backoff"] for restart in agent_project.progress("restart")] == [0.1, 0.1, 0.2]


def test_a_hang_is_recorded_with_evidence_and_treated_as_a_crash(agent_project):
    model = agent_project.model("claude")
    model.says(Shell("sleep 600"), "done")
    agent_project.run_agent("claude", *agent_project.policy(f'{QUICK}hang_timeout = "3s"'))

    (hang,) = agent_project.progress("hang")
    assert "no output, no file change" in hang["evidence"][0]
    assert any(line.startswith("sleep (pid") for line in hang["evidence"])
    assert agent_project.progress("restart")[0]["cause"] == "hang" and agent_project.progress("launch")[1]["resumed"]


@pytest.mark.long
def test_a_lost_supervisor_is_requeued_once_its_agent_is_dead_and_a_stuck_one_when_its_lease_ends(agent_project):
    pids, were_running = agent_project.beside("pids"), []
    work = Shell(f"echo x >> work; echo $PPID $$ > {pids}; exec sleep 600")

    def then(reply):
        def check(request):
            were_running.extend(is_running(int(pid)) for pid in pids.read_text().split())
            pids.unlink()
            return reply

        return check

    model = agent_project.model("claude", work, then(work), then("done"))
    agent_project.start_agent("claude", *agent_project.policy(f'{QUICK}lease = "3s"'))
    agent_project.wait_for(pids)
    kill(agent_project.supervisor)
    agent_project.turn(model, 2)
    until(lambda: len(were_running) == 2)
    agent_project.wait_for(pids)
    os.kill(stuck := agent_project.supervisor, signal.SIGSTOP)

    assert agent_project.agent_is("finished", "stopped")["failure"] is None
    assert were_running == [False] * 4 and not is_running(stuck)
    assert [launch["resumed"] for launch in agent_project.progress("launch")] == [False, True, True]
    assert len(agent_project.progress("worker_lost")) == 2
    agent_project.takeback("rollback", "--yes")
    assert not (agent_project / "work").exists()


def test_a_lost_supervisor_escalates_if_the_policy_says_so(agent_project):
    model = agent_project.model("claude")
    model.says(model.silence)
    agent_project.start_agent("claude", *agent_project.policy('[supervision]\non_worker_lost = "escalate"'))
    agent_project.turn(model, 1)
    kill(agent_project.supervisor)

    status = agent_project.agent_is("stopped")
    assert (status["state"], status["agent"]["launch"], status["failure"]["retry"]) == ("escalated", 1, "safe")
    assert not ProcessTree(agent_project.stored.key, agent_project.stored.log.state()).members()


def test_a_question_notifies_and_waits_for_its_answer_which_goes_ahead_of_the_queue(agent_project):
    alert = agent_project.beside("alert")

    def ask(request):
        agent_project.takeback("message", "Then tidy up.")
        return Ask("Tabs or spaces?", ("Tabs", "Spaces"))

    def go_on(request):
        if "Spaces, please." not in request.text:
            return None  # Claude Code may ask once more while it is being stopped.
        return "Tidied." if "Then tidy up." in request.text else "Spaces it is."

    model = agent_project.model("claude", ask, go_on)
    policy = f'[supervision]\nhang_timeout = "1h"\n[notify]\ncommand = ["sh", "-c", "(cat; echo) > {alert}"]'
    run_id = agent_project.start_agent("claude", *agent_project.policy(policy))

    told = json.loads(until(lambda: agent_project.wait_for(alert)))
    assert "Tabs or spaces?" in told["cause"] and told["commands"][0].startswith(f"takeback message --run={run_id}")
    status = agent_project.status()
    assert (status["agent"]["status"], status["needsPerson"], status["failure"]) == ("waiting", True, None)
    assert status["wait"]["until"] is None and status["undoUntil"] is None
    until(lambda: run_id in [run["runId"] for run in agent_project.json("ls", "--needs-person")], pause=0.2)

    agent_project.takeback("message", "Spaces, please.")
    me = getpass.getuser()
    both_sides = f"> {me}: Spaces, please.\nSpaces it is.\n> {me}: Then tidy up.\nTidied.\n"
    assert agent_project.takeback("output", "--follow").stdout.endswith(both_sides)
    answered = [turn.text for turn in model.turns if "Spaces, please." in turn.text]
    assert [text.count("Then tidy up.") for text in answered] == [0, 1]
    assert [event["type"] for event in agent_project.events()].count("execution.completed") == 1


def test_a_rejected_login_tries_a_compatible_target_and_then_escalates_with_instructions(agent_project):
    agent_project.model("claude", Fault("login"))
    spare = agent_project.spare_model("claude", Fault("login"))
    policy = f'[agents.claude.providers.spare]\nenv = {{ ANTHROPIC_BASE_URL = "{spare.url}" }}\n[agents.codex]'
    agent_project.run_agent("claude", *agent_project.policy(policy), expect=1)

    assert [(each["agent"], each["provider"]) for each in agent_project.progress("fallback")] == [("claude", "spare")]
    status = agent_project.status()
    assert spare.turns and "claude auth login" in status["failure"]["message"] and "retry" in status["can"]
    assert status["agent"]["provider"] is None


def test_an_agent_that_is_not_installed_escalates_with_instructions_unless_the_chain_has_another(agent_project):
    assert "npm install -g @openai/codex" in agent_project.run_agent("codex", expect=127).stderr
    failure = agent_project.status()["failure"]
    assert (failure["phase"], failure["retry"]) == ("startup", "safe")

    model = agent_project.model("claude")
    chain = agent_project.policy('[[fallback.chain]]\nkind = "fallback_agent"\nagent = "claude"')
    agent_project.run_agent("codex", *chain, prompt="Sort the effect_run.", after=["--a-flag-of-codex"])
    assert "Sort the effect_run." in model.turns[0].text and "takeback" not in json.dumps(
        model.turns[0].body["messages"][0]
    )


def test_odd_lines_are_kept_and_an_agent_that_lingers_after_its_result_is_ended_with_its_children(agent_project):
    agent_project.model("claude", Write("a.txt", "a\n"), "done")
    child = agent_project.beside("child")
    noise = r"""printf '%s\n' '{"type":"from_the_future"}' '{"type":"assistant","mess' '[1]'; printf '\377\033[2J\n'"""
    noise = f"""echo '{{"type":"system","subtype":"vcs_state_changed"}}'; {noise}"""
    chatter = "while :; do echo still here; sleep 0.2; done"
    agent_project.wrap("claude", f'{noise}; real "$@"; sleep 600 & echo $! > {child}; {chatter}')
    done = agent_project.run_agent("claude", *agent_project.policy('[supervision]\nhang_timeout = "2s"'))

    assert not is_running(int(child.read_text())) and agent_project.labels() == ["Write a.txt"]
    assert done.stdout.startswith('{"type":"from_the_future"}\n{"type":"assistant","mess\n[1]\n\ufffd\\x1b[2J\n')
    transcript = agent_project.takeback("output", "--transcript").stdout
    assert "[1]\n\udcff\x1b[2J\n" in transcript and '"type":"result"' in transcript


def test_max_duration_stops_an_agent_at_work(agent_project):
    model = agent_project.model("claude")
    model.says(model.silence)
    agent_project.run_agent("claude", *agent_project.policy('[supervision]\nmax_duration = "2s"'), expect=None)
    status = agent_project.status()
    assert "max_duration" in status["failure"]["message"] and status["needsPerson"]
    assert not ProcessTree(agent_project.stored.key, agent_project.stored.log.state()).members()


@pytest.mark.long
def test_a_machines_sleep_is_neither_a_hang_nor_a_lost_worker_and_the_agent_outlasts_the_server(lone_agent_project):
    agent_project = lone_agent_project
    os.mkfifo(fifo := agent_project.beside("fifo"))
    wait = f"echo 1 > 1; cat {fifo}"
    model = agent_project.model("claude", Shell(wait), Write("2", "2"), Shell("echo 3 > 3"), "done")
    pids = agent_project.json("up")["pids"]
    agent_project.start_agent("claude", *agent_project.policy('[supervision]\nhang_timeout = "6s"\nlease = "4s"'))
    agent_project.wait_for("1")

    tree = ProcessTree(agent_project.stored.key, agent_project.stored.log.state())
    asleep = [pids["worker"], agent_project.supervisor, *(process.pid for process in tree.members())]
    for pid in asleep:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(7)  # The fault itself.
    kill(pids["server"])
    for pid in asleep:
        os.kill(pid, signal.SIGCONT)
    fifo.write_text("awake")
    until(lambda: agent_project.stored.log.state().phase == "ended")
    assert len(model.turns) == 4 and not is_running(pids["server"])

    status = agent_project.agent_is("finished", "stopped")
    assert (status["agent"]["launch"], status["failure"]) == (1, None)
    assert [action["actionId"] for action in agent_project.progress("action")] == ["a1", "a2", "a3"]
