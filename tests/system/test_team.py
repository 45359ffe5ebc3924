"""Two workers with separate homes, one Temporal and a real S3 server."""

# ruff: noqa: F811

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support.harness.project import is_running, until
from support.harness.team import Witness, files_in, finished, team  # noqa: F401
from support.servers.s3 import s3  # noqa: F401
from takeback.store.system.atomic_files import read_json


@pytest.fixture
def witness(tmp_path):
    return Witness(tmp_path)


def kinds(machine, run):
    return [event["payload"].get("kind", event["type"]) for event in machine.events("--run", run)]


@pytest.mark.long
def test_a_killed_machines_run_is_finished_and_rolled_back_by_another(team, witness):
    team.lease = 9
    a, b = team.machine("a"), team.machine("b")
    a.env["DEPLOY_TOKEN"] = "hunter2-of-this-run"
    first_half = "[ -e half ] || { echo changed > notes; echo once > half; takeback checkpoint half; echo x > late; }"
    run = a.start(f'{first_half}; {witness.script}; echo "$DEPLOY_TOKEN" > done', "--movable", "--retry-safe")
    witness.await_turns("a")
    status = b.status_when(lambda status: status["checkpoint"]["label"] == "half", "--run", run)
    assert (status["machine"]["id"], status["machine"]["movable"]) == (a.id, True)
    assert b.refusal("diff", "--run", run) == "not_local"
    until(lambda: read_json(a.runs()[0].folder / "shared" / "progress.json")["sizes"]["output"])

    a.die()
    shutil.rmtree(team.workspace)  # Its disk has gone with it.
    witness.await_turns("a", "b")
    witness.let_finish()
    status = b.status_when(finished, "--run", run)
    assert (status["machine"]["id"], status["failure"], status["restarts"]) == (b.id, None, 1)
    assert files_in(team.workspace) == {"notes": "changed\n", "half": "once\n", "done": "hunter2-of-this-run\n"}
    assert [action["outcome"] for action in status["actions"]] == ["ok", "unknown", "ok"]
    assert "half" in b.takeback("output", "--run", run).stdout

    b.takeback("rollback", "--run", run, "--to", "start", "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"}
    assert witness.turns() == ["a", "b"]
    stored = [team.s3.read(name) for name in team.objects()]
    assert stored and not any(word in data for data in stored for word in (b"hunter2", b"changed", run.encode()))
    b.takeback("close", "--run", run)
    until(lambda: not team.objects_but_probes())


@pytest.mark.long
def test_a_terminated_run_is_revived_by_the_machine_that_has_it_and_leaves_nothing_in_the_bucket(team, temporal_cli):
    team.lease = 30
    a, b = team.machine("a"), team.machine("b")
    run = a.start("echo changed > notes", "--movable")
    a.status_when(finished, "--run", run)
    a.takeback("undo", "--run", run, "--yes")
    terminate = [temporal_cli, "workflow", "terminate", "-w", run, "--address", a.env["TEMPORAL_ADDRESS"]]
    subprocess.run(terminate, env=a.env, check=True, capture_output=True)
    assert b.status("--run", run)["closed"]

    a.takeback("redo", "--run", run, "--yes")
    assert files_in(team.workspace) == {"notes": "changed\n"}
    b.takeback("rollback", "--run", run, "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"}
    b.takeback("close", "--run", run)
    until(lambda: not team.objects_but_probes())


@pytest.mark.long
def test_a_clusters_cancel_and_terminate_leave_the_undo_and_its_delete_the_export(team, temporal_cli):
    def temporal(*words):
        command = [temporal_cli, "workflow", *words, "-w", run, "--address", a.env["TEMPORAL_ADDRESS"]]
        return subprocess.run(command, env=a.env, input="y\n", text=True, capture_output=True).returncode

    a, notes = team.machine("a"), team.workspace / "notes"
    for how in ("cancel", "terminate"):
        run = a.start("echo changed > notes; sleep 1000")
        until(lambda: notes.read_text() == "changed\n")
        assert temporal(how) == 0
        if how == "cancel":
            a.status_when(lambda status: status["failure"], "--run", run)
        a.takeback("cancel", "--run", run, "--rollback")
        assert notes.read_text() == "first\n"

    a.takeback("redo", "--run", run, "--yes")
    assert temporal("delete") == 0
    until(lambda: temporal("describe") != 0)
    assert "takeback export --run" in a.json("rollback", "--run", run, "--yes", expect=1)["reason"]
    a.takeback("export", "--run", run, "--at", "start", exported := team.folder / "exported")
    assert (files_in(exported), notes.read_text()) == ({"notes": "first\n"}, "changed\n")


def test_a_run_is_not_movable_with_the_embedded_server(project):
    assert project.json("run", "--movable", "--detach", "--", "touch", "ran", expect=125)["code"] == "not_movable"
    assert not (project / "ran").exists()


def is_away(status):
    return status["machine"]["away"] and status["needsPerson"]


def in_python(code):
    return f"{sys.executable} -c 'import markers; {code}'"


