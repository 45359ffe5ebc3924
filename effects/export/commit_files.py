"""Reads the files at a commit that was not the last of its action. No snapshot has them, but the repository does."""

import os
from dataclasses import replace

from takeback.effects.export.points import RunCommit
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.objects import GitFailed, objects_of
from takeback.effects.files.git.refs import common_dir_of
from takeback.effects.files.paths import parent_of
from takeback.store.snapshots.chunks import file_entry, split, stored_bytes
from takeback.store.snapshots.trees import FILE, LINK, Change, Entry, Snapshot

_GIT_LINK, _GIT_EXECUTABLE, _GIT_FILE = b"120000", b"100755", b"100644"


def files_at(commit: RunCommit, action: Changeset) -> dict[str, Entry | None]:
    """Return each path that the action's later commits changed, as this commit has it. Raises `GitFailed`."""
    assert commit.later_head
    after = action.after
    common_dir = common_dir_of(commit.git_dir)
    top = _work_tree(after, commit.git_dir, action)
    stored_objects = {path: Change(None, entry) for path, entry in after.walk(f"{common_dir}/objects")}
    found: dict[str, Entry | None] = {}
    with objects_of(common_dir, replace(action, changes=stored_objects)) as objects:
        for name, git_mode, blob in objects.old_versions(commit.id.encode(), commit.later_head.encode()):
            path = f"{top}/{os.fsdecode(name)}"
            if not {b"", b".", b"..", b".git"}.isdisjoint(name.split(b"/")):
                raise GitFailed("the commit has a path that git would not check out")
            if git_mode == _GIT_LINK:
                found[path] = Entry(LINK, ref=objects.contents(blob))
            elif git_mode in (_GIT_FILE, _GIT_EXECUTABLE):
                known = (side for side in reversed(action.sides(path)) if side and side.kind == FILE)
                like = next(known, Entry(FILE, 0o600))
                readable = like.mode & 0o666
                mode = readable | (readable & 0o444) >> 2 if git_mode == _GIT_EXECUTABLE else readable
                contents = file_entry(split(objects.contents(blob)), mode, action.blobs.put)
                found[path] = like._replace(mode=mode, size=contents.size, ref=contents.ref)
            elif not git_mode.strip(b"0"):
                found[path] = None
    return found


def _work_tree(snapshot: Snapshot, git_dir: str, action: Changeset) -> str:
    if git_dir.endswith("/.git"):
        return parent_of(git_dir)
    pointer = snapshot.get(f"{git_dir}/gitdir")
    if pointer is None or pointer.kind != FILE:
        raise GitFailed("the repository's work tree is not known")
    named = os.fsdecode(stored_bytes(action.blobs, pointer).strip())
    return parent_of(os.path.normpath(os.path.join(git_dir, named)))
