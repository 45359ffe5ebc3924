"""Handles a workspace below the top of its checkout. Git acts on the whole checkout, a revert only on the workspace."""

import os
from contextlib import suppress
from dataclasses import dataclass

from takeback.contract.text import some
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import index
from takeback.effects.files.git.history import History
from takeback.effects.files.git.objects import GitFailed, GitObjects, id_of_file, is_id
from takeback.effects.files.git.reflogs import STASH_LOG, ReflogLine, added_lines, lines_of
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.system.paths import is_within
from takeback.store.system.worktrees import common_dir_at, git_dir_at, nearest_checkout

_SECONDS_TO_RESET = 5
_MOST_STASHES = 20


@dataclass(frozen=True)
class Checkout:
    top: str
    git_dir: str
    roots: tuple[str, ...]

    @classmethod
    def around(cls, workspace: str, changeset: Changeset) -> "Checkout | None":
        """Return the checkout around a workspace, or None if the changeset has all that git did to its files."""
        top = None if changeset.outside else nearest_checkout(workspace)
        roots = tuple(changeset.after.roots)
        if top is None or any(is_within(top, root) for root in roots):
            return None
        return cls(top, git_dir_at(f"{top}/.git"), roots)

    def is_outside(self, name: bytes) -> bool:
        path = self.path_of(name)
        return not any(is_within(path, root) for root in self.roots)

    def path_of(self, name: bytes) -> str:
        return f"{self.top}/{os.fsdecode(name)}"

    def moves_of_head(self, changeset: Changeset) -> list[ReflogLine]:
        return added_lines(changeset.blobs, changeset.sides(f"{self.git_dir}/logs/HEAD"))


def is_commit(line: ReflogLine) -> bool:
    """Whether a line is of a commit, which writes no file of the checkout."""
    return line.message.startswith(b"commit")


def changed_by(objects: GitObjects, line: ReflogLine) -> set[bytes]:
    if is_id(line.old) and is_id(line.new):
        return objects.paths_between(line.old, line.new)
    return set(objects.files_in(line.new)) if is_id(line.new) else set()


def stashed_outside(plan: FilePlan, git_dir: str, history: History, entries: list[ReflogLine]) -> dict[bytes, str]:
    """Say why each entry of the stash must stay: it is the only copy of edits that the revert does not return."""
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
        except (GitFailed, ValueError):
            kept[entry.new] = "an entry stays, since it may hold edits outside the workspace"
            continue
        if outside := _named(checkout, set(filter(checkout.is_outside, names))):
            kept[entry.new] = f"an entry stays, since it holds edits outside the workspace ({outside})"
    return kept


def name_rewritten_outside(plan: FilePlan, common_dir: str, history: History) -> None:
    """Name the files outside the workspace that are still as git left them.

    The index is written all the same, so that `git restore` can finish the job.
    """
    changeset = plan.changeset
    checkout = Checkout.around(plan.disk.scope.workspace, changeset)
    if checkout is None or common_dir_at(checkout.git_dir) != common_dir:
        return
    places = f"{checkout.git_dir}/index", f"{common_dir}/{STASH_LOG}"
    path = next((path for path in places if path in changeset.changes), None)
    if path is None or path in plan.problems:
        return
    lines = checkout.moves_of_head(changeset)
    has_moved = any(_is_reset(line) or not (is_commit(line) or line.old == line.new) for line in lines)
    if not has_moved and not changeset.began_ns:
        return
    try:
        left = _shown_by_index(changeset, checkout, history, has_moved) | _shown_by_stash(changeset, checkout, history)
    except index.UnreadableIndex:
        if has_moved:
            plan.problems[path] = "git may have rewritten files outside the workspace, which stay as they are"
        return
    if left:
        named = _named(checkout, left)
        plan.problems[path] = f"git also rewrote files outside the workspace, which stay as they are: {named}"


def _is_reset(line: ReflogLine) -> bool:
    return line.message.startswith(b"reset")


