"""A traced command behaves as it would bare, whatever it does and whatever breaks around it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.harness.project import is_running, kill, until
from support.in_process.traced_command import TracedCommand, python, stored_run
from support.paths import TESTS
from support.system.privileges import drop_all
from takeback.store.runs import traced_processes
from takeback.supervision.tracer import kernel, link

STORM = """
import ctypes, os, signal
libc = ctypes.CDLL(None)
handled = []
signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
errors = calls = 0
while calls < 300 or len(handled) < 100:
    # One for each turn. On a busy machine, a timer that repeats could leave no time between its signals.
    signal.setitimer(signal.ITIMER_REAL, (calls % 30 + 1) / 100_000)
    errors += libc.mkdir(b"d", 0o755) != 0 or libc.rmdir(b"d") != 0
    calls += 1
signal.setitimer(signal.ITIMER_REAL, 0)
print(errors, calls)
"""
WAITS = """
import ctypes, os, signal, struct, sys, time
libc = ctypes.CDLL(None, use_errno=True)
reading_end, writing_end = os.pipe()
poll, events = libc.epoll_create1(0), ctypes.create_string_buffer(64)
libc.epoll_ctl(poll, 1, reading_end, struct.pack("I", 1) + bytes(12))
print(flush=True)
started = time.monotonic()
print(libc.epoll_wait(poll, events, 1, 200), time.monotonic() - started >= 0.2)
print(libc.sigtimedwait(bytes(128), None, struct.pack("qq", 0, 200_000_000)), ctypes.get_errno())
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
print(libc.epoll_wait(poll, events, 1, -1), ctypes.get_errno(), time.monotonic() - started >= 0.6)
signal.setitimer(signal.ITIMER_REAL, 0)
"""


@pytest.fixture
def run(tmp_path):
    return stored_run(tmp_path)


def test_a_storm_of_handled_signals_brings_no_error_and_no_call_is_recorded_twice(run):
    traced = TracedCommand(run, python(STORM)).wait()
    errors, calls = map(int, traced.output.split())
    assert errors == 0
    assert traced.changes() == ["create d", "delete d"] * calls


@pytest.mark.parametrize("ignored", [signal.SIGWINCH, signal.SIGCONT])
def test_a_storm_of_ignored_signals_breaks_off_no_wait(run, ignored):
    traced = TracedCommand(run, python(WAITS))
    traced.process.stdout.readline()
    until(lambda: traced.process.send_signal(ignored) or traced.process.poll() is not None, pause=0.002)
    results = traced.process.stdout.read().splitlines()  # Some may have been read together with the first line.
    traced.wait()
    assert len(results) == 3
    assert kernel.IS_ARM or results == ["0 True", "-1 11", "-1 4 True"]


@pytest.mark.parametrize("stop", [signal.SIGSTOP, signal.SIGTSTP])
def test_a_parent_sees_its_child_stop_continue_and_die(run, stop):
    source = "import threading; threading.Thread(target=threading.Event().wait).start(); print(input(), flush=True)"
    traced = TracedCommand(run, python(f"print(flush=True); {source}"), stdin=subprocess.PIPE, process_group=0)
    process = traced.process
    process.stdout.readline()
    process.send_signal(stop)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == stop
    print("awake", file=process.stdin, flush=True)
    os.kill(process.pid, signal.SIGCONT)
    assert os.WIFCONTINUED(os.waitpid(process.pid, os.WCONTINUED)[1])
    assert process.stdout.readline() == "awake\n"
    process.terminate()
    traced.wait(-signal.SIGTERM)


def test_threads_vfork_and_an_exec_from_a_thread(run):
    source = """
import os, subprocess, threading
def work(name):
    for number in range(5):
        subprocess.run(["mkdir", f"{name}{number}"], check=True)
