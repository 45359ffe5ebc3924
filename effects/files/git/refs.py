"""Reads git's refs and plans their revert.

They are compared by what they point at, since git moves them between files.
"""

import io
import os
from collections.abc import Iterator

from takeback.contract.text import size_text, some
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.history import History
from takeback.effects.files.git.reflogs import STASH_LOG
from takeback.effects.files.git.remotes import REMOTES, Remotes
from takeback.effects.files.git.stash import plan_stash
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.effects.files.plan.planner import FilePlan, why_unprotected
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.trees import FILE, FOLDER, Change, Entry, kind_of

PACKED = "packed-refs"
STASH = "refs/stash"
LARGEST_POINTER = 8192
"""Of a file that holds one ref or one path."""
LARGEST_PACKED = 64 << 20
MOST_PACKED_LINES = 500_000
_LONGEST_REF = 2048


class TooLarge(Exception):
    """A file of refs is beyond the limits, and is not read."""


def plan_refs(plan: FilePlan, git_dir: str, names: list[str], history: History) -> tuple[set[str], set[str]]:
    """Plan the changed files among `refs/` and `packed-refs`. Returns the refs concerned, and those that must stay."""
    refs = _Refs(plan, git_dir, history)
    try:
        return refs.plan(names)
    except TooLarge as error:
        return set(), _plan_as_files(plan, git_dir, names, str(error))


def _plan_as_files(plan: FilePlan, git_dir: str, names: list[str], why: str) -> set[str]:
    """Plan refs without reading them: the files go back together if none has changed since, or else all stay."""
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


def will_exist(plan: FilePlan, common_dir: str, ref: str) -> bool:
    loose, packed = (plan.outcome(f"{common_dir}/{name}") for name in (ref, PACKED))
    try:
        return RefReader(plan.disk.blobs).value(ref, loose, packed) is not None
    except TooLarge:
        return True


def packed_refs(plan: FilePlan, packed: Entry | None) -> list[str]:
    return list(RefReader(plan.disk.blobs).table(packed))


