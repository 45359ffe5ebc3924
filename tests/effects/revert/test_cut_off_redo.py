"""A redo whose answer never comes, before or after it has written: a `Run`'s rules on real files and rows."""

import pytest

from support.checks.trees import tree, write
from support.in_process.archiving_run import ArchivingRun
from support.in_process.file_run import file_run  # noqa: F401
from support.in_process.hosted_run import CUT_OFF, HostedRun, run_on
from support.in_process.sqlite_shop import dump, shop  # noqa: F401
from takeback.contract.model.orders import RevertSeveral
from takeback.contract.rules.revert import selection


@pytest.fixture(params=["files", "rows"])
def made(request):
    """The run, a way to look at its world, and what that was before the action."""
    if request.param == "rows":
        rows = request.getfixturevalue("shop")
        rows.person("CREATE TABLE keyless (x); INSERT INTO keyless VALUES (1), (2)")
        before = dump(rows.path)
        rows.agent("DELETE FROM keyless WHERE x = 1; INSERT INTO keyless VALUES (3)")
        (run := HostedRun(rows.effect_run.run)).did("sql", rows.effect_run.effects[0].ref)
        return run, lambda: dump(rows.path), before
    files = request.getfixturevalue("file_run")
    write(files, {"text": "old"})
    before, run = tree(files), HostedRun(run_on(files))
    run.runs(files, "echo new > text; touch more")
    return run, lambda: tree(files), before


@pytest.mark.parametrize("lost", ["the order", "the answer"])
@pytest.mark.parametrize("then", ["redo", "undo", "rollback"])
def test_it_is_stuck_until_the_next_move_which_makes_the_journal_true(made, lost, then):
    run, look, before = made
    worlds = {"reverted": before, "done": look()}
    run.exit()
    run.ask("rollback")
    run.loses = lambda: lost
    run.ask("redo")
    run.loses = lambda: None
    assert run.statuses() == {"a1": "stuck"} and run.status["openItems"] == ["a1"]
    for command in (then, *(["undo", "redo"] if then == "redo" else ["redo", "undo"])):
        status = "done" if command == "redo" else "reverted"
        assert (run.ask(command), run.statuses(), look()) == ("ok", {"a1": status}, worlds[status])
    assert len(run.state.redoable) == (status == "reverted")


def test_all_that_went_in_one_order_is_in_doubt(monkeypatch):
    monkeypatch.setattr(selection, "ONE_BY_ONE", 2)
    run = ArchivingRun().launched()
    for _ in range(6):
        run.act()
    run.exit()
    run.ask("rollback")
    answer = run.carry_out
    run.carry_out = lambda order: CUT_OFF if isinstance(order, RevertSeveral) else answer(order)
    run.ask("redo")
    assert set(run.statuses().values()) == {"stuck"}
    run.carry_out = answer
    run.ask("rollback")
    assert set(run.statuses().values()) == {"reverted"}
