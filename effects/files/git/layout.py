"""Finds a workspace's repositories, and decides how much a snapshot holds of one that lies outside it."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from takeback.store.system.paths import is_within
from takeback.store.system.worktrees import common_dir_at, first_line, git_dir_at, nearest_checkout

MOST_OBJECT_FILES = 5000
MOST_OBJECT_BYTES = 32_000_000
"""Of the repositories outside a workspace. More than this is not stored: objects are only ever lost to a prune."""


def git_dirs_of(workspace: str, pointers: Iterable[str], named: str | None) -> set[str]:
    """Return the git folders that a git command in the workspace works on. `named` is the command's GIT_DIR."""
    top = nearest_checkout(workspace)
    places = [*pointers, top and f"{top}/.git", named and os.path.join(workspace, named)]
    return {git_dir for place in places if place and os.path.isfile(f"{(git_dir := git_dir_at(place))}/HEAD")}


def outer_repositories(git_dirs: set[str], workspace: str) -> list[str]:
    """Return the repositories outside the workspace that hold those git folders.

    One that cannot be written needs no protection.
    """
    found = set(map(common_dir_at, git_dirs))
    found = {each for each in found if os.path.isdir(f"{each}/objects") and os.access(each, os.W_OK)}
    found = {each for each in found if not is_within(each, workspace)}
    return sorted(each for each in found if not any(is_within(each, other) for other in found - {each}))


def parts_left_out(repositories: list[str], own: set[str], workspace: str) -> list[str]:
    """Return what snapshots skip: large stores of objects, and other folders' submodules and checkouts."""
    left_out = []
    budget = _Budget()
    waiting = list(repositories)
    for git_dir in waiting:
        left_out += [store for store in (f"{git_dir}/objects", f"{git_dir}/lfs") if not budget.takes(store)]
        for worktree in (git_dir, *_subfolders(f"{git_dir}/worktrees")):
            checkout = os.path.dirname(os.path.normpath(os.path.join(worktree, first_line(f"{worktree}/gitdir"))))
            if worktree != git_dir and is_within(checkout, git_dir) and checkout != f"{git_dir}/worktrees":
                left_out.append(checkout)  # A bare repository may hold its worktrees.
            for module in _submodules(f"{worktree}/modules"):
                is_own = any(is_within(each, module) for each in own)
                (waiting if is_own else left_out).append(module)
        if is_within(workspace, git_dir):
            left_out.append(workspace)
    return sorted(set(left_out))


def why_not_portable(repository: str, workspace: str, is_top: bool, left_out: Collection[str]) -> str | None:
    """Say why a snapshot of the two would be no sound checkout elsewhere.

    `is_top` says that the workspace has a `.git`.
    """
    if not is_top:
        return "the rest of its checkout is not stored"
    if is_within(workspace, repository):
        return "it holds the workspace"
    return "it is too large to be stored" if f"{repository}/objects" in left_out else None


class _Budget:
    def __init__(self) -> None:
        self._files, self._bytes = MOST_OBJECT_FILES, MOST_OBJECT_BYTES

    def takes(self, store: str) -> bool:
        """Spend the budget on a store of objects, if it fits. It stops looking as soon as the answer is no."""
        files, size = self._files, self._bytes
        for folder, _, names in os.walk(store):
            for name in names:
                with suppress(OSError):
                    files, size = files - 1, size - os.lstat(f"{folder}/{name}").st_size
                if files < 0 or size < 0:
                    return False
        self._files, self._bytes = files, size
        return True


def _submodules(folder: str) -> Iterator[str]:
    """Yield the git folders of submodules, whose names may have slashes in them."""
    waiting = _subfolders(folder)
    for each in waiting:
        if os.path.isfile(f"{each}/HEAD"):
            yield each
        else:
            waiting += _subfolders(each)


def _subfolders(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as found:
        return [item.path for item in found if item.is_dir(follow_symlinks=False)]
    return []