threads = [threading.Thread(target=work, args=name) for name in "abcd"]
[each.start() for each in threads], [each.join() for each in threads]
threading.Thread(target=os.execvp, args=("sh", ["sh", "-c", "mkdir last; exit 5"])).start()
threading.Event().wait()
"""
    traced = TracedCommand(run, python(source)).wait(5)
    assert sorted(traced.changes()) == sorted(f"create {name}" for name in os.listdir(run.spec.workspace))
    assert (len(traced.changes()), traced.unseen()) == (21, [])
    assert traced.record.tracer_events()[-1].event == "ended"


def test_the_tracer_stays_for_a_daemon_and_then_ends(run):
    daemon = "until [ -e ../go ]; do sleep 0.02; done; mkdir late"
    traced = TracedCommand(run, f"setsid sh -c '{daemon}' >/dev/null 2>&1 &").wait()
    assert traced_processes.traced_pids(run.folder)
    open(f"{run.spec.workspace}/../go", "w").close()
    until(lambda: not is_running(traced.link.pid))
    assert traced.changes() == ["create late"]
    assert not traced_processes.was_tracer_killed(run.folder, 1)


def test_when_the_tracer_is_killed_nothing_is_changed_unrecorded_and_nothing_hangs(run):
    busy = "import itertools, os\nos.fork()\nfor number in itertools.count(): os.mkdir(f'{os.getpid()}-{number}')"
    traced = TracedCommand(run, python(busy))
    until(lambda: len(os.listdir(run.spec.workspace)) > 50)
    kill(traced.link.pid)
    assert not traced.wait(-signal.SIGKILL).tracer_lived
    assert {f"create {name}" for name in os.listdir(run.spec.workspace)} <= set(traced.changes())
    assert traced_processes.was_tracer_killed(run.folder, 1)


def test_a_tracer_that_is_stopped_does_not_keep_the_end_of_a_command_from_its_parent(run, monkeypatch):
    source = "import ctypes, threading; threading.Timer(1000, print).start(); ctypes.CDLL(None).pthread_exit(0)"
    traced = TracedCommand(run, python(source))
    pid = traced.process.pid
    monkeypatch.setattr(link, "END_TIMEOUT", -1)
    until(lambda: kernel.status_of(pid)["State"].startswith("Z"))
    traced.link.kill_if_stuck(pid)
    assert is_running(traced.link.pid)  # One of its threads lives.

    os.kill(traced.link.pid, signal.SIGSTOP)
    until(lambda: kernel.status_of(traced.link.pid)["State"].startswith("T"))
    traced.process.kill()
    until(lambda: traced.link.kill_if_stuck(pid) or traced.process.poll())
    monkeypatch.undo()
    assert not traced.wait(-signal.SIGKILL).tracer_lived


@pytest.mark.parametrize(
    ("fault", "lives", "unseen"),
    [
        ("watch.Watch.finish = lambda *_: 1 / 0", True, ["tracer_error"]),
        ("loop.Tracer._write_out = lambda it: bool(it._watches) and it._command is None and 1 / 0", False, []),
        ("watch.Watch.finish = lambda *_: time.sleep(1000)", False, []),
    ],
    ids=["an error in noting it", "an error in telling of it", "a stall"],
)
def test_no_fault_of_the_tracers_at_the_end_of_a_command_keeps_its_parent_waiting(
    run, monkeypatch, fault, lives, unseen
):
    tracer = f"import time; from takeback.supervision.tracer import loop, main, watch; {fault}; main.main()"
    monkeypatch.setattr(link, "COMMAND", [sys.executable, "-c", tracer])
    monkeypatch.setattr(link, "END_TIMEOUT", 0.1 if "sleep" in fault else 1000)
    traced = TracedCommand(run, "mkdir made").wait()
    assert (traced.tracer_lived, traced.changes(), traced.unseen()) == (lives, ["create made"], unseen)
    until(lambda: not is_running(traced.link.pid))


def in_own_process(tmp_path, source, observer="", **options):
    """Trace a Python program from a process of its own, whose tracer has only the given observer."""
    tracer = f"""
from takeback.supervision.tracer import main, observer, observers, watch
class Tested(observer.Observer):
    pass
{observer}
observers.OBSERVERS[:] = [Tested]
main.main()
"""
    starter = f"""
