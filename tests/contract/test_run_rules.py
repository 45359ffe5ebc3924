"""The rules of the run around the machine."""

from datetime import timedelta

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.model.base import Refusal, RunFailure
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.orders import Resume, Revert, Stop
from takeback.contract.model.reports import (
    Batch,
    Began,
    Checkpointed,
    EffectPart,
    Ended,
    Exited,
    Failed,
    OrderFailed,
    Precheck,
    RevertReport,
    Succeeded,
)
from takeback.contract.views.status import events_page


def failed_run(retry="safe", **settings):
    driver = PureRun(retry_safe=retry == "safe", **settings).launched()
    driver.act()
    driver.exit(retry)
    return driver


def test_a_bare_rollback_goes_to_the_newest_checkpoint_and_no_further():
    driver = PureRun().launched()
    driver.act()
    driver.report(Checkpointed(label="half"))
    driver.act()
    driver.exit()
    assert driver.ask("rollback") == "ok"
    assert driver.statuses() == {"a1": "done", "a2": "reverted"}
    assert driver.ask("rollback") == "nothing_to_do"
    assert driver.ask("rollback", to="nowhere") == "unknown_checkpoint"
    assert driver.ask("rollback", to="start") == "ok"
    assert driver.statuses() == {"a1": "reverted", "a2": "reverted"}
    assert driver.ask("redo") == "ok"
    assert driver.statuses() == {"a1": "done", "a2": "reverted"}
    assert driver.status["checkpoint"]["label"] == "half"


def test_a_label_goes_before_an_id_and_a_redo_after_a_checkpoint_is_new_work():
    driver = PureRun().launched()
    driver.act(), driver.report(Checkpointed(label="c2")), driver.act(), driver.report(Checkpointed(label="c3"))
    driver.exit()
    driver.ask("rollback", to="c2")
    assert driver.statuses() == {"a1": "done", "a2": "reverted"}
    driver.ask("checkpoint"), driver.ask("redo"), driver.ask("rollback")
    assert driver.statuses() == {"a1": "done", "a2": "reverted"}


def test_undo_passes_over_actions_that_changed_nothing():
    driver = PureRun().launched()
    driver.act()
    driver.act(empty=True)
    driver.exit()
    assert driver.ask("undo") == "ok"
    assert driver.statuses() == {"a1": "reverted", "a2": "done"}
    assert driver.ask("undo") == "nothing_to_do"


def test_an_irreversible_action_is_named_as_stuck_and_the_others_are_reverted():
    driver = PureRun().launched()
    driver.act()
    driver.act(reversible=False)
    driver.exit()
    assert driver.ask("undo") == "irreversible"
    assert driver.ask("rollback") == "ok"
    assert driver.statuses() == {"a1": "reverted", "a2": "stuck"}
    assert driver.status["openItems"] == ["a2"]


def test_a_stuck_reversal_can_be_tried_again_and_only_what_is_owed_is_sent():
    driver = PureRun().launched()
    for _ in range(3):
        driver.act()
    driver.exit()
    driver.unmovable = {"a2"}
    driver.ask("rollback")
    assert driver.contract_events()[-1]["payload"]["failed"] == ["a2"]
    driver.unmovable, driver.orders = set(), []
    driver.ask("rollback")
    assert [order.action.id for order in driver.orders if isinstance(order, Revert)] == ["a2"]
    assert driver.status["openItems"] == []


def test_a_partial_revert_splits_its_action():
    driver = PureRun().launched()
    driver.act()
    driver.exit()
    driver.send("undo", {"paths": ["x"]}, Precheck(matching=["a1"]))
    driver.answer()
    driver.answer(RevertReport(taken=EffectPart(effect=EffectRef(ref="x")), kept=EffectPart(effect=EffectRef(ref="y"))))
    assert [(a.id, a.status, a.effect.ref) for a in driver.state.journal.actions] == [
        ("a1", "done", "y"),
        ("a1.1", "reverted", "x"),
    ]
    assert driver.contract_events()[-1]["payload"]["reverted"] == ["a1.1"]


def test_a_selector_is_refused_when_a_later_action_depends_on_it():
    driver = PureRun().launched()
    driver.act(), driver.act(), driver.exit()
    assert driver.ask("undo", Precheck(dependents=["a2"]), action="a1") == "depended_on"
    assert driver.ask("undo", action="a9") == "unknown_action"
    assert driver.ask("undo", kind="mail") == "nothing_to_do"
    assert driver.ask("undo", action="a1") == "ok"
    assert driver.statuses() == {"a1": "reverted", "a2": "done"}


