"""What a run does about each way in which the real Claude Code can end."""

import getpass
import json
import os
import signal
import time

import pytest

from support.coding.model import Ask, Fault, Shell, Write
from support.project import is_running, kill, until
from takeback.supervision.process.process_tree import ProcessTree

QUICK = '[supervision]\nrestart_backoff = "100ms"\n'
KILL_THE_AGENT = "kill -9 $PPID"


def test_a_full_context_gets_a_checkpoint_and_a_fresh_conversation_up_to_the_limit(stage):
    model = stage.model("claude", Write("first.txt", "1\n"), Fault("context"))
    stage.run_agent(
        "claude", *stage.policy("[supervision]\nmax_context_resets = 1"), prompt="Sort the books.", expect=1
    )

    first, second = stage.progress("launch")
    assert first["conversationId"] != second["conversationId"] and not second["resumed"]
    fresh = next(turn.text for turn in model.turns if "taking over a task" in turn.text)
    assert "Sort the books." in fresh and "Write first.txt (1 file: 1 added (first.txt))" in fresh
    assert [each["label"] for each in stage.json("log")["checkpoints"]] == ["start", "context reset 1"]
    assert "max_context_resets" in stage.status()["failure"]["message"]
    stage.takeback("rollback", "--yes")
    assert not (stage / "first.txt").exists()


def test_a_crash_resumes_the_conversation_repeats_nothing_and_first_ends_what_outlived_the_agent(stage):
    mails, escaped = stage.beside("mails"), stage.beside("escaped")
    outlive = f"setsid sh -c 'echo $$ > {escaped}; exec sleep 600' & until [ -s {escaped} ]; do sleep 0.01; done"
    was_running = []

    def after_the_restart(request):
        was_running.append(is_running(int(escaped.read_text())))
        return "done"

    model = stage.model(
        "claude", Shell(f"echo sent >> {mails}"), Shell(f"touch half; {outlive}; {KILL_THE_AGENT}"), after_the_restart
    )
    done = stage.run_agent("claude", *stage.policy(QUICK))

    assert mails.read_text() == "sent\n" and was_running == [False]
    assert "Permissions: Claude Code may edit files" in done.stderr and done.stdout.endswith("done\n")
    assert "disableAllHooks" not in done.stderr
    first, second = stage.progress("launch")
    assert second["resumed"] and second["conversationId"] == first["conversationId"]
    assert "echo sent" in model.turns[-1].text and "Check before you repeat it: Run touch half" in model.turns[-1].text
    assert [action["outcome"] for action in stage.status()["actions"]] == ["ok", "unknown"]
    assert "killed by SIGKILL" in stage.progress("restart")[0]["message"]
    stage.takeback("undo")
    assert not (stage / "half").exists()


def test_a_conversation_that_the_provider_rejects_for_good_is_replaced_by_a_fresh_retry(stage):
    def reply(request):
        return "done" if "taking over a task" in request.text else Fault("bad_request")

    model = stage.model("claude", Write("first.txt", "1\n"), reply)
    policy = stage.policy("[supervision]\nmax_identical_crashes = 1")
    assert "takeback retry --fresh" in stage.run_agent("claude", *policy, prompt="Sort the books.", expect=1).stderr

    stage.takeback("retry", "--fresh")

    assert "Sort the books." in model.turns[-1].text and "Write first.txt" in model.turns[-1].text
    assert [launch["resumed"] for launch in stage.progress("launch")] == [False, False]


def test_identical_crashes_escalate_and_so_do_too_many_different_ones(stage):
    model = stage.model("claude", Fault("server"))
    stage.run_agent("claude", *stage.policy(f"{QUICK}max_identical_crashes = 2\nmax_restarts = 2"), expect=1)
    status = stage.status()
    assert (status["state"], status["agent"]["launch"]) == ("escalated", 2)
    assert "2 times in a row" in status["failure"]["message"] and status["failure"]["phase"] == "working"

    model.says(Shell(KILL_THE_AGENT), Fault("server"), Shell(KILL_THE_AGENT), "never")
    stage.takeback("retry", expect=1)
    assert "2 restarts (max_restarts)" in stage.status()["failure"]["message"]
    assert [restart["backoff"] for restart in stage.progress("restart")] == [0.1, 0.1, 0.2]


