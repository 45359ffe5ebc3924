"""Temporal is away for a whole minute, while the agent works."""

import time

import pytest

from support.coding_agents.model import Shell
from support.harness.project import is_running, kill

pytestmark = pytest.mark.long


def test_after_a_minute_without_the_server_the_journal_is_complete_and_has_no_repeats(lone_agent_project):
    agent_project, made, last = lone_agent_project, [], []
    server, back_at = agent_project.json("up")["pids"]["server"], []

    def next_call(request):
        if len(made) == 3:
            kill(server)
            back_at.append(time.monotonic() + 60)
        if back_at and time.monotonic() > back_at[0]:
            assert not is_running(server)
            agent_project.takeback("up")
            back_at.clear()
            last.append(len(made) + 3)
        if last and len(made) == last[0]:
            return "done"
        made.append(f"file-{len(made)}")
        return Shell(f"touch {made[-1]}; sleep 0.3")

    agent_project.model("claude", next_call)
    agent_project.run_agent("claude")

    events = agent_project.events()
    assert len(made) > 30 and agent_project.labels() == [f"Run touch {name}; sleep 0.3" for name in made]
    assert [action["actionId"] for action in agent_project.progress("action")] == [
        f"a{n + 1}" for n in range(len(made))
    ]
    assert [event["id"].rpartition(":")[2] for event in events] == [str(n + 1) for n in range(len(events))]
    assert agent_project.status()["agent"]["launch"] == 1
    agent_project.takeback("rollback", "--yes")
    assert not list(agent_project.path.iterdir())