@pytest.mark.long
def test_a_run_that_is_not_movable_escalates_and_converges_when_its_machine_returns(team, witness):
    told = team.folder / "told"
    a, b = team.machine("a"), team.machine("b", f'[notify]\ncommand = ["sh", "-c", "cat >> {told}"]\n')
    run = a.start(f"{witness.script}; echo done > notes", "--retry-safe")
    other = team.folder / "other"
    other.mkdir()
    abandoned = a.json("run", "--detach", "--workspace", other, "--", "sh", "-c", "echo $$ > pid; exec sleep 900")
    (patient := team.folder / "patient").mkdir()
    (patient / "takeback.toml").write_text('[supervision]\nlease = "1h"\n')
    waiting = a.json("run", "--detach", "--workspace", patient, "--", "sleep", "900")["runId"]
    witness.await_turns("a")
    a.die("worker")

    status = b.status_when(is_away, "--run", run)
    assert (status["state"], status["failure"]["cause"], status["can"]) == ("escalated", "lost", ["close"])
    assert "may still be working" in status["failure"]["message"]
    assert b.refusal("retry", "--run", run) == b.refusal("rollback", "--run", run, "--yes") == "machine_away"
    until(lambda: told.exists() and told.read_text().count("\n") == 2)
    assert {json.loads(line)["runId"] for line in told.read_text().splitlines()} == {run, abandoned["runId"]}
    b.takeback("close", "--run", abandoned["runId"])
    witness.let_finish()
    until(lambda: (team.workspace / "notes").read_text() == "done\n")

    a.start_worker()
    status = b.status_when(finished, "--run", run)
    assert (status["state"], status["failure"], status["agent"]["launch"]) == ("acted", None, 1)
    assert witness.turns() == ["a"] and not team.objects_but_probes()
    b.takeback("checkpoint", "--run", waiting)
    assert "execution.failed" not in kinds(b, waiting)
    until(lambda: not is_running(int((other / "pid").read_text())))
    b.takeback("rollback", "--run", run, "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"}


@pytest.mark.long
def test_a_time_in_which_nobody_serves_is_no_absence(team, witness):
    a = team.machine("a")
    run = a.start(witness.script)
    a.status_when(lambda status: status["agent"]["status"] == "running", "--run", run)
    for pid in (a.worker.pid, team.server.daemon.pid):
        os.kill(pid, signal.SIGSTOP)
        witness.await_ticks(10 * (2 * team.lease + 2))
        os.kill(pid, signal.SIGCONT)
        a.takeback("checkpoint", "--run", run)
    witness.let_finish()
    a.status_when(finished, "--run", run)
    assert "execution.failed" not in kinds(a, run)


@pytest.mark.long
def test_an_agent_that_is_cut_off_from_the_store_is_stopped_and_goes_on_elsewhere_with_a_summary(team, witness):
    early, late, prompts, go = (team.folder / name for name in ("early", "late", "prompts", "go"))
    first = in_python(f'markers.mark("{early}")'), in_python(f'markers.mark("{late}")')
    script = team.folder / "agent.sh"
    script.write_text(
        f'echo "$1: $2" >> {prompts}\n'
        f"[ -e {early} ] || {{ {first[0]}; echo changed > notes\n"
        f"(until [ -e {go} ]; do sleep 0.1; done; {first[1]}) & }}\n"
        f"setsid sh -c '{witness.script}' & wait $!\n"
    )
    command = f'["sh", "{script}", "%s {{conversation}}", "{{prompt}}"]'
    a = team.machine("a", f"[agents.mine]\ncommand = {command % 'new'}\nresume = {command % 'resumed'}\n")
    run = a.json("run", "--detach", "--movable", "--workspace", team.workspace, "--agent", "mine", "Tidy up.")["runId"]
    witness.await_turns("a")
    a.status_when(lambda status: status["agent"]["status"] == "running", "--run", run)
    a.to_s3.cut()
    go.touch()
    until(lambda: not a.pids("agent"))  # With no other worker up yet, only its own machine can have done that.
    assert not late.exists()
    assert a.status("--run", run)["agent"]["status"] == "running", "the history knows more than the shared store"

    b = team.machine("b")
    witness.await_turns("a", "b")
    a.to_s3.mend()
    witness.let_finish()
    b.status_when(finished, "--run", run)
    told = prompts.read_text()
    assert told.count("new ") == 2 and "resumed" not in told
    assert "Tidy up." in told.partition("taking over")[2] and "Mark early" in told
    until(lambda: not a.runs()[0].spec.environment)
    assert a.refusal("diff", "--run", run) == "not_local"
    for words in (["undo"], ["rollback", "--yes"], ["cancel", "--rollback"], ["output"]):  # In the folder that it left.
        assert a.json(*words, cwd=team.workspace, expect=1)["code"] == "not_local"
    assert a.json("status", cwd=team.workspace)["machine"]["id"] == b.id
    a.takeback("rollback", "--run", run, "--to", "start", "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"} and not early.exists()
    assert witness.turns() == ["a", "b"] and not a.runs()[0].has_reverted


