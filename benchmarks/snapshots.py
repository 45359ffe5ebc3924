"""Checkpoints and rollback, beside a shadow git repository.

Takeback's side is what a supervisor and a worker execute, log and syncs included, with nothing kept in
memory from one call to the next. Starting Python is not in it: `startup` measures that.
"""

import os
import random
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from measure import Figure, disk_used, seconds

from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import Revert
from takeback.contract.policy.settings import WorkspaceSettings
from takeback.effects.revert import files
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun

CHANGED_FILES = 1000


class ShadowGit:
    def __init__(self, tree: Path, folder: Path) -> None:
        self.folder, self._tree = folder, tree
        isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
        self._env = {**os.environ, **isolated, "GIT_DIR": str(folder), "GIT_WORK_TREE": str(tree)}
        self._git("init", "--quiet")

    def snapshot(self) -> str:
        self._git("add", "-A", "-f")
        return self._git("write-tree")

    def roll_back(self, to: str) -> None:
        self.snapshot()
        self._git("read-tree", "--reset", "-u", to)

    def _git(self, *arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=self._tree, env=self._env, text=True).strip()


class Takeback:
    def __init__(self, tree: Path, folder: Path, attached: bool = False) -> None:
        self.folder = folder
        # Git is made to add caches too, so both store the same files.
        spec = RunSpec("bench", "bench", str(tree), WorkspaceSettings(ignore=["!__pycache__/"]))
        self._run = StoredRun.create(Home(folder), spec if attached else replace(spec, command=["bench"]))
        if attached:
            self._run.register()

    def first(self) -> None:
        with self._run.log.transaction() as log:
            Workspace(self._run).take_first_snapshot(log)

    def begin(self) -> None:
        with self._run.log.transaction() as log:
            Workspace(self._run).begin_action(log, "bench")

    def checkpoint(self) -> None:
        with self._run.log.transaction() as log:
            Workspace(self._run).checkpoint(log, None)
            self._ended = next((entry for entry in log.entries if entry["type"] == "ended"), {})

    def revert(self) -> None:
        effect = EffectRef(**self._ended["effect"])
        action = Action(id=self._ended["id"], label="", kind="files", position=0, started_at="", effect=effect)
        moved = files.carry_out(Workspace(self._run), Revert(action=action))
        assert moved.taken and not moved.failed, moved


def copy_some(source: Path, every: int, tree: Path) -> list[Path]:
    """All files, or those of a random tenth of the folders, which keeps the tree's shape."""
    chance, copied = random.Random(0), []
    for folder, subfolders, names in os.walk(source):
        subfolders[:] = sorted(set(subfolders) - {".git"})
        if chance.randrange(every) == 0:
            (destination := tree / os.path.relpath(folder, source)).mkdir(parents=True, exist_ok=True)
            copied += [Path(shutil.copy2(Path(folder, name), destination, follow_symlinks=False)) for name in names]
    return copied


def edit(paths: list[Path]) -> None:
    for path in paths:
        with path.open("a") as file:
            file.write(f"# {time.time_ns()}\n")
    time.sleep(1.1)  # Git re-reads any file that changed in the same second as its index was written.


def run(scratch: Path, tree: Path) -> None:
    for every in (1, 10):
        compare(tree, every, scratch / str(every))


def compare(source: Path, every: int, scratch: Path) -> None:
    tree = scratch / "tree"
    paths = copy_some(source, every, tree)
    sources, chance = sorted(path for path in paths if path.suffix == ".py"), random.Random(1)
    size = f"{len(paths):,} files"

    firsts = []
    for trial in range(3):
        git, ours = ShadowGit(tree, scratch / f"git-{trial}"), Takeback(tree, scratch / f"home-{trial}")
        firsts.append((seconds(ours.first), seconds(git.snapshot)))
    Figure(f"first checkpoint, {size}", *medians(firsts), 0.33).show()
    Figure(f"its disk, {size}", disk_used(ours.folder), disk_used(git.folder), 1.0, "bytes").show()

    ours.begin()
    later = []
    for _ in range(9):
        edit(chance.sample(sources, 10))
        later.append((seconds(ours.checkpoint), seconds(git.snapshot)))
    Figure(f"checkpoint after ten edits, {size}", *medians(later), 1.0).show()

    reverts, with_snapshot, baselines = [], [], []
    for _ in range(5):
        changed = chance.sample(sources, CHANGED_FILES)
        original = [path.read_bytes() for path in changed]
        edit(changed)
        snapshot, revert = seconds(ours.checkpoint), seconds(ours.revert)
        assert [path.read_bytes() for path in changed] == original
        time.sleep(1.1)
        clean = git.snapshot()
        edit(changed)
        baseline = seconds(lambda to=clean: git.roll_back(to))
        assert [path.read_bytes() for path in changed] == original
        time.sleep(0.1)
        ours.checkpoint()
        baselines.append(baseline)
        reverts.append((revert, baseline))
        with_snapshot.append((snapshot + revert, baseline))
    Figure(f"rollback of {CHANGED_FILES:,} changed files, {size}", *medians(reverts), 0.5).show()
    Figure(f"the same with the snapshot that records them, {size}", *medians(with_snapshot), 0.5).show()

    attached, times = Takeback(tree, ours.folder, attached=True), []
    attached.first()
    attached.checkpoint()
    for _ in range(3):
        changed = chance.sample(sources, CHANGED_FILES)
        original = [path.read_bytes() for path in changed]
        edit(changed)
        times.append(seconds(attached.checkpoint) + seconds(attached.revert))
        assert [path.read_bytes() for path in changed] == original
    Figure(f"the same in an attached run, {size}", median(times), median(baselines), 0.5).show()
    shutil.rmtree(scratch)


def medians(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    return median(ours for ours, _ in pairs), median(theirs for _, theirs in pairs)
