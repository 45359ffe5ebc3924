"""What a run offers is what it accepts, and no selector is dropped in silence."""

import os
import random

import pytest

from support.checks.trees import write
from support.in_process.archiving_run import ArchivingRun
from support.in_process.file_run import file_run  # noqa: F401
from support.in_process.hosted_run import HostedRun, run_on
from support.in_process.pure_run import PureRun
from takeback.contract.model.journal import Journal
from takeback.contract.model.reports import EffectPart, Precheck, RevertReport
from takeback.contract.model.state import RunState, Setup
from takeback.contract.run import Run
from takeback.contract.views.revert_choices import RevertChoices


def three_checkpoints():
    run = PureRun().launched()
    for label in ("first", "second", "third"):
        run.ask("checkpoint", label=label)
        run.act()
    run.exit()
    return run


def offered(run):
    choices, journal = RevertChoices(run.run), run.state.journal
    rollbacks = [each.id for each in journal.checkpoints if choices.rollback(each) is None]
    return rollbacks + [each.id for each in journal.actions if choices.undo(each) is None]


def test_a_checkpoint_that_a_rollback_has_passed_is_refused_until_that_is_redone():
    run = three_checkpoints()
    assert [run.ask("rollback", to="first"), run.ask("takeover"), run.ask("hand_back")] == ["ok"] * 3
    assert run.ask("rollback", to="third") == "checkpoint_passed" and not {"c2", "c3"} & set(offered(run))
    assert run.ask("redo") == "ok" and "c3" in offered(run) and run.ask("rollback", to="third") == "ok"


def test_after_one_rollback_the_earlier_choices_are_still_offered():
    run = three_checkpoints()
    run.ask("rollback")
    assert offered(run) == ["start", "c1", "c2", "a1", "a2"]


def test_an_irreversible_newest_step_hides_no_other_undo():
    run = PureRun().launched()
    run.act(), run.act(), run.act(reversible=False)
    assert "undo" not in run.status["can"] and offered(run) == ["start", "a1", "a2"]


@pytest.mark.parametrize("seed", range(10))
def test_a_choice_is_offered_exactly_if_the_request_is_accepted(seed):
    chance, run = random.Random(seed), PureRun().launched()
    for _ in range(15):
        journal = run.state.journal
        requests = {each.id: ("rollback", {"to": each.id}) for each in journal.checkpoints}
        requests |= {each.id: ("undo", {"action": each.id}) for each in journal.actions}
        accepted = []
        for id, (command, fields) in requests.items():
            copy = Run(run.state.model_copy(deep=True))
            if copy.decide(copy.screen(command, fields, run.now()), Precheck(), run.now()).reply.accepted:
                accepted.append(id)
        assert offered(run) == accepted
        if chance.random() < 0.5:
            run.act(reversible=chance.random() < 0.8, empty=chance.random() < 0.2)
            run.ask("checkpoint")
        else:
            command, fields = chance.choice([*requests.values(), ("redo", {})])
            run.ask(command, **fields)


@pytest.mark.parametrize("command", ["rollback", "undo"])
@pytest.mark.parametrize("first", ["rollback", "undo"])
def test_what_was_stuck_is_tried_by_the_very_next_request(file_run, first, command):  # noqa: F811
    run = HostedRun(run_on(file_run))
    run.runs(file_run, "echo agent > file")
    write(file_run, {"file": "person\n"})
    run.ask(first)
    assert not run.result().complete
    write(file_run, {"file": "agent\n"})
    assert run.ask(command) == "ok" and run.result().complete and os.listdir(file_run.path) == []


@pytest.fixture
def five(file_run):  # noqa: F811
    run = HostedRun(run_on(file_run))
    for number in range(1, 6):
        run.runs(file_run, f"echo {number} > f{number}")
    return run


def test_actions_are_named_by_a_list_and_by_ranges(file_run, five):  # noqa: F811
    assert five.ask("undo", action=["a1", "a3..a4"]) == "ok" and sorted(os.listdir(file_run.path)) == ["f2", "f5"]
    assert five.ask("redo", action=["a1", "a4"]) == "ok" and sorted(os.listdir(file_run.path)) == [
        "f1",
        "f2",
        "f4",
        "f5",
    ]
    assert five.ask("undo", action="a1..a5") == "ok" and os.listdir(file_run.path) == []


