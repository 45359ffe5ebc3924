"""Applies the verdicts on single paths to git's folders, which a person's git and the run's share all the time."""

from contextlib import suppress
from dataclasses import replace

from takeback.effects.authorship.one_path import Merge, PathVerdict, merge_lines
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import index
from takeback.effects.files.git.reflogs import STASH_LOG
from takeback.effects.files.git.refs import PACKED
from takeback.effects.files.git.repository import BOOKKEEPING, OBJECT_STORES, REFTABLE
from takeback.store.blobs.store import Blobs
from takeback.store.runs.trace_record import FileStamp
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.trees import Change, Entry


def merge_for(name: str) -> Merge:
    """Return how a file in a git folder is merged."""
    return _merge_index if name == "index" else _keep_later if _is_history(name) else merge_lines


def is_object(name: str) -> bool:
    return f"{name}/".startswith(OBJECT_STORES)


def is_ref(name: str) -> bool:
    return name.startswith("refs/") and not name.endswith(".lock")


def settle(changeset: Changeset, git_dir: str, names: list[str], verdicts: dict[str, PathVerdict]) -> None:
    """Correct the verdicts in one git folder, so that nothing is stuck over which no work can be lost."""
    for name in names:
        verdict = verdicts[path := f"{git_dir}/{name}"]
        if verdict.taken_back and is_ref(name) and f"{git_dir}/{PACKED}" in changeset.changes:  # It is packed now.
            verdicts[path] = PathVerdict(verdict.taken_back, True)
        if not (verdict.own and verdict.is_mixed):
            continue
        holds_no_work = is_object(name) or _is_history(name) or name.endswith(".lock")
        if is_object(name) and verdict.own.before:
            verdicts[path] = PathVerdict(verdict.own, True)
        elif holds_no_work or (name == "index" and _stages_the_same(changeset.blobs, verdict.own)):
            verdicts[path] = PathVerdict(None, True)
        else:  # Git's planners write these, and only whole.
            verdicts[path] = replace(verdict, overwritten=None)
    tables = [f"{git_dir}/{name}" for name in names if name.startswith(REFTABLE) and not name.endswith(".lock")]
    if any(verdicts[path].own for path in tables) and any(verdicts[path].is_shared for path in tables):
        for path in tables:  # They hold all refs together.
            verdicts[path] = PathVerdict(changeset.changes.get(path), True, True)


def surroundings(
    changeset: Changeset, git_dir: str, others: list[str], stamps: dict[str, FileStamp | None], moment_ns: int
) -> dict[str, Entry | None]:
    """Return what others have changed in a git folder, each as it was when the run moved its first ref there.

    The planners then take what came afterwards for the later work that it is.
    """

    def was_changed_by_then(name: str) -> bool:
        # A ref's file goes when it is packed.
        stamp = stamps.get(f"{git_dir}/{name}") or stamps.get(f"{git_dir}/{PACKED}")
        return stamp is not None and stamp.ctime_ns < moment_ns

    return {
        f"{git_dir}/{name}": changeset.sides(f"{git_dir}/{name}")[was_changed_by_then(name)]
        for name in others
        if not (is_object(name) or name.startswith(REFTABLE))
    }


def _is_history(name: str) -> bool:
    """Whether a file only tells what has happened. A revert leaves it, or adds to it."""
    return name.startswith((*BOOKKEEPING, "logs/")) and name != STASH_LOG


def _keep_later(blobs: Blobs, before: Entry, after: Entry, now: Entry) -> bytes:
    return stored_bytes(blobs, now)


def _merge_index(blobs: Blobs, before: Entry, after: Entry, now: Entry) -> bytes | None:
    with suppress(index.UnreadableIndex):
        (was, _), (became, _), (is_now, algorithm) = (index.load(blobs, side) for side in (before, after, now))
        result, conflicts = index.take_back(was, became, is_now, force=False)
        if not conflicts:
            return stored_bytes(blobs, now) if result == is_now else index.serialize(result, algorithm)
    return None


def _stages_the_same(blobs: Blobs, change: Change) -> bool:
    with suppress(index.UnreadableIndex):
        before, after = (index.staged(index.load(blobs, side)[0]) for side in change)
        return before == after
    return False
