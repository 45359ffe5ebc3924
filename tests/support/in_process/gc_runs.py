"""Real runs in a real store, with no Temporal, and a gc that can be interrupted between its stages."""

import os
import time
from pathlib import Path

import pytest

from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import Revert
from takeback.contract.policy.settings import Policy, StoreSettings
from takeback.control.runs import start as starting
from takeback.effects.files import writer
from takeback.effects.revert import files
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs, Damaged, digest_of
from takeback.store.closing import close_in_store
from takeback.store.home import Home
from takeback.store.maintenance.gc import GarbageCollection
from takeback.store.runs.closed_marker import note_closed
from takeback.store.runs.stored_run import StoredRun

DAY = 24 * 3600


class GcRun:
    """An attached run in a folder."""

    def __init__(self, home, folder, files):
        self.path, self.done = folder, []
        folder.mkdir(exist_ok=True)
        self.write(files)
        self.run = StoredRun.create(home, starting.attached_spec(str(folder), Policy()))
        starting.take_first_snapshot(self.run, Policy(), lambda *_: None)
        self.run.register()
        self.workspace, self.id = Workspace(self.run), self.run.spec.run_id

    def write(self, files):
        for name, contents in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).unlink(missing_ok=True) if contents is None else (self.path / name).write_bytes(contents)

    def files(self):
        return {str(path.relative_to(self.path)): path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def act(self, files):
        before = self.files()
        self.write(files)
        with self.run.log.transaction() as log:
            self.workspace.record_changes(log)
            for entry in log.entries:
                if entry["type"] == "ended":
                    fields = {"label": "", "kind": "files", "position": 0, "started_at": "", "outcome": "ok"}
                    self.done.append((Action(id=entry["id"], effect=EffectRef(**entry["effect"]), **fields), before))

    def undo(self, then_redo=False):
        """Checks the files each way."""
        (action, before), after = self.done.pop(), self.files()
        moved = files.carry_out(self.workspace, Revert(action=action))
        assert (moved.problem, self.files()) == (None, before)
        if then_redo:
            undone = action.model_copy(update={"receipt": moved.taken.receipt, "moves": action.moves + 1})
            assert (files.carry_out(self.workspace, Revert(action=undone, redo=True)).problem, self.files()) == (
                None,
                after,
            )
            self.done.append((action.model_copy(update={"moves": action.moves + 2}), before))

    def roll_back(self):
        while self.done:
            self.undo()

    def close(self, days_ago=40):
        close_in_store(self.run)
        note_closed(self.run.folder, time.time() - days_ago * DAY)
        return self

    def forget_claims(self):
        """As in a store that release 0.2 wrote."""
        (self.run.folder / "claims").unlink()


class GcHome:
    def __init__(self, folder):
        self.folder = Path(os.path.realpath(folder))
        self.home = Home(self.folder / "home")
        self.packs = self.home.store_folder("packs")

    def start(self, name, files=()):
        return GcRun(self.home, self.folder / name, dict(files))

    def gc(self, dry_run=False, timeout=120, **settings):
        return GarbageCollection(self.home, StoreSettings(**settings), timeout=timeout).run(dry_run)

    def has(self, contents):
        with Blobs(self.home) as blobs:
            try:
                return blobs.get(digest_of(contents)) == contents
            except Damaged:
                return False

    def packed(self):
        return b"".join(pack.read_bytes() for pack in self.packs.glob("*.pack"))


@pytest.fixture
def gc_home(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    return GcHome(tmp_path)


def set_store(project, text):
    """In the user's own settings."""
    path = Path(project.env["HOME"], ".config", "takeback", "takeback.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"[store]\n{text}\n")
