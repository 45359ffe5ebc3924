"""Names a step's arguments, and builds its label."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from takeback.contract.plugin.declared_steps import DeclaredStep
from takeback.contract.plugin.step_log import Stored, digest
from takeback.contract.text import LABEL_LIMIT, clean
from takeback.interceptors.frameworks.base import StepCall

T = TypeVar("T")
_LONGEST_KEPT = 200


def keyed(call: StepCall) -> dict[Any, Any]:
    """A call's arguments, by name or by position."""
    args: Any = call.args
    is_positional = type(args) in (list, tuple) or not isinstance(args, Mapping)  # `isinstance` is slow in the sandbox.
    return dict(enumerate(args) if is_positional else args)


def named(tool: DeclaredStep, args: Mapping[Any, T]) -> dict[str, T]:
    params = tool.params
    return {params[key] if type(key) is int and key < len(params) else str(key): arg for key, arg in args.items()}


def fingerprint(value: Stored) -> Stored:
    """Replace a long argument with its hash.

    With no compensation to receive it, an argument is kept only to tell calls apart.
    """
    return value if len(value) <= _LONGEST_KEPT else f'"{hashlib.sha256(digest({"": value}).encode()).hexdigest()}"'


def label_of(tool: DeclaredStep, name: str, args: Mapping[str, Any]) -> str:
    if tool.label:
        with suppress(Exception):  # A label must never fail a step.
            defaults = {name: json.loads(value) for name, value in tool.defaults.items() if value[0] != "!"}
            name = tool.label.format_map({**defaults, **args})
    return clean(name, LABEL_LIMIT)
