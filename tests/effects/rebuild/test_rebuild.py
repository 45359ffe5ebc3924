"""After any actions, reverts and redos, what is rebuilt is what is on disk."""

import os
from random import Random

import pytest

from support.checks.trees import tree, whole_tree, write
from support.generators.random_trees import RandomEditor, RandomMetadataEditor
from support.system.superuser import DEFAULT_ACL, OTHER, acl, as_ordinary_user, as_root
from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import Revert
from takeback.effects.rebuild import writer
from takeback.effects.rebuild.final_state import final_state_of
from takeback.effects.revert import batch, files
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun

pytest_plugins = ["support.in_process.file_run"]


@pytest.fixture
def workspace(file_run, monkeypatch):
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    return Workspace(StoredRun.create(Home(file_run.home), RunSpec("run", "run", str(file_run.path), command=["true"])))


def act(workspace, change):
    with workspace.run.log.transaction() as log:
        workspace.begin_action(log, "change")
        log.commit()
        change()
        workspace.record_changes(log, keep_counting=False)
        ended = next(entry for entry in log.entries if entry["type"] == "ended")
    effect = ended["effect"] and EffectRef(**ended["effect"])
    return Action(id=ended["id"], label="change", kind="files", position=0, started_at=ended["at"], effect=effect)


def rebuilt(workspace):
    aside = writer.aside_for(workspace.run)
    with Blobs(workspace.run.home) as blobs:
        assert not writer.TreeBuilder(
            blobs, final_state_of(workspace.run, blobs), workspace.path, aside, lambda: None
        ).run()
    found = tree(aside)
    writer.discard(aside)
    assert not os.path.lexists(aside)
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_TREES", "10"))))
def test_random_actions_reverts_and_redos(file_run, workspace, seed):
    random = Random(seed)
    write(file_run.beside("outside"), {"a/b": "outside", "b": "outside"})
    outside, agent, actions = tree(file_run.beside("outside")), RandomEditor(random, file_run, "agent"), []
    RandomEditor(random, file_run, "start").change(20)
    for _ in range(10):
        if not actions or random.random() < 0.4:
            action = act(workspace, lambda: agent.change(random.randrange(1, 10)))
            actions += [action] if action.effect else []
        else:  # In any order, so that some conflict.
            action = random.choice(actions)
            moved = files.carry_out(
                workspace, Revert(action=action, redo=bool(action.receipt), force=random.random() < 0.3)
            )
            action.moves, action.receipt = action.moves + 1, moved.taken and moved.taken.receipt
        assert rebuilt(workspace) == tree(file_run)
    assert tree(file_run.beside("outside")) == outside


def test_many_actions_that_are_reverted_with_one_write(file_run, workspace):
    write(file_run, {"a": "0", "b": "0"})
    changes = [{"a": "1"}, {"a": "2", "c": "2"}, {"b": "3"}]
    actions = [act(workspace, lambda each=each: write(file_run, each)) for each in changes]
    write(file_run, {"b": "0"})
    assert len(batch.carry_out(workspace, [Revert(action=action) for action in reversed(actions)]).results) == 3
    assert rebuilt(workspace) == tree(file_run) and sorted(os.listdir(file_run)) == ["a", "b"]


@as_root
def test_a_rebuild_has_owners_acls_attributes_and_hard_links_or_else_less_access(file_run, workspace):
    act(workspace, lambda: RandomMetadataEditor(Random(0), file_run, "agent", owners=True).change(60))
    act(workspace, lambda: file_run.sh(f"echo x > tool; ln tool twin; chown {OTHER} tool; chmod 4755 tool"))
    os.setxattr(file_run.path.parent, DEFAULT_ACL, acl(7, 7, 7, 7))
    with Blobs(workspace.run.home) as blobs:
        left = final_state_of(workspace.run, blobs)
        whole, lesser = (
            writer.TreeBuilder(blobs, left, workspace.path, str(file_run.beside(name)), lambda: None) for name in "ab"
        )
        assert (whole.run(), whole.lacking) == ({}, {})
        with as_ordinary_user():
            assert lesser.run() == {}
    assert whole_tree(file_run.beside("a")) == whole_tree(file_run)
    assert {"tool", "twin"} & lesser.lacking.keys() and file_run.sh("stat -c %a ../b/tool ../b/twin") == "755\n755"