def test_a_hang_is_recorded_with_evidence_and_treated_as_a_crash(stage):
    model = stage.model("claude")
    model.says(Shell("sleep 600"), "done")
    stage.run_agent("claude", *stage.policy(f'{QUICK}hang_timeout = "3s"'))

    (hang,) = stage.progress("hang")
    assert "no output, no file change" in hang["evidence"][0]
    assert any(line.startswith("sleep (pid") for line in hang["evidence"])
    assert stage.progress("restart")[0]["cause"] == "hang" and stage.progress("launch")[1]["resumed"]


@pytest.mark.long
def test_a_lost_supervisor_is_requeued_once_its_agent_is_dead_and_a_stuck_one_when_its_lease_ends(stage):
    pids, were_running = stage.beside("pids"), []
    work = Shell(f"echo x >> work; echo $PPID $$ > {pids}; exec sleep 600")

    def then(reply):
        def check(request):
            were_running.extend(is_running(int(pid)) for pid in pids.read_text().split())
            pids.unlink()
            return reply

        return check

    model = stage.model("claude", work, then(work), then("done"))
    stage.start_agent("claude", *stage.policy(f'{QUICK}lease = "3s"'))
    stage.wait_for(pids)
    kill(stage.supervisor)
    stage.turn(model, 2)
    until(lambda: len(were_running) == 2)
    stage.wait_for(pids)
    os.kill(stuck := stage.supervisor, signal.SIGSTOP)

    assert stage.agent_is("finished", "stopped")["failure"] is None
    assert were_running == [False] * 4 and not is_running(stuck)
    assert [launch["resumed"] for launch in stage.progress("launch")] == [False, True, True]
    assert len(stage.progress("worker_lost")) == 2
    stage.takeback("rollback", "--yes")
    assert not (stage / "work").exists()


def test_a_lost_supervisor_escalates_if_the_policy_says_so(stage):
    model = stage.model("claude")
    model.says(model.silence)
    stage.start_agent("claude", *stage.policy('[supervision]\non_worker_lost = "escalate"'))
    stage.turn(model, 1)
    kill(stage.supervisor)

    status = stage.agent_is("stopped")
    assert (status["state"], status["agent"]["launch"], status["failure"]["retry"]) == ("escalated", 1, "safe")
    assert not ProcessTree(stage.stored.key, stage.stored.recorder.head()).members()


def test_a_question_notifies_and_waits_for_its_answer_which_goes_ahead_of_the_queue(stage):
    alert = stage.beside("alert")

    def ask(request):
        stage.takeback("message", "Then tidy up.")
        return Ask("Tabs or spaces?", ("Tabs", "Spaces"))

    def go_on(request):
        if "Spaces, please." not in request.text:
            return None  # Claude Code may ask once more while it is being stopped.
        return "Tidied." if "Then tidy up." in request.text else "Spaces it is."

    model = stage.model("claude", ask, go_on)
    policy = f'[supervision]\nhang_timeout = "1h"\n[notify]\ncommand = ["sh", "-c", "(cat; echo) > {alert}"]'
    run_id = stage.start_agent("claude", *stage.policy(policy))

    told = json.loads(until(lambda: stage.wait_for(alert)))
    assert "Tabs or spaces?" in told["cause"] and told["commands"][0].startswith(f"takeback message --run={run_id}")
    status = stage.status()
    assert (status["agent"]["status"], status["needsPerson"], status["failure"]) == ("waiting", True, None)
    assert status["wait"]["until"] is None and status["undoUntil"] is None
    until(lambda: run_id in [run["runId"] for run in stage.json("ls", "--needs-person")], pause=0.2)

    stage.takeback("message", "Spaces, please.")
    me = getpass.getuser()
    both_sides = f"> {me}: Spaces, please.\nSpaces it is.\n> {me}: Then tidy up.\nTidied.\n"
    assert stage.takeback("output", "--follow").stdout.endswith(both_sides)
    answered = [turn.text for turn in model.turns if "Spaces, please." in turn.text]
    assert [text.count("Then tidy up.") for text in answered] == [0, 1]
    assert [event["type"] for event in stage.events()].count("execution.completed") == 1


