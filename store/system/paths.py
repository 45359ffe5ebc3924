"""Compare absolute paths by their text."""

from collections.abc import Iterable


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def overlap(paths: Iterable[str], others: list[str]) -> bool:
    return any(is_within(path, other) or is_within(other, path) for path in paths for other in others)