@pytest.mark.long
def test_a_run_stays_while_its_lease_is_renewed_and_dies_with_a_frozen_guard(team, witness):
    a, b = team.machine("a"), team.machine("b")
    run = a.start(f"echo changed > notes; {witness.script}", "--movable")
    witness.await_turns("a")
    a.to_temporal.cut()
    assert "still renews its lease" in b.status_when(is_away, "--run", run)["failure"]["message"]
    witness.await_ticks(2)

    b.die("worker")  # So that nothing of takeback's is left that could end the agent.
    frozen = a.signal(signal.SIGSTOP, "worker", "supervisor", "guard")
    until(lambda: not a.pids("agent"))
    b.start_worker()
    status = b.status_when(lambda it: it["machine"]["id"] == b.id and it["agent"]["status"] == "stopped", "--run", run)
    assert (status["failure"]["cause"], status["failure"]["retry"], status["restarts"]) == ("lost", "unsafe", 0)
    os.kill(frozen[0], signal.SIGCONT)
    a.to_temporal.mend()
    assert b.json("rollback", "--run", run, "--dry-run")["actions"][0]["paths"] == [
        {"path": "notes", "will": "restore"}
    ]
    b.takeback("rollback", "--run", run, "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"} and witness.turns() == ["a"]


@pytest.mark.long
def test_a_finished_run_moves_with_its_reverts_and_never_over_another_folder(team):
    a, b = team.machine("a"), team.machine("b")
    marker = team.folder / "marker"
    mark = in_python(f'markers.mark("{marker}")')
    run = a.start(f"echo 1 > one; takeback checkpoint; {mark}; takeback checkpoint; echo 2 > two", "--movable")
    a.status_when(finished, "--run", run)
    a.takeback("undo", "--run", run)
    a.die()
    team.workspace.rename(team.folder / "on the lost disk")
    team.workspace.mkdir()
    (team.workspace / "theirs").write_text("work\n")

    refused = b.json("rollback", "--run", run, "--to", "start", "--yes", expect=1)
    assert refused["code"] == "machine_away" and "is not the run's folder" in refused["reason"]
    assert files_in(team.workspace) == {"theirs": "work\n"} and marker.exists()
    shutil.rmtree(team.workspace)
    b.status_when(lambda status: status["machine"]["id"] == b.id, "--run", run)
    assert files_in(team.workspace) == {"notes": "first\n", "one": "1\n"}
    b.takeback("redo", "--run", run)
    assert "+2" in b.takeback("diff", "--run", run).stdout and (team.workspace / "two").read_text() == "2\n"
    b.takeback("rollback", "--run", run, "--to", "start", "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"} and not marker.exists()


@pytest.mark.long
def test_a_run_stays_with_the_person_who_has_taken_it_over(team, witness):
    a = team.machine("a")
    start = ("run", "--detach", "--movable", "--retry-safe", "--workspace")
    alone = a.takeback(*start, team.workspace, "--", "sh", "-c", f"{witness.script}; cp fix seen")
    run = alone.stdout.strip()
    witness.await_turns("a")
    a.takeback("takeover", "--run", run)
    b = team.machine("b")
    (other := team.folder / "other").mkdir()
    joined = a.takeback(*start, other, "--", "sleep", "900")
    assert "No other worker" in alone.stderr and "No other worker" not in joined.stderr

    a.die()
    (team.workspace / "fix").write_text("mine\n")
    b.status_when(lambda it: it["machine"]["id"] == b.id and it["restarts"], "--run", joined.stdout.strip())
    assert b.status("--run", run)["machine"]["id"] == a.id
    a.start_worker()
    witness.let_finish()
    b.status_when(lambda status: status["agent"]["status"] != "held", "--run", run)
    a.takeback("hand-back", "--run", run)
    assert b.status_when(finished, "--run", run)["machine"]["id"] == a.id
    assert (team.workspace / "seen").read_text() == "mine\n" and "relocation" not in kinds(b, run)


@pytest.mark.long
def test_a_run_that_went_on_in_the_cluster_after_its_backup_says_so_and_can_be_closed(team, witness):
    a, copy = team.machine("a"), team.folder / "copy"
    run = a.start(f"{witness.script}; echo changed > notes", "--id", "x")
    witness.await_turns("a")
    a.takeback("backup", copy)
    witness.let_finish()
    a.status_when(finished, "--run", run)
    a.die()
    shutil.rmtree(a.home)
    assert a.json("restore", copy)["inDoubt"] == [run]
    refused = a.json("rollback", "--run", run, "--yes", expect=1)
    assert refused["code"] == "store_damaged" and "older than its workflow" in refused["reason"]
    assert "takeback export" in refused["reason"]
    a.takeback("export", "--run", run, "--at", "start", exported := team.folder / "exported")
    assert files_in(exported) == {"notes": "first\n"}
    a.takeback("close", "--run", run)
    assert files_in(team.workspace) == {"notes": "changed\n"}
    until(lambda: a.json("ls")[0]["closed"])  # Temporal's lists lag.
    heading, row = a.takeback("ls").stdout.splitlines()
    assert heading.index("STATE") == row.index("closed")
