"""Takes changes to git's state out of an action, so that no revert of it touches them."""

from dataclasses import replace

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.refs import PACKED, RefReader, records_of
from takeback.effects.files.paths import ancestors_of
from takeback.store.snapshots.chunks import file_entry, split, stored_bytes
from takeback.store.snapshots.trees import FILE, FOLDER, Change, Entry, kind_of
from takeback.store.system.paths import is_within


class Amendment:
    """A changeset that is being edited to hold only the action's own changes.

    Where one file holds the action's changes and another's, the other's are written into what it was before.
    """

    def __init__(self, changeset: Changeset) -> None:
        self.original, self.blobs = changeset, changeset.blobs
        self.changes = dict(changeset.changes)
        self._context = dict(changeset.context)
        self.doubtful = set(changeset.doubtful)
        self.reader = RefReader(changeset.blobs)
        self._dropped: set[str] = set()
        self._repacked: dict[str, dict[str, bool]] = {}

    def text(self, entry: Entry | None, limit: int) -> bytes:
        return stored_bytes(self.blobs, entry) if entry and entry.kind == FILE and entry.size <= limit else b""

    def values(self, git_dir: str, ref: str) -> list[bytes | None]:
        loose, packed = (self.original.sides(f"{git_dir}/{name}") for name in (ref, PACKED))
        return [self.reader.value(ref, *side) for side in zip(loose, packed, strict=True)]

    def changed_in(self, git_dir: str) -> list[str]:
        """Return the changed paths in a git folder, without the workspace, which a bare repository may hold."""
        inner = [root for root in self.original.after.roots if root.startswith(git_dir + "/")]
        return [
            path for path in self.changes if is_within(path, git_dir) and not any(is_within(path, r) for r in inner)
        ]

    def drop(self, path: str) -> None:
        if self.changes.pop(path, None):
            self._dropped.add(path)

    def set_before(self, path: str, data: bytes | None) -> None:
        before, after = self.original.sides(path)
        like = next((side for side in (before, after) if kind_of(side) == FILE), None) or Entry(FILE, 0o644)
        made = file_entry(split(data or b""), like.mode, self.blobs.put_unpinned)
        self._set_before(path, None if data is None else made._replace(metadata=like.metadata))

    def _set_before(self, path: str, entry: Entry | None) -> None:
        after = self.original.sides(path).after
        if entry == after:
            self.drop(path)
            self._context[path] = after
        else:
            self.changes[path] = Change(entry, after)

    def set_ref_before(self, git_dir: str, ref: str, value: bytes | None) -> None:
        path = f"{git_dir}/{ref}"
        is_unmoved = value == self.values(git_dir, ref)[1]
        if is_unmoved:
            self._set_before(path, self.original.sides(path).after)
        else:
            self.set_before(path, value and value + b"\n")
        self._repacked.setdefault(git_dir, {})[ref] = is_unmoved or value is not None

    def result(self) -> Changeset:
        for git_dir, refs in self._repacked.items():
            self._repack(f"{git_dir}/{PACKED}", refs)
        needed = {folder for path, change in self.changes.items() if _is_file(change) for folder in ancestors_of(path)}
        for folder in {folder for path in self._dropped for folder in ancestors_of(path)} - needed:
            if folder in self.changes and not _is_file(self.changes[folder]):
                del self.changes[folder]
        return replace(self.original, changes=self.changes, context=self._context, doubtful=frozenset(self.doubtful))

    def _repack(self, path: str, refs: dict[str, bool]) -> None:
        """Amend the earlier `packed-refs`, so that each of these refs is as it is afterwards, or else absent."""
        sides = self.original.sides(path)
        if sides.before == sides.after and all(refs.values()):
            return
        (header, before), (later_header, after) = (records_of(self.reader.packed_text(side)) for side in sides)
        records = {ref: record for ref, record in before.items() if ref not in refs}
        records |= {ref: after[ref] for ref, is_as_after in refs.items() if is_as_after and ref in after}
        if records == after:
            self._set_before(path, sides.after)
        elif records != before:
            lines = sorted(records.values(), key=lambda record: record.split()[1])
            self.set_before(path, (header or later_header) + b"".join(lines))


def _is_file(change: Change) -> bool:
    return any(kind_of(side) not in (None, FOLDER) for side in change)
