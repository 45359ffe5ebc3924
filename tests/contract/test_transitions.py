"""One module sets a run's state, and the docs' diagrams show what it really does."""

import ast
import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from support.in_process.pure_run import PureRun
from support.in_process.random_run import LostMachineRun, RandomRun, SelfRevertingRun, WorkflowRun
from support.paths import ROOT, TESTS
from takeback.contract import reduce, start
from takeback.contract.model.state import RunState
from takeback.contract.rules import transitions, workflow_reports
from takeback.contract.rules.state_machine import TRANSITIONS

PAGE = ROOT / "docs/states.md"
MACHINE, EVERY_RUN = "One failure and its recovery", "Every run"
LAYERS = ("contract", "store", "effects", "supervision", "activities", "workflows", "interceptors", "worker", "control")


def drawn(*headings):
    """The pairs of states that the diagrams under these headings join."""
    sections = dict(part.split("\n", 1) for part in re.split(r"(?m)^#+ ", PAGE.read_text()))
    arrows = re.findall(r"(\w+) --> (\w+):", "".join(sections[heading] for heading in headings))
    return {
        (source.replace("_", "-"), target.replace("_", "-"))
        for first, target in arrows
        for source in (transitions.ANY_STATE if first == "any_state" else [first])
        if source != target
    }


def sets_a_state(node, path):
    """Other classes have a `self.state` of their own, which often is the whole `RunState`."""
    if isinstance(node, ast.Attribute) and node.attr == "state" and isinstance(node.ctx, ast.Store):
        return ast.unparse(node.value) != "self" or path == "contract/model/state.py"
    is_call = isinstance(node, ast.Call)
    return is_call and bool(re.match(r"setattr\(\w+, 'state'|RunState\(.*\bstate=", ast.unparse(node)))


def test_one_module_assigns_the_state_and_only_it_uses_the_state_machine():
    assigning, importing = set(), set()
    for file in (file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")):
        path, text = file.relative_to(ROOT).as_posix(), file.read_text()
        if "takeback.contract" in text and re.search(r"""[."']state\b|RunState\(""", text):
            assigning |= {path for node in ast.walk(ast.parse(text)) if sets_a_state(node, path)}
        if re.search(r"(?m)^\s*from takeback\.contract.*\bstate_machine\b", text):
            importing.add(path)
    # The state machine assigns the state of a `Machine`, and never sees a run.
    assert assigning == {"contract/rules/transitions.py", "contract/rules/state_machine.py"}
    assert importing == {"contract/rules/transitions.py", "contract/__init__.py"}


def test_the_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/state_diagram.py"))["page"]()
    assert PAGE.read_text() == page, "run docs/state_diagram.py"
    assert all(f"| `{state}` |" in page for state in transitions.ANY_STATE)


def test_every_transition_is_listed_for_the_page():
    defined = {each for each in vars(transitions).values() if isinstance(each, transitions.RunTransition)}
    assert defined == {each for group in transitions.RUN_TRANSITIONS.values() for each in group}


def test_the_state_machine_does_what_its_table_says():
    made = set()
    for vector in map(json.loads, (TESTS / "data/contract-vectors.jsonl").read_text().splitlines()):
        machine = start(vector["options"])
        for input in vector["inputs"]:
            before, machine = machine, reduce(machine, input)
            if machine is not before:
                was_confirmed_at_once = (input["type"], machine.state) == ("RESTORE", "restored")
                made.add((input["type"], before.state, "restoring" if was_confirmed_at_once else machine.state))
    listed = {
        (name, source, target)
        for name, transition in TRANSITIONS.items()
        for source, targets in transition.leads.items()
        for target in targets
    }
    assert made == listed


@pytest.fixture
def made(monkeypatch):
    """Collects each change of a run's state, also those that the same request follows with another."""
    pairs, assign = set(), RunState.__setattr__

    def watch(run, name, value):
        if name == "state":
            assert Path(sys._getframe(1).f_code.co_filename).name == "transitions.py"
            pairs.update({(run.state, value)} - {(value, value)})
        assign(run, name, value)

    monkeypatch.setattr(RunState, "__setattr__", watch)
    return pairs


def play(kind, runs):
    for seed in range(runs):
        run = kind(seed)
        for _ in range(120):
            run.play()


def test_random_runs_make_the_transitions_that_are_drawn_and_no_others(made):
    play(RandomRun, 20)
    play(SelfRevertingRun, 80)
    assert made == drawn(MACHINE, EVERY_RUN)


@pytest.mark.parametrize(
    ("kind", "heading"), [(LostMachineRun, "A run whose machine is away"), (WorkflowRun, "A workflow of yours")]
)
def test_random_runs_of_a_special_kind_make_only_transitions_that_are_drawn(made, kind, heading):
    play(kind, 40)
    assert made - drawn(MACHINE, EVERY_RUN), "nothing special has happened"
    assert made <= drawn(MACHINE, EVERY_RUN, heading)


@pytest.mark.parametrize("revert", ["undo", "rollback"])
def test_a_redo_that_is_cut_off_leaves_the_failure_open_and_claims_no_rollback(revert):
    driver = PureRun().launched()
    driver.act()
    driver.exit("safe")
    driver.ask(revert)
    driver.send("redo")
    driver.answer()
    driver.state.over = True
    workflow_reports.cut_off(driver.state, "was terminated", driver.now())
    status = driver.status
    assert (status["state"], status["openItems"], driver.state.restored) == ("escalated", ["failure", "a1"], False)
    assert status["actions"][0]["problem"] == "Its redo was cut off."
