"""Shows refs in git's reftable format as the loose files that they would otherwise be, so that the same rules apply.

An action is recorded in that view. A revert's receipt has the tables that it really wrote.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.objects import GitFailed
from takeback.effects.files.git.reflogs import STASH_LOG
from takeback.effects.files.git.refs import PACKED, common_dir_of, records_of
from takeback.effects.files.git.reftable_conversion import LIST, Files, as_files, packed
from takeback.effects.files.git.repository import REFTABLE, repositories
from takeback.effects.files.plan.planner import why_unprotected
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.chunks import file_entry, split, stored_bytes
from takeback.store.snapshots.trees import FILE, Change, Entry, kind_of

Look = Callable[[str], Entry | None]

_LARGEST_STACK = 64 << 20
_MOST_REMEMBERED = 32
_remembered: dict[tuple[bytes, ...], Files] = {}


class ReftableStack:
    """The tables of one git folder at one moment."""

    def __init__(self, blobs: Blobs, git_dir: str, look: Look) -> None:
        self._blobs = blobs
        self.folder = f"{git_dir}/reftable"
        listed = self._bytes(look(list_of(git_dir))).decode(errors="replace").split()
        if any("/" in name or "\0" in name for name in listed):
            raise GitFailed("the list of its tables is damaged")
        self.entries = {name: look(f"{self.folder}/{name}") for name in (*listed, LIST)}

    def tables(self) -> Files:
        if sum(entry.size for entry in self.entries.values() if entry) > _LARGEST_STACK:
            raise GitFailed("its tables are too large to be read")
        return {name: self._bytes(entry) for name, entry in self.entries.items()}

    def files(self) -> Files:
        key = tuple(entry.ref if entry else b"" for entry in self.entries.values())
        if (found := _remembered.get(key)) is None:
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            found = _remembered[key] = unpacked(as_files(self.tables()))
        return found

    def _bytes(self, entry: Entry | None) -> bytes:
        if entry is None or entry.kind != FILE or entry.size > _LARGEST_STACK:
            raise GitFailed(why_unprotected(entry) or "one of its tables is missing")
        return stored_bytes(self._blobs, entry)


def list_of(git_dir: str) -> str:
    return f"{git_dir}/{REFTABLE}{LIST}"


def unpacked(files: Files) -> Files:
    """Return the same refs with a file for each, and no empty log."""
    loose = {ref: record.split()[0] + b"\n" for ref, record in records_of(files.get(PACKED, b""))[1].items()}
    return loose | {name: data for name, data in files.items() if data and name != PACKED}


def entries_of(blobs: Blobs, files: Files, wanted: Iterable[str]) -> dict[str, Entry]:
    """Store the wanted files, and HEAD's and the stash's. The other refs are packed, and their logs left out."""
    loose = {*wanted, "logs/HEAD", STASH_LOG} | {name for name in files if "/" not in name}
    loose |= {name for name, data in files.items() if data.startswith(b"ref:")}
    rest = (name for name in files.keys() - loose if name.startswith("refs/"))
    texts = {PACKED: packed(files, rest)} | {name: files[name] for name in loose & files.keys()}
    return {name: file_entry(split(data), 0o644, blobs.put_unpinned) for name, data in texts.items()}


def with_logs(names: Iterable[str]) -> set[str]:
    refs = {name.removeprefix("logs/") for name in names}
    return refs | {f"logs/{ref}" for ref in refs}


def git_dirs_of(changeset: Changeset, common_dir: str) -> list[str]:
    sides = changeset.before, changeset.after
    names = {name for side in sides for name in side.children(side.get(f"{common_dir}/worktrees"))}
    return [common_dir, *(f"{common_dir}/worktrees/{name.decode(errors='surrogateescape')}" for name in sorted(names))]


def is_lasting(changeset: Changeset, git_dir: str) -> bool:
    """Whether it has a reftable on both sides. One that comes or goes does so as the files that it is."""
    return all(kind_of(side) == FILE for side in changeset.sides(list_of(git_dir)))


def is_viewed(changeset: Changeset, common_dir: str) -> bool:
    """Whether `as_loose` has replaced the tables of this repository."""
    return is_lasting(changeset, common_dir) and changeset.context.get(f"{common_dir}/{PACKED}") is not None


def as_loose(changeset: Changeset) -> Changeset:
    """Return a changeset with its reftables as loose refs. A repository whose tables git cannot read stays as it is."""
    for common_dir in sorted(set(map(common_dir_of, repositories(changeset)))):
        if is_lasting(changeset, common_dir) and not is_viewed(changeset, common_dir):
            with suppress(GitFailed, Damaged):
                changeset = _view(changeset, common_dir)
    return changeset


def _view(changeset: Changeset, common_dir: str) -> Changeset:
    blobs = changeset.blobs
    changes = dict(changeset.changes)
    context = dict(changeset.context)
    doubtful = set(changeset.doubtful)
    looks: list[Look] = [lambda path: changeset.sides(path).before, lambda path: changeset.sides(path).after]
    for git_dir in git_dirs_of(changeset, common_dir):
        sides = [look for look in looks if look(list_of(git_dir))]
        if len(sides) == 1:  # Its HEAD is a change of its own, which names no branch.
            entries = entries_of(blobs, ReftableStack(blobs, git_dir, sides[0]).files(), ())
            context |= {f"{git_dir}/{REFTABLE}{name}": entries.get(name) for name in ("HEAD", "logs/HEAD")}
        if len(sides) < 2:
            continue
        before = ReftableStack(blobs, git_dir, looks[0]).files()
        after = ReftableStack(blobs, git_dir, looks[1]).files() if list_of(git_dir) in changes else before
        moved = {name for name, _ in before.items() ^ after.items()}
        was, became = (entries_of(blobs, files, with_logs(moved)) for files in (before, after))
        context |= {f"{git_dir}/{name}": entry for name, entry in was.items()}
        tables = {path for path in changes if path.startswith(f"{git_dir}/{REFTABLE}") and not path.endswith(".lock")}
        if doubtful & tables:
            doubtful |= {f"{git_dir}/{name}" for name in moved}
        changes = {path: change for path, change in changes.items() if path not in tables}
        changes |= {f"{git_dir}/{name}": Change(was.get(name), became.get(name)) for name in moved}
    return replace(changeset, changes=changes, context=context, doubtful=frozenset(doubtful))
