"""Git's refs, compared by what they point at, because git moves them between files as it likes."""

import io
import os

from takeback.contract.text import size_text
from takeback.effects.changeset import Changeset, parent_of
from takeback.effects.plan import Plan, why_unprotected
from takeback.store.blobs import Blobs
from takeback.store.contents import stored_bytes
from takeback.store.trees import FILE, FOLDER, Change, Entry, kind_of

PACKED = "packed-refs"
STASH = "refs/stash"
LARGEST_POINTER = 8192
"""Of a file that holds one ref or one path."""
LARGEST_PACKED = 64 << 20
MOST_PACKED_LINES = 500_000
_LONGEST_REF = 2048


class TooLarge(Exception):
    """A file of refs is beyond the limits, and is not read."""


def plan_refs(plan: Plan, git_dir: str, names: list[str]) -> set[str]:
    """Plan the changed files among `refs/` and `packed-refs`, and return the refs that have to stay."""
    try:
        return _Refs(plan, git_dir).plan(names)
    except TooLarge as error:
        return _plan_as_files(plan, git_dir, names, str(error))


def _plan_as_files(plan: Plan, git_dir: str, names: list[str], why: str) -> set[str]:
    """Without reading them, the files go back together if none has changed since. Otherwise they all stay."""
    paths = [f"{git_dir}/{name}" for name in names]
    watched = [*paths, f"{git_dir}/{PACKED}"]
    if plan.force or all(plan.disk.entry(path) in plan.changeset.sides(path) for path in watched):
        for path in paths:
            plan.restore(path)
        plan.pinned.update(watched)
        return set()
    for path in paths:
        plan.leave(path, f"refs have moved since, and {why}" if path == paths[0] else "")
    return set(names)


def packed_refs(plan: Plan, packed: Entry | None) -> list[str]:
    return list(RefReader(plan.disk.blobs).table(packed))


class _Refs:
    def __init__(self, plan: Plan, git_dir: str) -> None:
        self._plan, self._git_dir = plan, git_dir
        self._packed_path = f"{git_dir}/{PACKED}"
        self._reader = RefReader(plan.disk.blobs)

    def plan(self, names: list[str]) -> set[str]:
        plan = self._plan
        packed_before, packed_after = plan.changeset.sides(self._packed_path)
        packed_now = plan.disk.entry(self._packed_path)
        refs = self._reader.touched(names, Change(packed_before, packed_after))

        wanted, stuck = {}, set()
        problems = {}
        for ref in refs:
            loose_before, loose_after = plan.changeset.sides(self._path(ref))
            loose_now = plan.disk.entry(self._path(ref))
            before = self._value(ref, loose_before, packed_before)
            after = self._value(ref, loose_after, packed_after)
            now = wanted[ref] = self._value(ref, loose_now, packed_now)
            why = why_unprotected(loose_before, loose_now, packed_before, packed_now)
            if not why and before in (after, now):
                continue
            adopted = before is None and now == after and self._checked_out_since(ref)
            if not why and (plan.force or (now == after and not self._in_use(ref) and not adopted)):
                wanted[ref] = before
            elif why or not ref.startswith("refs/remotes/"):  # A later fetch is no conflict.
                stuck.add(ref)
                where = self._path(ref) if self._path(ref) in plan.changeset.changes else self._packed_path
                what = "been checked out" if adopted else "moved"
                problems[where] = why or f"{ref} has {what} since, so it stays where it is"

        plan.problems.update(problems)  # Only now that every file has proved readable.

        # Where it can, put the files back as they were. Then correct each ref that this leaves wrong.
        if PACKED in names and not stuck:
            plan.restore_if_untouched(self._packed_path)
        for ref in wanted.keys() - stuck:
            if self._path(ref) in plan.changeset.changes:
                plan.restore_if_untouched(self._path(ref))
            self._correct(ref, wanted[ref])
        self._unpack({ref for ref in wanted.keys() - stuck if wanted[ref] is None})
        plan.pinned.update([self._packed_path, *map(self._path, refs)])
        return stuck

    def _in_use(self, ref: str) -> bool:
        """Git is writing it now; or it is the stash, whose entries are the lines of its log."""
        plan, lock, log = self._plan, self._path(ref) + ".lock", self._path(f"logs/{STASH}")
        if lock not in plan.changeset.changes and plan.disk.entry(lock):
            return True
        return ref == STASH and plan.disk.entry(log) != plan.changeset.sides(log).after

    def _checked_out_since(self, ref: str) -> bool:
        """Deleting it would leave a work tree on a branch that does not exist."""
        if not ref.startswith("refs/heads/"):
            return False
        plan, own_head, pointer = self._plan, self._path("HEAD"), b"ref: " + os.fsencode(ref)
        for head in (own_head, *(f"{folder}/HEAD" for folder in plan.disk.children(self._path("worktrees")))):
            before, after = plan.changeset.sides(head)
            # The worktrees have been planned already. This folder's own HEAD has not.
            goes_back = head == own_head and head in plan.changeset.changes and plan.disk.entry(head) == after
            if not goes_back and self._value("", plan.outcome(head), None) == pointer != self._value("", before, None):
                return True
        return False

    def _correct(self, ref: str, value: bytes | None) -> None:
        plan, path = self._plan, self._path(ref)
        packed = plan.outcome(self._packed_path)
        if self._value(ref, plan.outcome(path), packed) == value:
            return
        if value is not None:
            plan.write(path, plan.disk.keep(value + b"\n", 0o644))
            return
        if kind_of(plan.outcome(path)) == FILE:
            plan.write(path, None)

    def _unpack(self, refs: set[str]) -> None:
        """Take these refs out of `packed-refs`, all in one pass."""
        plan = self._plan
        packed = plan.outcome(self._packed_path)
        if packed and not refs.isdisjoint(self._reader.table(packed)):
            plan.write(self._packed_path, plan.disk.keep(_without(plan.read(packed) or b"", refs), packed.mode))

    def _path(self, name: str) -> str:
        return f"{self._git_dir}/{name}"

    def _value(self, ref: str, loose: Entry | None, packed: Entry | None) -> bytes | None:
        return self._reader.value(ref, loose, packed)