def _shown_by_index(changeset: Changeset, checkout: Checkout, history: History, has_moved: bool) -> set[bytes]:
    path = f"{checkout.git_dir}/index"
    lines = checkout.moves_of_head(changeset)
    before, after = (index.load(changeset.blobs, side)[0] for side in changeset.sides(path))
    was, became = index.staged(before), index.staged(after)
    resets = [(line.seconds - _SECONDS_TO_RESET) * 10**9 for line in lines if _is_reset(line)]
    since = changeset.began_ns or next(iter(resets), None)
    written = {name for name in after if since and after[name][0].mtime >= since}
    names = {name for name in was.keys() | became.keys() if was.get(name) != became.get(name)}
    if not has_moved:  # Staging writes no file, and `git restore --staged --worktree` does.
        names &= set() if path in changeset.doubtful else written | (was.keys() - became.keys())
    with suppress(GitFailed), history.objects() as objects:
        names.difference_update(*(changed_by(objects, line) for line in lines if is_commit(line)))
    # `git restore` and a hard reset take edits out of files whose entry stays the same.
    found = _index_at_start(changeset, checkout)
    same = (name for name in written & found.keys() if found[name][0].meaning == after[name][0].meaning)
    names |= {name for name in same if found[name][0].mtime != after[name][0].mtime}
    return {name for name in names if checkout.is_outside(name) and _is_as_in(after, name, checkout.path_of(name))}


def _index_at_start(changeset: Changeset, checkout: Checkout) -> index.Index:
    """Return the index before the action, with the times of its files, which an amended one has lost."""
    return index.load(changeset.blobs, changeset.before.get(f"{checkout.git_dir}/index"))[0]


def _shown_by_stash(changeset: Changeset, checkout: Checkout, history: History) -> set[bytes]:
    """Return the files that hold a stash entry's edits, because it was popped or applied."""
    log = changeset.sides(f"{common_dir_at(checkout.git_dir)}/{STASH_LOG}")
    entries, remaining = ([line.new for line in lines_of(changeset.blobs, side)] for side in log)
    if not entries or not changeset.began_ns:
        return set()
    before = _index_at_start(changeset, checkout)
    after = index.load(changeset.blobs, changeset.sides(f"{checkout.git_dir}/index").after)[0]
    touched = {name for name, stages in after.items() if stages != before.get(name) and checkout.is_outside(name)}
    left = set()
    with suppress(GitFailed, ValueError), history.objects() as objects:
        for entry in [it for it in entries if touched or it not in remaining][-_MOST_STASHES:]:
            base, _, *untracked = objects.parents(entry)
            names = objects.paths_between(base, entry)
            stashed = objects.files_in(entry)
            for files in map(objects.files_in, untracked):
                names = names | files.keys()
                stashed = stashed | files
            for name in filter(checkout.is_outside, names):
                path = checkout.path_of(name)
                is_dropped = entry not in remaining
                now = id_of_file(path, len(entry))
                if now == (before[name][0].id if name in before else None):
                    continue
                is_as_stashed = now == stashed.get(name) and _is_written_since(path, changeset.began_ns)
                if (name in touched) + is_dropped + is_as_stashed >= 2:  # Any one alone has other causes.
                    left.add(name)
    return left


def _is_written_since(path: str, moment_ns: int) -> bool:
    """Whether a file was written or deleted since a moment."""
    with suppress(OSError):
        return os.lstat(path).st_mtime_ns >= moment_ns
    return True


def _is_as_in(entries: index.Index, name: bytes, path: str) -> bool:
    try:
        mtime = os.lstat(path).st_mtime_ns
    except (OSError, ValueError):
        return name not in entries
    # A file in conflict has no time in the index. Git may be built to keep whole seconds.
    return name in entries and (len(entries[name]) > 1 or entries[name][0].mtime in (mtime, mtime - mtime % 10**9))


def _named(checkout: Checkout, names: set[bytes]) -> str:
    return some(sorted(map(checkout.path_of, names)))
