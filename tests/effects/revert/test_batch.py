"""Many actions reverted with one write come to the same as one at a time, also when that is cut off."""

import errno
import os
import random
from pathlib import Path

import pytest

from support.checks.trees import tree
from support.system.memory_folders import home_in
from takeback.activities import long_reverts
from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import RevertSeveral, SearchArchive
from takeback.contract.model.reports import RevertReport
from takeback.contract.model.requests import Request
from takeback.effects.files import writer
from takeback.effects.revert import archive_search, batch, dispatch
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun


@pytest.fixture(autouse=True)
def no_flush(monkeypatch):
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)


class Recorded:
    def __init__(self, folder):
        self.path = Path(os.path.realpath(folder)) / "project"
        self.path.mkdir(parents=True)
        self.run = StoredRun.create(Home(home_in(folder)), RunSpec("r", "r", str(self.path), command=["r"]))
        self.workspace, self.actions = Workspace(self.run), []
        with self.run.log.transaction() as log:
            self.workspace.take_first_snapshot(log)

    def act(self, change):
        with self.run.log.transaction() as log:
            self.workspace.begin_action(log, "step")
            change(self.path)
            self.workspace.record_changes(log, keep_counting=False)
            ended = next(entry for entry in log.entries if entry["type"] == "ended")
        if ended["effect"]:
            fields = {"label": "step", "kind": "files", "position": len(self.actions), "started_at": ""}
            self.actions.append(Action(id=ended["id"], effect=EffectRef(**ended["effect"]), outcome="ok", **fields))

    def count(self, steps):
        for step in range(steps):
            self.act(lambda path, step=step: (path / "counter").write_text(str(step)))
        return self

    def together(self, actions, **options):
        results = []
        while left := actions[len(results) :]:
            results += long_reverts.revert_several(self.run, RevertSeveral(actions=left, **options).wire(), None)
        return [RevertReport.model_validate(each) for each in results]

    def one_by_one(self, actions, **options):
        return [
            dispatch.carry_out(self.workspace, order) for order in RevertSeveral(actions=actions, **options).singly()
        ]


def scribble(dice):
    def change(folder):
        for _ in range(dice.randint(1, 2)):
            path, what = folder / dice.choice("abcd"), dice.random()
            if what < 0.08:
                (folder / f"folder{dice.randrange(3)}").mkdir(exist_ok=True)
            elif what < 0.2:
                path.unlink(missing_ok=True)
            elif what < 0.3 and path.exists():
                path.chmod(dice.choice([0o600, 0o755]))
            else:
                lines = path.read_text().splitlines() if path.exists() else list(map(str, range(30)))
                lines[dice.randrange(30)] = str(dice.random())
                path.write_text("\n".join(lines) + "\n")

    return change


@pytest.mark.parametrize("seed", range(4))
def test_together_is_as_one_by_one(tmp_path, seed):
    def play(name):
        dice, run = random.Random(seed), Recorded(tmp_path / name)
        for _ in range(25):
            run.act(scribble(dice))
            if seed and dice.random() < 0.12:
                scribble(dice)(run.path)  # A person's edit.
        move, options = getattr(run, name), {"force": seed == 2, "paths": ["a", "b"] if seed == 3 else []}
        undone = move(run.actions[::-1], **options)
        between = tree(run.path)
        taken = [
            action.model_copy(
                update={"moves": 1, "receipt": each.taken.receipt, "effect": each.taken.effect or action.effect}
            )
            for action, each in zip(run.actions, undone[::-1], strict=True)
            if each.taken
        ]
        redone = move(taken, redo=True)
        told = [(bool(each.taken), bool(each.kept), each.problem, each.note) for each in undone + redone]
        return told, between, tree(run.path)

    assert play("together") == play("one_by_one")


def test_the_same_file_is_written_once(tmp_path, monkeypatch):
    run, written = Recorded(tmp_path).count(12), []
    monkeypatch.setattr(writer, "sync_roots", written.append)
    assert all(moved.taken and not moved.failed for moved in run.together(run.actions[:0:-1]))
    assert ((run.path / "counter").read_text(), len(written)) == ("0", 2)  # Before and after its rename.


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fatal", range(4))
@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_order_that_was_cut_off_can_be_given_again(tmp_path, monkeypatch, fatal, error):
    run = Recorded(tmp_path).count(3)
    run.act(lambda path: (path / "folder").mkdir())
    run.count(3)
    calls, write_json = iter(range(100)), batch.write_json

    def failing(path, value):
        if next(calls) == fatal:
            raise error
        write_json(path, value)

    monkeypatch.setattr(batch, "write_json", failing)
    try:
        results = run.together(run.actions[::-1])
    except (Killed, OSError):
        results = run.together(run.actions[::-1])
    assert [(bool(moved.taken), moved.problem) for moved in results] == [(True, None)] * 7
    assert list(run.path.iterdir()) == []


def test_a_file_that_a_person_changes_at_the_last_moment_stays_in_effect_in_every_action(tmp_path, monkeypatch):
    run = Recorded(tmp_path).count(4)
    run.act(lambda path: (path / "other").touch())
    write_json = batch.write_json
    monkeypatch.setattr(batch, "write_json", lambda *a: (write_json(*a), (run.path / "counter").write_text("mine")))
    results = run.together(run.actions[::-1])
    assert [(bool(moved.taken), bool(moved.failed)) for moved in results] == [(True, False)] + [(False, True)] * 4
    assert [(path.name, path.read_text()) for path in run.path.iterdir()] == [("counter", "mine")]


def test_a_search_finds_what_builds_on_an_action_in_another_segment(tmp_path):
    run = Recorded(tmp_path).count(1)
    run.act(lambda path: (path / "other").touch())
    run.act(lambda path: (path / "counter").write_text("later"))
    with Blobs(run.run.home) as blobs:
        refs = [blobs.put_json({"actions": [action.wire()]}) for action in run.actions]
        blobs.commit()

    def search(**wanted):
        return archive_search.search(run.workspace, SearchArchive(segments=refs, **wanted))

    assert (search(action="a1").holder, search(action="a1").dependents) == (refs[0], ["a3"])
    assert (search(action="a2").dependents, search(action="a4").holder) == ([], None)
    assert search(paths=["counter"]).matching == refs[::2]

    def several(**fields):
        return search(selectors=Request(**fields))

    assert (several(action="a1..a2").dependents, several(action=["a1", "a3"]).dependents) == (["a3"], [])
    assert several(paths=["other", "typo", "counter"]).matched_paths == ["other", "counter"]
