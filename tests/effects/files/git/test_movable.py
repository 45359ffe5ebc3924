"""A movable run whose repository lies outside its workspace arrives with a sound checkout, or not at all."""

import shutil

import pytest

from support.checks.repositories import COMMIT, REPOSITORY
from support.in_process.checkout_run import Checkout
from takeback.contract.errors import TakebackError
from takeback.control import movable_runs
from takeback.effects.files.git import layout
from takeback.store.shared.lease import LeaseRecord
from takeback.supervision.failover.place_files import WorkspacePlacement

pytest_plugins = ["support.in_process.file_run"]

LAYOUT = f"{REPOSITORY} git worktree add -q ../linked; mkdir app"


def lose_and_land(file_run, run, files):
    for folder in (file_run.beside("linked"), file_run.path):
        shutil.rmtree(folder)
    record = LeaseRecord("run", str(run.path), 1, 1, "token", {"name": "a", "home": "a", "disk": "a"})
    landing = WorkspacePlacement(run.run, record, file_run.beside("notes.json"))
    landing.check_what_is_tracked(file_run.blobs, run.workspace.scope, files, run.run.spec.repositories)
    landing.rebuild(file_run.blobs)


def test_a_linked_worktree_arrives_with_its_repository_and_is_reverted_there(file_run):
    file_run.sh(LAYOUT)
    run = Checkout(file_run, "../linked")
    before, changeset, after = run.state(), run.act(COMMIT), run.state()
    lose_and_land(file_run, run, changeset.after)
    assert run.state() == after and not list(movable_runs.obstacles_to_moving(run.run))
    file_run.undo_cleanly(changeset)
    assert run.state() == before


@pytest.mark.parametrize(("folder", "why"), [("app", "the rest of its checkout"), ("../linked", "too large")])
def test_half_a_checkout_is_refused_and_the_start_says_so(file_run, monkeypatch, folder, why):
    monkeypatch.setattr(layout, "MOST_OBJECT_FILES", 0)
    file_run.sh(LAYOUT)
    run = Checkout(file_run, folder)
    assert why in next(movable_runs.obstacles_to_moving(run.run))
    with pytest.raises(TakebackError, match=why):
        lose_and_land(file_run, run, run.act(COMMIT).after)
    assert not run.path.exists() and not file_run.path.exists()
