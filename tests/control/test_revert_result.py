"""The result of a revert is what happened on the disk."""

import os

import pytest

from support.checks.trees import next_tick, write
from support.in_process.file_run import file_run  # noqa: F401
from support.in_process.hosted_run import ArchivingHostedRun, HostedRun, run_on
from support.in_process.pure_run import PureRun
from takeback.contract.model.placement import PlacementSetup, RunLocation
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import archive_lookup, selection, stages
from takeback.control.client.revert_results import result_of
from takeback.control.output.revert import show_result
from takeback.control.output.screen import Screen
from takeback.control.preview.base import PreviewRun


@pytest.fixture
def run(file_run):  # noqa: F811
    write(file_run, {"old": "old\n"})
    return HostedRun(run_on(file_run))


def written(result):
    return {each.path: each.change for each in result.paths}


def in_words(run, capsys):
    show_result(Screen(as_json=False), run.result(), run.status)
    return capsys.readouterr().out


def test_the_first_of_27_actions_is_listed_with_its_file(file_run, run, capsys):  # noqa: F811
    for number in range(1, 28):
        run.runs(file_run, f"touch f{number}")
    assert run.ask("undo", action="a1") == "ok"
    result = run.result()
    assert (result.complete, result.checkpoint, result.unlisted) == (True, None, None)
    assert [action.id for action in result.actions] == result.public()["reverted"] == ["a1"]
    assert written(result) == written(result.actions[0]) == {"f1": "deleted"} and not os.path.exists(
        file_run.path / "f1"
    )
    said = in_words(run, capsys)
    assert "deleted  f1" in said and "No file was changed" not in said


def test_a_rollback_lists_what_its_actions_came_to_and_so_does_its_redo(file_run, run):  # noqa: F811
    run.runs(file_run, "mkdir d && touch d/new passing && echo more >> old")
    run.runs(file_run, "rm passing")
    run.ask("rollback")
    result = run.result()
    assert written(result) == {"d/": "deleted", "d/new": "deleted", "old": "restored"}
    assert written(result.actions[0]) == {"passing": "restored"} and result.checkpoint["id"] == "start"
    run.ask("redo")
    assert written(run.result()) == {"d/": "restored", "d/new": "restored", "old": "restored"}
    assert run.result().public()["redone"] == ["a1", "a2"]


def test_a_split_action_is_told_as_its_two_parts(file_run, run, capsys):  # noqa: F811
    run.runs(file_run, "echo agent > old; touch new")
    write(file_run, {"old": "person\n"})
    run.ask("rollback")
    result = run.result()
    [stuck], [taken] = result.stays, result.actions
    assert (result.complete, result.checkpoint, written(result)) == (False, None, {"new": "deleted"})
    assert (taken.id, stuck.id, [each.path for each in stuck.paths]) == ("a1.1", "a1", ["old"])
    assert result.public()["problems"] == [{"actionId": "a1", "problem": stuck.problem}]
    assert "--force" in in_words(run, capsys)
    run.ask("rollback", force=True)
    assert run.result().complete and "export --replaced" in in_words(run, capsys)


def test_force_is_not_advised_for_a_file_of_which_no_copy_is_stored(file_run, run, capsys):  # noqa: F811
    write(file_run, {"large": "x" * 5000})
    file_run.configure(max_file_size=1000)
    run.runs(file_run, "rm large")
    run.ask("rollback")
    said = in_words(run, capsys)
    assert "Stuck a1: large" in said and "--force" not in said and not run.result().complete


def test_a_checkpoint_is_not_named_if_something_from_before_it_has_been_undone(file_run, run):  # noqa: F811
    run.runs(file_run, "touch first")
    run.ask("checkpoint", label="mark")
    run.runs(file_run, "touch second")
    run.ask("undo", action="a1")
    run.ask("rollback")
    result = run.result()
    assert (result.complete, result.checkpoint, written(result)) == (True, None, {"second": "deleted"})
    assert "before mark" in result.notes[0]


def test_a_store_on_another_machine_costs_only_the_paths(file_run, run):  # noqa: F811
    run.runs(file_run, "touch new")
    run.ask("rollback")
    run.state.setup.placed = PlacementSetup(place=RunLocation(id="other", name="build-7", queue="q"), lease=30)
    result = run.result()
    assert (result.complete, result.paths, [action.id for action in result.actions]) == (True, [], ["a1"])
    assert "build-7" in result.unlisted


def test_what_is_irreversible_stays_and_makes_a_rollback_incomplete():
    run = PureRun().launched()
    run.act(reversible=False), run.act(), run.act(empty=True)
    run.ask("rollback")
    result = result_of(PreviewRun(run.state.wire()), run.state.events[-1].public())
    assert (result.complete, result.checkpoint, [action.id for action in result.actions]) == (False, None, ["a2"])
    assert [(stuck.id, stuck.irreversible) for stuck in result.stays] == [("a1", True)]


def test_a_moved_branch_is_named_with_its_commits_subjects(file_run, run, capsys):  # noqa: F811
    commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m"
    file_run.sh(f"git init -q -b main && {commit} first")
    run.runs(file_run, f"{commit} 'Fix the parser'")
    run.runs(file_run, f"{commit} 'Add a test'")
    run.ask("rollback")
    [main] = run.result().refs
    assert [each["subject"] for each in main["loses"]["newest"]] == ["Add a test", "Fix the parser"]
    assert main["new"] == file_run.sh("git rev-parse main") and "Fix the parser" in in_words(run, capsys)


