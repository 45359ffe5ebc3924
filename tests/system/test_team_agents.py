"""Movable runs with a real agent, and with parts of a machine failing."""

import shutil
import sys
from contextlib import closing

import pytest

from support.coding_agents.agent_project import AgentProject
from support.coding_agents.model import Shell
from support.harness.project import until
from support.harness.team import Witness, files_in, finished, team  # noqa: F401
from support.servers.s3 import s3  # noqa: F401

pytestmark = pytest.mark.long


def test_claude_goes_on_from_its_last_call_on_another_machine(team):  # noqa: F811
    a, b = team.machine("a"), team.machine("b")
    agent_project, begun = AgentProject(team.workspace, a.env), team.folder / "begun"
    calls = Shell("echo 1 > one"), Shell(f"echo 2 > two; touch {begun}; sleep 600"), Shell("echo 3 > three")
    with closing(agent_project.model("claude", *calls, "done")) as model:
        agent_project.env |= {name: value for name, value in a.env.items() if name.startswith(("AWS_", "TEMPORAL_"))}
        run = agent_project.start_agent("claude", "--movable")
        until(begun.exists)
        a.die()
        shutil.rmtree(team.workspace)
        b.status_when(finished, "--run", run)
    assert "taking over" in str(model.turns[2]) and not model.strays
    assert files_in(team.workspace) == {"notes": "first\n", "one": "1\n", "three": "3\n"}
    b.takeback("rollback", "--run", run, "--yes")
    assert files_in(team.workspace) == {"notes": "first\n"}


def test_a_launch_dies_with_its_guard_but_not_with_its_supervisor(team):  # noqa: F811
    a, witness = team.machine("a"), Witness(team.folder)
    run = a.start(witness.script, "--movable", "--retry-safe")
    witness.await_turns("a")
    a.die("guard")
    witness.await_turns("a", "a")
    a.die("supervisor")
    witness.await_ticks(10 * team.lease)
    a.takeback("cancel", "--run", run)
    until(lambda: not a.pids("guard", "agent"))
    assert witness.turns() == ["a", "a"]


def test_what_was_held_back_leaves_once_from_the_next_machine(team):  # noqa: F811
    a, b, parcel = team.machine("a"), team.machine("b"), team.folder / "parcel"
    post = f'import markers; markers.post("{parcel}", "2999-01-01T00:00:00Z")'
    run = a.start(f"{sys.executable} -c '{post}'", "--movable")
    a.status_when(finished, "--run", run)
    a.die()
    b.takeback("close", "--run", run)
    until(lambda: not team.objects_but_probes())
    assert parcel.read_text() == "left\n"
