"""Describes how two snapshots differ."""

import dataclasses
from collections.abc import Mapping

_LINES_SHOWN = 20
_VALUE_SHOWN = 300


def differences_between(before: object, after: object, path: str = "snapshot") -> list[str]:
    if before == after:
        return []
    found = []
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            if key not in after:
                found.append(f"{path}[{key!r}] was {_shown(before[key])}, and is gone")
            elif key not in before:
                found.append(f"{path}[{key!r}] is new: {_shown(after[key])}")
            else:
                found += differences_between(before[key], after[key], f"{path}[{key!r}]")
    elif dataclasses.is_dataclass(before) and type(before) is type(after):
        for name in (each.name for each in dataclasses.fields(before) if each.compare):
            found += differences_between(getattr(before, name), getattr(after, name), f"{path}.{name}")
    elif isinstance(before, list | set | frozenset) and isinstance(after, list | set | frozenset):
        found += [f"{path} has lost {_shown(item)}" for item in before if item not in after]
        found += [f"{path} has gained {_shown(item)}" for item in after if item not in before]
    return found or [f"{path} was {_shown(before)}, and is now {_shown(after)}"]


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _VALUE_SHOWN else f"{text[:_VALUE_SHOWN]}…"


def few(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], f"and {more} more"] if more > 0 else lines
