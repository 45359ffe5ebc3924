"""Each example is a real process, driven by the very commands that it prints."""

import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.harness.project import until
from support.paths import ROOT

EXAMPLES = ROOT / "examples"


class Example:
    def __init__(self, project, process, log):
        self.project, self.process, self.log = project, process, log
        tour = self.wait_for("takeback rollback")
        self.folder = Path(re.search(r"the folder (\S+)\. ", tour)[1])
        lines = [shlex.split(line, comments=True) for line in tour.splitlines() if line.startswith("  t")]
        self.commands = {words[1] if words[0] == "takeback" else words[0]: words[1:] for words in lines}

    def wait_for(self, text):
        until(lambda: text in self.log.read_text() or self.process.poll() is not None)
        output = self.log.read_text()
        assert text in output, output
        return output

    def world(self):
        return {path.name for path in self.folder.iterdir()}

    def do(self, command, **options):
        return self.project.json(*self.commands[command], **options)

    def held_by(self, message):
        def is_held(status):
            return status["state"] == "escalated" and message in status["failure"]["message"]

        return self.project.status_when(is_held, *self.commands["status"][1:])

    def take_over_and_hand_back(self):
        self.do("takeover")
        assert self.do("status")["state"] == "taken-over"
        subprocess.run(["touch", *self.commands["touch"]], check=True)
        self.do("hand-back")


@contextmanager
def running(name, project, **env):
    log = project.beside("output")
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, EXAMPLES / name],
            cwd=project,
            env={**project.env, "TMPDIR": str(project.path), **env},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )
    with process:
        try:
            yield Example(project, process, log)
        finally:
            process.kill()


@pytest.mark.long
def test_pydantic_ai_example(project, shared_server):
    with running("pydantic_ai_onboarding.py", project, TEMPORAL_ADDRESS=shared_server["address"]) as example:
        example.held_by("The directory is busy")
        assert example.world() == set()

        example.do("retry")
        example.held_by("only by phone")
        assert example.world() == {"account-ada"}

        example.take_over_and_hand_back()
        output = example.wait_for("Ada is set up: account-ada, laptop-order-17, mail-ada")
        assert "Order a laptop for ada: failed, and was then done by a person" in output
        assert example.world() == {"account-ada", "laptop-order-17", "mail-ada"}

        example.do("rollback", expect=3)
        assert example.world() == {"mail-ada"}
        stuck = [action["label"] for action in example.do("status")["actions"] if action["status"] == "stuck"]
        assert stuck == ["Welcome ada by mail"]


@pytest.mark.long
def test_langgraph_example(project, shared_server):
    with running("langgraph_launch.py", project) as example:
        example.held_by("The zone is full")
        until(lambda: example.world() == {"bucket-blog"})

        example.do("retry")
        example.held_by("a second factor")
        assert example.world() == {"bucket-blog", "server-blog"}

        example.take_over_and_hand_back()
        output = example.wait_for("The blog is online: bucket-blog, server-blog, dns-record-17")
        assert "Point DNS at blog: failed, and was then done by a person" in output

        example.do("rollback")
        assert example.world() == set()


@pytest.mark.long
def test_openai_agents_chat_example(project, shared_server):
    with running("openai_agents_chat.py", project) as example:
        example.held_by("The hotel does not answer")
        assert example.world() == {"taxi-thursday"}

        example.do("retry")
        example.held_by("only by phone")
        assert example.world() == {"taxi-thursday", "room-friday"}

        example.do("rollback")
        assert example.world() == {"taxi-thursday"}
        example.do("retry", expect=1)  # The turn runs again, up to the table.
        assert example.world() == {"taxi-thursday", "room-friday"}

        example.take_over_and_hand_back()
        example.wait_for("agent: You have: taxi-thursday, room-friday, table-17.")

        example.do("rollback")
        assert example.world() == {"taxi-thursday"}, "only the last turn is taken back"

        print("A taxi for Monday.", file=example.process.stdin, flush=True)
        output = example.wait_for("agent: You have: taxi-thursday, taxi-monday.")
        note = output.rpartition("The model is told")[2]
        assert "Book a room for friday: was undone, and is no longer in effect" in note
        assert "done again" not in note
        assert example.world() == {"taxi-thursday", "taxi-monday"}
