"""A workspace below the top of its checkout. Git acts on the whole checkout, and a revert only on the workspace."""

import os
from contextlib import suppress
from dataclasses import dataclass

from takeback.contract.text import some
from takeback.effects import git_index
from takeback.effects.changeset import Changeset
from takeback.effects.git_history import History
from takeback.effects.git_logs import Line, added_lines
from takeback.effects.git_objects import Objects, Unanswered, is_id
from takeback.effects.plan import Plan
from takeback.store.locks import is_within
from takeback.store.worktrees import git_dir_at, nearest_checkout

_SECONDS_TO_RESET = 5


@dataclass(frozen=True)
class Checkout:
    top: str
    git_dir: str
    roots: tuple[str, ...]

    @classmethod
    def around(cls, workspace: str, changeset: Changeset) -> "Checkout | None":
        """None if the snapshots hold all of its files."""
        top, roots = nearest_checkout(workspace), tuple(changeset.after.roots)
        if top is None or any(is_within(top, root) for root in roots):
            return None
        return cls(top, git_dir_at(f"{top}/.git"), roots)

    def is_outside(self, name: bytes) -> bool:
        path = self.path_of(name)
        return not any(is_within(path, root) for root in self.roots)

    def path_of(self, name: bytes) -> str:
        return f"{self.top}/{os.fsdecode(name)}"

    def moves_of_head(self, changeset: Changeset) -> list[Line]:
        return added_lines(changeset.blobs, changeset.sides(f"{self.git_dir}/logs/HEAD"))


def is_commit(line: Line) -> bool:
    """It writes no file of the checkout."""
    return line.message.startswith(b"commit")


def changed_by(objects: Objects, line: Line) -> set[bytes]:
    if is_id(line.old) and is_id(line.new):
        return objects.paths_between(line.old, line.new)
    return set(objects.files_in(line.new)) if is_id(line.new) else set()


def stashed_outside(plan: Plan, git_dir: str, history: History, entries: list[Line]) -> dict[bytes, str]:
    """Why each entry of the stash must stay: it is the only copy of edits that the revert does not return."""
    checkout = Checkout.around(plan.disk.scope.workspace, plan.changeset) if entries else None
    if checkout is None or checkout.git_dir not in (git_dir, *plan.disk.children(f"{git_dir}/worktrees")):
        return {}
    kept = {}
    for entry in entries:
        try:
            with history.objects() as objects:
                base, staged, *untracked = objects.parents(entry.new)
                names = objects.paths_between(base, entry.new) | objects.paths_between(base, staged)
                names.update(*map(objects.files_in, untracked))
        except (Unanswered, ValueError):
            kept[entry.new] = "an entry stays, since it may hold edits outside the workspace"
            continue
        if outside := _named(checkout, set(filter(checkout.is_outside, names))):
            kept[entry.new] = f"an entry stays, since it holds edits outside the workspace ({outside})"
    return kept


def rewritten_outside(plan: Plan, git_dir: str, history: History) -> str | None:
    """Names the files outside the workspace that are still as the action's checkout, merge or reset left them."""
    changeset = plan.changeset
    checkout = Checkout.around(plan.disk.scope.workspace, changeset)
    if checkout is None or checkout.git_dir != git_dir:
        return None
    lines = checkout.moves_of_head(changeset)
    resets = [line.seconds for line in lines if line.message.startswith(b"reset")]
    if not resets and all(is_commit(line) or line.old == line.new for line in lines):
        return None
    try:
        before, after = (git_index.load(changeset.blobs, side)[0] for side in changeset.sides(f"{git_dir}/index"))
    except git_index.Unreadable:
        return "git may have rewritten files outside the workspace, which stay as they are"
    was, became = git_index.staged(before), git_index.staged(after)
    names = {name for name in was.keys() | became.keys() if was.get(name) != became.get(name)}
    with suppress(Unanswered), history.objects() as objects:
        names.difference_update(*(changed_by(objects, line) for line in lines if is_commit(line)))
    if resets:  # A hard one takes edits out of files whose entry stays the same.
        since = (resets[0] - _SECONDS_TO_RESET) * 10**9
        touched = (name for name in before.keys() & after.keys() if was[name] == became[name])
        names |= {name for name in touched if before[name][0].mtime != after[name][0].mtime >= since}
    left = {name for name in names if checkout.is_outside(name) and _is_as_in(after, name, checkout.path_of(name))}
    if not left:
        return None
    return f"git also rewrote files outside the workspace, which stay as they are: {_named(checkout, left)}"


def _is_as_in(index: git_index.Index, name: bytes, path: str) -> bool:
    try:
        mtime = os.lstat(path).st_mtime_ns
    except (OSError, ValueError):
        return name not in index
    # A file in conflict has no time in the index. Git may be built to keep whole seconds.
    return name in index and (len(index[name]) > 1 or index[name][0].mtime in (mtime, mtime - mtime % 10**9))


def _named(checkout: Checkout, names: set[bytes]) -> str:
    return some(sorted(map(checkout.path_of, names)))
