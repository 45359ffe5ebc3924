"""A call's arguments by name, and its label."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from takeback.contract.catalogue import Tool
from takeback.contract.text import LABEL_LIMIT, clean
from takeback.interceptors.frameworks.base import ToolCall


def named(tool: Tool, call: ToolCall) -> dict[str, Any]:
    given = call.args.items() if isinstance(call.args, Mapping) else enumerate(call.args)
    return {tool.params[k] if isinstance(k, int) and k < len(tool.params) else str(k): value for k, value in given}


def label_of(tool: Tool, name: str, args: Mapping[str, Any]) -> str:
    if tool.label:
        with suppress(Exception):  # A label must never fail a step.
            defaults = {name: json.loads(value) for name, value in tool.defaults.items()}
            name = tool.label.format_map({**defaults, **args})
    return clean(name, LABEL_LIMIT)
