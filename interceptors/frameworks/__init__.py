"""One small adapter for each agent framework."""

from collections.abc import Sequence
from typing import Any

from takeback.interceptors.frameworks.base import Framework, ToolCall

FRAMEWORKS: tuple[Framework, ...] = ()
PLAIN = Framework()


def read(activity: str, args: Sequence[Any]) -> tuple[Framework, ToolCall]:
    for framework in FRAMEWORKS:
        if call := framework.read(activity, args):
            return framework, call
    return PLAIN, ToolCall(activity, args)
