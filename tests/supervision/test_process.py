"""The command behaves as if it were run directly."""

import json
import os
import signal
import subprocess
import sys
import termios
import time

import pytest

from support.harness.project import TAKEBACK, is_running, kill, until
from support.system.terminal import Terminal
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun

WAIT_FOR_GO = "echo $$ > ../pid; until [ -e ../go ]; do sleep 0.05; done"


def test_environment_folder_umask_input_output_and_exit_status(project):
    (project / "sub").mkdir()
    script = 'cat; echo "$GREETING"; pwd -P; umask; echo oops >&2; exit 7'
    done = project.run(
        script,
        "--workspace",
        project.path,
        expect=7,
        cwd=project / "sub",
        env={"GREETING": "hi"},
        input="\udcff\n",
        umask=0o027,
    )
    assert done.stdout == f"\udcff\nhi\n{project / 'sub'}\n0027\n"
    assert done.stderr.startswith("oops\ntakeback: The command exited with status 7.")
    status = project.status()
    assert (status["state"], status["failure"]["retry"], status["openItems"]) == ("escalated", "unsafe", ["failure"])
    assert "oops" in project.takeback("output").stdout


def test_the_environment_gains_only_the_runs_own_variables(project):
    def variables(done):
        return {line.partition("=")[0] for line in done.stdout.split("\0")}

    env = {**project.env, "LANG": "C", "LC_ALL": ""}
    env.pop("LC_CTYPE", None)
    direct, ours = (
        subprocess.run([*prefix, "env", "-0"], cwd=project.path, env=env, capture_output=True, text=True)
        for prefix in ([], [TAKEBACK, "run"])
    )
    assert variables(ours) ^ variables(direct) == {"TAKEBACK_RUN", "TAKEBACK_LAUNCH"}


def test_pipes_redirections_and_extra_descriptors(project):
    assert project.sh("takeback run -- yes 2>/dev/null | head -n 2") == "y\ny"
    assert project.status_when(lambda status: status["failure"])["failure"]["message"].endswith("SIGPIPE.")
    project.sh("echo three > ../in; takeback run -- sh -c 'echo 1; echo 2 >&2; cat <&3' 3< ../in > ../both 2>&1")
    assert project.beside("both").read_text().startswith("1\n2\nthree\ntakeback: ")


def test_much_output_arrives_whole(project):
    done = project.takeback("run", "--", "seq", "500000")
    assert done.stdout == project.sh("seq 500000") + "\n" == project.takeback("output").stdout


def test_json_from_run_leaves_standard_output_to_the_command(project):
    done = project.run("echo mine", "--json")
    assert (done.stdout, json.loads(done.stderr)["agent"]["status"]) == ("mine\n", "finished")


def test_a_command_that_cannot_start_is_a_safe_start_up_failure(project):
    assert "command not found" in project.takeback("run", "--", "./later", expect=127).stderr
    assert project.status()["failure"].items() >= {"retry": "safe", "phase": "startup"}.items()
    project.sh("echo 'echo ran; exit 1' > later; chmod +x later")
    assert "ran" in project.takeback("retry", expect=1).stdout
    assert project.refusal("retry") == "unsafe"


def test_a_retry_gets_the_first_runs_environment_and_folder(project):
    project.run('echo "$WORD" >> words; test -e ../go', "--retry-safe", env={"WORD": "first"}, expect=1)
    project.beside("go").touch()
    retried = project.json("retry", "--run", project.status()["runId"], cwd="/", env={"WORD": "second"})
    assert (retried["ok"], retried["state"], (project / "words").read_text()) == (True, "acted", "first\nfirst\n")


def test_a_terminal_is_a_terminal(project):
    script = "test -t 0 && test -t 1 && test -t 2 && stty size; read a </dev/tty; echo got-$a; read b; stty size"
    terminal = Terminal(project, TAKEBACK, "run", "--", "sh", "-c", script)
    terminal.expect("30 100")
    terminal.resize(40, 120)
    terminal.type("words\r")
    terminal.expect("got-words")
    terminal.type("\r")
    assert terminal.wait() == 0
    assert "40 120\r\n" in terminal.screen
    assert termios.tcgetattr(terminal.master) == terminal.modes


