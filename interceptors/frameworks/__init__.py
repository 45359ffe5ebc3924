"""Adapters that read an agent framework's activities as tool calls. There is one module for each framework."""

from collections.abc import Sequence
from typing import Any

from takeback.interceptors.frameworks.base import Framework, StepCall
from takeback.interceptors.frameworks.langgraph import LangGraphNodes, LangGraphTools
from takeback.interceptors.frameworks.openai_agents import McpServers, OpenAIAgents
from takeback.interceptors.frameworks.pydantic_ai import PydanticAI, PydanticAITools

# The first that reads a call has it, so a framework's tools come before the rest of it.
FRAMEWORKS: tuple[Framework, ...] = (
    PydanticAITools(),
    PydanticAI(),
    LangGraphTools(),
    LangGraphNodes(),
    McpServers(),
    OpenAIAgents(),
)
PLAIN = Framework()


def read(activity: str, args: Sequence[Any]) -> tuple[Framework, StepCall]:
    """Find the framework that an activity belongs to, and the tool call that it makes."""
    for framework in FRAMEWORKS:
        if call := framework.read(activity, args):
            return framework, call
    return PLAIN, StepCall(activity, args)


def calls_in(activity: str, args: Sequence[Any]) -> list[StepCall]:
    """List every call that an activity makes: itself, and the tool calls that it was not split into."""
    framework, call = read(activity, args)
    return [call, *framework.calls_within(activity, args)] if call.role == "tool" else []
