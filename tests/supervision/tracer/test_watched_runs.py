"""The tracer in real runs: who it outlives, what happens when it is killed, and where it cannot be had."""

import os
import signal

import psutil
import pytest

from support.harness.project import Project, is_running, kill, until
from support.system.privileges import forbidding
from takeback.store.home import Home
from takeback.store.runs import traced_processes
from takeback.store.runs.stored_run import newest_called
from takeback.store.runs.trace_record import TraceRecord
from takeback.store.system.process_id import pid_of
from takeback.supervision.tracer.kernel import status_of
from takeback.worker.daemons import Daemon

WATCHED = ("--watch", "processes")
WAIT = "echo $$ > pid; until [ -e ../go ]; do sleep 0.02; done"


def stored(project, run_id):
    return newest_called(Home(project.home), run_id)


def tracer_of(run):
    return pid_of(TraceRecord(run.folder).tracer_events()[0].tracer)


def changed(run):
    return {os.path.basename(each.path) for each in TraceRecord(run.folder).changes()}


def test_a_run_says_how_it_is_watched_and_its_tracer_ends_with_it(project):
    (project / "takeback.toml").write_text('[workspace]\nwatch = "processes"\n')
    project.run("echo a > made; exit 7", expect=7)
    status = project.status()
    assert (status["watch"], status["agent"]["leftovers"]) == ("processes", [])
    assert "Watching    its processes" in project.takeback("status").stdout
    run = stored(project, status["runId"])
    assert changed(run) == {"made"}
    until(lambda: not is_running(tracer_of(run)))

    assert project.run("grep TracerPid /proc/self/status", "--watch", "folder").stdout.split() == ["TracerPid:", "0"]
    assert project.status()["watch"] == "folder"


def test_where_tracing_is_forbidden_the_folder_is_watched_and_the_run_says_why(project):
    project.takeback("up")
    said = project.run("touch made", *WATCHED, preexec_fn=forbidding("seccomp")).stderr
    assert "Only the folder is watched, and not the processes, because this system does not allow tracing" in said
    assert project.status()["watch"] == "folder"
    project.takeback("rollback", "--yes")
    assert not (project / "made").exists()


def test_a_command_is_frozen_by_a_takeover_and_outlives_its_supervisor(project):
    # It starts no program, since a shell whose child is frozen before its exec shows as waiting, and not as stopped.
    os.mkfifo(go := project.beside("go"))
    run = stored(project, project.start("echo $$ > pid; read go < ../go; echo a > later", *WATCHED))
    command = psutil.Process(int(project.wait_for("pid")))
    project.takeback("takeover")
    assert command.status() == psutil.STATUS_TRACING_STOP
    assert psutil.Process(tracer_of(run)).status() != psutil.STATUS_STOPPED
    project.takeback("hand-back")
    kill(pid_of(run.log.state().supervisor))
    go.write_text("go\n")
    assert project.wait_for("later") == "a"
    until(lambda: not is_running(tracer_of(run)))
    assert "later" in changed(run)
    assert not traced_processes.was_tracer_killed(run.folder, 1)


def test_a_killed_tracer_ends_the_command_and_the_run_says_so(project):
    run = stored(project, project.start(f"echo a > made; {WAIT}", *WATCHED))
    command = int(project.wait_for("pid"))
    os.kill(tracer_of(run), signal.SIGTERM)
    kill(tracer_of(run))
    failure = project.status_when(lambda status: status["failure"])["failure"]
    assert "The tracer, which watched the run's processes, was killed" in failure["message"]
    assert not is_running(command)
    assert traced_processes.was_tracer_killed(run.folder, 1)

    project.beside("go").touch()
    project.takeback("retry", "--force", "--reason", "it is harmless")
    assert (project.status()["watch"], traced_processes.is_traced(run.folder, 2)) == ("processes", True)


@pytest.mark.long
def test_a_nested_run_uses_the_outer_tracer_and_its_services_are_free_of_it(project, tmp_path):
    (tmp_path / "inner").mkdir()
    inner = Project(tmp_path / "inner/project", {**project.env, "TAKEBACK_HOME": str(tmp_path / "inner/home")})
    try:
        nested = f"cd {inner.path}; TAKEBACK_HOME={inner.home} takeback run --watch processes -- touch inside"
        project.run(f"touch outside; {nested}", *WATCHED)
        outer_run, inner_run = (stored(each, each.status()["runId"]) for each in (project, inner))
        assert inner.status()["watch"] == "processes"
        assert tracer_of(inner_run) == tracer_of(outer_run)
        assert changed(inner_run) == {"inside"}
        assert {"inside", "outside"} <= changed(outer_run)
        until(lambda: not is_running(tracer_of(outer_run)))
        workers = [each.pid for each in map(Daemon, inner.home.glob("services/worker*.json"))]
        assert [status_of(pid)["Seccomp"] for pid in workers] == [status_of("self")["Seccomp"]]
    finally:
        inner.takeback("down")