def test_ctrl_c_cancels_and_ends_even_children_that_ignore_it(project):
    script = f"echo x > made; trap '' INT TERM; {WAIT_FOR_GO}"
    terminal = Terminal(project, TAKEBACK, "run", "--", "sh", "-c", 'sh -c "$0" & wait', script)
    child = int(project.wait_for("../pid"))
    terminal.type("\x03")
    assert terminal.wait() == 130
    assert not is_running(child)
    assert "execution.cancelled" in [event["type"] for event in project.events()]
    assert (project.status()["failure"]["message"], (project / "made").exists()) == ("The run was cancelled.", True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_takeback_run_cancels(project, number):
    running = project.spawn("run", "--", "sh", "-c", WAIT_FOR_GO)
    project.wait_for("../pid")
    running.send_signal(number)
    running.communicate()
    assert (running.returncode, project.status()["failure"]["cancelled"]) == (128 + number, True)


def test_a_program_that_reads_keys_itself_gets_ctrl_c_as_a_key(project):
    program = "import os, tty; tty.setraw(0); print('ready', flush=True); print(os.read(0, 1))"
    terminal = Terminal(project, TAKEBACK, "run", "--", sys.executable, "-c", program)
    terminal.expect("ready")
    terminal.type("\x03")
    assert (terminal.wait(), "b'\\x03'" in terminal.screen) == (0, True)


def test_ctrl_z_and_fg(project):
    terminal = Terminal(project, "bash", "--norc", "-i")
    terminal.type("takeback run -- sh -c 'echo re\"\"ady; read a; echo got-$a'\r")
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\ragain\r")
    terminal.expect("got-again")
    terminal.expect("finished")
    terminal.close()


def test_a_closed_terminal_cancels_nothing(project):
    terminal = Terminal(project, TAKEBACK, "run", "--", "sh", "-c", f"{WAIT_FOR_GO}; seq 100000; echo x > after")
    project.wait_for("../pid")
    terminal.close()
    project.beside("go").touch()
    assert project.takeback("output", "--follow").stdout.split()[-1] == "100000"
    status = project.status_when(lambda status: status["agent"]["status"] == "finished")
    assert "after" in status["actions"][0]["summary"]


def test_a_takeover_freezes_the_command_and_what_changes_meanwhile_is_the_persons(project):
    project.start("while [ ! -e ../go ]; do echo x >> ticks; sleep 0.01; done; echo x > last")
    project.wait_for("ticks")
    assert project.json("takeover")["agent"]["status"] == "held"
    ticks = (project / "ticks").stat().st_size
    (project / "mine").write_text("mine")
    project.beside("go").touch()
    assert project.refusal("rollback", "--yes") == "taken_over"
    assert ((project / "ticks").stat().st_size, (project / "last").exists()) == (ticks, False)
    project.takeback("hand-back")
    project.status_when(lambda status: status["agent"]["status"] == "finished")
    project.takeback("rollback", "--yes")
    assert [path.name for path in project.path.iterdir()] == ["mine"]


@pytest.mark.parametrize("has_named_the_command", [True, False])
def test_a_lost_supervisor_gives_an_unknown_outcome_and_the_changes_can_still_be_taken_back(
    project, has_named_the_command
):
    project.start(f"echo x > made; echo $PPID > ../supervisor; echo $TAKEBACK_LAUNCH > ../key; {WAIT_FOR_GO}")
    command = int(project.wait_for("../pid"))
    run = StoredRun(Home(project.home), project.wait_for("../key"))
    with run.log.transaction() as log:
        kill(int(project.wait_for("../supervisor")))
        log.state.process = log.state.process if has_named_the_command else None
    (after := project.beside("after")).touch()
    until(lambda: (run.folder / "alive").stat().st_mtime > after.stat().st_mtime)
    assert project.status()["agent"]["status"] == "running"
    assert "is working in" in project.takeback("run", "--", "true", expect=125).stderr
    project.beside("go").touch()
    until(lambda: not is_running(command))
    status = project.status_when(lambda status: status["failure"])
    assert status["actions"][0]["outcome"] == "unknown"
    project.takeback("rollback", "--yes")
    assert not (project / "made").exists()


@pytest.mark.long
def test_work_done_after_a_reboot_is_not_taken_for_the_commands(lone_project):
    project = lone_project
    project.sh("git init -q . && git commit -q --allow-empty -m first")
    project.start(f"echo x > commands; echo $PPID > ../supervisor; {WAIT_FOR_GO}")
    pids = [int(project.wait_for(name)) for name in ("../supervisor", "../pid")]
    (alive,) = project.home.glob("store/runs/*/alive")
    until(lambda: alive.stat().st_mtime > (project / "commands").stat().st_ctime)
    project.takeback("down")
    for pid in pids:
        kill(pid)
    until(lambda: time.time() > alive.stat().st_mtime + 1)
    commit = project.sh("echo x > persons && git add persons && git commit -qm mine && git rev-parse HEAD")

    assert "may be yours" in project.takeback("rollback", "--dry-run", expect=3).stdout
    project.takeback("rollback", "--yes", expect=3)
    assert (sorted(os.listdir(project)), project.sh("git rev-parse HEAD")) == ([".git", "persons"], commit)
    project.takeback("rollback", "--yes", "--force")
    assert os.listdir(project) == [".git"]


def test_output_that_cannot_be_written_is_a_failure(project):
    assert project.sh("takeback run -- echo hi > /dev/full 2> ../errors || echo $?") == "125"
    assert "No space left" in project.beside("errors").read_text()


def test_output_sent_into_the_workspace_does_not_make_the_action_stuck(project):
    project.sh("takeback run -- seq 100000 > log 2>&1 && takeback rollback --yes")
    assert (project / "log").read_text() == ""


def test_ctrl_c_stops_the_script_around_it_and_cancels_a_retry(project):
    script = f"for i in 1 2; do takeback run --retry-safe -- sh -c 'echo x >> ../ran; {WAIT_FOR_GO}'; done"
    terminal = Terminal(project, "bash", "-c", script)
    project.wait_for("../pid")
    terminal.type("\x03")
    assert (terminal.wait(), project.beside("ran").read_text()) == (-signal.SIGINT, "x\n")
    project.beside("pid").unlink()
    terminal = Terminal(project, TAKEBACK, "retry")
    command = int(project.wait_for("../pid"))
    until(lambda: project.status()["agent"]["status"] == "running")
    terminal.type("\x03")
    assert (terminal.wait(), is_running(command)) == (130, False)


def test_a_command_whose_input_is_a_pipe_can_still_ask_on_the_terminal(project):
    terminal = Terminal(project, "sh", "-c", "echo piped | takeback run -- sh -c 'cat; read a </dev/tty; echo got-$a'")
    terminal.expect("piped")
    terminal.type("yes\r")
    assert (terminal.wait(), "got-yes\r\n" in terminal.screen) == (0, True)
