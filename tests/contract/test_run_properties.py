"""Random agents, operators and hosts against `Run`, judged by a world that the run cannot see."""

import json
from collections import Counter

import pytest

from support.in_process.pure_run import PureRun
from support.in_process.random_run import RandomRun, SelfRevertingRun
from support.paths import TESTS
from takeback.contract import names, reduce, start
from takeback.contract.model.base import RunFailure
from takeback.contract.model.reports import (
    Failed,
    Held,
    Succeeded,
)


@pytest.mark.parametrize(
    ("kind", "first_seed"),
    [
        (RandomRun, 0),
        (SelfRevertingRun, 0),
        *(pytest.param(RandomRun, seed, marks=pytest.mark.long) for seed in (60, 120, 180)),
    ],
)
def test_no_dead_end_and_no_false_reverted(kind, first_seed):
    reached = set()
    for seed in range(first_seed, first_seed + 60):
        world = kind(seed)
        try:
            for _ in range(120):
                world.play()
                world.check()
                reached.add(world.state.state)
            world.wind_up()
            check_events(world.state.events)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(reached) == 8


def check_events(events):
    for series in ("run", "recovery"):
        numbers = [int(event.id.rpartition(":")[2]) for event in events if f":{series}:" in event.id]
        assert numbers == list(range(1, len(numbers) + 1))
    outcomes = Counter(event.correlation_id for event in events)
    for event in events:
        if event.payload.get("phase") == "requested" or event.type in (names.PAUSED, names.RESUMED):
            assert outcomes[event.id] == 1, f"{event} has {outcomes[event.id]} outcomes"


VECTORS = [json.loads(line) for line in (TESTS / "data" / "contract-vectors.jsonl").open()]
COMMANDS = {"UNDO": "undo", "RESTORE": "rollback", "RETRY": "retry", "TAKE_OVER": "takeover", "HAND_BACK": "hand_back"}


def test_whatever_the_machine_allows_the_run_does_with_the_same_events():
    compared = 0
    for vector in VECTORS:
        options = {**vector["options"], "runId": "r", "checkpoint": {"id": "start", "label": "start"}}
        failure = options.pop("failure", None)
        machine, driver = start(options), PureRun(max_retries=options.get("maxRetries", 2)).launched()
        for action in options["actions"]:
            driver.act(action["reversible"])
        for input in [{"type": "FAIL", "failure": failure}] * bool(failure) + vector["inputs"]:
            after = reduce(machine, input)
            if input["type"] == "RESTORE" and after is not machine and _has_failed_reversal(machine):
                break  # The one difference: the machine leaves that out, and the run tries it again.
            if after is not machine:
                mirror(driver, input, machine, after)
                assert driver.state.state == after.state, (vector["options"]["runId"], input)
            machine = after
        expected = [{**event.wire(), "at": None} for event in machine.events]
        assert [{**event, "at": None} for event in driver.contract_events()] == expected
        compared += len(expected)
    assert compared > 300


def _has_failed_reversal(machine):
    return any(action.reversible and action.id in machine.revert_failed for action in machine.in_effect())


def mirror(driver, input, before, after):
    """Give the run what amounts to one input of the machine."""
    if input["type"] == "FAIL":
        driver.report(Failed(failure=RunFailure(**input["failure"], step="s")))
    elif input["type"] == "RETRY_RESULT":
        driver.report(
            Failed(failure=RunFailure(**dict(after.failure), step="s")) if after.failure else Succeeded(step="s")
        )
    elif input["type"] == "HANDLE":
        assert driver.ask("handle", id=input["id"], handled=input["handled"]) == "ok"
    elif input["type"] == "CONFIRM":
        driver.unmovable = set(before.pending.action_ids) - set(input["result"]["reverted"])
        driver.answer(Held(agent="held"))
        driver.settle()
    elif after.pending:
        driver.send(COMMANDS[input["type"]])
    else:
        assert driver.ask(COMMANDS[input["type"]]) == "ok"
