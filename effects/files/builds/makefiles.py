"""Finds the files that a Makefile's rules make. It is only read: even `make -n` runs some of its commands."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

NAMES = ("GNUmakefile", "makefile", "Makefile")

_ASSIGNMENT = re.compile(r"(?:(?:export|override) +)*([\w.-]+) *(\+|\?|:{1,3})?=(.*)")
_REFERENCE = re.compile(r"\$[({]([\w.-]+)(?::([^=(){}]*)=([^(){}]*))?[)}]")
_TEMPLATE = re.compile(r"[._-](example|sample|template|tmpl|default|def|dist)(\.\w+)?$")
"""A file that is copied from one of these, such as .env, is then edited by hand. It must never look out of date."""
_LISTING = re.compile(r"\$[({](wildcard|shell +(find|ls|git ls-files))\b|^[^\t#=\n]*:[^#\n]*\*", re.MULTILINE)
_DEEPEST_VARIABLE = 8
_MOST_EXPANDED = 100_000
"""Characters in one line, since variables that repeat each other grow without bound."""


@dataclass
class MakeRules:
    """A Makefile's rules that have a recipe and a prerequisite. Paths are relative to its folder."""

    targets: dict[str, list[str]] = field(default_factory=dict)
    """Each with its prerequisites."""
    patterns: list[tuple[str, str]] = field(default_factory=list)
    """A target with a `%`, and its prerequisite."""
    lists_files: bool = False
    """It looks which sources there are, so no time tells it that one has gone."""

    def blind_to(self, path: str, is_link: bool) -> Iterator[str]:
        """Yield the targets that make could take for up to date after a source has gone, or a link points elsewhere."""
        for target, prerequisites in self.targets.items():
            is_computed = any("$" in each or "*" in each for each in prerequisites)
            misses_link = is_link and (is_computed or path in prerequisites)
            misses_deletion = is_computed and self.lists_files
            if misses_link or misses_deletion:
                yield target

    def make(self, path: str, exists: Callable[[str], bool]) -> bool:
        if path in self.targets:
            return True
        for target, prerequisite in self.patterns:
            # A pattern with no slash is matched against the file's own name.
            folder, name = ("", path) if "/" in target else os.path.split(path)
            if (stem := _stem(target, name)) and exists(os.path.join(folder, prerequisite.replace("%", stem, 1))):
                return True
        return False


@lru_cache(16)
def rules_in(makefile: str) -> MakeRules:
    rules = MakeRules(lists_files=bool(_LISTING.search(makefile)))
    variables: dict[str, str] = {}
    rule: str | None = None
    for line in makefile.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
        if line.startswith("\t"):
            if rule:
                _add(rules, rule)
            rule = None
        elif not (line := line.partition("#")[0].strip()):
            continue
        elif assignment := _ASSIGNMENT.fullmatch(line):
            _assign(variables, *assignment.groups())
            rule = None
        else:
            rule, has_recipe, _ = _expanded(line, variables).partition(";")
            if has_recipe:
                _add(rules, rule)
    return rules


def _assign(variables: dict[str, str], name: str, operator: str | None, value: str) -> None:
    if operator == "+":
        variables[name] = f"{variables.get(name, '')} {value.strip()}"
    elif operator == "?":
        variables.setdefault(name, value.strip())
    else:
        variables[name] = _expanded(value.strip(), variables) if operator else value.strip()


def _expanded(text: str, variables: dict[str, str]) -> str:
    """Expand variables. Functions such as `$(wildcard)` stay as they are, and so match no path."""

    budget = _MOST_EXPANDED

    def value_of(reference: re.Match[str]) -> str:
        nonlocal budget
        name, old, new = reference.groups()
        value = variables.get(name, "")
        if (budget := budget - len(value) * (1 + len(new or ""))) < 0:
            return "$?"
        if old is None or "$" in value:
            return value if old is None else "$?"
        old, new = (old, new) if "%" in old else (f"%{old}", f"%{new}")
        return " ".join(new.replace("%", stem, 1) if (stem := _stem(old, word)) else word for word in value.split())

    for _ in range(_DEEPEST_VARIABLE):
        text, replaced = _REFERENCE.subn(value_of, text)
        if not replaced:
            break
    return text


def _add(rules: MakeRules, rule: str) -> None:
    *heads, tail = re.split(r"&?::?", rule.partition("|")[0])
    prerequisites = tail.split()
    if not heads or not prerequisites or any(map(_TEMPLATE.search, prerequisites)):
        return
    for target in heads[-1].split():  # In a static pattern rule, that is the pattern.
        if "%" not in target:
            rules.targets.setdefault(os.path.normpath(target), []).extend(prerequisites)
        elif target != "%" and (source := next((each for each in prerequisites if "%" in each), None)):
            rules.patterns.append((os.path.normpath(target), source))


def _stem(pattern: str, name: str) -> str | None:
    start, _, end = pattern.partition("%")
    fits = name.startswith(start) and name.endswith(end) and len(name) > len(start) + len(end)
    return name[len(start) : len(name) - len(end)] if fits else None
