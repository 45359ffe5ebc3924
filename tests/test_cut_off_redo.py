"""A redo whose answer never comes, before or after it has written: a `Run`'s rules on real files and rows."""

import pytest

from support.bench import bench  # noqa: F401
from support.hosted import CUT_OFF, Hosted, run_on
from support.sealed import SealingDriver
from support.sqlite_shop import dump, shop  # noqa: F401
from support.trees import tree, write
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
        (run := Hosted(rows.books.run)).did("sql", rows.books.effects[0].ref)
        return run, lambda: dump(rows.path), before
    files = request.getfixturevalue("bench")
    write(files, {"text": "old"})
    before, run = tree(files), Hosted(run_on(files))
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
    run = SealingDriver().launched()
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
