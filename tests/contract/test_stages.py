"""Reverts of any length, on the pure `Run`, with every size made small."""

import random
from datetime import timedelta

import pytest

from support.in_process.archiving_run import ArchivingRun, path_of
from takeback.contract.model.orders import EndStage, Hold, RevertSeveral
from takeback.contract.model.reports import Checkpointed
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import archive_lookup, selection, stages

LENGTH = 300
IDS = [f"a{number}" for number in range(1, LENGTH + 1)]


@pytest.fixture(autouse=True)
def small(monkeypatch):
    sizes = {
        archiving: {"TAIL": 8, "SEGMENT_SIZE": 20, "SMALLEST_SEGMENT": 4, "OPEN_KEPT": 3},
        stages: {"STAGE_SIZE": 15, "ORDER_SIZE": 6, "IDS_LISTED": 30},
        selection: {"ONE_BY_ONE": 10, "MOST_PER_HISTORY": 40},
        archive_lookup: {"NEAR": 25},
    }
    for module, values in sizes.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def long_run(length=LENGTH, irreversible=(), labels=None, finished=True):
    driver = ArchivingRun().launched()
    for number in range(1, length + 1):
        driver.act(reversible=number not in irreversible)
        driver.report(Checkpointed(label=(labels or {}).get(number), automatic=True))
        if number % 50 == 0:
            driver.cross()
    if finished:
        driver.exit()
    return driver


def standing(driver):
    return [action.id for action in driver.whole_journal().actions if action.in_effect]


def test_a_rollback_is_one_request_with_one_confirmation_and_so_is_its_redo():
    driver = long_run()
    before, seen = driver.largest_state, len(driver.events)
    assert "rollback" in driver.status["can"]
    assert driver.ask("rollback") == "ok"
    assert driver.moves == IDS[::-1]
    request, confirmation = [event for event in driver.events[seen:] if "phase" in event.payload]
    assert confirmation.correlation_id == request.id
    assert (confirmation.payload["revertedCount"], confirmation.payload["failedCount"]) == (LENGTH, 0)
    assert confirmation.payload["reverted"] == IDS[:-31:-1]
    status = driver.status
    assert (status["state"], status["anythingInEffect"], status["actionCount"]) == ("restored", False, LENGTH)
    assert driver.ask("rollback") == "nothing_to_do"

    assert (driver.ask("redo"), driver.confirmation["redoneCount"]) == ("ok", LENGTH)
    assert driver.moves[LENGTH:] == IDS == standing(driver)
    assert driver.ask("redo") == "nothing_to_do"
    assert driver.crossings > 12
    assert driver.largest_state < 1.5 * before


def test_selectors_reach_the_whole_run():
    driver = long_run(labels={5: "same", 150: "same"})
    assert (driver.ask("undo", action="a6"), driver.moves) == ("ok", ["a6"])
    assert driver.ask("undo", action="a999") == "unknown_action"
    assert driver.ask("rollback", to="nowhere") == "unknown_checkpoint"
    assert driver.ask("rollback", to="same") == "ok"  # The undo has loaded the older one.
    assert standing(driver) == [id for id in IDS[:150] if id != "a6"]
    assert driver.ask("undo", paths=["f1"]) == "ok"
    assert {path_of(id) for id in standing(driver)} == {"f0", "f2"}
    assert (driver.ask("redo", action="a1"), standing(driver)[0]) == ("ok", "a1")
    assert [driver.ask("redo") for _ in range(4)] == ["ok", "ok", "ok", "nothing_to_do"]
    assert standing(driver) == IDS


def test_any_number_of_stuck_actions_stays_small_and_waits_for_a_person():
    driver = long_run()
    before, driver.unmovable = driver.largest_state, set(IDS)
    driver.ask("rollback")
    driver.cross()
    assert (driver.confirmation["revertedCount"], driver.confirmation["failedCount"]) == (0, LENGTH)
    assert driver.largest_state < 1.5 * before
    items = driver.status["openItems"]
    assert (items[0], driver.status["needsPerson"]) == ("older", True)
    driver.ask("takeover")
    assert [driver.ask("handle", id=item) for item in items[1:]] == ["ok"] * len(items[1:])
    assert driver.ask("hand_back") == "items_open"
    assert (driver.ask("handle", id="older"), driver.ask("hand_back")) == ("ok", "ok")
    assert not driver.status["openItems"]
    assert not any(action.open for action in driver.whole_journal().actions)
    driver.unmovable = set()
    driver.ask("rollback")
    assert (driver.confirmation["revertedCount"], standing(driver)) == (LENGTH, [])


