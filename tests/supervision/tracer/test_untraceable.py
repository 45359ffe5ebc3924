"""Programs that do not work while they are traced. Small ones stand in for sudo, a debugger and a leak checker."""

import os
import shutil
import subprocess
import sys

import pytest

from support.coding_agents.model import Shell
from support.in_process.traced_command import TracedCommand, python, stored_run
from support.system import build_tools
from support.system.superuser import CAPABILITIES, MAY_BIND_LOW_PORTS, OTHER, as_root
from takeback.store.runs.stored_run import StoredRun
from takeback.supervision.process.untraceable_programs import give_up_tracing
from takeback.supervision.tracer.untraceable import why_untraceable

WATCHED = ("--watch", "processes")
DEBUGGER = """
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    int status;
    if (!fork()) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
    wait(&status);
    return status ? 1 : !fopen("debugged", "w");
}
"""
SUDO = "#include <unistd.h>\nint main(int count, char **words) { return count > 1 && geteuid() != 0; }"
"""With an argument, it needs to be root."""


def build(path, source, *flags):
    compiler = shutil.which("cc", path=build_tools.folder_of("cc"))
    subprocess.run([compiler, "-x", "c", "-", "-o", path, *flags], input=source, text=True, check=True)
    return path


@pytest.fixture(scope="module")
def debugger(tmp_path_factory):
    return build(tmp_path_factory.mktemp("programs") / "gdb", DEBUGGER)


def why(folder, *command, **variables):
    return why_untraceable(command, str(folder), {"PATH": f"{folder}:/usr/bin:/bin", **variables})


def test_a_debugger_and_a_leak_checker_are_recognised_before_they_start(tmp_path, debugger):
    shutil.copy(debugger, tmp_path)
    build(tmp_path / "checked", "void __lsan_init(void) {} int main(void) {}", "-rdynamic")
    (tmp_path / "broken").write_bytes(b"\x7fELF\x02\x01" + b"\xff" * 100)
    (tmp_path / "broken").chmod(0o755)
    assert why(tmp_path, "env", "A=b", "timeout", "5", "gdb", "./a").startswith("gdb traces processes itself")
    assert why(tmp_path, "./checked").startswith("checked traces processes itself")
    assert why(tmp_path, "./checked", ASAN_OPTIONS="detect_leaks=0") is None
    harmless = (["echo", "gdb"], [sys.executable, "gdb"], ["broken"], ["missing"], ["env"], [])
    assert [why(tmp_path, *command) for command in harmless] == [None] * len(harmless)


@as_root
def test_a_program_that_gains_privileges_is_recognised_before_it_starts(tmp_path, monkeypatch):
    for name in ("setuid", "setgid", "capable", "podman"):
        shutil.copy("/bin/true", tmp_path / name)
    (tmp_path / "setuid").chmod(0o4755)
    (tmp_path / "setgid").chmod(0o2755)
    os.setxattr(tmp_path / "capable", CAPABILITIES, MAY_BIND_LOW_PORTS)

    def recognised():
        return [name for name in sorted(os.listdir(tmp_path)) if "privileges" in (why(tmp_path, name) or "")]

    assert recognised() == []
    monkeypatch.setattr(os, "geteuid", lambda: OTHER)
    monkeypatch.setattr(os, "getegid", lambda: OTHER)
    assert recognised() == ["capable", "podman", "setgid", "setuid"]


@as_root
def test_a_setuid_program_gets_a_line_and_ends_the_tracing_only_if_it_fails(tmp_path):
    run = stored_run(tmp_path, command=["script"])
    build(f"{run.spec.workspace}/sudo", SUDO)
    os.chmod(f"{run.spec.workspace}/sudo", 0o4755)
    os.chmod(run.spec.workspace, 0o755)
    # As for any user but root, the filter has cost it the right to gain privileges.
    as_user = f"""if True:
        import ctypes, os, sys
        os.setuid({OTHER})
        for option in (38, 4):  # No new privileges, and open to its tracer.
            ctypes.CDLL(None).prctl(option, 1, 0, 0, 0)
        os.execv("./sudo", ["sudo", *sys.argv[1:]])
    """
    said = TracedCommand(run, python(as_user), stderr=subprocess.STDOUT).wait().output
    assert said.startswith("takeback: sudo needs privileges") and "--watch folder" in said
    assert give_up_tracing(run, 1) is None
    TracedCommand(run, python(as_user, "apt")).wait(1)
    assert give_up_tracing(run, 1).startswith("sudo could not work, because it needs privileges")
    assert give_up_tracing(run, 2) is None
    assert StoredRun(run.home, run.key).spec.settings.watch == "folder"


def test_a_debugger_runs_with_its_folder_watched_at_once_or_after_a_person_says_so(project, debugger):
    said = project.takeback("run", *WATCHED, "--", debugger).stderr
    assert "Only the folder is watched" in said and "gdb traces processes itself" in said
    project.sh("rm debugged")

    said = project.run(f"{debugger}; true", *WATCHED, "--retry-safe").stderr
    assert "takeback: gdb traces processes itself" in said and "gdb could not work" in said
    status = project.status()
    assert (status["needsPerson"], status["failure"]["cause"], status["watch"]) == (True, "untraceable", "processes")
    assert not (project / "debugged").exists()
    project.takeback("retry")
    assert project.status()["watch"] == "folder" and (project / "debugged").exists()
    project.takeback("rollback", "--yes")
    assert not (project / "debugged").exists()


@pytest.mark.long
def test_an_agent_is_stopped_after_such_a_call_and_goes_on_with_its_folder_watched(agent_project, debugger):
    def next_step(request):
        if "did not work while takeback traced it" not in request.text:
            return Shell("touch workaround")
        return "done" if (agent_project / "debugged").exists() else Shell(str(debugger))

    agent_project.model("claude", Shell(str(debugger)), next_step)
    agent_project.run_agent("claude", *WATCHED, after=("--allowedTools", "Bash"), expect=None)
    assert agent_project.status()["failure"]["cause"] == "untraceable"
    agent_project.takeback("retry")
    assert os.listdir(agent_project) == ["debugged"]
