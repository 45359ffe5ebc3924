"""What a large tree adds to the whole of `takeback run -- true`, beside two snapshots in a shadow git repository."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from measure import Figure, seconds
from snapshots import ShadowGit, copy_some
from startup import TAKEBACK, project_with_server

ROUNDS = 9


def run(scratch: Path, tree: Path) -> None:
    with project_with_server(scratch) as project:
        empty, full = project.path, scratch / "tree"
        size = f"{len(copy_some(tree, 1, full)):,} unchanged files"
        time.sleep(1.1)  # Git re-reads any file that changed in the same second as its index was written.
        git = ShadowGit(full, scratch / "git")

        def run_in(folder: Path) -> Callable[[], object]:
            return lambda: project.call(TAKEBACK, "run", "--workspace", str(folder), "--", "true")

        turns = [run_in(empty), run_in(full), lambda: (git.snapshot(), git.snapshot())]
        rounds = [[seconds(turn) for turn in turns] for _ in range(1 + ROUNDS)][1:]  # The first stores the tree.
    in_empty, in_full, two_snapshots = map(median, zip(*rounds, strict=True))
    Figure(f"`takeback run -- true` in {size}, beside an empty folder", in_full, in_empty, None).show()
    Figure("what they add, beside two shadow git snapshots", in_full - in_empty, two_snapshots, 0.5).show()
