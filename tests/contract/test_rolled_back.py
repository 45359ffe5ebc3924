"""A failed run that was rolled back whole needs nobody, and closes with its undo window."""

from datetime import datetime, timedelta

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.model.reports import Checkpointed
from takeback.contract.rules import close
from takeback.contract.views.alert import alert_of

WINDOW = 3600


def failed(actions=2, **settings):
    run = PureRun(undo_window=WINDOW, **settings).launched()
    for _ in range(actions):
        run.act()
    run.exit("safe")
    return run


def waits(run):
    """The status and the window always agree."""
    status = run.status
    assert status["needsPerson"] == (status["undoUntil"] is None)
    return status["needsPerson"]


def window_starts_at_the_last_event(run):
    return run.run.window_ends == datetime.fromisoformat(run.state.events[-1].at) + timedelta(seconds=WINDOW)


@pytest.mark.parametrize(
    "requests",
    [[("rollback", {})], [("undo", {}), ("undo", {})], [("cancel", {"rollback": True})]],
    ids=["rollback", "each action", "cancel"],
)
def test_it_waits_until_the_last_action_is_taken_back(requests):
    run = failed()
    for command, fields in requests:
        assert waits(run)
        assert run.ask(command, **fields) == "ok"
    assert not waits(run) and window_starts_at_the_last_event(run)
    assert {"retry", "redo", "close"} <= set(run.status["can"])


def test_so_does_a_running_command_that_is_cancelled_with_a_rollback():
    run = PureRun(undo_window=WINDOW).launched()
    run.act()
    run.ask("cancel", rollback=True)
    assert run.status["failure"]["cancelled"] and not waits(run)


def test_the_policys_rollback_counts_and_its_alert_asks_for_nobody():
    run = failed(on_failure="rollback")
    assert not waits(run)
    assert alert_of(run.status, "e")["text"].startswith("Run r failed, and was rolled back: it broke")


def test_a_failure_that_nobody_has_dealt_with_waits_even_if_nothing_changed():
    run = failed(actions=0)
    assert waits(run)
    run.ask("rollback")
    assert not waits(run)


def test_a_revert_before_the_failure_does_not_deal_with_it():
    run = failed()
    run.ask("rollback")
    run.ask("retry")
    assert run.run.window_ends is None
    run.exit("safe")
    assert not run.status["anythingInEffect"] and waits(run)


def test_a_redo_brings_the_need_back():
    run = failed()
    run.ask("rollback")
    run.ask("redo")
    assert waits(run)
    run.ask("rollback")
    assert not waits(run)


def test_a_stuck_action_keeps_the_need():
    run = failed()
    run.unmovable.add("a1")
    run.ask("rollback")
    assert waits(run)
    run.unmovable.clear()
    run.ask("rollback")
    assert not waits(run)


def test_a_rollback_to_a_later_checkpoint_keeps_the_need():
    run = PureRun(undo_window=WINDOW).launched()
    run.act()
    run.report(Checkpointed(label="half way"))
    run.act()
    run.exit("safe")
    run.ask("rollback")
    assert run.status["state"] == "restored" and waits(run)
    run.ask("rollback", to="start")
    assert not waits(run)


def test_a_takeover_brings_the_need_back():
    run = failed()
    run.ask("rollback")
    run.ask("takeover")
    assert waits(run)


def test_a_run_that_an_earlier_release_rolled_back_gets_a_whole_window_from_now():
    run = failed()
    run.state.waits_after_rollback = True
    run.ask("rollback")
    assert waits(run)
    run.clock += timedelta(days=100)
    close.start_window(run.state, run.now())
    assert not waits(run) and run.run.window_ends == run.clock + timedelta(seconds=WINDOW)
