"""Names for what a revert changes, by which an older step waits for a newer one that is owed.

A name is a path, from the kind of effect down, such as a bucket and then a key. Names go in the history, so each part
after the kind is a digest. A name that is too short only makes a step wait where it need not.
"""

import hashlib
from collections.abc import Iterable

UNKNOWN = "?/"
"""Stands for what a compensation of the user's, or a command, changes."""


def name_of(kind: str, parts: Iterable[str] = ()) -> str:
    digests = (hashlib.sha256(ascii(part).encode()).hexdigest()[:8] for part in parts)
    return "".join(f"{each}/" for each in (kind, *digests))


def overlapping(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Those of `names` that are one of the `others`, lie within one, or hold one."""
    others = tuple(others)
    return [name for name in names if name.startswith(others) or any(each.startswith(name) for each in others)]


def at_most(most: int, names: Iterable[str]) -> list[str]:
    """Shorten the longest names until few enough are left, or only kinds."""
    found = set(names)
    while len(found) > most and (depth := max(name.count("/") for name in found) - 1):
        found = {"/".join([*name.split("/")[:-1][:depth], ""]) for name in found}
    return sorted(found)
