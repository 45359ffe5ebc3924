"""An action that is reverted after older ones brings none of them back."""

import errno
import os

import pytest

from support.checks.trees import tree, write
from support.in_process.file_run import file_run  # noqa: F401
from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import Revert
from takeback.contract.model.reports import EffectPart, RevertReport
from takeback.effects.base import disk_full
from takeback.effects.files import writer
from takeback.effects.revert import after_older_actions, dispatch, files
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.log import now
from takeback.store.runs.stored_run import RunSpec, StoredRun

LINES = "".join(f"line {number}\n" for number in range(1, 101))


class Run:
    """Gives the orders that a run would, and keeps its actions as a run does."""

    def __init__(self, file_run):  # noqa: F811
        self.file_run, self.count = file_run, 0
        self.stored = StoredRun.create(Home(file_run.home), RunSpec("r", "r", str(file_run.path), command=["agent"]))
        with self.stored.log.transaction() as log:
            Workspace(self.stored).note_identity(log)

    def act(self, script):
        self.count += 1
        started, effect = now(), EffectRef(ref=self.file_run.act(script).save())
        self.file_run.blobs.commit()
        return Action(
            id=f"a{self.count}", label="", kind="files", position=self.count, started_at=started, effect=effect
        )

    def move(self, action, **how):
        moved = self.moved = dispatch.carry_out(Workspace(self.stored), Revert(action=action.model_copy(), **how))
        action.moves += 1
        action.receipt = moved.taken and moved.taken.receipt
        action.status = "stuck" if moved.failed else "done" if how.get("redo") else "reverted"
        return action.status


@pytest.fixture
def run(file_run):  # noqa: F811
    write(file_run, {"text": LINES})
    return Run(file_run)


def no_room(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("echo new > file", "rm file"),
        ("mkdir folder; echo new > folder/file", "rm folder/file"),
        ("sed -i 5s/line/agent/ text", "sed -i 5s/agent/line/ text"),
        ("sed -i 5s/line/agent/ text", "sed -i 90s/line/agent/ text"),
    ],
)
@pytest.mark.parametrize("force", [False, True])
def test_after_a_write_that_failed(run, monkeypatch, first, second, force):
    before = tree(run.file_run)
    older, newer = run.act(first), run.act(second)
    with monkeypatch.context() as full:
        full.setattr(writer, "write_all", no_room)
        assert run.move(newer) == "stuck"
    assert (run.move(older), run.move(newer, force=force)) == ("reverted", "reverted")
    assert tree(run.file_run) == before


@pytest.mark.parametrize(
    ("first", "second"), [("echo new > file", "rm file"), ("sed -i 5s/line/agent/ text", "sed -i 90s/line/agent/ text")]
)
@pytest.mark.parametrize("force", [False, True])
def test_after_it_was_redone_without_the_older_one(run, first, second, force):
    before = tree(run.file_run)
    older, newer = run.act(first), run.act(second)
    assert (run.move(newer), run.move(older), run.move(newer, redo=True)) == ("reverted", "reverted", "done")
    assert run.move(newer, force=force) == "reverted" and tree(run.file_run) == before


def test_after_a_conflict_also_when_it_is_redone_and_undone_again(run):
    before = tree(run.file_run)
    older, newer = run.act("sed -i 5s/line/agent/ text"), run.act("sed -i 90s/line/agent/ text")
    run.file_run.sh("sed -i 90s/agent/person/ text")
    assert (run.move(newer), run.move(older)) == ("stuck", "reverted")
    persons = tree(run.file_run)
    for _ in range(2):
        assert run.move(newer, force=True) == "reverted" and tree(run.file_run) == before
        assert run.move(newer, redo=True) == "done" and tree(run.file_run) == persons


def test_a_folder_that_stayed_only_for_the_stuck_file_goes_with_it(run):
    before = tree(run.file_run)
    older, newer = run.act("mkdir folder"), run.act("echo agent > folder/file")
    run.file_run.sh("echo person > folder/file")
    assert (run.move(newer), run.move(older), run.move(newer, force=True)) == ("stuck", "reverted", "reverted")
    assert tree(run.file_run) == before


@pytest.mark.parametrize("history", ["redone", "reverted before it began"])
def test_an_older_change_that_stands_is_kept(run, history):
    older = run.act("sed -i 5s/line/agent/ text")
    if history != "redone":
        run.move(older)
        run.act("sed -i 5s/line/agent/ text")
    expected = tree(run.file_run)
    newer = run.act("sed -i 90s/line/agent/ text")
    run.file_run.sh("sed -i 90s/agent/person/ text")
    assert run.move(newer) == "stuck"
    if history == "redone":
        assert (run.move(older), run.move(older, redo=True)) == ("reverted", "done")
    assert run.move(newer, force=True) == "reverted" and tree(run.file_run) == expected


@pytest.mark.parametrize("is_already_undone", [True, False])
def test_a_redo_claims_a_commit_only_if_it_returns_it(run, is_already_undone):
    run.file_run.sh("git init -q -b main && git commit -q --allow-empty -m first")
    older, newer = (run.act(f"git commit -q --allow-empty -m {name}") for name in ("older", "newer"))
    newer.effect.summary = "git state"
    if is_already_undone:
        newer.status = "stuck"
        assert run.move(older, force=True) == "reverted"
    assert (run.move(newer, force=True), run.move(newer, redo=True)) == ("reverted", "done")
    assert ("newer" in run.file_run.sh("git log")) != is_already_undone
    assert (run.moved.taken.effect or newer.effect).summary == ("" if is_already_undone else "git state")
    assert (".git/refs/heads/main: not redone" in (run.moved.note or "")) == is_already_undone


def test_rows_get_a_warning(run):
    older, newer = (run.act(f"touch {name}").model_copy(update={"kind": "sql"}) for name in "ab")
    taken = RevertReport(taken=EffectPart())
    after_older_actions.record(run.stored, Revert(action=older), taken)
    assert after_older_actions.record(run.stored, Revert(action=newer), taken).note is None
    newer.status = "stuck"
    assert "while a1 went back" in after_older_actions.record(run.stored, Revert(action=newer), taken).note


def test_a_redo_that_has_written_waits_for_room_to_say_so(run, monkeypatch):
    action = run.act("echo new > file")
    after = tree(run.file_run)
    run.move(action)
    store_result = files.write_json
    monkeypatch.setattr(files, "write_json", no_room)
    monkeypatch.setattr(disk_full, "sleep", lambda _: monkeypatch.setattr(files, "write_json", store_result))
    assert run.move(action, redo=True) == "done" and tree(run.file_run) == after