@pytest.fixture
def long_run(file_run, monkeypatch):  # noqa: F811
    """With limits so small that twelve actions are sealed, go in stages, and overflow every list of an event."""
    limits = {selection: ["ONE_BY_ONE"], archive_lookup: ["NEAR"], archiving: ["TAIL", "SMALLEST_SEGMENT", "OPEN_KEPT"]}
    for module, names in {**limits, stages: ["STAGE_SIZE", "IDS_LISTED", "PROBLEMS_LISTED"]}.items():
        for name in names:
            monkeypatch.setattr(module, name, 2)
    monkeypatch.setattr(archiving, "SEGMENT_SIZE", 4)
    run = ArchivingHostedRun(run_on(file_run))
    for number in range(1, 13):
        run.runs(file_run, f"echo agent > f{number}")
    run.exit()
    run.seal()
    return run


def test_a_revert_in_stages_lists_everything_though_its_events_are_sealed(file_run, long_run):  # noqa: F811
    mine = {f"f{number}": "person\n" for number in (1, 2, 5, 6, 7)}
    write(file_run, mine)
    long_run.ask("rollback")
    result = long_run.result()
    assert long_run.state.sealed_events and sorted(os.listdir(file_run.path)) == sorted(mine)
    assert written(result) == {f"f{number}": "deleted" for number in (3, 4, 8, 9, 10, 11, 12)}
    assert [stuck.paths[0].path for stuck in result.stays] == ["f7", "f6", "f5", "f2", "f1"]
    assert (result.complete, result.moved_count, len(result.actions), result.unlisted) == (False, 7, 7, None)

    write(file_run, dict.fromkeys(mine, "agent\n"))
    long_run.ask("rollback")
    assert long_run.result().checkpoint["id"] == "start" and os.listdir(file_run.path) == []


def test_selectors_are_checked_against_sealed_actions_too(file_run, long_run):  # noqa: F811
    assert long_run.ask("undo", paths=["f1", "f99"]) == "unmatched"
    assert long_run.ask("undo", action=["a1", "a99"]) == "unknown_action"
    assert long_run.ask("undo", paths=["f1", "f12"]) == "ok" and written(long_run.result()).keys() == {"f1", "f12"}
    assert long_run.ask("undo", action=["a2", "a5..a10"]) == "ok"
    assert sorted(os.listdir(file_run.path)) == ["f11", "f3", "f4"] and len(long_run.result().paths) == 7
    assert long_run.ask("redo", action="a6..a9") == "ok" and len(os.listdir(file_run.path)) == 7


@pytest.mark.parametrize("agent", ["rm -r d; ln -s ../out d", "rm -r d; touch d", "chmod 777 d; echo b > d/f"])
def test_a_folder_that_changed_itself_is_listed_beside_its_files(file_run, run, capsys, agent):  # noqa: F811
    write(file_run, {"d/f": "a"})
    run.runs(file_run, agent)
    run.ask("rollback")
    assert "restored d/\n    restored d/f\n" in in_words(run, capsys)


def test_an_altered_move_stays_stuck_through_redo_and_rollback(file_run, capsys):  # noqa: F811
    write(file_run, {"data/a": "good"})
    file_run.configure(ignore=["data/"])
    run = HostedRun(run_on(file_run))
    next_tick()
    run.runs(file_run, "mv data d2; echo BAD > d2/a")
    for _ in range(2):
        run.ask("rollback")
        said = in_words(run, capsys)
        assert "data/a: it is back, but it was changed" in said and "--force" not in said and "mv data" not in said
        assert os.listdir(file_run.path) == ["data"] and not run.result().complete
        run.ask("redo")
        assert os.listdir(file_run.path) == ["d2"] and run.result().complete
        assert "No file was changed" not in in_words(run, capsys) and run.ask("redo") == "nothing_to_do"


@pytest.fixture
def rebuilt(file_run, run):  # noqa: F811
    write(file_run, {"Makefile": "out: old\n\tcp old out\n", "out": "old\n"})
    run.runs(file_run, "echo two | tee old out")
    write(file_run, {"out": "rebuilt"})
    return run


def test_a_rebuilt_output_that_is_named_is_stuck_until_it_is_forced(file_run, rebuilt, capsys):  # noqa: F811
    rebuilt.ask("undo", paths=[str(file_run / "out")])
    said = in_words(rebuilt, capsys)
    assert "out: it has been rebuilt since" in said and "--force" in said and not rebuilt.result().complete
    rebuilt.ask("undo", paths=[str(file_run / "out")], force=True)
    assert rebuilt.result().complete and file_run.sh("cat out old | xargs") == "old two"


def test_a_rebuilt_output_is_called_neither_reverted_nor_taken_back_by_another(file_run, rebuilt):  # noqa: F811
    rebuilt.ask("rollback")
    assert rebuilt.result().actions[0].summary == "1 file: 1 modified (old); 1 rebuilt output left in place"
    rebuilt.ask("redo")
    assert not rebuilt.result().notes and file_run.sh("cat old out | xargs") == "two rebuilt"
    assert rebuilt.result().actions[0].summary == "1 file: 1 modified (old)"
