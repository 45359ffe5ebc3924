"""The rules of approve and reject."""

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.model.reports import ApprovalChanged, Began, WorkflowEnded
from takeback.contract.views.alert import alert_of
from takeback.interceptors.telemetry.spans import span_of


def waiting_for(*ids):
    driver = PureRun().launched()
    for id in ids:
        driver.report(Began(id=id, label=f"Wire {id}", kind="activity", tool="wire", reversible=False))
        driver.report(ApprovalChanged(id=id, status="due"))
        driver.report(ApprovalChanged(id=id, status="waiting"))
    return driver


def decisions(driver):
    return [action["approval"]["status"] for action in driver.status["actions"]]


@pytest.mark.parametrize("command", ["approve", "reject"])
@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, "action_required"),
        ({"action": "a3"}, "not_waiting"),
        ({"action": ["a1", "a3"]}, "not_waiting"),
        ({"action": "a3..a9"}, "not_waiting"),
        ({"action": ""}, "malformed"),
        ({"action": []}, "malformed"),
        ({"acton": "a1"}, "malformed"),
        ({"action": "a1", "force": True}, "malformed"),
        ({"action": "a1", "byAgent": True}, "person_only"),
        ({"action": "a1", "ifVersion": 0}, "stale_version"),
    ],
)
def test_a_refused_request_decides_nothing(command, fields, code):
    driver = waiting_for("a1", "a2")
    assert (driver.ask(command, **fields), decisions(driver)) == (code, ["waiting", "waiting"])
    assert command in driver.status["can"]


@pytest.mark.parametrize("action", [1, [1], [], {"id": "a1"}])
def test_an_action_of_the_wrong_type_is_refused_in_plain_words(action):
    driver = waiting_for("a1")
    assert driver.ask("approve", action=action) == "malformed"
    assert driver.reply.reason.endswith("action must be an id such as a2, a range, or a list of 1 to 100 of those.")


def test_a_range_takes_the_steps_that_wait_and_a_repeated_request_takes_no_later_one():
    driver = waiting_for("a1", "a2", "a3")
    assert driver.ask("reject", action="a2") == driver.ask("approve", action="a1..a2", requestId="once") == "ok"
    assert driver.ask("approve", requestId="once") == "ok"
    assert (decisions(driver), driver.status["needsPerson"]) == (["approved", "rejected", "waiting"], True)
    assert [(each["command"], each["actions"]) for each in driver.status["requests"]] == [
        ("reject", ["a2"]),
        ("approve", ["a1"]),
    ]


@pytest.mark.parametrize(("seen", "code"), [([], "not_waiting"), (["a1"], "not_waiting"), (["a2"], "ok")])
def test_a_decision_counts_only_for_the_step_that_waited_when_it_was_sent(seen, code):
    assert waiting_for("a2").ask("approve", ifWaiting=seen) == code


def test_an_alert_names_the_step_in_its_commands():
    driver = waiting_for("a1")
    alert = alert_of(driver.status, driver.state.untold)
    assert alert["cause"] == "Waiting for approval: a1 (Wire a1)."
    assert alert["commands"][:2] == ["takeback approve --run=r --action a1", "takeback reject --run=r --action a1"]


def test_an_approval_that_was_not_used_ends_with_its_workflow():
    driver = waiting_for("a1", "a2")
    driver.ask("approve", action="a1")
    driver.report(WorkflowEnded())
    status = driver.status
    assert decisions(driver) == ["withdrawn", "withdrawn"]
    assert (status["approvals"], status["needsPerson"], status["anythingInEffect"]) == ([], False, False)


def test_the_wait_is_a_span_that_is_named_for_its_tool():
    driver = waiting_for("a1")
    driver.ask("reject", by="ada")
    asked, *_ = spans = [span_of("key", event, with_arguments=False) for event in driver.state.events[1:]]
    assert [span.name for span in spans] == ["approval wire requested", "reject requested", "approval wire", "reject"]
    wait = spans[2]
    assert (wait.link_id, wait.start // 10**9, wait.end > wait.start) == (asked.span_id, asked.end // 10**9, True)
    assert [wait.attributes[f"takeback.event.payload.{key}"] for key in ("outcome", "by")] == ["rejected", "ada"]
    assert "Wire a1" not in str(spans)
