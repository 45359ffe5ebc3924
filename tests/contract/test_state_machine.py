import json

import pytest

from support.paths import TESTS
from takeback.contract import reduce, start

VECTORS = [json.loads(line) for line in (TESTS / "data" / "contract-vectors.jsonl").open()]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["options"]["runId"])
def test_the_machine_matches_the_contract(vector):
    machine, states = start(vector["options"]), []
    for input in vector["inputs"]:
        earlier, dumped = machine, machine.model_dump()
        machine = reduce(machine, input)
        assert earlier.model_dump() == dumped, "reduce changed the machine that it was given"
        states.append(machine.state)
    assert states == vector["states"]
    assert machine.model_dump(mode="json", by_alias=True) == vector["final"]


def test_null_means_absent():
    options = {"runId": "r", "checkpoint": {"id": "c", "label": "C"}, "failure": None, "maxRetries": None}
    machine = start(options)
    assert (machine.state, machine.max_retries) == ("acted", 2)
    assert reduce(machine, {"type": "RESTORE", "at": "now", "result": None}).state == "restored"
