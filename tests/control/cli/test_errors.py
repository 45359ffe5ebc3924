"""Each of these gets a clear error, and nothing is lost."""

import os
import resource
import socket

import psutil
import pytest

from support.checks.trees import tree, write
from support.harness.project import until


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_a_bad_policy_stops_the_run_before_the_command(project):
    write(project, {"takeback.toml": "[recovery]\nmax_retries = \n"})
    assert "takeback.toml: it is not valid TOML" in project.run("touch ran", expect=125).stderr
    (project / "takeback.toml").unlink()
    assert "missing.toml: No such file" in project.run("touch ran", "--policy", "missing.toml", expect=125).stderr
    assert os.listdir(project) == []
    assert project.refusal("status") == "no_run"


@pytest.mark.parametrize("command", ["status", "log", "undo", "cancel", "output"])
def test_an_unknown_run_is_named(project, shared_server, command):
    refused = project.json(command, "--run", "no-such-run", expect=1)
    assert (refused["code"], "no-such-run" in refused["reason"]) == ("unknown_run", True)


def test_an_unreachable_server_is_named_with_where_it_was_set(project, closed_port):
    address = f"127.0.0.1:{closed_port}"
    said = project.run("touch ran", env={"TEMPORAL_ADDRESS": address}, expect=125).stderr
    assert f"Cannot reach Temporal at {address}" in said and "TEMPORAL_ADDRESS" in said
    config = project.beside("temporal.toml")
    config.write_text(f'[profile.team]\naddress = "{address}"\n')
    refused = project.json("ls", "--config-file", config, "--profile", "team", expect=1)
    assert (refused["code"], "profile 'team'" in refused["reason"]) == ("unreachable", True)
    assert project.refusal("ls", "--config-file", config, "--profile", "other") == "bad_settings"
    assert os.listdir(project) == []
    project.run("true")


@pytest.mark.long
def test_a_store_that_cannot_grow(lone_project):
    """A limit on file size stands in for a full disk, which takes privileges to make."""
    project, limit, unlimited = lone_project, 1 << 20, (resource.RLIM_INFINITY,) * 2
    worker = psutil.Process(project.json("up")["pids"]["worker"])
    write(project, {"large": os.urandom(2 * limit), "small": "original"})

    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    assert "[disk_full]" in project.run("touch ran", preexec_fn=restrict, expect=125).stderr
    assert sorted(os.listdir(project)) == ["large", "small"]

    project.run("true")
    before = tree(project)
    project.start(
        "echo agent > small; echo $PPID > ../supervisor; until [ -e ../go ]; do sleep 0.05; done; echo x > made"
    )
    supervisor = psutil.Process(int(project.wait_for("../supervisor")))
    supervisor.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    project.beside("go").touch()
    project.wait_for("made")
    assert project.status()["actions"][0]["outcome"] == "running"
    supervisor.rlimit(resource.RLIMIT_FSIZE, unlimited)
    until(lambda: project.status()["agent"]["status"] == "finished")

    damaged = tree(project)
    worker.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    assert "limit on file size" in project.takeback("rollback", "--yes", expect=3).stdout
    assert tree(project) == damaged
    worker.rlimit(resource.RLIMIT_FSIZE, unlimited)
    project.takeback("rollback", "--yes")
    assert tree(project) == before


def test_a_run_whose_folder_has_left_the_store_says_so_and_can_be_closed(project):
    run_id = project.start("echo $TAKEBACK_LAUNCH > ../key; until [ -e ../go ]; do sleep 0.05; done")
    folder = project.home / "store" / "runs" / project.wait_for("../key")
    folder.rename(project.home / f"taken-{folder.name}")
    project.beside("go").touch()
    failure = project.status_when(lambda status: status["failure"], "--run", run_id)["failure"]
    assert "files are not in" in failure["message"]
    assert project.refusal("undo", "--run", run_id) == "not_local"
    assert project.json("close", "--run", run_id)["closed"]
