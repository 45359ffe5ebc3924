"""A three-way merge of text, which gives up rather than guess."""

from typing import NamedTuple

from takeback.effects.files.line_matching import LineMatcher

LARGEST_TEXT = 4 << 20


class _Edit(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge_text(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Apply both sides' edits to `base`. Returns None if they touch the same or adjacent lines, or are not text."""
    if any(b"\0" in side for side in (base, ours, theirs)):
        return None
    lines = base.splitlines(keepends=True)
    merged: list[bytes] = []
    position = -1
    for edit in sorted({*_edits(lines, ours), *_edits(lines, theirs)}):
        if edit.start <= position:
            return None
        merged += [*lines[max(position, 0) : edit.start], *edit.lines]
        position = edit.end
    return b"".join([*merged, *lines[max(position, 0) :]])


def _edits(old: list[bytes], text: bytes) -> list[_Edit]:
    new = text.splitlines(keepends=True)
    return [
        _Edit(start, end, tuple(new[new_start:new_end]))
        for tag, start, end, new_start, new_end in LineMatcher(old, new).get_opcodes()
        if tag != "equal"
    ]