def test_an_action_that_begins_between_the_request_and_the_hold_is_reverted_too():
    driver = PureRun()
    driver.send("rollback")
    assert driver.status["state"] == "restoring"
    driver.launched().act()
    driver.settle()
    assert driver.statuses() == {"a1": "reverted"}


def test_nothing_is_reverted_when_the_agent_cannot_be_held():
    driver = PureRun().launched()
    driver.act()
    driver.send("rollback")
    driver.answer(OrderFailed(reason="it will not die"))
    assert driver.order is None
    assert driver.statuses() == {"a1": "stuck"}


def test_a_step_that_lands_after_its_compensation_is_not_left_as_reverted():
    driver = PureRun().launched()
    driver.report(Began(id="a1", label="slow", kind="activity"))
    driver.ask("rollback")
    driver.report(Ended(id="a1", outcome="ok"))
    assert driver.statuses() == {"a1": "stuck"}
    assert "redo" not in driver.status["can"]


def test_retries_are_bounded_and_force_needs_a_reason_and_shows_in_the_event():
    driver = failed_run(max_retries=1)
    assert driver.ask("retry") == "ok"
    driver.exit("safe")
    assert driver.ask("retry") == "retries_exhausted"
    assert driver.ask("retry", force=True, reason=" ") == "reason_required"
    assert driver.ask("retry", force=True, reason="once more", by="ada") == "ok"
    expected = {
        "phase": "requested",
        "actionId": None,
        "attempt": 2,
        "forced": True,
        "reason": "once more",
        "by": "ada",
    }
    assert driver.contract_events()[-1]["payload"] == expected
    driver.exit()
    assert (driver.status["state"], driver.status["failure"]) == ("acted", None)