def test_an_irreversible_action_far_back_is_named_and_stays_in_the_status():
    driver = long_run(irreversible={30})
    driver.ask("rollback")
    named = [{"actionId": "a30", "problem": "It is irreversible."}]
    assert (driver.confirmation["problems"], standing(driver)) == (named, ["a30"])
    driver.ask("takeover"), driver.ask("handle", id="a30"), driver.ask("hand_back")
    driver.cross()
    assert (driver.status["openItems"], driver.status["stuckSinceCheckpoint"]) == ([], named)


def test_a_segment_that_cannot_be_read_is_not_reported_as_undone():
    driver = long_run()
    lost = driver.state.journal.segments[3]
    driver.unreadable = {lost.ref}
    driver.ask("rollback")
    assert (driver.confirmation["failed"], driver.confirmation["failedCount"]) == (["older"], lost.actions)
    assert (driver.status["openItems"], len(standing(driver))) == (["older"], lost.actions)
    driver.unreadable = set()
    driver.ask("rollback")
    assert (sorted(driver.moves), driver.status["openItems"]) == (sorted(IDS), [])


@pytest.mark.parametrize("broken", [Hold, RevertSeveral])
def test_a_host_that_keeps_breaking_is_given_up_on(broken):
    driver = long_run(finished=False)
    driver.breaks = lambda order: isinstance(order, broken)
    driver.ask("rollback")
    assert (driver.confirmation["failedCount"], driver.moves, standing(driver)) == (LENGTH, [], IDS)
    assert sum(isinstance(order, RevertSeveral) for order in driver.orders) <= 3


def test_one_action_that_breaks_its_order_holds_up_no_other():
    driver = long_run()
    driver.breaks = lambda order: isinstance(order, RevertSeveral) and order.actions[0].id == IDS[-1]
    driver.ask("rollback")
    assert (driver.confirmation["failed"], driver.moves) == (IDS[-1:], IDS[-2::-1])


def test_what_comes_before_the_hold_goes_too_and_a_close_waits_for_the_end():
    driver = long_run(finished=False)
    driver.send("rollback")
    late = driver.act()
    while not isinstance(driver.order, EndStage):
        driver.answer()
    driver.send("undo")
    assert driver.reply.code == "in_progress"
    driver.send("close")
    driver.settle()
    assert (driver.moves, driver.status["closed"]) == ([late, *IDS[::-1]], True)


def test_months_of_work_leave_the_state_small_and_the_first_day_within_reach():
    driver = ArchivingRun(undo_window=7 * 86400.0).launched()
    for _ in range(180):
        driver.clock += timedelta(days=1)
        driver.act()
        assert driver.ask("retry", requestId=driver.now()) == "no_failure"
        assert driver.run.window_ends is None
        driver.cross()
    driver.exit()
    assert driver.run.window_ends > driver.clock + timedelta(days=6)
    assert len(driver.state.journal.actions) + len(driver.state.events) < 30
    assert (driver.ask("undo", action="a1"), driver.moves) == ("ok", ["a1"])


@pytest.mark.parametrize("seed", range(5))
def test_an_archived_run_does_what_a_whole_one_does(seed, monkeypatch):
    """The other driver never archives, and takes each revert one action at a time."""

    def play(archives):
        dice, driver, story = random.Random(seed), ArchivingRun().launched(), []
        driver.most_at_a_time = dice.choice([None, 2])
        for _ in range(120):
            driver.act(reversible=dice.random() > 0.03, empty=dice.random() < 0.1)
            if dice.random() < 0.3:
                driver.report(Checkpointed(label=dice.choice([None, "x"]), automatic=True))
            if dice.random() < 0.05 and archives:
                driver.cross()
        driver.exit()
        for _ in range(14):
            driver.unmovable, driver.moves = set(dice.sample(IDS[:120], dice.choice([0, 0, 8]))), []
            to, paths = dice.choice(["start", "x", f"c{dice.randint(1, 20)}"]), [f"f{dice.randrange(3)}"]
            command, fields = dice.choice(
                [
                    *[("rollback", {"to": to}), ("redo", {})] * 2,
                    ("rollback", {"to": to, "force": True}),
                    ("undo", {"paths": paths}),
                    ("undo", {"action": dice.choice(IDS[:120])}),
                    ("redo", {"paths": paths}),
                    ("checkpoint", {}),
                ]
            )
            driver.ask(command, **fields)
            actions = [(a.id, a.status) for a in driver.whole_journal().actions if not a.empty]
            story.append((command, fields, driver.moves, actions))
            if dice.random() < 0.7 and archives:
                driver.cross()
        return story

    in_stages = play(archives=True)
    monkeypatch.setattr(selection, "ONE_BY_ONE", 1000)
    monkeypatch.setattr(selection, "MOST_PER_HISTORY", 1000)
    for one, other in zip(in_stages, play(archives=False), strict=True):
        assert one == other
