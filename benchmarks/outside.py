"""Deleting a tree outside the workspace: what storing it costs beside its first checkpoint, and the tracer's memory.

As in `snapshots`, starting the supervisor is not in it.
"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from measure import Figure, seconds
from snapshots import Takeback, copy_some, medians

from takeback.contract.policy.settings import WorkspaceSettings
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun
from takeback.supervision.tracer.link import TracerLink

LARGE_FILE, LARGE_FILES = 10**8, 4


class TracedDeletion:
    def __init__(self, scratch: Path) -> None:
        (scratch / "project").mkdir(parents=True)
        spec = RunSpec("bench", "bench", str(scratch / "project"), WorkspaceSettings(watch="processes"), ["rm"])
        self._run = run = StoredRun.create(Home(scratch / "traced"), spec)
        self._link = TracerLink(run.home.path, run.key, run.folder, spec.workspace)
        self._link.check()
        self.tracers_memory = 0
        self.effect: dict[str, str] | None = None
        with run.log.transaction() as log:
            log.state.launch, log.state.watch = 1, "processes"
            Workspace(run).take_first_snapshot(log)
            Workspace(run).begin_action(log, "bench")

    def delete(self, tree: Path) -> None:
        environment = {"PATH": os.environ["PATH"], "HOME": str(tree.parent)}
        subprocess.run(["rm", "-r", tree], env=environment, preexec_fn=partial(self._link.join, 1), check=True)
        self._link.catch_up()
        status = Path(f"/proc/{self._link.pid}/status").read_text()
        self.tracers_memory = 1024 * int(status.partition("VmHWM:")[2].split()[0])
        self._link.close()
        with self._run.log.transaction() as log:
            Workspace(self._run).record_changes(log, keep_counting=False)
            self.effect = next(each for each in log.entries if each["type"] == "ended")["effect"]


def compare(what: str, original: Path, scratch: Path) -> int:
    """Show the time, and return the tracer's peak memory."""
    trials: list[tuple[float, float]] = []
    memory = 0
    for _ in range(3):
        tree = shutil.copytree(original, scratch / "home/tree", symlinks=True)
        first = seconds(Takeback(tree, scratch / "first").first)
        bare = seconds(partial(subprocess.run, ["rm", "-r", tree], check=True))
        shutil.copytree(original, tree, symlinks=True)
        traced = TracedDeletion(scratch)
        trials.append((seconds(partial(traced.delete, tree)), first + bare))
        assert traced.effect and "deleted" in traced.effect["summary"]
        memory = traced.tracers_memory
        shutil.rmtree(scratch)
    Figure(f"deleting {what} outside, beside their first checkpoint and a bare deletion", *medians(trials), 1.0).show()
    return memory


def run(scratch: Path, tree: Path) -> None:
    original, memory = scratch / "original", []
    for every in (10, 1):
        paths = copy_some(tree, every, original)
        for cache in list(original.rglob("__pycache__")):  # They are not stored, so neither side is to have them.
            shutil.rmtree(cache)
        memory.append(compare(f"{sum(map(os.path.lexists, paths)):,} files", original, scratch / "trial"))
        shutil.rmtree(original)
    Figure("the tracer's peak memory for all those files, beside a tenth", memory[1], memory[0], 1.1, "bytes").show()
    original.mkdir()
    for number in range(LARGE_FILES):
        (original / str(number)).write_bytes(os.urandom(LARGE_FILE))
    large = compare(f"{LARGE_FILES} files of {LARGE_FILE // 10**6} MB", original, scratch / "trial")
    Figure("the tracer's peak memory for those, beside the same tenth", large, memory[0], None, "bytes").show()
