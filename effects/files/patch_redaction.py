"""Redacts a patch, by taking its lines from redacted versions of its files.

Files are redacted whole, because a hunk can begin in the middle of a key. They are compared as they are, so that a
changed secret still shows as a change.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator

Hide = Callable[[str], str]
"""Redacts a text, and keeps its number of lines."""

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


def redacted_lines(lines: Iterable[str], old: bytes, new: bytes, hide: Hide) -> Iterator[str]:
    """Yield the lines of a unified diff from `old` to `new`, without their secrets."""
    old_lines: list[str] = []
    new_lines: list[str] = []
    in_old = in_new = 0
    for line in lines:
        if hunk := _HUNK.match(line):
            old_lines = old_lines or hide(os.fsdecode(old)).split("\n")
            new_lines = new_lines or hide(os.fsdecode(new)).split("\n")
            in_old = int(hunk[1]) - 1
            in_new = int(hunk[2]) - 1
        sign, text = line[:1], line[1:]
        if not old_lines or sign not in (" ", "+", "-"):
            yield line
            continue
        versions = []
        if sign != "+":
            versions.append(old_lines[in_old])
            in_old += 1
        if sign != "-":
            versions.append(new_lines[in_new])
            in_new += 1
        # A line of context may be a secret on one side only.
        yield sign + next((version for version in versions if version != text), text)
