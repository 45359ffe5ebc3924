"""The gitignore patterns of `[workspace] ignore`: their limits, and matching them without backtracking.

pathspec turns each pattern into a regular expression, in which every further `*` or `**` multiplies the time of a
failing match. What lies between two such wildcards is best matched at its first place, so it is made an atomic group
here, as `fnmatch` does. The same paths match.
"""

import re
from typing import Any

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

MOST_PATTERNS = 1000
MOST_WILDCARDS = 1000
"""Every path is tried against every pattern, so these two bound what a file costs in each scan."""
LONGEST_PATTERN = 1000
MOST_CHARACTERS = 100_000
MOST_WIDE_CLASSES = 100
"""Of those like `[а-я]`. Each takes milliseconds to compile."""  # noqa: RUF001

_STAR = "[^/]*"
_LEADING_FOLDERS = "(?:.+/)?"
_INNER_FOLDERS = "(?:/.+)?"
_TOKEN = re.compile(
    "|".join(map(re.escape, (_STAR, _LEADING_FOLDERS, _INNER_FOLDERS))) + r"|\\.|\[\^?\]?[^\]]*\]|.", re.DOTALL
)
_WILDCARD = re.compile(r"\\.|\*+|\?|\[[!^]?\]?[^\]]*", re.DOTALL)


def compile_patterns(patterns: list[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec([_Pattern(pattern) for pattern in patterns if pattern], backend="simple")


def check_limits(patterns: list[str]) -> None:
    """Raise a ValueError that names the limit which these exceed."""
    if len(patterns) > MOST_PATTERNS:
        raise ValueError(f"it can have at most {MOST_PATTERNS:,} patterns")
    if any(len(pattern) > LONGEST_PATTERN for pattern in patterns):
        raise ValueError(f"a pattern can have at most {LONGEST_PATTERN:,} characters")
    if sum(map(len, patterns)) > MOST_CHARACTERS:
        raise ValueError(f"its patterns can have at most {MOST_CHARACTERS:,} characters in all")
    wildcards = [found for pattern in patterns for found in _WILDCARD.findall(pattern) if not found.startswith("\\")]
    if sum(not each.isascii() for each in wildcards) > MOST_WIDE_CLASSES:
        raise ValueError(f"at most {MOST_WIDE_CLASSES} of its [classes] can have characters beyond ASCII")
    if len(wildcards) > MOST_WILDCARDS:
        raise ValueError(f"its patterns can have at most {MOST_WILDCARDS:,} wildcards (*, **, ? or a [class]) in all")


class _Pattern(GitIgnoreSpecPattern):
    __slots__ = ()

    @classmethod
    def pattern_to_regex(cls, pattern: Any) -> Any:
        regex, include = super().pattern_to_regex(pattern)
        return regex and _without_backtracking(_TOKEN.findall(regex)), include


def _without_backtracking(tokens: list[str]) -> str:
    """Make an atomic group of the names between each two `**`."""
    if tokens[:2] == ["^", _LEADING_FOLDERS]:
        first, *rest = _split(tokens[2:], _INNER_FOLDERS)
        start = f"^(?>(?:.+?/)??{_names(first)}(?=/))" if rest else f"^{_LEADING_FOLDERS}{_names(first)}"
    else:
        first, *rest = _split(tokens, _INNER_FOLDERS)
        start = _names(first)
    middle = [f"(?>(?:/.+?)??{_names(each)}(?=/))" for each in rest[:-1]]
    end = [_INNER_FOLDERS + _names(each) for each in rest[-1:]]
    return "".join([start, *middle, *end])


def _names(tokens: list[str]) -> str:
    return "/".join(map(_name, _split(tokens, "/")))


def _name(tokens: list[str]) -> str:
    """Make an atomic group of the text between each two `*` of one name."""
    first, *rest = map("".join, _split(tokens, _STAR))
    middle = [f"(?>{_STAR}?{each})" for each in rest[:-1] if each]
    end = [_STAR + each for each in rest[-1:]]
    return "".join([first, *middle, *end])


def _split(tokens: list[str], separator: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts
