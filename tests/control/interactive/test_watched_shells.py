"""The shell commands of an interactive Claude Code, traced one by one because the policy asks for processes."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from support.coding_agents.model import Shell, Write
from support.harness import played_conversation, real_conversation
from support.harness.played_conversation import actions, files
from support.harness.project import is_running, until
from takeback.control.interactive import shell_lines
from takeback.store.home import Home

chats = played_conversation.chats
POLICY = '[workspace]\nwatch = "processes"\n'
WAIT = "echo $$ > ../waiting; until [ -e ../go ]; do sleep 0.02; done"
DEBUGGER = "import ctypes, os; os._exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) != 0)"


class WatchedChat:
    """Runs each command behind the lines that its first hook has left, as Claude Code does."""

    def __init__(self, project, chats, policy=POLICY):
        (project / "takeback.toml").write_text(policy)
        lines = project.beside("lines.sh")
        project.env["CLAUDE_ENV_FILE"] = str(lines)
        self.project, self.chat = project, chats()
        for source in ("startup", "resume"):
            assert self.chat.hook("SessionStart", source=source) == {}
        self.lines = lines.read_text() if lines.exists() else ""
        self.chat.prompt()

    def line(self, command):
        return "exec " + shlex.join(["bash", "-c", f"true && {self.lines}\n: && eval {shlex.quote(command)}"])

    def shell(self, command):
        """Returns its exit status, and the answer of the hook after it."""
        call = self.chat.before("Bash", command=command)
        return self.chat.run(self.line(command))[0], self.chat.hook("PostToolUse", **call)

    def beside(self, command, meanwhile):
        call = self.chat.before("Bash", command=command)
        self.chat.start(self.line(f"{command}; {WAIT}"))
        pid = int(self.project.wait_for("../waiting"))
        meanwhile()
        self.project.beside("go").touch()
        until(lambda: not is_running(pid))
        self.chat.after(call)
        self.project.sh("rm ../go ../waiting")


def test_a_shell_call_has_what_it_changed_anywhere_and_nothing_of_the_persons(project, chats):
    talk = WatchedChat(project, chats)
    project.sh("echo thesis > ~/thesis.txt; echo old > ~/.profile")
    talk.beside("rm ~/thesis.txt; touch made", lambda: project.sh("touch mine"))
    project.sh("touch between")
    assert talk.shell("echo new >> ~/.profile; exit 3") == (3, {})

    def edit_by_its_own_tool():
        call = talk.chat.before("Write", file_path=str(project / "written"), content="")
        project.sh("touch written")
        talk.chat.after(call)

    talk.beside("touch beside", edit_by_its_own_tool)
    project.takeback("rollback", "--yes")
    assert files(project) == ["between", "mine", "takeback.toml"]
    assert project.sh("cat ~/thesis.txt ~/.profile") == "thesis\nold"


def test_a_command_that_cannot_be_traced_runs_and_only_the_folder_is_compared(project, chats):
    talk = WatchedChat(project, chats)
    debug = f"{sys.executable} -S -c '{DEBUGGER}' && touch debugged"
    with_broken_tracer = talk.line("touch untraced").replace("exec ", "PYTHONHOME=/nowhere exec ", 1)
    call = talk.chat.before("Bash", command="touch untraced")
    assert talk.chat.run(with_broken_tracer)[0] == 0
    talk.chat.after(call)
    assert talk.chat.run(talk.line("touch typed-by-the-person"))[0] == 0

    status, answer = talk.shell(debug)
    assert status == 1 and "watches only the folder in this conversation" in answer["systemMessage"]
    assert talk.shell(debug) == (0, {})
    assert {"debugged", "untraced"} < {*files(project)}
    project.takeback("rollback", "--yes")
    assert files(project) == ["takeback.toml", "typed-by-the-person"]


@pytest.mark.long
def test_an_agent_undoes_from_a_watched_shell_and_a_push_in_its_line_is_named_once(project, chats):
    talk = WatchedChat(project, chats)
    project.sh("git init -q; git init -q --bare ../remote; git commit -q --allow-empty -m a; echo a > ~/notes")
    assert talk.shell("git push -q ../remote HEAD:main; touch first")[0] == 0
    assert talk.shell("touch second; rm ~/notes")[0] == 0
    assert talk.shell("takeback undo && touch third")[0] == 0
    assert files(project) == [".git", "first", "takeback.toml", "third"] and project.sh("cat ~/notes") == "a"
    assert [label for label, *_ in actions(project) if label.startswith("git push")] == [
        "git push -q ../remote HEAD:main"
    ]


def test_nothing_is_added_for_a_policy_that_watches_the_folder(project, chats):
    assert WatchedChat(project, chats, '[workspace]\nwatch = "folder"\n').lines == ""


@pytest.mark.parametrize("is_installed", [True, False])
def test_with_no_listener_or_no_takeback_a_command_runs_once_and_as_it_would(tmp_path, monkeypatch, is_installed):
    if not is_installed:
        monkeypatch.setattr(shell_lines.watched_shell, "__file__", str(tmp_path / "gone.py"))
    lines = shell_lines._lines(Home(tmp_path / "it's home"), str(tmp_path))
    command = "env | grep -v ^_= | sort; grep SigIgn /proc/$$/status; ls /proc/$$/fd; pwd; cat; exit 7"

    def outcome(before):
        options = {"env": {"PATH": os.environ["PATH"]}, "input": "typed", "capture_output": True, "text": True}
        done = subprocess.run([shutil.which("bash"), "-c", f"set -u; {before}\n{command}"], cwd=tmp_path, **options)
        return done.returncode, done.stdout, done.stderr

    assert outcome(lines + lines) == outcome("")


@pytest.mark.long
def test_the_real_claude_code_has_its_shell_commands_watched(agent_project):
    project = agent_project
    (project / "takeback.toml").write_text(POLICY)
    model = real_conversation.set_up(project, "claude")
    project.sh("git init -q --bare ../remote; git commit -q --allow-empty -m a; echo thesis > ~/thesis.txt")
    (project / "release.sh").write_text("git push -q ../remote HEAD:main\n")
    model.says(Write("a.txt", "a\n"), Shell("rm ~/thesis.txt; sh release.sh; touch b; echo out-$((1 + 1))"), "done")
    real_conversation.say(project, "claude", "Release it.", resume=False)
    assert "out-2" in model.turns[-1].text
    [stays] = project.json("rollback", "--yes", expect=3)["stays"]
    assert stays["label"] == "git push -q ../remote HEAD:main" and "status 0" in stays["problem"]
    assert project.sh("cat ~/thesis.txt") == "thesis" and files(project) == [".git", "release.sh", "takeback.toml"]
