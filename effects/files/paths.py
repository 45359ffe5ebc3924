"""Helpers for the absolute paths in a changeset, which are plain strings."""

from collections.abc import Iterable

from takeback.store.system.paths import is_within


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors_of(path: str) -> Iterable[str]:
    """Yield the folders above a path, nearest first."""
    while path := parent_of(path):
        yield path


def relative(path: str, workspace: str) -> str:
    return (path[len(workspace) + 1 :] or ".") if is_within(path, workspace) else path
