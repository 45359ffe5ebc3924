"""A three-way merge of text, which gives up rather than guess."""

from difflib import SequenceMatcher
from typing import NamedTuple

LARGEST_TEXT = 4 << 20
_MOST_COMPARISONS = 25_000_000


class _Edit(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge_text(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sides' edits to `base`. None if they touch the same or adjacent lines, or are not text."""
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
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[-1 - i] != new[-1 - i]), shorter - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    # Past this size, lines that are very common are not matched, which keeps the time down.
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _MOST_COMPARISONS)
    return [
        _Edit(head + start, head + end, tuple(new[new_start:new_end]))
        for tag, start, end, new_start, new_end in matcher.get_opcodes()
        if tag != "equal"
    ]
