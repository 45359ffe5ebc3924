"""Driving the real `takeback` command, as a person in a project folder would."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from support.harness import forked_cli
from support.paths import TESTS
from takeback.store.system.process_id import identify

BIN = Path(sys.executable).parent
TAKEBACK = str(BIN / "takeback")
TIMEOUT = 200
WARM_COMMANDS = {
    *("status", "ls", "log", "diff", "events", "output", "checkpoint", "track", "undo", "rollback", "redo"),
    *("retry", "takeover", "handle", "hand-back", "resume", "message", "cancel", "close", "up", "down"),
    *("run", "init", "workspace", "export", "console", "doctor", "untrack", "approve", "reject"),
    *("gc", "verify", "backup", "restore"),
}
"""The demo, the packaging tests, `spawn` and the commands of agents start these cold too."""


def until(condition, timeout=90, pause=0.03):
    """Wait for a condition, and return its value."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, "the condition never came true"
        time.sleep(pause * min(5, 1 + waited))  # Asking takes CPU from what is waited for.
    return value


def is_running(pid):
    return identify(pid) is not None


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_running(pid))


def environment_for(folder, temporal_cli):
    """A home of its own, and nothing of the developer's settings."""
    foreign = ("TEMPORAL_", "TAKEBACK_", "OTEL_", "GIT_", "XDG_", "FORCE_COLOR", "PYTEST_")
    # Or takeback would find the developer's own database, and ask their Docker.
    database = re.compile("DATABASE|DATASOURCE|DB|POSTGRES|^PG|_PG|SQL|MONGO|DIRECT_URL")
    (folder / "user").mkdir(exist_ok=True)
    return {
        **{
            name: value for name, value in os.environ.items() if not (name.startswith(foreign) or database.search(name))
        },
        "DOCKER_HOST": f"unix://{folder}/no-docker.sock",
        "HOME": str(folder / "user"),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(TESTS / "support" / "kinds"),
        "GOGC": "400",  # For Temporal's server.
        "GOMAXPROCS": "1",  # Or its idle threads spin, on cores that the tests need.
        "TAKEBACK_HOME": os.path.realpath(folder / "home"),
        "TAKEBACK_TEMPORAL_CLI": temporal_cli,
        **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
    }


class Project:
    def __init__(self, path, env, warm=True):
        self.path, self.env, self.warm = path, dict(env), warm
        self.home = Path(env["TAKEBACK_HOME"])
        path.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    def beside(self, name):
        """A path outside the workspace."""
        return self.path.parent / name

    def takeback(self, *arguments, expect=0, cwd=None, env=None, **options):
        """`expect=None` accepts any exit status."""
        command, cwd = [TAKEBACK, *map(str, arguments)], cwd or self.path
        if self.warm and arguments and arguments[0] in WARM_COMMANDS and not options:
            done = forked_cli.run(command, cwd, {**self.env, **(env or {})}, TIMEOUT)
        else:
            if "input" not in options:
                options.setdefault("stdin", subprocess.DEVNULL)
            text = {"capture_output": True, "encoding": "utf-8", "errors": "surrogateescape"}
            done = subprocess.run(command, cwd=cwd, env={**self.env, **(env or {})}, timeout=TIMEOUT, **text, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, command, *arguments, **options):
        return json.loads(self.takeback(command, "--json", *arguments, **options).stdout)

    def refusal(self, command, *arguments, **options):
        return self.json(command, *arguments, expect=1, **options)["code"]

    def run(self, script, *flags, **options):
        """A shell script as the agent."""
        return self.takeback("run", *flags, "--", "sh", "-c", script, **options)

    def python(self, code, *flags, **options):
        """A Python program as the agent."""
        self.beside("program.py").write_text(textwrap.dedent(code))
        return self.takeback("run", *flags, "--", sys.executable, self.beside("program.py"), **options)

    def start(self, script, *flags):
        """The same, detached. Returns the run's id."""
        return self.json("run", "--detach", *flags, "--", "sh", "-c", script)["runId"]

    def spawn(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([TAKEBACK, *arguments], cwd=self.path, env=self.env, text=True, **options)

    def sh(self, script):
        """A shell script as the person."""
        done = subprocess.run(["sh", "-ec", script], cwd=self.path, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def status(self, *flags):
        return self.json("status", *flags)

    def status_when(self, condition, *flags):
        return until(lambda: condition(status := self.status(*flags)) and status, pause=0.15)

    def events(self, *flags):
        return [json.loads(line) for line in self.takeback("events", "--json", *flags).stdout.splitlines()]

    def wait_for(self, path):
        """For a file that the command writes, and return its text."""
        path = self.path / path
        return until(lambda: path.exists() and path.read_text().endswith("\n") and path.read_text()).strip()
