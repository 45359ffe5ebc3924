"""A worker under a service manager: its port, its log, and how it stops."""

import json
import os
import signal
import socket

import pytest

from support.harness.foreground_worker import served, with_own_namespace
from support.harness.project import is_running, kill, until
from support.servers.otlp_collector import over_http

GATED = """
import takeback

class Gated(takeback.Effect):
    kind = "gated"
    path: str
    summary = property(lambda self: self.path)

    def check(self, site):
        return ["open"]

    def revert(self, site):
        import os, time

        with open(self.path + ".reverting", "a") as file:
            file.write("once\\n")
        while not os.path.exists(self.path + ".open"):
            time.sleep(0.02)
"""


@pytest.fixture
def homed(lone_project, shared_server):
    """A home of its own, on the shared server."""
    return with_own_namespace(lone_project, shared_server)


def begin_a_revert_that_waits(project):
    """Of two effects, each of which waits for a file."""
    package = project.beside("gated-1.0.dist-info")
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: gated\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[takeback.effects]\ngated = gated:Gated\n")
    project.beside("gated.py").write_text(GATED)
    project.env["PYTHONPATH"] = str(project.path.parent)

    def begin():
        project.python(
            """
            import takeback, gated, os
            for name in ("older", "newer"):
                takeback.record(gated.Gated(path=os.path.abspath("../" + name)), name).end()
            """
        )
        project.takeback("rollback", "--yes", "--no-wait")
        project.wait_for("../newer.reverting")

    return begin


def test_sigterm_lets_a_revert_end_and_begins_nothing_new(homed):
    project, other = homed, homed.beside("other")
    other.mkdir()
    begin = begin_a_revert_that_waits(project)
    with served(project, "--grace", "200") as worker:
        assert worker.checks() == {"worker": "ok", "temporal": "ok", "store": "ok"}
        project.run("echo x > kept", cwd=other)
        bystander = project.json("status", cwd=other)["runId"]
        begin()
        worker.process.terminate()
        until(lambda: worker.checks()["worker"] == "stopping")
        assert worker.get("/healthz")[0] == 200
        signalled = [project.env["TAKEBACK_TEMPORAL_CLI"], "workflow signal --name recovery.rollback -w", bystander]
        project.sh(" ".join(signalled))
        described = f"{signalled[0]} workflow describe -o json -w {bystander}"
        until(lambda: "STATE_STARTED" in project.sh(described), pause=0.1)

        project.beside("newer.open").touch()
        project.wait_for("../older.reverting")
        project.beside("older.open").touch()
        assert worker.process.wait() == 0
        assert (other / "kept").exists()
        assert [line["state"] for line in worker.log() if line.get("phase") == "confirmed"] == ["restored"]
        assert [line["message"] for line in worker.log() if line["logger"] == "takeback.worker"][1:] == [
            "Stopping.",
            "Stopped.",
        ]
    assert project.beside("newer.reverting").read_text() == "once\n"
    project.status_when(lambda status: status["state"] == "restored", "--run", bystander)
    assert not (other / "kept").exists()


@pytest.mark.long
@pytest.mark.parametrize("how", ["the bound", "a second signal"])
def test_a_revert_that_is_cut_off_is_carried_on_by_the_next_worker(homed, how):
    project = homed
    begin = begin_a_revert_that_waits(project)
    with served(project, "--grace", "6" if how == "the bound" else "1000") as worker:
        begin()
        until(lambda: worker.metrics()["longest_revert_seconds"] > 0)
        worker.process.terminate()
        if how == "a second signal":
            until(lambda: worker.checks()["worker"] == "stopping")
            worker.process.send_signal(signal.SIGINT)
        assert worker.process.wait() == 0
        assert any("is cut off" in line["message"] for line in worker.log())
    # The bound is longer than a heartbeat's timeout, and the attempt was not given up meanwhile.
    assert project.beside("newer.reverting").read_text() == "once\n"
    for name in ("newer", "older"):
        project.beside(f"{name}.open").touch()
    assert project.status_when(lambda status: status["state"] == "restored")["openItems"] == []


