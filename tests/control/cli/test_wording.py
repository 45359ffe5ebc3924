"""What the command line says, in plain words and no more than it knows."""

import json
import sys

import click
import pytest

from support.in_process.file_run import file_run  # noqa: F401
from support.in_process.pure_run import PureRun
from takeback.contract.model.agent_state import QueuedMessage
from takeback.contract.policy.settings import Policy
from takeback.control.cli.main import cli
from takeback.control.output import state_words
from takeback.control.output.run import show_status
from takeback.control.output.screen import Screen
from takeback.control.runs import first_snapshot, start
from takeback.store.home import Home


def takeback(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["takeback", *arguments])
    with pytest.raises((SystemExit, click.exceptions.Exit)) as exit:
        cli(prog_name="takeback")
    return exit.value.code, capsys.readouterr()


def status_in_words(run, capsys):
    show_status(Screen(as_json=False), run.status, "")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        ["undo", "--json", "--nonsense"],
        ["undo", "--action", "", "--json"],
        ["undo", "--kind", "sql", "--kind", "http", "--json"],
        ["rollback", "--to", "one", "--to", "two", "--json"],
        ["status", "--run", "one", "--run", "two", "--json"],
        ["nonsense", "--json"],
        ["--json", "status"],
    ],
)
def test_a_usage_error_is_json_too(monkeypatch, capsys, arguments):
    status, said = takeback(monkeypatch, capsys, *arguments)
    assert (status, json.loads(said.out)["code"]) == (2, "usage")


def test_a_commands_own_json_flag_is_not_ours(monkeypatch, capsys):
    status, said = takeback(monkeypatch, capsys, "run", "--nonsense", "--", "tool", "--json")
    assert status == 2 and "{" not in said.out + said.err


def test_status_shows_how_far_the_first_checkpoint_has_come(file_run, monkeypatch, capsys):  # noqa: F811
    monkeypatch.chdir(file_run.path)
    monkeypatch.setenv("TAKEBACK_HOME", str(file_run.home))
    with start.new_run(Home(file_run.home), start.attached_spec(str(file_run.path), Policy())) as run:
        first_snapshot.noting(run, lambda *_: None)("Storing", 2000, 5000)
        for flags in ([], ["--run", run.spec.run_id]):
            status, said = takeback(monkeypatch, capsys, "status", *flags)
            assert status == 0 and "first checkpoint" in said.out and "2 kB of 5 kB" in said.out
        assert "first checkpoint" in takeback(monkeypatch, capsys, "undo")[1].err
    assert "No run has worked" in takeback(monkeypatch, capsys, "status")[1].err


def test_a_call_with_no_change_in_the_workspace_is_never_called_reverted(capsys):
    run = PureRun().launched()
    run.act(empty=True)
    run.ask("rollback")
    said = status_in_words(run, capsys)
    assert "no changes in the workspace" in said and "reverted" not in said


def test_a_stuck_rollback_is_not_called_restored(capsys):
    run = PureRun().launched()
    run.act(reversible=False)
    run.ask("rollback")
    said = status_in_words(run, capsys)
    assert "rolled back in part" in said and "restored" not in said
    listed = {**run.status, "way": "supervised"}
    assert state_words.of_listed(listed)[0] == "needs a person after a rollback"


def test_a_redo_that_has_failed_is_not_listed_as_all_being_well(capsys):
    run = PureRun().launched()
    run.act()
    run.exit()
    run.ask("rollback")
    run.state.journal.actions[0].problem = "a.txt: it has been changed since"
    assert "redo incomplete" in status_in_words(run, capsys)
    assert state_words.of_listed({**run.status, "way": "supervised"})[0] == "redo incomplete"


def test_a_queued_message_is_shown_on_one_line_with_no_escapes():
    assert QueuedMessage(id="m", text="First this.\nThen that.").public()["text"] == "First this. Then that."


def test_gc_says_that_it_found_no_store_in_a_folder_and_leaves_nothing_there(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "home"))
    (tmp_path / "other").mkdir()
    _, said = takeback(monkeypatch, capsys, "gc", "--store", str(tmp_path / "other"))
    assert "Found no store data at" in said.err and not any((tmp_path / "other").iterdir())


def test_gc_refuses_a_store_that_does_not_exist(monkeypatch, capsys, tmp_path):
    status, said = takeback(monkeypatch, capsys, "gc", "--store", str(tmp_path / "mistyped"))
    assert status == 1 and "There is no folder" in said.err and not said.out
