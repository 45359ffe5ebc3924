"""Gives each name of a file the spans in which the run changed that file through another name."""

from dataclasses import replace
from operator import attrgetter

from takeback.effects.authorship.spans import Span
from takeback.store.runs.file_versions import FileVersion
from takeback.store.snapshots.trees import Change


class LinkedSpans:
    def __init__(self, by_path: dict[str, list[Span]]) -> None:
        self._by_inode: dict[int, list[tuple[str, Span]]] = {}
        for path, spans in by_path.items():
            for span in spans:
                for inode in span.linked or ():
                    self._by_inode.setdefault(inode, []).append((path, _of_file(span, inode)))

    def added_to(self, own: list[Span], path: str, sides: Change) -> list[Span]:
        if not self._by_inode:
            return own
        first = sides.before.inode if sides.before else None
        inodes = {first, sides.after and sides.after.inode, *(_inode(it) for s in own for it in (s.found, s.left))}
        shared = [
            _until_replaced(span, inode, own)
            for inode in filter(None, inodes)
            for name, span in self._by_inode.get(inode, ())
            if name != path and inode in _inodes_at(span.order, own, first, inode)
        ]
        return sorted([*own, *shared], key=attrgetter("order"))


def _inode(version: FileVersion | None) -> int | None:
    return version.stamp.inode if version and version.stamp else None


def _of_file(span: Span, inode: int) -> Span:
    """Return a span as one of the file that was at its path, which may have come or gone meanwhile."""
    found = span.found
    if found and _inode(found) != inode:
        found = FileVersion(span.linked[inode] if span.linked else None)
    return replace(span, found=found, left=span.left if _inode(span.left) == inode else None, linked=None)


def _inodes_at(order: int, own: list[Span], first: int | None, inode: int) -> set[int | None]:
    """Return the files that a path may have named at a moment."""
    latest = next((span for span in reversed(own) if span.order <= order), None)
    if latest is None:
        return {_inode(own[0].found) if own and own[0].found else first}
    left = _inode(latest.left) if latest.left else inode
    return {left} if latest.end_order < order else {left, _inode(latest.found) if latest.found else first}


def _until_replaced(span: Span, inode: int, own: list[Span]) -> Span:
    """End a span as the path's own does, if that has taken the name from the file meanwhile."""
    for each in own:
        overlaps = each.order < span.end_order and span.order < each.end_order
        if overlaps and _inode(each.left) != inode:
            return replace(span, left=each.left, end_order=each.end_order)
    return span
