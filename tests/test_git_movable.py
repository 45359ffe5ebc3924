"""A movable run whose repository lies outside its workspace arrives with a sound checkout, or not at all."""

import shutil

import pytest

from support.checkouts import Checkout
from support.repositories import COMMIT, REPOSITORY
from takeback.contract.errors import TakebackError
from takeback.control import movable_runs
from takeback.effects.files.git import layout
from takeback.store.shared.lease import Record
from takeback.supervision.failover.placement import Landing

pytest_plugins = ["support.bench"]

LAYOUT = f"{REPOSITORY} git worktree add -q ../linked; mkdir app"


def lose_and_land(bench, run, files):
    for folder in (bench.beside("linked"), bench.path):
        shutil.rmtree(folder)
    record = Record("run", str(run.path), 1, 1, "token", {"name": "a", "home": "a", "disk": "a"})
    landing = Landing(run.run, record, bench.beside("notes.json"))
    landing.check_what_is_tracked(bench.blobs, run.workspace.scope, files, run.run.spec.repositories)
    landing.rebuild(bench.blobs)


def test_a_linked_worktree_arrives_with_its_repository_and_is_reverted_there(bench):
    bench.sh(LAYOUT)
    run = Checkout(bench, "../linked")
    before, changeset, after = run.state(), run.act(COMMIT), run.state()
    lose_and_land(bench, run, changeset.after)
    assert run.state() == after and not list(movable_runs.hindrances(run.run))
    bench.undo_cleanly(changeset)
    assert run.state() == before


@pytest.mark.parametrize(("folder", "why"), [("app", "the rest of its checkout"), ("../linked", "too large")])
def test_half_a_checkout_is_refused_and_the_start_says_so(bench, monkeypatch, folder, why):
    monkeypatch.setattr(layout, "MOST_OBJECT_FILES", 0)
    bench.sh(LAYOUT)
    run = Checkout(bench, folder)
    assert why in next(movable_runs.hindrances(run.run))
    with pytest.raises(TakebackError, match=why):
        lose_and_land(bench, run, run.act(COMMIT).after)
    assert not run.path.exists() and not bench.path.exists()
