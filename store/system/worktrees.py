"""Find where a git checkout begins and ends on the disk."""

import os
from contextlib import suppress
from pathlib import Path

from takeback.store.system.plain_files import open_plain


def nearest_checkout(folder: str) -> str | None:
    """Return the top of the worktree that a folder lies in."""
    for top in (Path(folder), *Path(folder).parents):
        if os.path.isfile(top / ".git") or os.path.exists(top / ".git/HEAD"):
            return str(top)
    return None


def git_dir_at(place: str) -> str:
    """Follow a `.git` file to its folder."""
    if os.path.isfile(place):
        place = os.path.join(os.path.dirname(place), first_line(place).removeprefix("gitdir:").strip())
    return os.path.realpath(place)


def common_dir_at(git_dir: str) -> str:
    """Return the folder that all of a repository's worktrees share."""
    return os.path.realpath(os.path.join(git_dir, first_line(f"{git_dir}/commondir")))


def repository_around(folder: str) -> str | None:
    top = nearest_checkout(folder)
    return top and common_dir_at(git_dir_at(f"{top}/.git"))


def is_in_nested_worktree(path: str, folder: str) -> bool:
    """Whether a path inside a folder belongs to another worktree of that folder's repository."""
    for top in (Path(path), *Path(path).parents):
        if Path(folder) not in top.parents:
            break
        if os.path.isfile(top / ".git") and repository_around(str(top)) == repository_around(folder):
            return True
    return False


def first_line(path: str) -> str:
    with suppress(OSError, ValueError), open_plain(path) as file:
        return os.fsdecode(file.readline(4096)).replace("\0", "").strip()
    return ""
