"""Writes a whole workspace from the store into a new folder. It follows no link, and writes over nothing."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.effects.files.builds.restored_file_times import backdate_copied_outputs
from takeback.effects.files.paths import ancestors_of, parent_of, relative
from takeback.effects.files.permissions import apply_permissions, without_privileges
from takeback.effects.files.writer import sync_roots, write_stored
from takeback.effects.rebuild.final_state import TreeState
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import FIFO, FILE, FOLDER, LINK, UNPROTECTED, Entry, LinkKey, decode_tree, kind_of
from takeback.store.system.atomic_files import remove

_HANDMADE_FOLDER = Entry(FOLDER, 0o700)
"""One that no snapshot has, so that nobody knows who could enter it."""


class TreeBuilder:
    """Writes one stored tree. `check_cancelled` is called before each path, and raises to stop."""

    def __init__(
        self, blobs: Blobs, tree: TreeState, workspace: str, target: str, check_cancelled: Callable[[], None]
    ) -> None:
        self._blobs = blobs
        self._tree = tree
        self._workspace = workspace
        self._target = target
        self._check_cancelled = check_cancelled
        self._written: dict[str, dict[str, Entry | None]] = {}
        self._needed: set[str] = set()
        for path, entry in tree.written.items():
            if path == workspace:
                continue
            self._written.setdefault(parent_of(path), {})[path] = entry
            self._needed.update(ancestors_of(path) if entry else ())
        for folder in self._needed - tree.written.keys():
            self._written.setdefault(parent_of(folder), {}).setdefault(folder, _HANDMADE_FOLDER)
        self._owner: tuple[int, int] | None = None
        self._left_out: dict[str, str] = {}
        self._tolerated: tuple[type[Exception], ...] = (Damaged,)
        self._is_a_copy = False
        self._first_names: dict[LinkKey, str] = {}
        self.files = 0
        self.lacking: dict[str, str] = {}
        """Paths that were written without some of their metadata, and so with less access."""

    def run(self) -> dict[str, str]:
        """Write the new workspace. Returns the paths that it had to leave out, each with the reason."""
        around = os.stat(parent_of(self._target) or "/")
        # Root must not leave its own files in somebody's project.
        self._owner = (around.st_uid, around.st_gid) if os.geteuid() == 0 and around.st_uid else None
        if self._tree.root and self._tree.root.kind == FOLDER:
            self._blobs.get(self._tree.root.ref)  # Without the list of its files, there is nothing to give.
        self._write_all(target_exists=False)
        return {relative(path, self._workspace): why for path, why in self._left_out.items()}

    def salvage(self, target_exists: bool) -> dict[str, str]:
        """Write all that can be written, whatever else fails. Returns the original paths of what is left out."""
        self._tolerated = (TakebackError, OSError)
        self._is_a_copy = True
        self._write_all(target_exists)
        return self._left_out

    def _write_all(self, target_exists: bool) -> None:
        root = self._tree.entry_of(self._workspace)
        folders: list[tuple[str, Entry]] = []
        pending = [(self._workspace, root, self._tree.root)] if root else []
        while pending:
            path, entry, stored = pending.pop()
            self._check_cancelled()
            with self._noting_failure(path):
                if entry.kind != FOLDER:
                    self._write(path, entry)
                    continue
                children = self._children(path, stored)
                if path != self._workspace or not target_exists:
                    os.mkdir(self._place(path), 0o700)
                    os.chmod(self._place(path), 0o700)
                folders.append((path, entry))
                self._blobs.expect([child.ref for child, _ in children.values() if child.kind == FILE])
                # The files come off first, while the blobs that were looked up are at hand.
                found = ((child, own, was) for child, (own, was) in children.items())
                pending += sorted(found, key=lambda each: each[1].kind != FOLDER)
        if folders:
            backdate_copied_outputs(self._target)
        for path, entry in reversed(folders):
            with self._noting_failure(path):
                self._apply_permissions(path, entry)
        sync_roots({self._target})

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except self._tolerated as error:
            why = f"it could not be written: {error.strerror}" if isinstance(error, OSError) else str(error)
            self._leave_out(path, why)

    def _children(self, folder: str, stored: Entry | None) -> dict[str, tuple[Entry, Entry | None]]:
        """Return each path in a folder, as it is to be and as the snapshot has it."""
        tree = decode_tree(self._blobs.get(stored.ref)) if stored and stored.kind == FOLDER else {}
        before = {f"{folder}/{os.fsdecode(name)}": entry for name, entry in tree.items()}
        after: dict[str, Entry | None] = dict(before)
        for path, entry in self._written.get(folder, {}).items():
            # A revert may have written in a folder that a person made after the snapshot.
            if entry is not _HANDMADE_FOLDER or kind_of(before.get(path)) != FOLDER:
                after[path] = entry
        return {path: (entry, before.get(path)) for path, entry in after.items() if entry}

    def _write(self, path: str, entry: Entry) -> None:
        place = self._place(path)
        if entry.kind == UNPROTECTED:
            return self._leave_out(path, entry.ref.decode())
        if entry.links > 1 and self._link(entry, place):
            self.files += 1
            return
        if entry.kind == FILE:
            fd = os.open(place, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                write_stored(self._blobs, entry, fd)
            except BaseException:
                os.unlink(place)  # Half a file would be taken for the whole.
                raise
            finally:
                os.close(fd)
        elif entry.kind == LINK:
            os.symlink(entry.ref, os.fsencode(place))
        elif entry.kind == FIFO:
            os.mkfifo(place, 0o600)
        else:
            try:
                os.mknod(place, stat.S_IFSOCK | 0o600)
            except PermissionError:
                return self._leave_out(path, "it is a socket")
        self._apply_permissions(path, entry)
        if entry.links > 1:
            self._first_names[entry.link_key] = place
        self.files += 1

    def _link(self, entry: Entry, place: str) -> bool:
        with suppress(KeyError, OSError):
            os.link(self._first_names[entry.link_key], place, follow_symlinks=False)
            return True
        return False

    def _apply_permissions(self, path: str, entry: Entry) -> None:
        if entry.metadata is None:
            self._give_away(self._place(path))
        # A program may run as its owner only where that owner is known, and not from a copy.
        drops_privileges = entry.kind == FILE and (self._is_a_copy or entry.metadata is None)
        why = apply_permissions(self._place(path), without_privileges(entry) if drops_privileges else entry)
        if drops_privileges and without_privileges(entry) != entry:
            why = why or "it is not setuid or setgid again"
        if why:
            self.lacking[relative(path, self._workspace)] = why

    def _place(self, path: str) -> str:
        return self._target + path[len(self._workspace) :]

    def _give_away(self, place: str) -> None:
        if self._owner:
            with suppress(OSError):
                os.chown(place, *self._owner, follow_symlinks=False)

    def _leave_out(self, path: str, why: str) -> None:
        self._left_out[path] = why


def aside_for(run: StoredRun) -> str:
    """Return the temporary folder for a rebuild.

    It is beside the workspace, so that one rename puts it in place, and the same each time, so that a crash is cleared
    up.
    """
    return f"{parent_of(run.spec.workspace)}/.takeback-{run.key}.rebuilding"


def discard(target: str) -> None:
    """Remove a rebuilt folder that nobody was given."""
    if os.path.isdir(target) and not os.path.islink(target):
        remove(Path(target))