class _Refs:
    def __init__(self, plan: FilePlan, git_dir: str, history: History) -> None:
        self._plan = plan
        self._git_dir = git_dir
        self._history = history
        self._packed_path = f"{git_dir}/{PACKED}"
        self._reader = RefReader(plan.disk.blobs)
        self._remotes = Remotes(plan, git_dir)

    def plan(self, names: list[str]) -> tuple[set[str], set[str]]:
        plan = self._plan
        touched = self._reader.touched(names, plan.changeset.sides(self._packed_path))
        refs = {*touched, *self._orphans()} - {STASH_LOG}
        refs |= {STASH} if STASH_LOG in names else set()
        values = {ref: [self._value(ref, *side) for side in self._files(ref)] for ref in sorted(refs)}

        # Only now that every file has proved readable is anything planned.
        verdicts = {ref: self._verdict(ref, *values[ref]) for ref in values}
        moving = {ref: value for ref, (value, _) in verdicts.items() if value and value != values[ref][2]}
        broken = self._history.broken(moving.values(), [now for *_, now in values.values() if now])
        verdicts |= {ref: (values[ref][2], broken[value]) for ref, value in moving.items() if value in broken}
        verdicts |= self._clashes({ref: value for ref, (value, _) in verdicts.items()}, values)
        wanted = {ref: value for ref, (value, _) in verdicts.items()}
        stuck = {ref for ref, (value, why) in verdicts.items() if why and value == values[ref][2]}

        # Where it can, put the files back as they were. Then correct each ref that this leaves wrong.
        staying = {ref for ref in wanted if wanted[ref] == values[ref][2] != values[ref][0]}
        if PACKED in names and not stuck and not staying:
            plan.restore_if_untouched(self._packed_path)
        for ref in wanted.keys() - stuck:
            if self._path(ref) in plan.changeset.changes and ref not in staying:
                plan.restore_if_untouched(self._path(ref))
            self._correct(ref, wanted[ref])
        self._unpack({ref for ref in wanted.keys() - stuck if wanted[ref] is None})
        for ref, (_, why) in verdicts.items():
            if why:
                places = (self._path(ref), self._path(f"logs/{ref}"), self._packed_path)
                where = next((path for path in places if path in plan.changeset.changes), self._packed_path)
                said = why if ref in why or where != self._packed_path else f"{ref}: {why}"
                plan.problems[where] = said
        plan.pinned.update([self._packed_path, *map(self._path, refs)])
        return refs, stuck

    def _files(self, ref: str) -> list[tuple[Entry | None, Entry | None]]:
        """Return a ref's loose and packed file: before, after and now."""
        plan = self._plan
        loose, packed = (
            [*plan.changeset.sides(it), plan.disk.entry(it)] for it in (self._path(ref), self._packed_path)
        )
        return list(zip(loose, packed, strict=True))

    def _verdict(
        self, ref: str, before: bytes | None, after: bytes | None, now: bytes | None
    ) -> tuple[bytes | None, str]:
        """Return what a ref is to be, and why that is not what it was, if that is a problem."""
        plan = self._plan
        files = self._files(ref)
        lock = self._path(f"{ref}.lock")
        if why := why_unprotected(*files[0], *files[2]):
            return now, why
        if self._path(ref) in plan.problems or self._path(f"logs/{ref}") in plan.problems:
            return now, ""
        if self._remotes.is_orphaned(ref):
            return None, ""
        is_locked = lock not in plan.changeset.changes and plan.disk.entry(lock) and not plan.force
        if ref == STASH and not is_locked:
            return plan_stash(plan, self._git_dir, self._history, [before, after, now])
        if ref != STASH and (before in (after, now) or self._remotes.is_as_the_remote(ref, after is not None)):
            return now, ""
        adopted = now is not None and now == after and self._checked_out_since(ref)
        if before is None and self._is_needed_by_worktree(ref):
            return now, f"{ref} is checked out in a worktree that stays"
        is_free_to_move = now == after and not is_locked and not adopted
        if plan.force or is_free_to_move:
            return before, ""
        if ref.startswith(REMOTES):
            return now, ""  # A later fetch is no conflict.
        if is_locked and (now == after or ref == STASH):
            return now, f"git is using it ({ref}.lock exists)"
        return now, f"{ref} has {'been checked out' if adopted else 'moved'} since, so it stays where it is"

    def _orphans(self) -> list[str]:
        """Return the refs that were fetched from a remote that goes, also by later actions."""
        if not self._remotes.leaving:
            return []
        packed = self._reader.table(self._plan.disk.entry(self._packed_path))
        return list(filter(self._remotes.is_orphaned, [*self._loose_below(REMOTES.rstrip("/")), *packed]))

    def _loose_below(self, name: str) -> Iterator[str]:
        disk = self._plan.disk
        paths = disk.children(self._path(name))
        for path in paths:
            paths += disk.children(path)
            if kind_of(disk.entry(path)) == FILE and not path.endswith(".lock"):
                yield path[len(self._git_dir) + 1 :]

    def _clashes(
        self, wanted: dict[str, bytes | None], values: dict[str, list[bytes | None]]
    ) -> dict[str, tuple[bytes | None, str]]:
        """Return the refs that cannot come back. Git cannot have both `a` and `a/b`, even where one is packed."""
        if not (returning := {ref for ref, value in wanted.items() if value and not values[ref][2]}):
            return {}
        disk = self._plan.disk
        packed = self._reader.table(disk.entry(self._packed_path))
        around = {ref: {*self._loose_below(ref)} for ref in returning}
        for other in packed:
            for ref in returning.intersection(ancestors_of(other)):
                around[ref].add(other)
        clashes: dict[str, tuple[bytes | None, str]] = {}
        for ref, others in around.items():
            others.update(it for it in ancestors_of(ref) if it in packed or kind_of(disk.entry(self._path(it))) == FILE)
            if staying := sorted(other for other in others if wanted.get(other, True)):
                clashes[ref] = None, f"{ref} cannot exist beside {some(staying)}. Rename that, and it can return"
        return clashes

    def _is_needed_by_worktree(self, ref: str) -> bool:
        plan = self._plan
        pointer = b"ref: " + os.fsencode(ref)
        staying = (head for head in heads_of(plan, self._git_dir)[1:] if head in plan.problems)
        return any(self._value("", plan.outcome(head), None) == pointer for head in staying)

    def _checked_out_since(self, ref: str) -> bool:
        """Whether a worktree has checked a branch out since. Moving it would pull it from under that one's files."""
        plan = self._plan
        pointer = b"ref: " + os.fsencode(ref)
        for head in heads_of(plan, self._git_dir) if ref.startswith("refs/heads/") else ():
            before = plan.changeset.sides(head).before
            if self._value("", plan.outcome(head), None) == pointer != self._value("", before, None):
                return True
        return False

    def _correct(self, ref: str, value: bytes | None) -> None:
        plan = self._plan
        path = self._path(ref)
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
            text = self.packed_text(packed)
            if text.count(b"\n") > MOST_PACKED_LINES:
                raise TooLarge(f"{PACKED} has more than {MOST_PACKED_LINES:,} lines")
            lines = (line.removesuffix(b"\r").split(b" ", 1) for line in text.split(b"\n"))
            rows = (line for line in lines if len(line) == 2 and not line[0].startswith(b"#"))
            self._tables[packed] = {os.fsdecode(ref): value for value, ref in rows if _is_ref(ref)}
        return self._tables[packed]

    def packed_text(self, packed: Entry | None) -> bytes:
        return self._text(packed, LARGEST_PACKED)

    def touched(self, names: list[str], packed: Change) -> list[str]:
        """Return the refs that these changed files may have moved."""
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
    """Return those among a git folder's changed names that hold refs."""
    return [
        name
        for name in names
        if (name == PACKED or name.startswith("refs/"))
        and not name.endswith(".lock")
        and name != "refs/heads"  # Beside a reftable it is a file, which keeps an older git out.
        and any(kind_of(side) not in (None, FOLDER) for side in changeset.sides(f"{git_dir}/{name}"))
    ]


def heads_of(plan: FilePlan, common_dir: str) -> list[str]:
    return [f"{git_dir}/HEAD" for git_dir in (common_dir, *plan.disk.children(f"{common_dir}/worktrees"))]


def common_dir_of(git_dir: str) -> str:
    """Return the folder with the objects and branches. A linked worktree's own has only its HEAD and its index."""
    above, _, name = parent_of(git_dir).rpartition("/")
    return above if name == "worktrees" and not git_dir.endswith(".git") else git_dir


def records_of(packed: bytes) -> tuple[bytes, dict[str, bytes]]:
    """Return the header of `packed-refs`, and each ref's lines."""
    header, ref = b"", ""
    records: dict[str, bytes] = {}
    for line in io.BytesIO(packed):
        if line.startswith(b"#") and not records:
            header = line
        elif line.startswith(b"^") and records:  # It belongs to the tag above it.
            records[ref] += line
        elif len(line.split()) > 1:
            records[ref := os.fsdecode(line.rstrip().partition(b" ")[2])] = line
    return header, records


def _without(packed: bytes, refs: set[str]) -> bytes:
    header, records = records_of(packed)
    return header + b"".join(record for ref, record in records.items() if ref not in refs)
