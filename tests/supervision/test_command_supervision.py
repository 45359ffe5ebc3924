"""Plain commands get the hang and lost-worker rules too."""

import subprocess
import sys
import time
from subprocess import PIPE

import psutil
import pytest

from support.harness.project import TAKEBACK, is_running, kill
from support.system.terminal import Terminal
from takeback.supervision.process.idle_detection import is_serving

HANG = '[supervision]\nhang_timeout = "1s"\nrestart_backoff = "100ms"\n'


def test_a_command_that_hangs_is_stopped_and_started_again_only_if_that_is_safe(agent_project):
    script = "echo x >> ../starts; [ $(wc -l < ../starts) = 3 ] && echo through || sleep 600"
    assert "The command hung" in agent_project.run(script, *agent_project.policy(HANG), expect=143).stderr
    status = agent_project.status()
    assert (status["state"], status["agent"]["launch"], status["failure"]["retry"]) == ("escalated", 1, "unsafe")

    assert agent_project.run(script, "--retry-safe", *agent_project.policy(HANG)).stdout == "through\n"
    assert agent_project.status()["agent"]["launch"] == 2


def test_cpu_alone_file_changes_alone_and_output_alone_are_no_hang(agent_project):
    burn = "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: sum(range(30000)); time.sleep(0.002)"
    quietly = "import time\nfor _ in range(10): time.sleep(0.2); "
    agent_project.beside("burn.py").write_text(burn)
    agent_project.beside("touch.py").write_text(f"{quietly}open('__pycache__/beat', 'w').close()")
    agent_project.beside("print.py").write_text(f"{quietly}print(flush=True)")
    steps = (f"{sys.executable} -S ../{name}.py" for name in ("burn", "touch", "print"))
    agent_project.run(f"mkdir __pycache__; {'; '.join(steps)}", *agent_project.policy(HANG))


def test_a_lost_command_is_requeued_only_if_that_is_safe_and_its_children_are_dead(agent_project):
    script = "[ -e ../pids ] && exit; sleep 600 & echo $$ $! > ../pids; wait"
    agent_project.start(script, "--retry-safe", *agent_project.policy('[supervision]\nrestart_backoff = "100ms"'))
    command, child = map(int, agent_project.wait_for("../pids").split())
    kill(agent_project.supervisor)
    kill(command)

    assert agent_project.agent_is("finished", "stopped")["agent"]["launch"] == 2
    assert not is_running(child) and agent_project.progress("restart")[0]["cause"] == "lost"


def test_max_duration_bounds_a_command_and_the_policy_on_failure_applies(agent_project):
    policy = '[supervision]\nmax_duration = "4s"\n[recovery]\non_failure = "rollback"'
    done = agent_project.run("while :; do echo x >> busy; sleep 0.1; done", *agent_project.policy(policy), expect=143)
    assert "max_duration" in done.stderr and not (agent_project / "busy").exists()


def test_a_command_is_no_hang_while_a_person_is_at_its_terminal_or_has_taken_over(agent_project):
    script = "echo $$ > ../pid; read a; echo got-$a; sleep 600"
    terminal = Terminal(agent_project, TAKEBACK, "run", *agent_project.policy(HANG), "--", "sh", "-c", script)
    command = int(agent_project.wait_for("../pid"))
    time.sleep(2)  # The silence itself.
    terminal.type("words\r")
    terminal.expect("got-words")
    agent_project.takeback("takeover")
    terminal.close()
    time.sleep(2)
    assert is_running(command)

    agent_project.takeback("hand-back")
    assert "The command hung" in agent_project.agent_is("stopped")["failure"]["message"]


def test_a_command_that_serves_is_no_hang(agent_project):
    """It ends by itself, after several times the timeout."""
    serve = "import socket, time; listener = socket.create_server(('127.0.0.1', 0)); time.sleep(2.5)"
    agent_project.run(f'{sys.executable} -S -c "{serve}"', *agent_project.policy(HANG))


@pytest.mark.parametrize(
    ("code", "serves"),
    [
        ("s = socket.create_server(('127.0.0.1', 0))", True),
        ("s = socket.create_server('socket', family=socket.AF_UNIX)", True),
        ("s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0))", True),
        ("ctypes.CDLL(None).inotify_init()", True),
        ("ctypes.CDLL(None).prctl(15, b'docker')", True),
        ("s = socket.socketpair()", False),
        ("s = socket.create_server(('127.0.0.1', 0)); c = socket.create_connection(s.getsockname()); s.close()", False),
    ],
)
def test_a_server_or_watcher_waits_for_work_and_a_client_does_not(tmp_path, code, serves):
    program = f"import ctypes, socket, sys; {code}; print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-S", "-c", program], stdin=PIPE, stdout=PIPE, cwd=tmp_path) as process:
        assert process.stdout.readline()
        assert is_serving(psutil.Process(process.pid)) == serves
