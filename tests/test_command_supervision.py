"""Plain commands get the hang and lost-worker rules too."""

import subprocess
import sys
import time
from subprocess import PIPE

import psutil
import pytest

from support.project import TAKEBACK, is_running, kill
from support.terminal import Terminal
from takeback.supervision.process.idle_detection import is_serving

HANG = '[supervision]\nhang_timeout = "1s"\nrestart_backoff = "100ms"\n'


def test_a_command_that_hangs_is_stopped_and_started_again_only_if_that_is_safe(stage):
    script = "echo x >> ../starts; [ $(wc -l < ../starts) = 3 ] && echo through || sleep 600"
    assert "The command hung" in stage.run(script, *stage.policy(HANG), expect=143).stderr
    status = stage.status()
    assert (status["state"], status["agent"]["launch"], status["failure"]["retry"]) == ("escalated", 1, "unsafe")

    assert stage.run(script, "--retry-safe", *stage.policy(HANG)).stdout == "through\n"
    assert stage.status()["agent"]["launch"] == 2


def test_cpu_alone_file_changes_alone_and_output_alone_are_no_hang(stage):
    burn = "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: sum(range(30000)); time.sleep(0.002)"
    quietly = "import time\nfor _ in range(10): time.sleep(0.2); "
    stage.beside("burn.py").write_text(burn)
    stage.beside("touch.py").write_text(f"{quietly}open('__pycache__/beat', 'w').close()")
    stage.beside("print.py").write_text(f"{quietly}print(flush=True)")
    steps = (f"{sys.executable} -S ../{name}.py" for name in ("burn", "touch", "print"))
    stage.run(f"mkdir __pycache__; {'; '.join(steps)}", *stage.policy(HANG))


def test_a_lost_command_is_requeued_only_if_that_is_safe_and_its_children_are_dead(stage):
    script = "[ -e ../pids ] && exit; sleep 600 & echo $$ $! > ../pids; wait"
    stage.start(script, "--retry-safe", *stage.policy('[supervision]\nrestart_backoff = "100ms"'))
    command, child = map(int, stage.wait_for("../pids").split())
    kill(stage.supervisor)
    kill(command)

    assert stage.agent_is("finished", "stopped")["agent"]["launch"] == 2
    assert not is_running(child) and stage.progress("restart")[0]["cause"] == "lost"


def test_max_duration_bounds_a_command_and_the_policy_on_failure_applies(stage):
    policy = '[supervision]\nmax_duration = "1s"\n[recovery]\non_failure = "rollback"'
    done = stage.run("while :; do echo x >> busy; sleep 0.1; done", *stage.policy(policy), expect=143)
    assert "max_duration" in done.stderr and not (stage / "busy").exists()


def test_a_command_is_no_hang_while_a_person_is_at_its_terminal_or_has_taken_over(stage):
    script = "echo $$ > ../pid; read a; echo got-$a; sleep 600"
    terminal = Terminal(stage, TAKEBACK, "run", *stage.policy(HANG), "--", "sh", "-c", script)
    command = int(stage.wait_for("../pid"))
    time.sleep(2)  # The silence itself.
    terminal.type("words\r")
    terminal.expect("got-words")
    stage.takeback("takeover")
    terminal.close()
    time.sleep(2)
    assert is_running(command)

    stage.takeback("hand-back")
    assert "The command hung" in stage.agent_is("stopped")["failure"]["message"]


def test_a_command_that_serves_is_no_hang(stage):
    """It ends by itself, after several times the timeout."""
    serve = "import socket, time; listener = socket.create_server(('127.0.0.1', 0)); time.sleep(2.5)"
    stage.run(f'{sys.executable} -S -c "{serve}"', *stage.policy(HANG))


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