class RefReader:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._tables: dict[Entry | None, dict[str, bytes]] = {}

    def value(self, ref: str, loose: Entry | None, packed: Entry | None) -> bytes | None:
        is_loose = loose is not None and loose.kind == FILE
        return self._text(loose, LARGEST_POINTER).strip() if is_loose else self.table(packed).get(ref)

    def table(self, packed: Entry | None) -> dict[str, bytes]:
        if packed not in self._tables:
            text = self._text(packed, LARGEST_PACKED)
            if text.count(b"\n") > MOST_PACKED_LINES:
                raise TooLarge(f"{PACKED} has more than {MOST_PACKED_LINES:,} lines")
            lines = (line.removesuffix(b"\r").split(b" ", 1) for line in text.split(b"\n"))
            rows = (line for line in lines if len(line) == 2 and not line[0].startswith(b"#"))
            self._tables[packed] = {os.fsdecode(ref): value for value, ref in rows if _is_ref(ref)}
        return self._tables[packed]

    def touched(self, names: list[str], packed: Change) -> list[str]:
        """The refs that these changed files may have moved."""
        was, became = map(self.table, packed if PACKED in names else (None, None))
        repacked = {ref for ref in was.keys() | became.keys() if was.get(ref) != became.get(ref)}
        return sorted({*names, *repacked} - {PACKED})

    def _text(self, entry: Entry | None, limit: int) -> bytes:
        if entry is None or entry.kind != FILE:
            return b""
        if entry.size > limit:
            raise TooLarge(f"a file of refs is too large to be read ({size_text(entry.size)})")
        return stored_bytes(self._blobs, entry)


def _is_ref(name: bytes) -> bool:
    """Whether a file inside the repository could stand for a name in `packed-refs`."""
    fits = len(name) <= _LONGEST_REF and b"\0" not in name
    return fits and name.startswith(b"refs/") and b".." not in name


def ref_files(changeset: Changeset, git_dir: str, names: list[str]) -> list[str]:
    """Those among a git folder's changed names that hold refs."""
    return [
        name
        for name in names
        if (name == PACKED or name.startswith("refs/"))
        and not name.endswith(".lock")
        and any(kind_of(side) not in (None, FOLDER) for side in changeset.sides(f"{git_dir}/{name}"))
    ]


def common_dir_of(git_dir: str) -> str:
    """Where the objects and the branches are. A linked worktree's own folder has only its HEAD and its index."""
    above, _, name = parent_of(git_dir).rpartition("/")
    return above if name == "worktrees" and not git_dir.endswith(".git") else git_dir


def _without(packed: bytes, refs: set[str]) -> bytes:
    kept, dropping = [], False
    for line in io.BytesIO(packed):
        if not line.startswith(b"^"):  # Such a line belongs to the tag above it.
            dropping = os.fsdecode(line.rstrip().partition(b" ")[2]) in refs
        if not dropping:
            kept.append(line)
    return b"".join(kept)
