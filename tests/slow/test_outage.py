"""Temporal is away for a whole minute, while the agent works."""

import time

from support.coding.model import Shell
from support.project import is_running, kill


def test_after_a_minute_without_the_server_the_journal_is_complete_and_has_no_repeats(lone_stage):
    stage, made, last = lone_stage, [], []
    server, back_at = stage.json("up")["pids"]["server"], []

    def next_call(request):
        if len(made) == 3:
            kill(server)
            back_at.append(time.monotonic() + 60)
        if back_at and time.monotonic() > back_at[0]:
            assert not is_running(server)
            stage.takeback("up")
            back_at.clear()
            last.append(len(made) + 3)
        if last and len(made) == last[0]:
            return "done"
        made.append(f"file-{len(made)}")
        return Shell(f"touch {made[-1]}; sleep 0.3")

    stage.model("claude", next_call)
    stage.run_agent("claude")

    events = stage.events()
    assert len(made) > 30 and stage.labels() == [f"Run touch {name}; sleep 0.3" for name in made]
    assert [action["actionId"] for action in stage.progress("action")] == [f"a{n + 1}" for n in range(len(made))]
    assert [event["id"].rpartition(":")[2] for event in events] == [str(n + 1) for n in range(len(events))]
    assert stage.status()["agent"]["launch"] == 1
    stage.takeback("rollback", "--yes")
    assert not list(stage.path.iterdir())