@pytest.mark.long
def test_a_running_command_neither_holds_the_worker_up_nor_ends_with_it(homed):
    project = homed
    with served(project, "--grace", "1000") as worker:
        project.start("echo $$ > ../pid; until [ -e ../go ]; do sleep 0.05; done; echo x > made")
        command = int(project.wait_for("../pid"))
        project.status_when(lambda status: status["agent"]["status"] == "running")
        worker.process.terminate()
        assert worker.process.wait() == 0
        assert [line for line in worker.log() if line["level"] != "info"] == []
    assert is_running(command)
    project.beside("go").touch()
    assert project.status_when(lambda status: status["agent"]["status"] == "finished")["actionCount"] == 1


@pytest.mark.long
def test_readiness_follows_temporal_and_the_store(lone_project):
    project = lone_project
    with served(project) as worker:
        assert worker.get("/elsewhere")[0] == 404
        store = project.home / "store"
        store.rename(project.beside("unmounted"))
        until(lambda: worker.checks()["store"] == "failed")
        project.beside("unmounted").rename(store)
        until(lambda: worker.get("/readyz")[0] == 200)

        server = project.json("up")["pids"]["server"]
        os.kill(server, signal.SIGSTOP)
        until(lambda: worker.checks()["temporal"] == "failed")
        kill(server)
        metrics = until(lambda: "runs_open" not in (found := worker.metrics()) and found)
        assert (metrics["ready temporal"], metrics["ready store"], worker.get("/healthz")[0]) == (0, 1, 200)
        assert project.json("up")["pids"]["worker"] == worker.process.pid
        until(lambda: worker.get("/readyz")[0] == 200)
        worker.metrics_with(runs_open=0)


@pytest.mark.long
def test_log_lines_have_the_ids_of_the_spans_and_no_secret(homed):
    project = homed
    with over_http() as collector:
        project.env |= {**collector.env, "SOME_TOKEN": "hunter2hunter2"}
        with served(project) as worker:
            project.run("echo $SOME_TOKEN > private-name; echo $SOME_TOKEN >&2; exit 1", expect=1)
            events = project.events()
            spans = collector.one_span_for_each(events)
            lines = until(lambda: "needs a person" in str(worker.log()) and worker.log())
            logged = {line["eventId"]: (line["traceId"], line["spanId"]) for line in lines if "eventId" in line}
            assert logged == {id: (span.trace_id.hex(), span.span_id.hex()) for id, span in spans.items()}
            ids = {"runId": events[0]["runId"], "traceId": spans[events[0]["id"]].trace_id.hex()}
            assert next(line for line in lines if "needs a person" in line["message"]).items() >= ids.items()

            for spec in project.home.glob("store/runs/*/spec.json"):
                spec.rename(spec.with_suffix(".away"))
            project.takeback("rollback", "--yes", "--no-wait", "--run", ids["runId"], expect=None)
            project.sh(f"$TAKEBACK_TEMPORAL_CLI workflow signal --name recovery.rollback -w {ids['runId']}")
            failed = until(lambda: [line for line in worker.log() if "stack" in line])[0]
            assert failed.items() >= {**ids, "activity": "takeback.drain"}.items()
            for spec in project.home.glob("store/runs/*/spec.away"):
                spec.rename(spec.with_suffix(".json"))
            assert "hunter2" not in json.dumps(worker.log()) and "private-name" not in json.dumps(worker.log())


@pytest.mark.long
def test_a_port_that_cannot_be_had_is_refused_and_the_old_worker_stays(project):
    before = project.json("up")["pids"]["worker"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address in (str(taken.getsockname()[1]), "127.0.0.1:99999", "http://127.0.0.1:1", "127.0.0.1"):
            assert project.refusal("worker", "--monitor", address) == "bad_address"
    assert project.json("up")["pids"]["worker"] == before