import json
from support.in_process.traced_command import *
from takeback.supervision.tracer import link
link.COMMAND[1:] = ["-c", {tracer!r}]
traced = TracedCommand(stored_run({str(tmp_path)!r}), python({source!r})).wait()
notes = [each.fields["what"] for each in traced.record.notes("test")]
print(json.dumps([traced.output.split(), traced.changes(), traced.unseen(), notes]))
"""
    done = subprocess.run([sys.executable, "-c", starter], cwd=TESTS, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_calls_go_on_when_an_observer_fails_or_stalls_and_fail_when_it_refuses(tmp_path):
    observer = """
    def refuse_change(self, call):
        return 13 if call.path.endswith("refused") else None
    def before_change(self, call):
        if call.path.endswith("fails"):
            raise RuntimeError
        if call.path.endswith("stalls"):
            watch.STALLED_AFTER = 0.2
            __import__("time").sleep(1000)
    """
    source = "import ctypes; print(*map(ctypes.CDLL(None).mkdir, [b'refused', b'fails', b'stalls'], [0o755] * 3))"
    output, changes, unseen, _ = in_own_process(tmp_path, source, observer)
    assert (output, changes) == (["-1", "0", "0"], ["create fails", "create stalls"])
    assert set(unseen) == {"tracer_error"}
    assert sorted(os.listdir(tmp_path / "project")) == ["fails", "stalls"]


def test_a_line_for_a_process_reaches_a_socket_and_is_not_overwritten_in_a_file(tmp_path):
    observer = """
    def before_change(self, call):
        if call.name == "mkdir":
            call.process.say("said")
    """
    source = """
import os, socket
near, far = socket.socketpair()
os.dup2(far.fileno(), 2); os.mkdir("a"); print(near.recv(5, socket.MSG_DONTWAIT).decode())
os.dup2(os.open("errors", 65), 2); os.mkdir("b"); os.write(2, b"own"); print(open("errors").read())
"""
    assert in_own_process(tmp_path, source, observer)[0] == ["said", "said", "own"]


def test_without_privileges_programs_and_their_ends_are_seen_and_so_is_what_cannot_be(tmp_path):
    observer = """
    def after_exec(self, process, program):
        if process.parent:
            self.watched.record.note("test", what=[program.argv, program.cwd.rpartition("/")[2]])
    def after_exit(self, process, status):
        self.watched.record.note("test", what=status)
    def untraceable(self, process, why, program):
        self.watched.record.note("test", what=why)
    """
    source = """
import ctypes, os, subprocess
libc = ctypes.CDLL(None)
os.mkdir("closed", 0o500)
print(subprocess.run(["sh", "-c", "exit 3", "a b"], cwd="closed").returncode, libc.ptrace(0, 0, 0, 0))
print({libc.mkdir(b"closed/%d" % number, 0o755) for number in range(100) if os.mkdir(str(number)) or True})
libc.prctl(4, 0, 0, 0, 0)
os.mkdir(os.getcwd() + "/absolute"); os.mkdir("relative")
"""
    output, changes, unseen, notes = in_own_process(tmp_path, source, observer, preexec_fn=drop_all)
    assert output == ["3", "-1", "{-1}"]
    assert changes == [f"create {name}" for name in ("closed", *range(100), "absolute")]
    assert unseen == ["unreadable"]
    assert notes == [[["sh", "-c", "exit 3", "a b"], "closed"], 3, "ptrace", 0]


def test_the_tracer_starts_nothing_for_a_process_in_a_sandbox(run):
    source = """
import os
from support.system.privileges import forbidding
from takeback.store.system.detached import start_through_tracer
def start():
    (stdin, _), (said, output) = os.pipe(), os.pipe()
    if start_through_tracer(["grep", "TracerPid", "/proc/self/status"], os.environ, "/", stdin, output):
        return os.read(said, 100).split()[1]
print(start())
forbidding("unshare")()
print(start())
"""
    assert TracedCommand(run, [sys.executable, "-c", source], cwd=TESTS).wait().output.split() == ["b'0'", "None"]