def test_a_rejected_login_tries_a_compatible_target_and_then_escalates_with_instructions(stage):
    stage.model("claude", Fault("login"))
    spare = stage.spare_model("claude", Fault("login"))
    policy = f'[agents.claude.providers.spare]\nenv = {{ ANTHROPIC_BASE_URL = "{spare.url}" }}\n[agents.codex]'
    stage.run_agent("claude", *stage.policy(policy), expect=1)

    assert [(each["agent"], each["provider"]) for each in stage.progress("fallback")] == [("claude", "spare")]
    status = stage.status()
    assert spare.turns and "claude auth login" in status["failure"]["message"] and "retry" in status["can"]
    assert status["agent"]["provider"] is None


def test_an_agent_that_is_not_installed_escalates_with_instructions_unless_the_chain_has_another(stage):
    assert "npm install -g @openai/codex" in stage.run_agent("codex", expect=127).stderr
    failure = stage.status()["failure"]
    assert (failure["phase"], failure["retry"]) == ("startup", "safe")

    model = stage.model("claude")
    chain = stage.policy('[[fallback.chain]]\nkind = "fallback_agent"\nagent = "claude"')
    stage.run_agent("codex", *chain, prompt="Sort the books.", after=["--a-flag-of-codex"])
    assert "Sort the books." in model.turns[0].text and "takeback" not in json.dumps(model.turns[0].body["messages"][0])


def test_odd_lines_are_kept_and_an_agent_that_lingers_after_its_result_is_ended_with_its_children(stage):
    stage.model("claude", Write("a.txt", "a\n"), "done")
    child = stage.beside("child")
    noise = r"""printf '%s\n' '{"type":"from_the_future"}' '{"type":"assistant","mess' '[1]'; printf '\377\033[2J\n'"""
    noise = f"""echo '{{"type":"system","subtype":"vcs_state_changed"}}'; {noise}"""
    chatter = "while :; do echo still here; sleep 0.2; done"
    stage.wrap("claude", f'{noise}; real "$@"; sleep 600 & echo $! > {child}; {chatter}')
    done = stage.run_agent("claude", *stage.policy('[supervision]\nhang_timeout = "2s"'))

    assert not is_running(int(child.read_text())) and stage.labels() == ["Write a.txt"]
    assert done.stdout.startswith('{"type":"from_the_future"}\n{"type":"assistant","mess\n[1]\n\ufffd\\x1b[2J\n')
    transcript = stage.takeback("output", "--transcript").stdout
    assert "[1]\n\udcff\x1b[2J\n" in transcript and '"type":"result"' in transcript


def test_max_duration_stops_an_agent_at_work(stage):
    model = stage.model("claude")
    model.says(model.silence)
    stage.run_agent("claude", *stage.policy('[supervision]\nmax_duration = "2s"'), expect=None)
    status = stage.status()
    assert "max_duration" in status["failure"]["message"] and status["needsPerson"]
    assert not ProcessTree(stage.stored.key, stage.stored.recorder.head()).members()


@pytest.mark.long
def test_a_machines_sleep_is_neither_a_hang_nor_a_lost_worker_and_the_agent_outlasts_the_server(lone_stage):
    stage = lone_stage
    os.mkfifo(fifo := stage.beside("fifo"))
    wait = f"echo 1 > 1; cat {fifo}"
    model = stage.model("claude", Shell(wait), Write("2", "2"), Shell("echo 3 > 3"), "done")
    pids = stage.json("up")["pids"]
    stage.start_agent("claude", *stage.policy('[supervision]\nhang_timeout = "6s"\nlease = "4s"'))
    stage.wait_for("1")

    tree = ProcessTree(stage.stored.key, stage.stored.recorder.head())
    asleep = [pids["worker"], stage.supervisor, *(process.pid for process in tree.members())]
    for pid in asleep:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(7)  # The fault itself.
    kill(pids["server"])
    for pid in asleep:
        os.kill(pid, signal.SIGCONT)
    fifo.write_text("awake")
    until(lambda: stage.stored.recorder.head().phase == "ended")
    assert len(model.turns) == 4 and not is_running(pids["server"])

    status = stage.agent_is("finished", "stopped")
    assert (status["agent"]["launch"], status["failure"]) == (1, None)
    assert [action["actionId"] for action in stage.progress("action")] == ["a1", "a2", "a3"]