def test_named_actions_may_build_on_each_other_but_no_other_on_them(file_run, five):  # noqa: F811
    five.runs(file_run, "echo more >> f4")
    assert five.ask("undo", action=["a1", "a4"]) == "depended_on"
    assert five.ask("undo", action=["a6", "a4"]) == "ok" and not os.path.exists(file_run.path / "f4")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"paths": ["f1", "f22"]}, "unmatched"),
        ({"paths": ["f1", "f2"], "action": "a1"}, "unmatched"),
        ({"paths": ["f1"], "action": ["a1", "a2"]}, "unmatched"),
        ({"action": ["a1", "a9"]}, "unknown_action"),
        ({"action": "a4..a9"}, "unknown_action"),
        ({"action": ["a1", "a4..a2"]}, "unknown_action"),
        ({"action": ["a1", "a2.."]}, "unknown_action"),
        ({"action": ["a1", ""]}, "malformed"),
        ({"action": []}, "malformed"),
    ],
)
def test_a_selector_that_selects_nothing_refuses_the_whole_request(file_run, five, fields, code):  # noqa: F811
    assert five.ask("undo", **fields) == code and len(os.listdir(file_run.path)) == 5


def test_a_request_can_be_repeated_for_the_part_that_was_stuck(file_run, five):  # noqa: F811
    write(file_run, {"f2": "person\n"})
    assert five.ask("undo", paths=["f1", "f2"]) == "ok" and not five.result().complete
    assert five.ask("undo", paths=["f1", "f2"], force=True) == "ok" and five.result().complete


def test_a_redo_refuses_a_path_that_an_earlier_revert_took(five):
    five.ask("undo"), five.ask("undo")
    assert five.ask("redo", paths=["f4", "f5"]) == five.ask("redo", action=["a4", "a5"]) == "unmatched"


def test_a_named_irreversible_action_is_stuck_and_not_passed_over():
    run = PureRun().launched()
    run.act(), run.act(reversible=False)
    assert run.ask("undo", action=["a1", "a2"]) == "ok" and run.statuses() == {"a1": "reverted", "a2": "stuck"}


def test_a_range_and_a_list_reach_into_archived_segments():
    run = ArchivingRun().launched()
    for _ in range(1800):
        run.act()
    run.exit()
    run.cross()
    assert run.ask("undo", action=["a7", "a400..a1300", "a1799"]) == "ok"
    assert run.moves == [f"a{number}" for number in (1799, *range(1300, 399, -1), 7)]


def test_old_records_get_their_fields_from_their_labels():
    def action(id, kind, label):
        return {"id": id, "kind": kind, "label": label, "position": int(id[1:]), "startedAt": ""}

    marks = [("start", "start"), ("c1", "prompt: go"), ("c2", "mine"), ("c3", "message")]
    journal = Journal(
        checkpoints=[{"id": id, "label": label, "position": 0, "at": ""} for id, label in marks],
        actions=[
            action("a1", "files", "Run psql"),
            action("a2", "sql", "Changes in shop, by: Run psql"),
            action("a3", "files", "In the background: Run make"),
            {**action("a4", "files", "Run echo In the background: no"), "call": "a4"},
        ],
    )
    state = RunState(
        setup=Setup(run_id="r", key="k", label="Conversation with codex", attached=True),
        journal=journal,
        agent="waiting",
    )
    assert state.setup.kind == "conversation"
    assert [each.origin for each in journal.checkpoints] == ["start", "prompt", "request", "message"]
    assert [(each.call_id, each.background) for each in journal.actions] == [
        ("a1", False),
        ("a1", False),
        ("a3", True),
        ("a4", False),
    ]


def test_a_checkpoint_stays_passed_if_the_redo_cannot_return_everything():
    run = three_checkpoints()
    run.send("rollback", {"to": "first"})
    run.answer(), run.answer(), run.answer(RevertReport(taken=EffectPart(for_good=True))), run.settle()
    assert run.ask("redo") == "ok" and run.statuses() == {"a1": "done", "a2": "reverted", "a3": "done"}
    assert run.ask("rollback", to="third") == "checkpoint_passed"


def test_a_compensation_that_a_person_has_handled_is_not_run_again_unasked():
    run = PureRun().launched()
    run.state.setup.in_workflow = True
    run.unmovable = {run.act()}
    assert [run.ask("undo"), run.ask("takeover"), run.ask("handle", id="a1"), run.ask("hand_back")] == ["ok"] * 4
    run.unmovable = set()
    run.act()
    assert run.ask("rollback") == "ok" and run.statuses() == {"a1": "stuck", "a2": "reverted"}
    assert run.ask("rollback") == "ok" and run.statuses()["a1"] == "reverted"
