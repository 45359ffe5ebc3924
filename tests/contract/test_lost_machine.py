"""The rules for a run whose machine is away, on a pure `Run`."""

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.model.agent_state import Supervised
from takeback.contract.model.base import RunFailure
from takeback.contract.model.placement import PlacementSetup, RunLocation
from takeback.contract.model.reports import Exited, LaunchTrouble, MachineAnswered, MachineAway, OrderFailed, Relocated
from takeback.contract.model.state import RunState
from takeback.contract.rules.agent import lost_machine
from takeback.contract.run import Run

HERE = RunLocation(id="a", name="alpha", queue="q-a")
THERE = RunLocation(id="b", name="beta", queue="q-b", epoch=1)
AWAY = MachineAway(why="Nobody answers.")


def running(retry_safe=False, settings=None, **recovery):
    run = PureRun(retry_safe, Supervised.model_validate({"settings": settings or {}}), **recovery)
    run.state.setup.placed = PlacementSetup(place=HERE, lease=60)
    return run.launched()


def test_a_live_run_escalates_once_with_no_policy_and_can_only_be_closed():
    run = running(on_failure="rollback")
    run.act()
    run.report(AWAY)
    run.report(AWAY)
    status = run.status
    assert (status["state"], status["needsPerson"], status["can"], status["pending"]) == (
        "escalated",
        True,
        ["close"],
        None,
    )
    assert status["machine"] == {"id": "a", "name": "alpha", "away": True, "movable": False}
    assert [event["type"] for event in run.contract_events()] == ["execution.failed"]
    assert run.ask("takeover") == "machine_away"
    run.send("close")
    run.answer(OrderFailed(reason="away"))
    assert run.state.closed and "may work on" in run.status["notices"][0]


def test_an_idle_run_only_refuses():
    run = running()
    run.act()
    run.exit()
    run.report(AWAY)
    assert (run.ask("undo"), run.status["needsPerson"]) == ("machine_away", False)
    run.report(MachineAnswered(place=HERE))
    assert run.ask("undo") == "ok"


def test_a_retry_goes_on_after_the_return_even_in_another_history():
    run = running(retry_safe=True)
    run.exit(retry="safe")
    run.ask("retry")
    request = run.contract_events()[-1]["id"]
    run.report(AWAY)
    assert (run.state.state, run.state.failure.cause) == ("escalated", "lost")
    run.run = Run(RunState.model_validate(run.state.wire()))
    run.report(MachineAnswered(place=HERE))
    assert (run.state.state, run.state.attempts) == ("retrying", 1)
    assert lost_machine.expected(run.state) == {"launch": 2, "is_free": True}
    run.exit()
    assert (run.state.state, run.state.failure, run.contract_events()[-1]["correlationId"]) == ("acted", None, request)


def test_a_takeover_stays_one_and_its_agent_is_not_let_go():
    run = running()
    run.ask("takeover")
    run.report(AWAY)
    run.report(MachineAnswered(place=HERE))
    assert (run.state.state, run.state.failure, lost_machine.expected(run.state)["is_free"]) == (
        "taken-over",
        None,
        False,
    )


def test_a_wait_does_not_end_while_the_machine_is_away():
    run = running(retry_safe=True)
    run.report(
        Exited(
            launch=1, how="failed", failure=RunFailure(message="x", retry="safe"), trouble=LaunchTrouble(kind="crash")
        )
    )
    run.report(AWAY)
    run.now(), run.now()
    run.take(run.run.wake(run.now()))
    assert (run.run.wakes_at, run.state.follow_up, run.status["needsPerson"]) == (None, None, True)
    run.report(MachineAnswered(place=HERE))
    run.settle()
    assert (run.state.launch, run.state.failure) == (2, None)


@pytest.mark.parametrize(
    ("retry", "settings", "agent"),
    [
        ("safe", {}, "waiting"),
        ("unsafe", {}, "stopped"),
        ("safe", {"on_worker_lost": "escalate"}, "stopped"),
        ("safe", {"max_restarts": 0}, "stopped"),
    ],
)
def test_a_moved_run_is_requeued_by_the_usual_rules(retry, settings, agent):
    run = running(retry == "safe", settings)
    run.report(AWAY)
    run.report(MachineAnswered(place=THERE))
    run.report(MachineAnswered(place=HERE))  # A late answer of the machine that it has left.
    run.report(Relocated(machine="beta", left="alpha", rebuilt=True))
    failure = RunFailure(message="lost", retry=retry)
    run.report(Exited(launch=1, how="failed", failure=failure, trouble=LaunchTrouble(kind="lost")))
    assert (run.state.agent, run.status["needsPerson"], run.state.place) == (agent, agent == "stopped", THERE)
