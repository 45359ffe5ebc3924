"""Compares two texts line by line, with a bound on the work. Merges and diffs both rest on it.

difflib can take time cubic in the number of lines. It is tried first, since its results are those that people expect.
If it runs out of steps, the texts are first lined up by the lines that each has only once. What even then costs too
much counts as replaced: a diff is then longer than it need be, and a merge gives up sooner, but neither is wrong.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import Match, SequenceMatcher
from typing import Any

MOST_STEPS = 3_000_000
_MOST_PAIRS_COMPARED_IN_FULL = 1_000_000
"""Beyond it, lines that are very common start no match."""

Lines = Sequence[Hashable]


class LineMatcher(SequenceMatcher[Any]):
    """A SequenceMatcher whose opcodes take bounded time."""

    def __init__(self, old: Lines, new: Lines) -> None:
        super().__init__()
        self._blocks = _joined([*_matching_blocks(old, new), Match(len(old), len(new), 0)])

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def unified_hunks(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield the lines of a unified diff below its two names. Each of the texts' lines keeps the ending that it has."""
    for group in LineMatcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@\n"
        for tag, start, end, new_start, new_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[start:end])
            if tag != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1 if end > start else start},{end - start}"


class _Budget:
    def __init__(self) -> None:
        self.steps = MOST_STEPS


class _CountingMatcher(SequenceMatcher[Any]):
    """A SequenceMatcher that finds no more matches once its budget is spent."""

    b2j: dict[Hashable, list[int]]

    def __init__(self, old: Lines, new: Lines, budget: _Budget) -> None:
        super().__init__(None, old, new, autojunk=len(old) * len(new) > _MOST_PAIRS_COMPARED_IN_FULL)
        self._old = old
        self._budget = budget

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if self._budget.steps > 0:
            self._budget.steps -= sum(1 + len(self.b2j.get(line, ())) for line in self._old[alo:ahi])
        return super().find_longest_match(alo, ahi, blo, bhi) if self._budget.steps > 0 else Match(alo, blo, 0)


def _matching_blocks(old: Lines, new: Lines) -> list[Match]:
    budget = _Budget()
    blocks = _blocks_between(old, new, (0, 0), (len(old), len(new)), budget)
    if budget.steps > 0:
        return blocks
    budget = _Budget()
    blocks = []
    start = (0, 0)
    for anchor in _unique_lines_in_order(old, new):
        blocks += _blocks_between(old, new, start, anchor, budget)
        blocks.append(Match(*anchor, 1))
        start = (anchor[0] + 1, anchor[1] + 1)
    return blocks + _blocks_between(old, new, start, (len(old), len(new)), budget)


def _blocks_between(
    old: Lines, new: Lines, start: tuple[int, int], end: tuple[int, int], budget: _Budget
) -> list[Match]:
    """Match one stretch. Its common beginning and ending cost no steps."""
    shorter = min(end[0] - start[0], end[1] - start[1])
    if not shorter:
        return []
    head = next((i for i in range(shorter) if old[start[0] + i] != new[start[1] + i]), shorter)
    tail = next((i for i in range(shorter - head) if old[end[0] - 1 - i] != new[end[1] - 1 - i]), shorter - head)
    old_start = start[0] + head
    new_start = start[1] + head
    middle = []
    if budget.steps > 0 and head + tail < shorter:
        matcher = _CountingMatcher(old[old_start : end[0] - tail], new[new_start : end[1] - tail], budget)
        middle = [Match(old_start + a, new_start + b, size) for a, b, size in matcher.get_matching_blocks()]
    blocks = [Match(*start, head), *middle, Match(end[0] - tail, end[1] - tail, tail)]
    return [block for block in blocks if block.size]


def _unique_lines_in_order(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """Return the places of the longest series of lines that both texts have once, and in the same order."""
    in_old = Counter(old)
    in_new = Counter(new)
    place_in_new = {line: at for at, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(at, place_in_new[line]) for at, line in enumerate(old) if line in place_in_new]
    # Patience sorting: for each length, the pair that ends a series of that length soonest.
    ends: list[int] = []
    previous: list[int] = []
    for index, (_, place) in enumerate(pairs):
        length = bisect_left(ends, place, key=lambda end: pairs[end][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    series = []
    index = ends[-1] if ends else -1
    while index >= 0:
        series.append(pairs[index])
        index = previous[index]
    return series[::-1]


def _joined(blocks: list[Match]) -> list[Match]:
    """Make one of blocks that touch. The empty one at the end stays, as difflib has it."""
    joined: list[Match] = []
    for block in blocks:
        last = joined[-1] if joined else None
        if last and block.size and (last.a + last.size, last.b + last.size) == (block.a, block.b):
            joined[-1] = last._replace(size=last.size + block.size)
        else:
            joined.append(block)
    return joined
