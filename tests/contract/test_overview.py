"""The recovery card and the timeline, on a pure `Run`."""

from support.in_process.pure_run import PureRun
from takeback.contract.model.agent_state import AgentTarget, Supervised
from takeback.contract.model.base import RunFailure
from takeback.contract.model.reports import Checkpointed, Exited, LaunchTrouble
from takeback.contract.policy.settings import FallbackStep
from takeback.contract.rules import archiving
from takeback.contract.views.overview import ENTRIES_PER_PAGE, overview_of


def overview(driver, **asked):
    return overview_of(driver.run, asked)


def fail_to_start(driver, kind):
    failure = RunFailure(message="no", retry="safe", phase="startup")
    driver.report(Exited(launch=driver.state.launch, how="failed", failure=failure, trouble=LaunchTrouble(kind=kind)))


def test_a_failure_keeps_its_card_through_reverts_and_archiving_and_a_failed_retry_has_a_new_one():
    driver = PureRun(retry_safe=True).launched()
    for _ in range(archiving.TAIL + 10):
        driver.act()
    assert overview(driver)["card"] is None
    driver.exit("safe")
    first = overview(driver)["card"]
    assert driver.ask("rollback") == "ok"
    while archive := archiving.next_archive(driver.state):
        archiving.drop(driver.state, archive, "ref")
    assert first["id"] not in [event.id for event in driver.state.events]
    assert (overview(driver)["card"]["id"], overview(driver)["card"]["at"]) == (first["id"], first["at"])
    driver.ask("retry")
    assert overview(driver)["card"]["id"] == first["id"]
    driver.exit("safe")
    assert (overview(driver)["card"]["id"] != first["id"], overview(driver)["retry"]["left"]) == (True, 1)
    driver.ask("retry")
    driver.exit()
    assert overview(driver)["card"] is None


def test_a_failure_before_start_up_stays_one_while_its_retry_works_and_a_stale_launch_changes_nothing():
    driver = PureRun(supervised=Supervised(targets=[AgentTarget(agent="a")]))
    fail_to_start(driver, "missing")
    driver.ask("retry")
    card = overview(driver)["card"]
    assert (card["phase"], card["cause"], driver.state.agent) == ("startup", "missing", "running")
    driver.report(Exited(launch=1, how="failed", failure=RunFailure(message="late")))
    assert overview(driver)["card"] == card


def test_a_limit_that_ends_the_chain_before_any_prompt_is_a_start_up_failure():
    driver = PureRun(supervised=Supervised(targets=[AgentTarget(agent="a")], chain=[FallbackStep(kind="fail")]))
    fail_to_start(driver, "limit")
    assert (overview(driver)["card"]["phase"], overview(driver)["card"]["cause"]) == ("startup", "limit")


def test_a_cancel_during_start_up():
    driver = PureRun()
    driver.ask("cancel")
    assert (overview(driver)["card"]["phase"], overview(driver)["card"]["cause"]) == ("startup", "cancelled")


def test_more_open_items_than_a_card_shows_can_all_be_ticked_from_it():
    driver = PureRun().launched()
    driver.unmovable = {driver.act() for _ in range(130)}
    driver.exit()
    driver.ask("rollback"), driver.ask("takeover")
    assert overview(driver)["card"]["kind"] == "stuck"
    while waiting := [item["id"] for item in overview(driver)["card"]["items"] if not item["handled"]]:
        assert len(waiting) <= 100
        for id in waiting:
            driver.ask("handle", id=id)
    assert (driver.ask("hand_back"), overview(driver)["card"]) == ("ok", None)


def test_the_timelines_pages_hold_each_entry_once_in_order():
    driver, expected = PureRun().launched(), ["start"]
    for number in range(1, 3 * ENTRIES_PER_PAGE + 1):
        expected.append(driver.act())
        if number % 25 == 0:
            driver.report(Checkpointed(label=None))
            expected.append(f"c{number // 25}")
    page = overview(driver)["timeline"]
    entries = page["entries"]
    while page["before"]:
        page = overview(driver, before=page["before"])["timeline"]
        entries = page["entries"] + entries
    assert [entry["id"] for entry in entries] == expected
    assert overview(driver)["undo"]["id"] == expected[-2]


def test_a_run_has_failed_while_its_failure_is_open_or_once_it_is_handed_back_so():
    def after(*requests):
        driver = PureRun().launched()
        driver.act()
        driver.exit("unsafe")
        for command, fields in requests:
            assert driver.ask(command, **fields) == "ok"
        return overview(driver)["failed"]

    ticked = [("takeover", {}), ("handle", {"id": "failure"})]
    assert after() and after(("rollback", {})) and after(*ticked, ("hand_back", {"raise": True}))
    assert not after(*ticked, ("hand_back", {}))
    cancelled = PureRun().launched()
    cancelled.ask("cancel")
    assert not overview(cancelled)["failed"]