def test_attempts_are_inherited_across_a_rollback():
    driver = failed_run()
    driver.ask("retry"), driver.act(), driver.exit("safe")
    driver.ask("rollback"), driver.ask("redo"), driver.ask("rollback")
    assert driver.status["attempts"] == 1
    numbers = [int(event["id"].rpartition(":")[2]) for event in driver.contract_events()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_start_up_failure_is_safe_only_until_something_is_dispatched():
    driver = PureRun()
    assert driver.ask("cancel") == "ok"
    assert driver.status["failure"].items() >= {"retry": "safe", "phase": "startup"}.items()
    assert driver.ask("retry") == "ok"
    assert driver.ask("cancel") == "ok"
    assert driver.status["failure"]["retry"] == "unsafe"
    assert driver.ask("retry") == "unsafe"


@pytest.mark.parametrize("command", ["rollback", "undo", "cancel", "takeover"])
def test_an_operator_who_interrupts_a_retry_settles_it_as_not_ok(command):
    driver = failed_run()
    driver.ask("retry")
    request = driver.contract_events()[-1]
    assert driver.ask(command) == "ok"
    (outcome,) = [event for event in driver.contract_events() if event.get("correlationId") == request["id"]]
    assert outcome["type"] == "execution.failed"


def test_a_retry_frozen_by_a_takeover_does_not_go_on_after_the_person_did_the_job():
    driver = failed_run()
    driver.ask("retry"), driver.ask("takeover"), driver.ask("handle", id="failure"), driver.ask("hand_back")
    assert isinstance(driver.orders[-1], Stop)
    assert driver.status["agent"]["status"] == "finished"


def test_other_failures_wait_their_turn_with_their_own_safety():
    driver = PureRun().launched()
    driver.report(Failed(failure=RunFailure(message="one", retry="safe", step="1")))
    driver.report(Failed(failure=RunFailure(message="two", step="2")))
    driver.ask("retry")
    driver.report(Succeeded(step="2"))
    assert driver.status["state"] == "retrying"
    driver.report(Succeeded(step="1"))
    assert (driver.status["failure"]["message"], driver.status["attempts"]) == ("two", 0)
    assert driver.ask("retry") == "unsafe"
    driver.ask("takeover"), driver.ask("handle", id="failure"), driver.ask("hand_back", result={"n": 1})
    assert driver.orders[-1] == Resume(step="2", result={"n": 1})


def test_a_healthy_run_can_be_taken_over_and_only_hand_back_ends_that():
    driver = PureRun().launched()
    driver.act()
    driver.send("takeover")
    assert driver.status["state"] == "acted", "the state must not claim a hold that is not in place"
    driver.settle()
    assert driver.contract_events()[-1]["payload"] == {"takeover": True, "open": []}
    assert {driver.ask(command) for command in ("undo", "rollback", "resume", "checkpoint")} == {"taken_over"}
    assert driver.ask("hand_back") == "ok"
    assert driver.status["agent"]["status"] == "running"


def test_hand_back_needs_every_item_and_then_leaves_none_open():
    driver = failed_run()
    driver.unmovable = {"a1"}
    driver.ask("rollback"), driver.ask("takeover"), driver.ask("handle", id="failure")
    assert driver.ask("handle", id="a7") == "unknown_item"
    assert driver.ask("hand_back") == "items_open"
    driver.ask("handle", id="a1")
    assert driver.ask("hand_back") == "ok"
    assert (driver.status["openItems"], driver.statuses()) == ([], {"a1": "stuck"})
    assert driver.run.window_ends is not None


@pytest.mark.parametrize(("retry_safe", "code"), [(False, "unsafe"), (True, "ok")])
def test_resume_starts_a_command_again_only_if_that_is_safe(retry_safe, code):
    driver = PureRun(retry_safe).launched()
    driver.act(), driver.ask("rollback")
    assert driver.ask("resume") == code
    assert driver.state.launch == 1 + retry_safe


def test_the_policy_rolls_back_as_the_system_but_not_after_a_cancel():
    driver = failed_run(on_failure="rollback")
    assert [event["actor"] for event in driver.contract_events()] == ["agent", "system", "system"]
    assert driver.statuses() == {"a1": "reverted"}
    driver = PureRun(on_failure="rollback").launched()
    driver.act(), driver.ask("cancel")
    assert driver.statuses() == {"a1": "done"}


def test_the_undo_window_restarts_at_each_event_and_waits_for_the_agent_and_open_items():
    driver = PureRun(undo_window=60).launched()
    driver.act()
    assert driver.run.window_ends is None
    driver.exit()
    assert driver.run.window_ends == driver.clock + timedelta(seconds=60)
    driver.ask("undo")
    assert driver.run.window_ends == driver.clock + timedelta(seconds=60)
    assert failed_run().run.window_ends is None


def test_a_close_waits_for_the_revert_in_progress():
    driver = failed_run()
    driver.send("rollback")
    assert driver.status["can"] == ["close"]
    driver.send("close")
    assert not driver.state.closed
    driver.settle()
    assert (driver.state.closed, driver.statuses(), driver.ask("redo")) == (True, {"a1": "reverted"}, "closed")


def test_request_ids_and_versions():
    driver = failed_run()
    version = driver.status["version"]
    assert driver.ask("undo", ifVersion=version - 1) == "stale_version"
    assert driver.ask("hand_back", requestId="early") == "not_taken_over"
    assert driver.status["version"] == version
    assert driver.ask("undo", requestId="once", ifVersion=version) == "ok"
    driver.ask("redo")
    assert driver.ask("undo", requestId="once") == "ok"
    assert driver.statuses() == {"a1": "done"}


@pytest.mark.parametrize(
    "payload",
    [
        "yes",
        3,
        [],
        {"path": "a"},
        {"paths": "a"},
        {"force": "true"},
        {"action": ""},
        {"paths": [""]},
        {"paths": []},
        {"to": "start"},
    ],
)
def test_a_malformed_request_changes_nothing_and_shows_in_the_status(payload):
    driver = failed_run()
    driver.send("undo", payload)
    assert (driver.reply.code, driver.status["refusals"][-1]["code"]) == ("malformed", "malformed")
    assert driver.statuses() == {"a1": "done"}


def test_a_blocker_refuses_a_retry_without_using_an_attempt():
    driver = failed_run()
    assert driver.ask("retry", Precheck(blocker=Refusal(code="workspace_busy", reason="busy"))) == "workspace_busy"
    assert driver.status["attempts"] == 0


def test_batches_count_once_and_in_order_and_an_old_launch_says_nothing():
    driver = PureRun()
    first = Batch(number=1, end=10, entries=[Began(id="a1", label="x", kind="files")])
    third = Batch(number=3, end=30, entries=[Began(id="a3", label="x", kind="files")])
    for batch in (first, first, third):
        driver.report(batch)
    version = driver.state.version
    driver.report(Batch(number=2, end=10, entries=[]))
    assert driver.state.version == version, "a batch with no news must not make a client's version stale"
    driver.report(Exited(launch=0, how="finished"))
    assert (list(driver.statuses()), driver.state.log_offset, driver.state.agent) == (["a1"], 10, "starting")


def test_events_are_paged_by_id_or_by_count():
    state = failed_run().state
    ids = [event.id for event in state.events]
    assert [event["id"] for event in events_page(state, {"after": ids[0], "limit": 1})] == ids[1:2]
    assert [event["id"] for event in events_page(state, {"after": 1})] == ids[1:]
    assert len(events_page(state, "nonsense")) == len(ids)
