"""A stand-in for an interactive agent: a process that runs the installed hooks as Claude Code does."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from takeback.store.home import Home
from takeback.store.runs.stored_run import runs_around
from takeback.store.system.process_id import pid_of
from takeback.supervision.attached.hook import name_for

_PROGRAM = """
import json, subprocess, sys
for line in sys.stdin:
    command, text = json.loads(line)
    if text is None:
        print(subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr).pid, flush=True)
    else:
        done = subprocess.run(command, shell=True, input=text, stdout=subprocess.PIPE, text=True)
        print(json.dumps([done.returncode, done.stdout]), flush=True)
"""


class PlayedConversation:
    def __init__(self, project, session=None, cwd=None):
        self.project, self.session, self.cwd = project, session or str(uuid.uuid4()), cwd or project.path
        self.transcript = project.beside(f"{self.session}.jsonl")
        self.transcript.touch()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-S", "-c", _PROGRAM], cwd=self.cwd, env=project.env, **pipes)

    def run(self, command, text=""):
        print(json.dumps([command, text]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def start(self, command):
        """Returns its pid."""
        return self.run(command, None)

    def command_of(self, event):
        settings = json.loads((self.project / ".claude/settings.local.json").read_text())
        return settings["hooks"][event][-1]["hooks"][0]["command"]

    def hook(self, event, **fields):
        payload = {"session_id": self.session, "cwd": str(self.cwd), "transcript_path": str(self.transcript), **fields}
        status, output = self.run(self.command_of(event), json.dumps(payload))
        assert status == 0
        answer = json.loads(output or "{}")
        return {**answer.pop("hookSpecificOutput", {}), **answer}

    def prompt(self, text="Do the task."):
        return self.hook("UserPromptSubmit", prompt=text)

    def before(self, tool, **arguments):
        """Returns the call, for `after`."""
        call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"toolu_{uuid.uuid4().hex}"}
        assert self.hook("PreToolUse", **call) == {}
        return call

    def after(self, call, **fields):
        assert self.hook("PostToolUse", **call, **fields) == {}

    def shell(self, command):
        call = self.before("Bash", command=command)
        assert self.run(command)[0] == 0
        self.after(call)

    def refusal(self):
        answer = self.hook("PreToolUse", tool_name="Bash", tool_input={"command": "true"}, tool_use_id="refused")
        assert answer["permissionDecision"] == "deny"
        return answer["permissionDecisionReason"]

    def turn(self, *commands, prompt="Do the task."):
        answer = self.prompt(prompt)
        for command in commands:
            self.shell(command)
        self.hook("Stop")
        return answer

    def note_result(self, call):
        """All that tells of a call that was denied or interrupted."""
        content = [{"type": "tool_result", "tool_use_id": call["tool_use_id"], "is_error": True}]
        with self.transcript.open("a") as file:
            print(json.dumps({"message": {"content": content}, "timestamp": datetime.now(UTC).isoformat()}), file=file)

    def leave(self):
        self.process.stdin.close()
        self.process.wait()
        self.process.stdout.close()


def stored(project):
    return next(runs_around(Home(project.home), str(project.path)))


def listener_of(project):
    record = project.home / "services" / f"{name_for(str(project.path))}.json"
    return pid_of(json.loads(record.read_text())["process"]) if record.exists() else None


def is_later(seconds):
    """A condition: only time tells a late edit from the last write of a call that never reported."""
    moment = time.time() + seconds
    return lambda: time.time() > moment


@pytest.fixture
def chats(project):
    project.env["CLAUDE_CONFIG_DIR"] = str(project.beside("claude"))
    project.takeback("init", "--agent", "claude")
    made = []
    yield lambda **options: made.append(PlayedConversation(project, **options)) or made[-1]
    for each in made:
        each.leave()
    with suppress(ProcessLookupError, TypeError):
        os.kill(listener_of(project), signal.SIGTERM)


@pytest.fixture
def chat(chats):
    return chats()


def actions(project):
    """From the log on disk, which is never behind."""
    entries = [entry for batch in stored(project).log.read(0) for entry in batch["entries"]]
    labels = {entry["id"]: entry["label"] for entry in entries if entry["type"] in ("began", "joined")}
    ended = (entry for entry in entries if entry["type"] == "ended")
    return [(labels[entry["id"]], entry["outcome"], entry["effect"] and entry["effect"]["summary"]) for entry in ended]


def files(project):
    return sorted(path.name for path in project.path.iterdir() if path.name != ".claude")
